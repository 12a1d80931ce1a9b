"""Pooling layers with `SAME` padding."""

from tensorbox.model.backbones.chain import Layer
from tensorbox.runtime import tf


def max_pool(size: int, stride: int) -> Layer:
    return lambda x, mode: tf.nn.max_pool2d(x, size, stride, "SAME")


def average_pool(size: int) -> Layer:
    return lambda x, mode: tf.nn.avg_pool2d(x, size, 1, "SAME")
