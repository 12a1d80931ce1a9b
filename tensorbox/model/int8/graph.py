"""Building a small ONNX graph node by node, and running it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensorbox.model.onnx.session import Session

FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators

# Weights use 7 bits, because x86 CPUs without VNNI add two products in 16 bits, and would overflow.
_LARGEST_WEIGHT = 63


def quantised_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers like `weights` [..., outputs], and the value of a unit for each output."""
    scales = np.abs(weights).reshape(-1, weights.shape[-1]).max(axis=0) / _LARGEST_WEIGHT
    scales = np.maximum(scales, 1e-8).astype(np.float32)
    return np.rint(weights / scales).astype(np.int8), scales


class Graph:
    """A graph with one float input, whose name is `Graph.INPUT`."""

    INPUT = "input"

    def __init__(self, input_shape: Sequence[int]) -> None:
        self._input = helper.make_tensor_value_info(self.INPUT, onnx.TensorProto.FLOAT, input_shape)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node and return its output's name. An input is such a name or an array."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def compiled(self, outputs: Sequence[str]) -> Callable[[np.ndarray], list[np.ndarray]]:
        """A function from the input to the float `outputs`. Any thread may call it."""
        results = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in outputs]
        model = helper.make_model(
            helper.make_graph(self._nodes, "frozen", [self._input], results, self._constants),
            opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(FUSED, 1)],
            ir_version=9,
        )
        session = Session(model.SerializeToString(), "the frozen layers", spinning=False)
        return lambda values: list(session(values.astype(np.float32)).values())

    def _constant(self, values: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, order="C"), name))
        return name
