"""DETR with a ResNet-50 (Carion and others, 2020), which knows the 80 classes of COCO.

A transformer reads the ResNet's last map, and each of 100 queries gives one box and its class.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tensorbox.inference.ready_made.network import FUSED, Network, Published
from tensorbox.media.images import Size
from tensorbox.model.onnx.int8 import whole_numbers
from tensorbox.model.onnx.session import Session

PUBLISHED = Published("facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b")
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BLOCKS, LAYERS, WIDTH, HEADS = (3, 4, 6, 3), 6, 256, 8
PIXELS = 1024 * 576  # that an image is resized to. The paper's 1333 x 800 take far longer

# The largest value in each of the ResNet's maps, on a few varied photographs. 8 bits span it.
# `python -m utils.benchmark finding ranges` measures it.
RANGES = (
    5.4, 1.5, 1.9, 2.1, 3.3, 3.1, 1.7, 2.1, 1.7, 3.9, 1.6, 3.1, 2.6, 3.8,
    2.8, 2.0, 3.1, 2.8, 3.1, 1.2, 1.7, 3.6, 3.4, 1.4, 1.6, 1.7, 3.4, 1.8,
    1.9, 2.0, 3.4, 2.9, 1.8, 2.3, 2.8, 3.0, 2.2, 1.2, 1.9, 3.4, 1.7, 1.4,
    1.2, 3.4, 2.3, 1.4, 1.6, 3.3, 2.7, 2.2, 2.3, 4.8, 4.4, 2.6, 3.6, 4.4,
    2.7, 2.5, 13.0, 7.4, 16.5, 2.0, 1.8, 5.9, 18.1, 1.9, 2.4, 8.2, 15.2,
)  # fmt: skip


class Detr:
    """Gives 100 boxes for an image. Each name is given as the numbers of its classes in COCO."""

    threshold, doubt, tau, crowd, least_side = 0.9, 0.5, 0.8, 25, 44  # see `engine.Model`

    def __init__(self, names: Sequence[Sequence[int]], eight_bits: bool) -> None:
        self.file = PUBLISHED.file("model.safetensors", megabytes=167)
        self._members = np.zeros((92, len(names)), np.float32)
        for label, numbers in enumerate(names):
            self._members[list(numbers), label] = 1
        self._session = _network(self.file, eight_bits)

    def seen(self, size: Size) -> Size:
        """The size to which an image is resized."""
        scale = (PIXELS / (size[0] * size[1])) ** 0.5
        width, height = (min(max(round(side * scale), 32), 2048) for side in size)
        return width, height

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [100, 4] as centre and size in shares of the image, and scores [100, names]."""
        size = self.seen((image.shape[1], image.shape[0]))
        resized = Image.fromarray(image).resize(size, Image.Resampling.BILINEAR)
        boxes, chances = self.on_pixels(np.asarray(resized))
        return boxes, name_scores(chances, self._members)

    def on_pixels(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The boxes of an image as it is, and the chances [100, 92] of each class, and of none."""
        boxes, chances = self._session(image[None].astype(np.float32)).values()
        return boxes[0], chances[0]


def name_scores(chances: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Scores [boxes, names], where `members` [92, names] marks the classes of each name.

    A box's likeliest class is weighed against "nothing" alone. Otherwise a vehicle that is half
    car and half truck would reach the threshold as neither.
    """
    named, nothing = chances @ members, chances[:, -1:]
    unnamed = (chances * ~members.any(axis=1))[:, :-1]
    leads = named >= np.hstack([named, unnamed]).max(axis=1, keepdims=True)
    return named / np.where(leads, named + nothing, 1)


def _network(file: Path, eight_bits: bool) -> Session:
    net = Network(file, [1, "height", "width", 3], eight_bits)
    features = ResNet(net).output
    places = _places(net, features)
    x = net.add("Reshape", features, np.array([1, -1, 2048]))
    x = net.linear(x, "model.input_projection")

    def attend(x: str, places: str, memory: str, memory_places: str, name: str) -> str:
        query, key = net.add("Add", x, places), net.add("Add", memory, memory_places)
        x = net.add("Add", x, net.attention(query, key, memory, name, HEADS))
        return net.norm(x, f"{name}_layer_norm")

    def feed_forward(x: str, layer: str) -> str:
        y = net.linear(net.add("Relu", net.linear(x, f"{layer}.fc1")), f"{layer}.fc2")
        return net.norm(net.add("Add", x, y), f"{layer}.final_layer_norm")

    for layer in (f"model.encoder.layers.{n}" for n in range(LAYERS)):
        x = feed_forward(attend(x, places, x, places, f"{layer}.self_attn"), layer)

    net.eight_bits = False  # the decoder has few tokens, and places the boxes
    learned = net.stored("model.query_position_embeddings.weight")[None]
    queries, y = net.add("Identity", learned), net.add("Identity", np.zeros_like(learned))
    for layer in (f"model.decoder.layers.{n}" for n in range(LAYERS)):
        y = attend(y, queries, y, queries, f"{layer}.self_attn")
        y = feed_forward(attend(y, queries, x, places, f"{layer}.encoder_attn"), layer)
    y = net.norm(y, "model.decoder.layernorm")

    chances = net.add("Softmax", net.linear(y, "class_labels_classifier"))
    for n, activation in enumerate(("Relu", "Relu", "Sigmoid")):
        y = net.add(activation, net.linear(y, f"bbox_predictor.layers.{n}"))
    return net.session(y, chances)


def _places(net: Network, features: str) -> str:
    """The sine encoding [1, rows * columns, WIDTH] of the places in a map, channels last."""
    grid = net.add("Shape", features, end=3)
    ones = net.add("Expand", np.float32(1), net.add("Concat", grid, np.array([1]), axis=0))
    channel = np.arange(WIDTH // 2)
    rates = (2 * np.pi / 10_000 ** (channel // 2 * 4 / WIDTH)).astype(np.float32)
    phases = (channel % 2 * np.pi / 2).astype(np.float32)  # every second channel is a cosine
    halves = []
    for axis in (1, 2):
        steps = net.add("CumSum", ones, np.array(axis))
        shares = net.add("Div", steps, net.add("ReduceMax", steps))
        halves.append(net.add("Sin", net.add("Add", net.add("Mul", shares, rates), phases)))
    return net.add("Reshape", net.add("Concat", *halves, axis=3), np.array([1, -1, WIDTH]))


class _Map(NamedTuple):
    """A map in the graph, channels first. In 8 bits its values are `(byte - zero) * scale`."""

    name: str
    scale: np.float32 = np.float32(1)
    zero: np.uint8 = np.uint8(0)


class ResNet:
    """Adds the backbone to `net`. `output` is its last map, in floats and with the channels last.

    `maps` names every map that has an entry in `RANGES`, in the same order.
    """

    def __init__(self, net: Network) -> None:
        self._net, self.maps = net, list[str]()
        x = _Map(net.normalised(MEAN, DEVIATION))
        if net.eight_bits:
            units = np.float32(2.65 / 127), np.uint8(128)
            x = _Map(net.add("QuantizeLinear", x.name, *units), *units)
        x = self._conv(x, "conv1", "bn1", stride=2)
        pooled = net.add("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        x = x._replace(name=pooled)
        for stage, blocks in enumerate(BLOCKS, start=1):
            for n in range(blocks):
                x = self._block(x, f"layer{stage}.{n}", n == 0, 2 if stage > 1 and n == 0 else 1)
        self.output = net.add("Transpose", x.name, perm=[0, 2, 3, 1])
        if net.eight_bits:
            self.output = net.add("DequantizeLinear", self.output, x.scale, x.zero)

    def _block(self, x: _Map, name: str, projects: bool, stride: int) -> _Map:
        y = self._conv(x, f"{name}.conv1", f"{name}.bn1")
        y = self._conv(y, f"{name}.conv2", f"{name}.bn2", stride)
        y = self._conv(y, f"{name}.conv3", f"{name}.bn3", relu=False)
        if projects:
            x = self._conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride, relu=False)
        if not self._net.eight_bits:
            return self._noted(self._net.add("Relu", self._net.add("Add", x.name, y.name)))
        units = self._next_units(relu=True)
        return self._noted(self._net.add("QLinearAdd", *x, *y, *units, domain=FUSED), *units)

    def _conv(self, x: _Map, conv: str, norm: str, stride: int = 1, relu: bool = True) -> _Map:
        """A convolution with its batch norm folded in."""
        net, prefix = self._net, "model.backbone.conv_encoder.model"
        gamma, beta, mean, variance = (
            net.stored(f"{prefix}.{norm}.{leaf}")
            for leaf in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gamma / np.sqrt(variance + 1e-5)
        weights = net.stored(f"{prefix}.{conv}.weight") * gain[:, None, None, None]
        biases, window = beta - mean * gain, {"pads": [weights.shape[-1] // 2] * 4}
        window["strides"] = [stride] * 2
        if not net.eight_bits:
            y = net.add("Conv", x.name, weights, biases, **window)
            return self._noted(net.add("Relu", y) if relu else y)
        whole, scales = whole_numbers(weights)
        filters = whole, scales, np.zeros_like(scales, np.int8)
        biases = np.rint(biases / (scales * x.scale)).clip(-(2**30), 2**30).astype(np.int32)
        units = self._next_units(relu)
        return self._noted(net.add("QLinearConv", *x, *filters, *units, biases, **window), *units)

    def _next_units(self, relu: bool) -> tuple[np.float32, np.uint8]:
        """The scale and zero of the next map. Bytes that start at zero need no ReLU."""
        largest = RANGES[len(self.maps)]
        return np.float32(largest / (255 if relu else 127)), np.uint8(0 if relu else 128)

    def _noted(self, name: str, *units: Any) -> _Map:
        self.maps.append(name)
        return _Map(name, *units)
