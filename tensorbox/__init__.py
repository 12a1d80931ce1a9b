"""TensorBox: a box detector for crowded scenes that you train on your own images."""

__version__ = "1.0.0"
