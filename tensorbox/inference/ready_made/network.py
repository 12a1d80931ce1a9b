"""Published weights, and the ONNX layers that both ready-made models are built from.

A graph is built straight from the weights, in a second or two, so there is nothing to cache.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors import SafetensorError, safe_open

from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.model.onnx.int8 import whole_numbers
from tensorbox.model.onnx.session import Session
from tensorbox.system.downloads import hub_file
from tensorbox.system.folders import expanded

MODELS_VARIABLE = "TENSORBOX_MODELS"
FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators


class Published(NamedTuple):
    """A model's repository on huggingface.co, at one commit."""

    repository: str
    revision: str

    def file(self, name: str, megabytes: float) -> Path:
        """The user's own copy of one of its files, or else the one in Hugging Face's cache."""
        place = Path(self.repository.partition("/")[2], name)
        if (folder := os.environ.get(MODELS_VARIABLE)) and (expanded(folder) / place).is_file():
            return expanded(folder) / place
        try:
            return hub_file(self.repository, self.revision, name, megabytes)
        except DownloadError as error:
            raise DownloadError(
                f"{error} Or fetch it elsewhere, save it as {'FOLDER' / place}, and set "
                f"{MODELS_VARIABLE}=FOLDER."
            ) from error


def damaged_error(file: Path, cause: object) -> TensorBoxError:
    return TensorBoxError(
        f"{file} is damaged, or is of another model ({cause}). Delete it and download it again."
    )


class Network:
    """A graph with one float input. Its layers take their weights from `file`, by their names.

    A linear layer that is added while `eight_bits` is set scales its input to 8 bits as it runs.
    """

    INPUT = "input"

    def __init__(self, file: Path, input_shape: Sequence[int | str], eight_bits: bool) -> None:
        self.file, self.eight_bits = file, eight_bits
        given = helper.make_tensor_value_info(self.INPUT, TensorProto.FLOAT, input_shape)
        self._model = helper.make_model(
            helper.make_graph([], "ready-made", [given], []),
            opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(FUSED, 1)],
            ir_version=9,
        )

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node and return its output's name. An input is such a name or an array."""
        graph = self._model.graph
        output = f"value{len(graph.node)}"
        names = [x if isinstance(x, str) else f"{output}_{n}" for n, x in enumerate(inputs)]
        for name, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
        graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def session(self, *outputs: str) -> Session:
        """The finished network, which gives these float values."""
        for name in outputs:
            self._model.graph.output.append(
                helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            )
        return Session(self._model.SerializeToString(), self.file)

    def stored(self, name: str) -> np.ndarray:
        try:
            with safe_open(self.file, "numpy") as weights:
                return weights.get_tensor(name)
        except (SafetensorError, OSError) as error:
            raise damaged_error(self.file, error) from error

    def linear(self, x: str, name: str) -> str:
        weights, biases = self.stored(f"{name}.weight"), self.stored(f"{name}.bias")
        weights = weights.reshape(len(weights), -1)  # a 1x1 convolution is linear too
        if not self.eight_bits:
            return self.add("Add", self.add("MatMul", x, weights.T), biases)
        whole, scales = whole_numbers(weights)
        return self.add("DynamicQuantizeMatMul", x, whole.T, scales, "", biases, domain=FUSED)

    def norm(self, x: str, name: str) -> str:
        gamma, beta = self.stored(f"{name}.weight"), self.stored(f"{name}.bias")
        return self.add("LayerNormalization", x, gamma, beta, epsilon=1e-5)

    def attention(
        self, query: str, key: str, value: str, name: str, heads: int, causal: bool = False
    ) -> str:
        """Each input, and the result, is [batch, tokens, width]."""
        inputs = zip((query, key, value), "qkv", strict=True)
        projected = [self.linear(x, f"{name}.{letter}_proj") for x, letter in inputs]
        mixed = self.add(
            "MultiHeadAttention", *projected, num_heads=heads, unidirectional=causal, domain=FUSED
        )
        return self.linear(mixed, f"{name}.out_proj")

    def normalised(self, mean: Sequence[float], deviation: Sequence[float]) -> str:
        """The input, of RGB pixels from 0 to 255, standardised and with the channels first."""
        shift, scale = 255 * np.array([mean, deviation], np.float32)
        x = self.add("Div", self.add("Sub", self.INPUT, shift), scale)
        return self.add("Transpose", x, perm=[0, 3, 1, 2])
