"""MobileNetV4-Conv-Small (Qin and others, 2024), with timm's weights and names for its blocks."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tensorbox.model.encoders.chain import IMAGENET, Architecture, Sequence, Stage
from tensorbox.model.layers import Conv, Mode, Norm, Scope
from tensorbox.model.pretrained.hub import HubWeights, convolutions_and_norms
from tensorbox.system.runtime import tf


class Shape(NamedTuple):
    """Of one bottleneck: the sizes of its two depthwise filters (0 for none), and its channels."""

    first: int
    middle: int
    inner: int
    outputs: int


# Each group of blocks halves the map in its first one.
_PLAIN = [(32, 32), (96, 64)]  # the channels of a 3x3 convolution, and of a 1x1 after it
_BOTTLENECKS = [
    [Shape(5, 5, 192, 96), *[Shape(0, 3, 192, 96)] * 4, Shape(3, 0, 384, 96)],
    [
        *(Shape(3, 3, 576, 128), Shape(5, 5, 512, 128), Shape(0, 5, 512, 128)),
        *(Shape(0, 5, 384, 128), Shape(0, 3, 512, 128), Shape(0, 3, 512, 128)),
    ],
]


class Bottleneck(tf.Module):
    """The paper's universal inverted bottleneck: widen, filter each channel alone, and narrow."""

    def __init__(self, scope: Scope, inputs: int, shape: Shape, stride: int, norm: Norm) -> None:
        conv, (first, middle, inner, outputs) = partial(Conv, norm=norm), shape
        layers = [conv(scope / "pw_exp", inputs, inner, 1)]
        if first:
            before = conv(scope / "dw_start", inputs, inputs, first, depthwise=True, relu=False)
            layers.insert(0, before)
        if middle:
            layers.append(conv(scope / "dw_mid", inner, inner, middle, stride, depthwise=True))
        self.is_residual = stride == 1
        gain = 0.1 if self.is_residual else 0.5  # a random start keeps its input's scale
        layers.append(conv(scope / "pw_proj", inner, outputs, 1, relu=False, gain=gain))
        self.branch = Sequence(*layers)

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        return x + self.branch(x, mode) if self.is_residual else self.branch(x, mode)


def _stages(scope: Scope, folded: bool) -> Iterator[Stage]:
    norm, inputs = Norm(folded, epsilon=1e-5), 32
    yield Stage("stem", 2, inputs, partial(Conv, scope / "stem", 3, inputs, 3, 2, norm=norm))
    for group, widths in enumerate(_PLAIN):
        for index, (outputs, size, stride) in enumerate(zip(widths, (3, 1), (2, 1), strict=True)):
            name = f"blocks.{group}.{index}"
            conv = partial(Conv, scope / name, inputs, outputs, size, stride, norm=norm)
            yield Stage(name, 4 * 2**group, outputs, conv)
            inputs = outputs
    for group, shapes in enumerate(_BOTTLENECKS, start=len(_PLAIN)):
        for index, shape in enumerate(shapes):
            name = f"blocks.{group}.{index}"
            block = partial(Bottleneck, scope / name, inputs, shape, 1 if index else 2, norm)
            yield Stage(name, 4 * 2**group, shape.outputs, block)
            inputs = shape.outputs


def _our_name(layer: str) -> str:
    """Our name for a convolution or its norm: `blocks.2.0.pw_exp.bn` is `blocks.2.0/pw_exp`."""
    if layer in ("conv_stem", "bn1"):
        return "stem"
    parts = layer.split(".")[:-1]
    return "/".join([".".join(parts[:3]), *parts[3:]])


_WEIGHTS = HubWeights(
    "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "331fb803779522b685cf942e15f914fb6741c1eb",
    15,
    partial(convolutions_and_norms, _our_name),
)
ARCHITECTURES = [
    Architecture("mobilenetv4", IMAGENET, _stages, _WEIGHTS, "blocks.3.5", is_thin=True)
]
