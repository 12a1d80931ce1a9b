"""Pooling layers with `SAME` padding."""

from collections.abc import Callable

from tensorbox.model.encoders.chain import Layer
from tensorbox.model.layers import Mode, dimensions
from tensorbox.system.runtime import tf

_MARGIN = 2  # a pixel's gradient depends on the pixels up to this far away


def average_pool(size: int) -> Layer:
    """Average pooling over `size` by `size` pixels, which keeps the map's size."""
    return lambda x, mode: tf.nn.avg_pool2d(x, size, 1, "SAME")


def max_pool(size: int, stride: int) -> Layer:
    """Max pooling with TensorFlow's `SAME` padding."""

    def pool(x: tf.Tensor, mode: Mode) -> tf.Tensor:
        gpus = tf.config.get_visible_devices("GPU")
        if mode.training and (size, stride) == (3, 1) and not mode.compiled and not gpus:
            return _max_of_neighbours(x)
        return tf.nn.max_pool2d(x, size, stride, "SAME")

    return pool


@tf.custom_gradient
def _max_of_neighbours(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """3x3 max pooling at stride 1, with TensorFlow's gradient computed in vectorised operations.

    Its own CPU kernel takes one number at a time, on one thread an image.
    """
    pooled = tf.nn.max_pool2d(x, 3, 1, "SAME")

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        batch, rows, columns, channels = dimensions(x)
        padding = [[0, 0], [_MARGIN, _MARGIN], [_MARGIN, _MARGIN], [0, 0]]
        line = columns + 2 * _MARGIN
        with tf.control_dependencies([upstream]):  # or they are made early, and fill the memory
            padded, largest = (
                tf.pad(x, padding, constant_values=x.dtype.min),
                tf.pad(pooled, padding),
            )
        across = tf.nn.max_pool2d(padded, [1, 3], 1, "SAME")
        # With all pixels in one list, any shift is a slice of the first axis, which is no copy.
        pixels, across, largest, flow = (
            tf.reshape(grid, [-1, channels])
            for grid in (padded, across, largest, tf.pad(upstream, padding))
        )
        flow = _to_first_largest(flow, across, largest, step=line)
        flow = _to_first_largest(flow, pixels, across, step=1)
        flow = tf.reshape(flow, [batch, rows + 2 * _MARGIN, line, channels])
        return tf.slice(flow, [0, _MARGIN, _MARGIN, 0], [batch, rows, columns, channels])

    return pooled, gradient


def _to_first_largest(
    flow: tf.Tensor, values: tf.Tensor, largest: tf.Tensor, step: int | tf.Tensor
) -> tf.Tensor:
    """Hand `flow[i]` to the first of `i - step, i, i + step` whose value is `largest[i]`."""
    before, here, after = slice(None, -2 * step), slice(step, -step), slice(2 * step, None)
    where_positive = tf.raw_ops.ReluGrad
    not_before = where_positive(gradients=flow[here], features=largest[here] - values[before])
    to_after = where_positive(gradients=not_before, features=largest[here] - values[here])
    to_before, to_here = flow[here] - not_before, not_before - to_after
    received = tf.add_n([to_before[after], to_here[here], to_after[before]])
    return tf.pad(received, [[2 * step, 2 * step], [0, 0]])
