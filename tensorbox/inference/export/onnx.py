"""Writing ONNX files: the whole serving graph, or the network alone in a portable form."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from tensorbox import __version__
from tensorbox.inference.description import JSON_NAME, Description
from tensorbox.inference.engines.onnx import PORTABLE_INPUT, channels_first
from tensorbox.inference.export.serving import IMAGE, serve
from tensorbox.inference.pipeline import network_input
from tensorbox.media.images import Size
from tensorbox.model.network import Network
from tensorbox.model.onnx.conversion import convert
from tensorbox.model.onnx.int8 import quantised
from tensorbox.model.quantisation import NO_RANGES, LearnedRanges
from tensorbox.system.runtime import tf


def encode(
    network: Network,
    description: Description,
    portable: bool,
    calibration: Iterable[np.ndarray] | None = None,
    ranges: LearnedRanges = NO_RANGES,
) -> bytes:
    """An ONNX file. With `calibration`, typical images at their own sizes, it is quantised."""
    how = description.preprocessing

    def as_input(image: np.ndarray) -> np.ndarray:
        return channels_first(network_input(how, image).pixels[None]) if portable else image[None]

    model = portable_model(network, how.fixed_size) if portable else _serving(network, description)
    if calibration is not None:
        model = quantised(model, map(as_input, calibration), ranges.around)
    model.producer_name, model.producer_version = "TensorBox", __version__
    del model.metadata_props[:]
    model.metadata_props.add(key=JSON_NAME, value=description.to_json())
    return model.SerializeToString()


def _serving(network: Network, description: Description) -> Any:
    model = convert(partial(serve, network, description.preprocessing, description.stitch), [IMAGE])
    _name_axes(model.graph.input[0], ["", "height", "width"])
    return model


def portable_model(network: Network, size: Size | None) -> Any:
    """From floats [batch, 3, height, width] to every cell's boxes, as fractions, and scores."""

    def cells(images: tf.Tensor) -> dict[str, tf.Tensor]:
        boxes, scores = network.candidates(tf.transpose(images, [0, 2, 3, 1]))
        sides = tf.cast(tf.gather(tf.shape(images), [3, 2, 3, 2]), tf.float32)
        return {"boxes": boxes / sides, "scores": scores}

    width, height = size or (None, None)
    model = convert(cells, [tf.TensorSpec([None, 3, height, width], name=PORTABLE_INPUT)])
    _name_axes(model.graph.input[0], ["batch", "", "height", "width"])
    for output in model.graph.output:
        _name_axes(output, ["batch", "cells"])
    return model


def _name_axes(value: Any, names: list[str]) -> None:
    """Give names to those of the first axes of an input or output whose length is free."""
    for axis, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
        if axis.dim_value <= 0:
            axis.dim_param = name
