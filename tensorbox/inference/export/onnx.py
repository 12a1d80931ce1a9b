"""Writing ONNX files: the whole serving graph, or the network alone in a portable form."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox import __version__
from tensorbox.inference.engines.onnx import channels_first
from tensorbox.inference.export.onnx_conversion import convert, convert_network
from tensorbox.inference.export.onnx_int8 import quantised
from tensorbox.inference.metadata import METADATA_NAME, Metadata
from tensorbox.inference.pipeline import network_input
from tensorbox.inference.serving import IMAGE, serve
from tensorbox.model.network import Network
from tensorbox.model.quantisation import NO_RANGES, LearnedRanges
from tensorbox.system.runtime import tf


def write(
    network: Network,
    metadata: Metadata,
    out: Path,
    calibration: Iterable[np.ndarray] | None = None,
    ranges: LearnedRanges = NO_RANGES,
) -> None:
    """Write the file that `encode` gives."""
    out.write_bytes(encode(network, metadata, calibration, ranges))


def encode(
    network: Network,
    metadata: Metadata,
    calibration: Iterable[np.ndarray] | None = None,
    ranges: LearnedRanges = NO_RANGES,
) -> bytes:
    """An ONNX file of the kind that `metadata.portable` says.

    With `calibration`, typical images [height, width, 3] at their own sizes, it is quantised.
    """

    def as_input(image: np.ndarray) -> np.ndarray:
        if metadata.portable:
            return channels_first(network_input(metadata.sizing, image).pixels[None])
        return image[None]

    model = (_portable if metadata.portable else _serving)(network, metadata)
    if calibration is not None:
        model = quantised(model, map(as_input, calibration), ranges)
    model.producer_name, model.producer_version = "TensorBox", __version__
    del model.metadata_props[:]
    model.metadata_props.add(key=METADATA_NAME, value=metadata.to_json())
    return model.SerializeToString()


def _serving(network: Network, metadata: Metadata) -> Any:
    model = convert(lambda images: serve(network, metadata.sizing, metadata.stitch, images), IMAGE)
    _name_axes(model.graph.input[0], ["", "height", "width"])
    return model


def _portable(network: Network, metadata: Metadata) -> Any:
    """From floats [batch, 3, height, width] to every cell's boxes, as fractions, and scores."""

    def cells(images: tf.Tensor) -> dict[str, tf.Tensor]:
        boxes, scores = network.candidates(images)
        sides = tf.cast(tf.gather(tf.shape(images), [2, 1, 2, 1]), tf.float32)
        return {"boxes": boxes / sides, "scores": scores}

    model = convert_network(cells, metadata.fixed_size)
    _name_axes(model.graph.input[0], ["batch", "", "height", "width"])
    for output in model.graph.output:
        _name_axes(output, ["batch", "cells"])
    return model


def _name_axes(value: Any, names: list[str]) -> None:
    """Give names to those of the first axes of an input or output whose length is free."""
    for axis, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
        if axis.dim_value <= 0:
            axis.dim_param = name
