"""TF-Slim's ResNets. Unlike timm's, a block halves the map in its last unit, not its first."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tensorbox.model.backbones.chain import Architecture, Pixels, Sequence, Stage
from tensorbox.model.backbones.inception import MINUS_ONE_TO_ONE
from tensorbox.model.backbones.pooling import max_pool
from tensorbox.model.layers import (
    BatchNorm,
    Conv,
    Mode,
    Norm,
    Scope,
    WeightReader,
    constant,
    name_of,
    read_folded_norm,
)
from tensorbox.runtime import tf

_MEAN_SUBTRACTED = Pixels(mean=(123.68, 116.78, 103.94), deviation=(1.0, 1.0, 1.0))


class FoldedNorm(tf.Module):
    """Pretrained statistics as a scale and an offset, where no filter precedes to take them."""

    def __init__(self, scope: Scope, channels: int, norm: Norm) -> None:
        self.path, self.norm = scope.path, norm
        self.scale = scope.variable("scale", [channels], constant(1))
        self.offset = scope.variable("offset", [channels], constant(0))

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        return x * tf.cast(self.scale, x.dtype) + tf.cast(self.offset, x.dtype)

    def folded_values(self, read: WeightReader) -> dict[str, np.ndarray]:
        scale, offset = read_folded_norm(read, self.path, self.scale.shape[0], self.norm)
        return {name_of(self.scale): scale, name_of(self.offset): offset}


class Unit(tf.Module):
    """A bottleneck. Version 1 ends with a ReLU; version 2 starts with a norm and a ReLU instead."""

    def __init__(
        self, scope: Scope, inputs: int, outputs: int, stride: int, version: int, norm: Norm
    ) -> None:
        inner, self.stride = outputs // 4, stride
        linear = partial(Conv, size=1, relu=False, norm=norm if version == 1 else None)
        self.preact = None
        if version == 2:
            self.preact = (FoldedNorm if norm.folded else BatchNorm)(scope / "preact", inputs, norm)
        self.shortcut = linear(scope / "shortcut", inputs, outputs) if inputs != outputs else None
        self.branch = Sequence(
            Conv(scope / "conv1", inputs, inner, 1, norm=norm),
            Conv(scope / "conv2", inner, inner, 3, stride, norm=norm),
            linear(scope / "conv3", inner, outputs, gain=0.1),
        )

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        active = tf.nn.relu(self.preact(x, mode)) if self.preact else x
        if self.shortcut:
            x = self.shortcut(active, mode)
        elif self.stride > 1:
            x = x[:, :: self.stride, :: self.stride]
        x += self.branch(active, mode)
        return x if self.preact else tf.nn.relu(x)


def _stages(version: int, depths: list[int], scope: Scope, folded: bool) -> Iterator[Stage]:
    norm = Norm(folded, epsilon=1e-5)
    stem = partial(Conv, scope / "conv1", 3, 64, 7, 2, norm=norm)
    if version == 2:  # the first unit normalises and activates
        stem = partial(stem, norm=None, relu=False)
    yield Stage((scope / "conv1").path, 2, 64, stem)
    yield Stage((scope / "pool1").path, 4, 64, partial(max_pool, 3, 2))

    stride, inputs = 4, 64
    for number, depth in enumerate(depths, start=1):
        block, outputs = scope / f"block{number}", 128 * 2**number
        for index in range(1, depth + 1):
            step = 2 if index == depth and number < len(depths) else 1
            stride *= step
            unit = block / f"unit_{index}/bottleneck_v{version}"
            build = partial(Unit, unit, inputs, outputs, step, version, norm)
            yield Stage(unit.path, stride, outputs, build)
            inputs = outputs
        yield Stage(block.path, stride, outputs, Sequence)  # a second name for its last unit


RESNET_V1_50 = Architecture("resnet_v1_50", _MEAN_SUBTRACTED, partial(_stages, 1, [3, 4, 6, 3]))
RESNET_V1_101 = Architecture("resnet_v1_101", _MEAN_SUBTRACTED, partial(_stages, 1, [3, 4, 23, 3]))
RESNET_V2_152 = Architecture("resnet_v2_152", MINUS_ONE_TO_ONE, partial(_stages, 2, [3, 8, 36, 3]))
