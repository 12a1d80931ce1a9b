"""Layers whose variables carry the names under which checkpoints store them.

Variables are always float32. A layer computes in the type of its input.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from tensorbox.system.runtime import tf

Initializer = Callable[[np.random.Generator, Sequence[int]], np.ndarray]
WeightReader = Callable[[str, Sequence[int]], np.ndarray]  # name and expected shape to value


def constant(value: float | Sequence[float]) -> Initializer:
    return lambda random, shape: np.full(shape, value)


def uniform(limit: float) -> Initializer:
    return lambda random, shape: random.uniform(-limit, limit, shape)


def normal(deviation: float) -> Initializer:
    return lambda random, shape: deviation * random.standard_normal(shape, np.float32)


def he_normal(gain: float = 1) -> Initializer:
    """He initialisation: a deviation of `gain * sqrt(2 / inputs)`."""
    return lambda random, shape: normal(gain * math.sqrt(2 / math.prod(shape[:-1])))(random, shape)


def name_of(variable: tf.Variable) -> str:
    """The name under which checkpoints store a variable."""
    return variable.name.removesuffix(":0")


@dataclass(frozen=True)
class Scope:
    """A prefix for variable names. A starting value depends only on the seed and the name."""

    path: str
    seed: int

    def __truediv__(self, name: str) -> "Scope":
        return replace(self, path=f"{self.path}/{name}" if self.path else name)

    def variable(
        self, name: str, shape: Sequence[int], start: Initializer, trainable: bool = True
    ) -> tf.Variable:
        """Make a float32 variable called `name` in this scope, with values from `start`."""
        path = (self / name).path
        random = np.random.default_rng([self.seed, zlib.crc32(path.encode())])
        return tf.Variable(start(random, shape).astype(np.float32), trainable, name=path)


class Mode(NamedTuple):
    """How one pass runs. The default is prediction."""

    training: bool = False
    dropout_seed: tf.Tensor | None = None  # [2] int64; None turns dropout off
    compiled: bool = False  # by XLA, which has its own kernels
    rounding: Callable[["Conv", tf.Tensor, "Mode"], tf.Tensor] | None = None  # runs each Conv


@dataclass(frozen=True)
class Norm:
    """A backbone's batch normalisation.

    `folded` keeps the pretrained statistics for good, multiplied into the filters as they load.
    Otherwise statistics come from the whole batch in training, and from each image in prediction.
    """

    folded: bool
    epsilon: float
    gamma: bool = True


class BatchNorm(tf.Module):
    """Normalises by the batch's statistics in training, and by each image's own otherwise."""

    def __init__(self, scope: Scope, channels: int, norm: Norm) -> None:
        self.norm = norm
        self.beta = scope.variable("beta", [channels], constant(0))
        self.gamma = scope.variable("gamma", [channels], constant(1)) if norm.gamma else None

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        gamma = tf.ones(self.beta.shape) if self.gamma is None else self.gamma
        if mode.training and tf.distribute.get_strategy().num_replicas_in_sync == 1:
            # One operation each way, which keeps only its input for the gradient.
            fused = tf.compat.v1.nn.fused_batch_norm(x, gamma, self.beta, epsilon=self.norm.epsilon)
            return fused[0]
        mean, variance = tf.nn.moments(tf.cast(x, tf.float32), [1, 2], keepdims=True)
        if mode.training:
            mean, variance = self._over_all_replicas(mean, variance)
        scale = gamma * tf.math.rsqrt(variance + self.norm.epsilon)
        return x * tf.cast(scale, x.dtype) + tf.cast(self.beta - mean * scale, x.dtype)

    @staticmethod
    def _over_all_replicas(mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The global batch's moments from each image's. Float64 keeps the subtraction exact."""
        mean, variance = tf.cast(mean, tf.float64), tf.cast(variance, tf.float64)
        local = tf.reduce_mean(tf.stack([mean, variance + mean * mean]), axis=1)
        mean, square = tf.unstack(tf.distribute.get_replica_context().all_reduce("MEAN", local))
        return tf.cast(mean, tf.float32), tf.cast(square - mean * mean, tf.float32)


def read_folded_norm(
    read: WeightReader, path: str, channels: int, norm: Norm
) -> tuple[np.ndarray, np.ndarray]:
    """Stored batch normalisation as `x * scale + offset`."""
    scale = 1 / np.sqrt(read(f"{path}/moving_variance", [channels]) + norm.epsilon)
    if norm.gamma:
        scale = scale * read(f"{path}/gamma", [channels])
    return scale, read(f"{path}/beta", [channels]) - read(f"{path}/moving_mean", [channels]) * scale


class Conv(tf.Module):
    """Convolution, then batch normalisation or a bias, then ReLU.

    `centred` padding is the same on every side; `SAME` gives an odd pixel to the bottom right.
    A `depthwise` one filters each channel alone, and has as many outputs as inputs.
    """

    def __init__(
        self,
        scope: Scope,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        *,
        norm: Norm | None = None,
        relu: bool = True,
        padding: Literal["centred", "SAME"] = "centred",
        gain: float = 1,
        depthwise: bool = False,
    ) -> None:
        self.scope, self.norm, self.stride, self.relu = scope, norm, stride, relu
        self.depthwise = depthwise
        self.padding: str | list[list[int]] = "SAME"  # centred as well, unless it strides
        if padding == "centred" and stride > 1:
            self.padding = (
                [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]] if size > 1 else "VALID"
            )
        shape = [size, size, 1 if depthwise else inputs, outputs]
        self.weights = scope.variable("weights", shape, he_normal(gain))
        self.batch_norm = self.biases = None
        if norm is None or norm.folded:
            self.biases = scope.variable("biases", [outputs], constant(0))
        else:
            self.batch_norm = BatchNorm(scope / "BatchNorm", outputs, norm)

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        if mode.rounding:
            return mode.rounding(self, x, mode)
        return self.finished(self.filtered(x, self.weights), mode)

    def finished(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """All that follows the filters."""
        if self.batch_norm:
            x = self.batch_norm(x, mode)
        else:
            x = tf.nn.bias_add(x, tf.cast(self.biases, x.dtype))
        return tf.nn.relu(x) if self.relu else x

    def filtered(self, x: tf.Tensor, filters: tf.Tensor) -> tf.Tensor:
        filters = tf.cast(filters, x.dtype)
        if not self.depthwise:
            return tf.nn.conv2d(x, filters, self.stride, self.padding)
        filters, strides = tf.transpose(filters, [0, 1, 3, 2]), [1, self.stride, self.stride, 1]
        return tf.nn.depthwise_conv2d(x, filters, strides, self.padding)

    def folded_values(self, read: WeightReader) -> dict[str, np.ndarray]:
        """Those of its variables that are computed from pretrained ones, instead of copied."""
        if self.norm is None or self.biases is None:
            return {}
        weights = read(name_of(self.weights), self.weights.shape)
        path = (self.scope / "BatchNorm").path
        scale, offset = read_folded_norm(read, path, weights.shape[-1], self.norm)
        return {name_of(self.weights): weights * scale, name_of(self.biases): offset}


class Dense(tf.Module):
    """`x · weights + biases` over the last axis."""

    def __init__(
        self, scope: Scope, inputs: int, outputs: int, gain: float = 1, bias: float = 0
    ) -> None:
        self.weights = scope.variable("weights", [inputs, outputs], he_normal(gain))
        self.biases = scope.variable("biases", [outputs], constant(bias))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return project(x, self.weights) + tf.cast(self.biases, x.dtype)


class LayerNorm(tf.Module):
    """Normalises each position over its channels, so crops and whole images agree."""

    def __init__(self, scope: Scope, channels: int, epsilon: float = 1e-5) -> None:
        self.epsilon = epsilon
        self.gamma = scope.variable("gamma", [channels], constant(1))
        self.beta = scope.variable("beta", [channels], constant(0))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        wide = tf.cast(x, tf.float32)
        wide -= tf.reduce_mean(wide, -1, keepdims=True)
        wide *= tf.math.rsqrt(tf.reduce_mean(tf.square(wide), -1, keepdims=True) + self.epsilon)
        return tf.cast(wide * self.gamma + self.beta, x.dtype)


def project(x: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """`x · matrix` over the last axis, as one two-dimensional product."""
    product = tf.reshape(x, [-1, matrix.shape[0]]) @ tf.cast(matrix, x.dtype)
    return tf.reshape(product, [*dimensions(x)[:-1], matrix.shape[1]])


def dimensions(x: tf.Tensor) -> list[int | tf.Tensor]:
    """A tensor's shape: a number where it is known while tracing, a tensor elsewhere."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]
