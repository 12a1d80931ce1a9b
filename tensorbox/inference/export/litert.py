"""Writing the network as a LiteRT file, in floats or with 8-bit convolutions."""

import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tensorbox.inference.description import JSON_NAME, Description
from tensorbox.inference.export.serving import IMAGE
from tensorbox.inference.pipeline import network_input
from tensorbox.model.network import Network
from tensorbox.model.quantisation import NO_RANGES, LearnedRanges
from tensorbox.system.runtime import native_stderr_hidden, tf

_OP = schema.BuiltinOperator
_CONVOLUTIONS = (_OP.CONV_2D, _OP.DEPTHWISE_CONV_2D)
_BETWEEN_CONVOLUTIONS = (_OP.ADD, _OP.PAD, _OP.MAX_POOL_2D, _OP.RELU, _OP.CONCATENATION)
_SEVERAL_OUTPUTS = ["SPLIT", "SPLIT_V", "UNPACK"]  # TensorFlow 2.20 cannot exclude these by name


def write(
    network: Network,
    description: Description,
    out: Path,
    calibration: Iterable[np.ndarray] = (),
    ranges: LearnedRanges = NO_RANGES,
) -> None:
    """Write `out`. With `calibration`, typical images at their own sizes, it is quantised."""
    images = [network_input(description.preprocessing, image).pixels for image in calibration]
    module = tf.Module()
    module.weights = list(network.variables)
    function = tf.function(lambda images: network.candidates(images)._asdict(), autograph=False)
    with native_stderr_hidden(), redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the converter narrates its work in all three places
        traced = function.get_concrete_function(IMAGE)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
        content = bytearray(
            _quantised(converter, images, ranges) if images else converter.convert()
        )

    # Any size works. A client that does not resize the input gets that of the training images.
    width, height = description.preprocessing.typical_input
    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3] = height, width
    out.write_bytes(content)
    # LiteRT's convention for the files that belong to a model: a zip archive at its end.
    with zipfile.ZipFile(out, "a") as attached:
        attached.writestr(JSON_NAME, description.to_json())


def _quantised(
    converter: tf.lite.TFLiteConverter, images: Sequence[np.ndarray], ranges: LearnedRanges
) -> bytes:
    """The debugger is the converter's public way to leave chosen operations in floats."""
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None]] for image in images)
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter)
    debugger.calibrated_model = _with_ranges(debugger.calibrated_model, ranges)
    debugger.options = tf.lite.experimental.QuantizationDebugOptions(
        denylisted_ops=_SEVERAL_OUTPUTS, denylisted_nodes=_float_tensors(debugger.calibrated_model)
    )
    return debugger.get_nondebug_quantized_model()


def _with_ranges(calibrated: bytes, ranges: LearnedRanges) -> bytes:
    """Put the learned `ranges` in the place of those that calibration has recorded."""
    content = bytearray(calibrated)
    unpadded: dict[int, int] = {}  # a padded tensor gets its range from the one before it
    model = schema.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    for code, operator in _operators(model):
        if code == _OP.PAD:
            unpadded[operator.Outputs(0)] = operator.Inputs(0)
        if code != _OP.CONV_2D:
            continue
        stored = graph.Tensors(operator.Inputs(1))
        if not (buffer := model.Buffers(stored.Buffer())).DataLength():
            continue  # filters that the graph computes
        filters = buffer.DataAsNumpy().view(np.float32).reshape(stored.ShapeAsNumpy())
        ends = unpadded.get(operator.Inputs(0), operator.Inputs(0)), operator.Outputs(0)
        for index, bounds in zip(ends, ranges.around(filters.transpose(1, 2, 3, 0)), strict=True):
            if bounds:
                seen = graph.Tensors(index).Quantization()
                seen.MinAsNumpy()[0], seen.MaxAsNumpy()[0] = bounds
    return bytes(content)


def _float_tensors(content: bytes) -> list[str]:
    """All but the convolutions and what joins them: 256 levels cannot hold a box's position."""
    model = schema.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    floats: set[int] = {graph.Inputs(0)}
    for code, operator in _operators(model):
        follows = code in _BETWEEN_CONVOLUTIONS and floats.isdisjoint(operator.InputsAsNumpy())
        outputs = map(graph.Tensors, operator.OutputsAsNumpy())
        if (code not in _CONVOLUTIONS and not follows) or any(map(_is_constant, outputs)):
            floats.update(operator.OutputsAsNumpy().tolist())
    return [graph.Tensors(index).Name().decode() for index in floats]


def _operators(model: schema.Model) -> Iterator[tuple[int, schema.Operator]]:
    """Each operation of the main graph in order, with the code of its type."""
    graph = model.Subgraphs(0)
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        yield model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode(), operator


def _is_constant(tensor: schema.Tensor) -> bool:
    """As after a dead ReLU. Its step would be so small that the runtime refuses the whole file."""
    seen = tensor.Quantization()
    return bool(seen and seen.MinLength()) and seen.Max(0) - seen.Min(0) < 1e-3
