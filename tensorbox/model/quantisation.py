"""Quantisation-aware training: convolutions round their weights and activations to 8 bits.

As in the int8 exports, filters have a scale for each output channel, and a convolution's input and
output each have one range (Jacob and others, 2018). Gradients pass straight through the rounding.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np

from tensorbox.model.layers import Conv, Mode
from tensorbox.system.runtime import tf

INPUT, OUTPUT = "/input_range", "/output_range"  # after a convolution's name

_LARGEST_WEIGHT = 127
_RANGE_DECAY = 0.95
_NARROWEST = 1e-3  # LiteRT refuses a file with a tiny step, as after a dead ReLU

Range = tuple[float, float]


class Ranges:
    """Moving averages of the least and the largest value that each convolution takes and gives.

    `slots` holds them by their checkpoint names. One that is still [0, 0] has not been seen.
    """

    def __init__(self, convolutions: Iterable[str]) -> None:
        names = [name + end for name in convolutions for end in (INPUT, OUTPUT)]
        self.slots = {name: tf.Variable(tf.zeros(2), trainable=False) for name in names}

    def are_unseen(self) -> bool:
        return not any(slot.numpy().any() for slot in self.slots.values())

    def update(self, seen: Mapping[str, tf.Tensor]) -> None:
        """Move this replica's copy of each range towards that of the latest batch."""
        for name, latest in seen.items():
            slot = self.slots[name]
            share = tf.where(slot[1] > 0, 1 - _RANGE_DECAY, 1.0)
            tf.raw_ops.ResourceApplyGradientDescent(
                var=slot.handle, alpha=share, delta=slot - latest
            )


class Rounding:
    """The rounding in one pass through the network. `seen` collects what `Ranges.update` takes."""

    def __init__(self, ranges: Ranges) -> None:
        self.seen: dict[str, tf.Tensor] = {}
        self._ranges = ranges
        self._rounded: set[object] = set()

    def __call__(self, conv: Conv, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """What `conv` gives in 8 bits."""
        name = conv.scope.path
        x = conv.filtered(self.activations(name + INPUT, x), self.filters(conv.weights))
        if conv.batch_norm:  # which exports leave in floats
            return conv.finished(self.activations(name + OUTPUT, x), mode)
        return self.activations(name + OUTPUT, conv.finished(x, mode))

    def activations(self, name: str, x: tf.Tensor) -> tf.Tensor:
        """`x` at 256 levels. What comes straight from another convolution has them already."""
        if x.ref() in self._rounded:
            return x
        wide = tf.cast(x, tf.float32)
        values = tf.stop_gradient(wide)
        least, most = (
            tf.minimum(tf.reduce_min(values), 0),
            tf.maximum(tf.reduce_max(values), _NARROWEST),
        )
        if name in self.seen:  # a layer that several grids share
            least, most = (
                tf.minimum(least, self.seen[name][0]),
                tf.maximum(most, self.seen[name][1]),
            )
        self.seen[name] = tf.stack([least, most])

        learned = self._ranges.slots[name]
        bounds = tf.where(learned[1] > 0, learned, self.seen[name])
        x = tf.cast(
            tf.quantization.fake_quant_with_min_max_vars(wide, bounds[0], bounds[1]), x.dtype
        )
        self._rounded.add(x.ref())
        return x

    @staticmethod
    def filters(weights: tf.Tensor) -> tf.Tensor:
        """`weights` [rows, columns, inputs, outputs] at 255 levels for each output."""
        weights = tf.convert_to_tensor(weights)
        unit = tf.maximum(tf.reduce_max(tf.abs(weights), [0, 1, 2]), 1e-12) / _LARGEST_WEIGHT
        return weights + tf.stop_gradient(tf.round(weights / unit) * unit - weights)


class LearnedRanges(NamedTuple):
    """A checkpoint's ranges, for an exporter.

    Converters rename and fuse layers, but keep their filters, so those identify a convolution.
    """

    by_filters: Mapping[bytes, tuple[Range | None, Range | None]]

    @classmethod
    def of(cls, filters: Mapping[str, np.ndarray], tensors: Mapping[str, np.ndarray]) -> Self:
        """From each convolution's `filters` by its name, and the checkpoint's `tensors`."""

        def stored(name: str) -> Range | None:
            least, most = tensors.get(name, (0, 0))
            return (float(least), float(most)) if most > 0 else None

        found = {name: (stored(name + INPUT), stored(name + OUTPUT)) for name in filters}
        return cls({filters[name].tobytes(): pair for name, pair in found.items() if any(pair)})

    def around(self, filters: np.ndarray) -> tuple[Range | None, Range | None]:
        """The input's and the output's range, for `filters` [rows, columns, inputs, outputs]."""
        return self.by_filters.get(filters.tobytes(), (None, None))


NO_RANGES = LearnedRanges({})
