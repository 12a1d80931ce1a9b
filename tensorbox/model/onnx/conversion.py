"""Converting a TensorFlow function to ONNX, with rules for the operators that tf2onnx lacks."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tensorbox.errors import TensorBoxError
from tensorbox.model.onnx.rewrites import speed_up
from tensorbox.system.runtime import native_stderr_hidden, tf

_OPSET = 18  # the first with an antialiased Resize
_FLOAT, _INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64


@native_stderr_hidden()  # TensorFlow 2.20 announces its passes
def convert(
    function: Callable[..., Mapping[str, tf.Tensor]], signature: Sequence[tf.TensorSpec]
) -> onnx.ModelProto:
    """A model of `function`. The specs name its inputs, and the function's keys name its outputs.

    tf2onnx never sees the weights, which it would copy at every step, and ONNX Runtime does the
    simplifying in its place. That is many times as fast as tf2onnx's own way.
    """
    import tf2onnx  # after TensorFlow, which has to be imported our way

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    traced = tf.function(function, autograph=False).get_concrete_function(*signature)
    graph, weights = _without_weights(traced)
    inputs = {
        tensor.name: spec.name for tensor, spec in zip(traced.inputs, signature, strict=False)
    }
    named = tf.nest.pack_sequence_as(traced.structured_outputs, traced.outputs)
    outputs = {tensor.name: name for name, tensor in named.items()}
    model = tf2onnx.tfonnx.process_tf_graph(
        graph,
        continue_on_error=True,
        opset=_OPSET,
        custom_op_handlers=_rules(),
        input_names=[*inputs, *weights],
        output_names=list(outputs),
        tensors_to_rename=inputs | outputs,
    ).make_model("")
    _refuse_unconverted(model)
    declared = {each.name: each for each in model.graph.input}
    del model.graph.input[:]
    model.graph.input.extend(declared[name] for name in inputs.values())
    for name, variable in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(variable.numpy(), name))
    model = _simplified(model)
    speed_up(model.graph)
    return model


def _without_weights(traced: Any) -> tuple[tf.Graph, dict[str, tf.Variable]]:
    """A traced function's graph with an input in place of each variable, and those by its name."""
    by_handle = {id(variable.handle): variable for variable in traced.variables}
    weights = {
        inner.name: by_handle.get(id(outer), outer) for outer, inner in traced.graph.captures
    }
    definition = traced.graph.as_graph_def()
    for node in definition.node:
        if node.op == "ReadVariableOp":
            node.op = "Identity"
            node.attr["T"].type = node.attr.pop("dtype").type
        elif (variable := weights.get(f"{node.name}:0")) is not None:
            node.ClearField("attr")
            node.attr["dtype"].type = variable.dtype.as_datatype_enum
            node.attr["shape"].shape.CopyFrom(variable.shape.as_proto())
        node.input[:] = [name for name in node.input if not name.startswith("^")]  # only order
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    return graph, weights


def _simplified(model: Any) -> Any:
    """With constants folded and transposes cancelled. At this level all operators stay standard."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch) / "model.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        model = onnx.load(options.optimized_model_filepath)
    standard = [each for each in model.opset_import if not each.domain]
    del model.opset_import[:], model.graph.value_info[:]
    model.opset_import.extend(standard)
    return model


def _rules() -> dict[str, Any]:
    rules = {
        "ScaleAndTranslate": _resize,
        "UnsortedSegmentMin": _segment_reduction,
        "UnsortedSegmentSum": _segment_reduction,
    }
    return {kind: (rule, []) for kind, rule in rules.items()}


def _refuse_unconverted(model: Any) -> None:
    if left := {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}:
        raise TensorBoxError(
            f"tf2onnx cannot convert this network's {', '.join(sorted(left))}. "
            "Upgrade tf2onnx, or try another --format."
        )


def _resize(graph: Any, node: Any, name: str, _: Any) -> None:
    """With these attributes ONNX's Resize is Pillow's bicubic filter. tf2onnx has no such rule."""
    images, shape = node.input[:2]
    sizes = [_constant(graph, name, "batch", [1]), _int64(graph, shape)]
    sizes.append(_constant(graph, name, "channels", [3]))
    four = _constant(graph, name, "rank", [4])  # ONNX refuses sizes of a length that it cannot tell
    inputs = [images, "", "", _op(graph, "Reshape", _op(graph, "Concat", *sizes, axis=0), four)]
    attributes = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}
    result = graph.make_node("Resize", inputs, attributes, dtypes=[graph.get_dtype(images)])
    _replace(graph, node, "Cast", [result.output[0]], to=_FLOAT)


def _segment_reduction(graph: Any, node: Any, name: str, _: Any) -> None:
    """One scatter, where tf2onnx would build a table of every segment by the longest."""
    values, segments, count = node.input
    is_float, is_sum = graph.get_dtype(values) == _FLOAT, node.type == "UnsortedSegmentSum"
    start = np.array(0 if is_sum else 2**31 - 1, np.float32 if is_float else np.int32)
    shape, index = _op(graph, "Shape", values), _int64(graph, segments)
    if graph.get_rank(values) == 2:
        index = _op(graph, "Unsqueeze", index, _constant(graph, name, "axis", [1]))
        index = _op(graph, "Expand", index, shape)
    count = _op(graph, "Reshape", _int64(graph, count), _constant(graph, name, "vector", [1]))
    shape = _op(graph, "Concat", count, _op(graph, "Shape", values, start=1), axis=0)
    table = _op(graph, "Expand", _constant(graph, name, "start", start), shape)
    reduction = "add" if is_sum else "min"
    _replace(graph, node, "ScatterElements", [table, index, values], reduction=reduction)


def _op(graph: Any, kind: str, *inputs: str, **attributes: Any) -> str:
    return graph.make_node(kind, list(inputs), attributes).output[0]


def _int64(graph: Any, tensor: str) -> str:
    return _op(graph, "Cast", tensor, to=_INT64)


def _constant(graph: Any, scope: str, name: str, value: Any) -> str:
    return graph.make_const(f"{scope}/{name}", np.asarray(value)).output[0]


def _replace(graph: Any, node: Any, kind: str, inputs: list[str], **attributes: Any) -> None:
    kept = {"outputs": node.output, "shapes": node.output_shapes, "dtypes": node.output_dtypes}
    graph.remove_node(node.name)
    graph.make_node(kind, inputs, attributes, name=node.name, **kept)
