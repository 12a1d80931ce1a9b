"""The first stages of a ResNet in 8 bits, with ranges measured on a few sample images."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import numpy as np

from tensorbox.model.encoders import Encoder, resnet
from tensorbox.model.int8.graph import FUSED, Graph, quantised_weights
from tensorbox.model.layers import Conv, Mode
from tensorbox.system.runtime import tf


class Bytes(NamedTuple):
    """A map in the graph, channels first, whose values are `(byte - zero) * scale`."""

    name: str
    scale: np.float32
    zero: np.uint8
    sample: tf.Tensor  # its float values for the sample images, channels last


def has_8_bit_copy(backbone: Encoder) -> bool:
    return all(type(layer) in _LAYERS for layer in backbone.layers.values())


def resnet_in_8_bits(
    backbone: Encoder, end_points: Sequence[str], samples: np.ndarray
) -> Callable[[np.ndarray], list[np.ndarray]]:
    """A function from one image [1, height, width, 3] to the maps of `end_points`, in order.

    `samples` [n, height, width, 3] are typical images, of the only size that the function takes.
    """
    graph = Graph([1, *samples.shape[1:]])
    mean, deviation = np.array(backbone.pixels, np.float32)
    pixels = graph.add("Div", graph.add("Sub", Graph.INPUT, mean), deviation)
    scale, zero = _covering((np.array([[0], [255]]) - mean) / deviation)
    pixels = graph.add("Transpose", graph.add("QuantizeLinear", pixels, scale, zero), perm=_FIRST)
    x, outputs = Bytes(pixels, scale, zero, tf.constant((samples - mean) / deviation)), []

    for name, layer in backbone.layers.items():
        x = _LAYERS[type(layer)](graph, layer, x)
        if name in end_points:
            last = graph.add("Transpose", x.name, perm=_LAST)
            outputs.append(graph.add("DequantizeLinear", last, x.scale, x.zero))
        if name == end_points[-1]:
            break
    return graph.compiled(outputs)


_FIRST, _LAST = [0, 3, 1, 2], [0, 2, 3, 1]  # move the channels to that place


def _covering(values: np.ndarray | tf.Tensor) -> tuple[np.float32, np.uint8]:
    """The scale and the zero of bytes that span `values` and 0. A zero of 0 acts as a ReLU."""
    low, high = min(float(np.min(values)), 0), max(float(np.max(values)), 1e-3)
    scale = (high - low) / 255
    return np.float32(scale), np.uint8(round(-low / scale))


def _conv(graph: Graph, conv: Conv, x: Bytes, result: tf.Tensor | None = None) -> Bytes:
    """`result` gives the output's range, where later layers use only a part of it."""
    result = conv(x.sample, Mode()) if result is None else result
    scale, zero = _covering(result)
    weights, scales = quantised_weights(conv.weights.numpy())
    biases = np.clip(np.rint(np.asarray(conv.biases) / (scales * x.scale)), -(2**30), 2**30)
    filters = weights.transpose(3, 2, 0, 1), scales, np.zeros_like(scales, np.int8)
    name = graph.add(
        "QLinearConv", *x[:3], *filters, scale, zero, biases.astype(np.int32),
        strides=[conv.stride] * 2, pads=[len(weights) // 2] * 4,
    )  # fmt: skip
    return Bytes(name, scale, zero, result)


def _stem(graph: Graph, stem: resnet.Stem, x: Bytes) -> Bytes:
    x = _conv(graph, stem.conv, x, stem(x.sample, Mode()))
    pooled = graph.add("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return x._replace(name=pooled)


def _block(graph: Graph, block: resnet.Block, x: Bytes) -> Bytes:
    branch = shortcut = x
    for conv in block.branch.layers:
        branch = _conv(graph, cast(Conv, conv), branch)
    for conv in block.shortcut.layers:
        shortcut = _conv(graph, cast(Conv, conv), shortcut)
    result = tf.nn.relu(branch.sample + shortcut.sample)
    scale, zero = _covering(result)
    name = graph.add("QLinearAdd", *branch[:3], *shortcut[:3], scale, zero, domain=FUSED)
    return Bytes(name, scale, zero, result)


_LAYERS: dict[type, Callable[..., Bytes]] = {resnet.Stem: _stem, resnet.Block: _block}
