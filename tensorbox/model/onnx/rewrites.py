"""Small changes to a converted graph that keep its values and make ONNX Runtime faster."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper


def speed_up(graph: onnx.GraphProto) -> None:
    _pad_inside_pooling(graph)
    _in_fusable_forms(graph)
    drop_unread_constants(graph)


def drop_unread_constants(graph: onnx.GraphProto) -> None:
    read = _read_by(graph.node) | {each.name for each in graph.output}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]


def _read_by(nodes: Iterable[NodeProto]) -> set[str]:
    """The values that `nodes` read, also inside their loops."""
    names: set[str] = set()
    for node in nodes:
        names.update(node.input, *(_read_by(each.g.node) for each in node.attribute))
    return names


def _only_readers(graph: onnx.GraphProto) -> dict[str, NodeProto]:
    """The node that alone reads a value, by the value's name. An empty node if there is none."""
    readers = defaultdict(list)
    for node in graph.node:
        for name in _read_by([node]):
            readers[name].append(node)
    outputs = {each.name for each in graph.output}
    only = {name: nodes[0] for name, nodes in readers.items() if len(nodes) == 1}
    return defaultdict(NodeProto, {name: only[name] for name in only.keys() - outputs})


def _pad_inside_pooling(graph: onnx.GraphProto) -> None:
    """Turn Pad, MaxPool, Relu into a MaxPool that pads, and Relu, which gives the same values.

    A ResNet's first map is its largest, and a Pad makes ONNX Runtime copy it three times.
    """
    constants, reader = {each.name: each for each in graph.initializer}, _only_readers(graph)
    for pad in [node for node in graph.node if node.op_type == "Pad" and len(node.input) == 2]:
        pool = reader[pad.output[0]]
        is_pooled = pool.op_type == "MaxPool" and reader[pool.output[0]].op_type == "Relu"
        if not (is_pooled and pad.input[1] in constants):
            continue
        margins = numpy_helper.to_array(constants[pad.input[1]]).reshape(2, 4)
        ways = {each.name: each for each in (*pad.attribute, *pool.attribute)}
        is_plain = all(
            ways[name].s in (b"constant", b"NOTSET") for name in ways.keys() & {"mode", "auto_pad"}
        )
        if is_plain and "pads" not in ways and not margins[:, :2].any():
            pool.attribute.append(onnx.helper.make_attribute("pads", margins[:, 2:].ravel()))
            pool.input[0] = pad.input[0]
            graph.node.remove(pad)


def _in_fusable_forms(graph: onnx.GraphProto) -> None:
    """Spell layer normalisation and GELU as PyTorch does, which the runtime runs in one pass."""
    constants, reader = {each.name: each for each in graph.initializer}, _only_readers(graph)

    def change(node: NodeProto, kind: str, second: float) -> None:
        node.op_type, node.input[1] = kind, f"{node.output[0]}/operand"
        graph.initializer.append(numpy_helper.from_array(np.array(second, "f"), node.input[1]))

    for index, node in reversed(list(enumerate(graph.node))):
        after = reader[node.output[0]]
        if node.op_type == "Reciprocal" and after.op_type == "Mul":
            if after.input[0] != after.input[1] == node.output[0]:
                after.op_type, after.input[1] = "Div", node.input[0]
                del graph.node[index]
        elif node.op_type == "Mul" and after.op_type == "ReduceMean":
            if node.input[0] == node.input[1]:
                change(node, "Pow", 2)
        elif node.op_type == "Mul" and after.op_type == "Erf" and node.input[1] in constants:
            factor = numpy_helper.to_array(constants[node.input[1]])
            if not factor.ndim and factor:
                change(node, "Div", 1 / factor.item())
