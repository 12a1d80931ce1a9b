"""Quantising an ONNX model's convolutions and large matrix products to 8 bits."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization as tools

_BETWEEN_CONVOLUTIONS = ("Add", "Concat", "MaxPool", "Pad", "Relu")
_LARGE_MATRIX = 2**17  # weights. A transformer's matrices have more, and a decoder's usually fewer
# Weights use 7 bits, because x86 processors without VNNI saturate on full 8-bit ones.
_WEIGHTS = {"per_channel": True, "reduce_range": True}


Range = tuple[float, float]
# From a convolution's filters [rows, columns, inputs, outputs], its input's and its output's range.
KnownRanges = Callable[[np.ndarray], tuple[Range | None, Range | None]]


def quantised(
    model: onnx.ModelProto, calibration: Iterable[np.ndarray], ranges: KnownRanges | None = None
) -> onnx.ModelProto:
    """A copy of `model` in 8 bits. `calibration` gives typical values of its input.

    Convolutions get fixed ranges: the known `ranges`, and elsewhere those of the calibration.
    Each large matrix product measures its own input as it runs, because a transformer's values have
    outliers that no fixed range suits.
    """
    feeds = ({model.graph.input[0].name: value} for value in calibration)

    class Reader(tools.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    logging.disable(logging.WARNING)  # it advises on the root logger
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "model.onnx"
            onnx.save(model, path)
            if products := _large_products(model.graph):
                tools.quantize_dynamic(
                    path, path, ["MatMul"], nodes_to_quantize=products, **_WEIGHTS
                )
            tools.quantize_static(
                path,
                path,
                Reader(),
                op_types_to_quantize=["Conv", *_BETWEEN_CONVOLUTIONS],
                nodes_to_quantize=_integer_nodes(model.graph),
                activation_type=tools.QuantType.QUInt8,
                weight_type=tools.QuantType.QInt8,
                extra_options={
                    "TensorQuantOverrides": _learned(model.graph, ranges) if ranges else {}
                },
                **_WEIGHTS,
            )
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)


def _learned(graph: Any, ranges: KnownRanges) -> dict[str, list[dict[str, np.ndarray]]]:
    """The learned ranges by the names of their tensors, as the quantiser takes them."""
    to_array = onnx.numpy_helper.to_array
    constants = {each.name: each for each in graph.initializer}
    after_relu = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "Relu"}
    found: dict[str, Range] = {}
    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] in constants:
            taken, given = ranges(to_array(constants[node.input[1]]).transpose(2, 3, 1, 0))
            output = node.output[0]  # the quantiser merges it with that of a ReLU
            pairs = (node.input[0], taken), (output, given), (after_relu.get(output, output), given)
            found |= {name: bounds for name, bounds in pairs if bounds}
    return {
        name: [{"rmin": np.array(least, np.float32), "rmax": np.array(most, np.float32)}]
        for name, (least, most) in found.items()
    }


def _large_products(graph: Any) -> list[str]:
    """Their names, as they are once the quantiser has split each Gemm into a MatMul and an Add."""
    large = {each.name for each in graph.initializer if math.prod(each.dims) >= _LARGE_MATRIX}
    return [
        node.name + "_MatMul" * (node.op_type == "Gemm")
        for node in graph.node
        if node.op_type in ("Gemm", "MatMul") and node.input[1] in large
    ]


def _integer_nodes(graph: Any) -> list[str]:
    """The convolutions and what joins them. 256 levels cannot hold a box's position."""
    constants = {each.name for each in graph.initializer} | {""}
    integers: set[str] = set()
    names = []
    for node in graph.node:
        inputs = set(node.input) - constants
        joins = node.op_type in _BETWEEN_CONVOLUTIONS and inputs and inputs <= integers
        if node.op_type == "Conv" or joins:
            names.append(node.name)
            integers.update(node.output)
    return names
