"""Quantising an ONNX model's convolutions and large matrix products to 8 bits.

The result has only standard operators, which runtimes fuse into integer kernels. ONNX Runtime's own
quantiser writes the same, but takes several times as long as the conversion before it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from tensorbox.model.onnx.rewrites import drop_unread_constants
from tensorbox.model.onnx.session import Session

Range = tuple[float, float]
# From a convolution's filters [rows, columns, inputs, outputs], its input's and its output's range.
KnownRanges = Callable[[np.ndarray], tuple[Range | None, Range | None]]

_JOINS = ("Add", "Concat", "MaxPool")  # what lies between convolutions stays in 8 bits
_LARGE_MATRIX = 2**17  # weights. A transformer's matrices have more, and a decoder's usually fewer
_LARGEST_WEIGHT = 63  # x86 processors without VNNI add two products in 16 bits


def quantised(
    model: onnx.ModelProto,
    calibration: Iterable[np.ndarray],
    known: KnownRanges = lambda _: (None, None),
    only: Iterable[np.ndarray] | None = None,
) -> onnx.ModelProto:
    """Turn `model` into its 8-bit form, and return it. `calibration` gives typical inputs.

    Convolutions get fixed ranges: the `known` ones, and elsewhere those of the calibration. A
    matrix product measures its own input as it runs, because a transformer's values have outliers
    that no fixed range suits. `only` limits all this to the layers that have these weights.
    """
    graph, wanted = _Graph(model.graph), None if only is None else set(map(_fingerprint, only))

    def is_wanted(node: NodeProto) -> bool:
        weights = graph.constant(node.input[1])
        return weights is not None and (wanted is None or _fingerprint(weights) in wanted)

    convolutions = [node for node in graph.of_kind("Conv") if is_wanted(node)]
    products = [node for node in graph.large_products() if is_wanted(node)]
    results = _integer_results(graph, convolutions)
    inputs = list(dict.fromkeys(node.input[0] for node in convolutions))
    ranges = _measured(model, sorted({*inputs, *map(graph.settled, results)}), calibration)
    for node in convolutions:
        ends = node.input[0], graph.settled(node.output[0])
        learned = known(graph.array(node.input[1]).transpose(2, 3, 1, 0))
        for name, bounds in zip(ends, learned, strict=True):
            if bounds:  # what has passed a ReLU stays without levels below 0
                ranges[name] = bounds[0] if ranges[name][0] < 0 else 0, bounds[1]

    levels = {name: _levels(ranges[graph.settled(name)]) for name in results}
    nodes, graph.nodes = graph.nodes, []
    convolution_ids, product_ids = set(map(id, convolutions)), set(map(id, products))
    rounded = {name: name for name in results}
    for node in nodes:
        if id(node) in product_ids:
            _add_product(graph, node)
            continue
        if id(node) in convolution_ids:
            if (taken := node.input[0]) not in rounded:
                levels[taken] = _levels(ranges[taken])
                rounded[taken] = graph.rounded(taken, *levels[taken])
            node.input[:] = rounded[taken], *_filters_and_biases(graph, node, levels[taken][0])
        if node.op_type == "Relu" and node.output[0] in results:
            node.op_type = "Identity"  # its input has no level below 0
        graph.nodes.append(node)
        if node.op_type != "Identity" and (result := node.output[0]) in results:
            node.output[0] = f"{result}/exact"
            graph.rounded(node.output[0], *levels[result], result)
    graph.store()
    return model


def whole_numbers(
    weights: np.ndarray, least_unit: np.ndarray | float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Signed bytes like `weights` [outputs, ...], and the value of a unit for each output."""
    rows = weights.reshape(len(weights), -1)
    units = np.maximum(np.abs(rows).max(axis=1) / _LARGEST_WEIGHT, least_unit)
    units = units.clip(1e-8).astype(np.float32)
    return np.rint(rows / units[:, None]).astype(np.int8).reshape(weights.shape), units


class _Graph:
    """A graph's nodes and constants, while they are being changed."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self.nodes = graph, list(graph.node)
        self._constants = {each.name: each for each in graph.initializer}
        self._readers: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self._readers[name].append((node.op_type, node.output[0]))
        for output in graph.output:
            self._readers[output.name].append(("", ""))
        self._added = 0

    def of_kind(self, *kinds: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type in kinds]

    def large_products(self) -> list[NodeProto]:
        """Those of the form `x · matrix`, with or without a bias."""
        plain = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
        return [
            node
            for node in self.of_kind("Gemm", "MatMul")
            if (matrix := self._constants.get(node.input[1])) is not None
            and len(matrix.dims) == 2
            and math.prod(matrix.dims) >= _LARGE_MATRIX
            and all(helper.get_attribute_value(each) == plain[each.name] for each in node.attribute)
        ]

    def constant(self, name: str) -> np.ndarray | None:
        return self.array(name) if name in self._constants else None

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self._constants[name])

    def is_only_read_by(self, name: str, *kinds: str) -> bool:
        return len(self._readers[name]) == 1 and self._readers[name][0][0] in kinds

    def settled(self, name: str) -> str:
        """A value after any ReLU and pooling that alone read it. Only that range needs levels."""
        while self.is_only_read_by(name, "Relu", "MaxPool"):
            name = self._readers[name][0][1]
        return name

    def add(self, kind: str, *inputs: str | np.ndarray, output: str = "", **attributes: Any) -> str:
        """Add a node and return its output's name. An input is such a name or an array."""
        names = [each if isinstance(each, str) else self._stored(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [output or self.name()], **attributes))
        return self.nodes[-1].output[0]

    def rounded(self, name: str, scale: np.ndarray, zero: np.ndarray, output: str = "") -> str:
        levels = self._stored(scale), self._stored(zero)
        whole = self.add("QuantizeLinear", name, *levels)
        return self.add("DequantizeLinear", whole, *levels, output=output)

    def name(self) -> str:
        self._added += 1
        return f"int8/{self._added}"

    def store(self) -> None:
        """Write the nodes back, and drop the constants that they replace."""
        del self._graph.node[:]
        self._graph.node.extend(self.nodes)
        drop_unread_constants(self._graph)

    def _stored(self, values: np.ndarray) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name := self.name()))
        return name


def _fingerprint(weights: np.ndarray) -> tuple[float, ...]:
    """What identifies weights after a converter has renamed and transposed them."""
    return weights.size, float(weights.min()), float(weights.max())


def _integer_results(graph: _Graph, convolutions: Sequence[NodeProto]) -> set[str]:
    """The outputs of the convolutions and of what joins them. 256 levels cannot hold a box."""
    results = {node.output[0] for node in convolutions}
    for node in graph.of_kind("Relu", *_JOINS):
        follows = node.op_type != "Relu" or graph.is_only_read_by(node.input[0], "Relu")
        if follows and results.issuperset(node.input):
            results.add(node.output[0])
    return results


def _measured(
    model: onnx.ModelProto, names: Sequence[str], calibration: Iterable[np.ndarray]
) -> dict[str, Range]:
    """The least and the largest of each of the values `names`, over the calibration."""
    if not names:
        return {}
    needed, nodes = set(names), list[NodeProto]()
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(node.input)
            nodes.insert(0, node)
    ends = [(name, kind) for name in names for kind in ("ReduceMin", "ReduceMax")]
    nodes += [helper.make_node(kind, [name], [name + kind], keepdims=0) for name, kind in ends]
    outputs = [helper.make_empty_tensor_value_info(name + kind) for name, kind in ends]
    constants = [each for each in model.graph.initializer if each.name in needed]
    probe = helper.make_model(
        helper.make_graph(nodes, "ranges", model.graph.input, outputs, constants),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
    )
    run = Session(probe.SerializeToString(), "The calibration", spinning=False)
    seen = np.array([list(run(value).values()) for value in calibration])
    return dict(
        zip(names, zip(seen[:, ::2].min(0), seen[:, 1::2].max(0), strict=True), strict=True)
    )


def _levels(bounds: Range) -> tuple[np.ndarray, np.ndarray]:
    """The scale and the zero of bytes that span `bounds` and 0."""
    low, high = min(bounds[0], 0), max(bounds[1], 1e-3)
    scale = (high - low) / 255
    return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)


def _filters_and_biases(graph: _Graph, conv: NodeProto, input_scale: np.ndarray) -> list[str]:
    """A convolution's constants as whole numbers, with a scale for each output channel."""
    filters = graph.array(conv.input[1])
    biases = graph.array(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(filters))
    filters, scales = whole_numbers(filters, np.abs(biases) / input_scale / 2**30)
    parts = [
        (filters, scales),
        (np.rint(biases / (scales * input_scale)).astype(np.int32), scales * input_scale),
    ]
    return [
        graph.add("DequantizeLinear", whole, scale, np.zeros(len(scale), whole.dtype), axis=0)
        for whole, scale in parts
    ]


def _add_product(graph: _Graph, product: NodeProto) -> None:
    taken, matrix, *bias = product.input
    weights, scales = whole_numbers(graph.array(matrix).T)
    whole, scale, zero = (graph.name() for _ in range(3))
    graph.nodes.append(helper.make_node("DynamicQuantizeLinear", [taken], [whole, scale, zero]))
    sums = graph.add("MatMulInteger", whole, weights.T, zero)
    sums = graph.add("Cast", sums, to=onnx.TensorProto.FLOAT)
    result = graph.add("Mul", sums, graph.add("Mul", scale, scales))
    graph.add("Add" if bias else "Identity", result, *bias, output=product.output[0])
