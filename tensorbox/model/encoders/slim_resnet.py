"""TF-Slim's ResNets. Unlike timm's, a block halves the map in its last unit, not its first."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tensorbox.model.encoders.chain import Architecture, Pixels, Sequence, Stage
from tensorbox.model.encoders.inception import MINUS_ONE_TO_ONE
from tensorbox.model.encoders.pooling import max_pool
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
from tensorbox.model.pretrained.slim import SlimWeights
from tensorbox.system.runtime import tf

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


def _resnet(version: int, depths: list[int], published: str) -> Architecture:
    name = f"resnet_v{version}_{3 * sum(depths) + 2}"

    def stages(scope: Scope, folded: bool) -> Iterator[Stage]:
        norm = Norm(folded, epsilon=1e-5)
        stem = partial(Conv, scope / "conv1", 3, 64, 7, 2, norm=norm)
        if version == 2:  # the first unit normalises and activates
            stem = partial(stem, norm=None, relu=False)
        yield Stage(f"{name}/conv1", 2, 64, stem)
        yield Stage(f"{name}/pool1", 4, 64, partial(max_pool, 3, 2))

        stride, inputs = 4, 64
        for block, depth in enumerate(depths, start=1):
            outputs = 128 * 2**block
            for index in range(1, depth + 1):
                step = 2 if index == depth and block < len(depths) else 1
                stride *= step
                unit = f"block{block}/unit_{index}/bottleneck_v{version}"
                build = partial(Unit, scope / unit, inputs, outputs, step, version, norm)
                yield Stage(f"{name}/{unit}", stride, outputs, build)
                inputs = outputs
            yield Stage(f"{name}/block{block}", stride, outputs, Sequence)  # its last unit again

    pixels = _MEAN_SUBTRACTED if version == 1 else MINUS_ONE_TO_ONE
    return Architecture(name, pixels, stages, SlimWeights(name, published))


ARCHITECTURES = [
    _resnet(1, [3, 4, 6, 3], "2016_08_28"),
    _resnet(1, [3, 4, 23, 3], "2016_08_28"),
    _resnet(2, [3, 8, 36, 3], "2017_04_14"),
]
