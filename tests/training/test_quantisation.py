"""Quantisation-aware training, and the exports' use of the ranges that it learns."""

import numpy as np
import pytest

import tensorbox
from tensorbox.cli import main
from tensorbox.model.layers import Conv, Mode, Scope
from tensorbox.model.quantisation import Ranges, Rounding
from tensorbox.runs.checkpoints import find_checkpoint
from tensorbox.runs.tensors import read_contents
from tensorbox.system.runtime import tf


def test_a_convolution_rounds_as_worked_by_hand_and_its_gradient_passes_through():
    conv, ranges = Conv(Scope("c", 0), 2, 1, 1), Ranges(["c"])
    conv.weights.assign(np.reshape([1.27, 0.504], [1, 1, 2, 1]))  # 0.504 becomes 0.50
    ranges.slots["c/input_range"].assign([0, 25.5])
    ranges.slots["c/output_range"].assign([0, 51])
    x, rounding = tf.constant([[[[1.04, 30.0]]]]), Rounding(ranges)  # 1.0 and 25.5
    with tf.GradientTape() as tape:
        y = conv(x, Mode(rounding=rounding))
    assert y.numpy().item() == pytest.approx(14.0)  # 14.02, in steps of 0.2
    np.testing.assert_allclose(tape.gradient(y, conv.weights).numpy().ravel(), [1, 25.5], 1e-6)

    ranges.update(rounding.seen)
    np.testing.assert_allclose(ranges.slots["c/input_range"], [0, 0.95 * 25.5 + 0.05 * 30], 1e-6)


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    keys = {"solver.quantize": 0.2, "use_rezoom": False, "solver.opt": "Adam"}
    keys |= {"solver.learning_rate": 0.01, "logging.validate_iter": 50, "logging.save_iter": 50}
    keys |= {"logging.display_iter": 1000, "logging.keep_checkpoints": None}
    return tiny.train(tmp_path_factory.mktemp("quantised"), keys, max_iter=150)


def learned_steps(weights):
    tensors = read_contents(find_checkpoint(weights)).tensors
    ranges = {name: value for name, value in tensors.items() if name.endswith("_range")}
    return {name: np.ptp(value) / 255 for name, value in ranges.items() if value.any()}


@pytest.mark.slow
def test_only_the_last_part_learns_ranges_and_it_gives_the_best_checkpoint(run):
    assert not learned_steps(run / "save.ckpt-100")
    assert find_checkpoint(run).step == 150
    assert {"resnet18/conv1/input_range", "neck/tower_1/output_range"} <= learned_steps(run).keys()


def steps_in_onnx(path):
    onnx = pytest.importorskip("onnx")
    graph = onnx.load(path).graph
    scales = {node.input[1] for node in graph.node if node.op_type == "QuantizeLinear"}
    return [onnx.numpy_helper.to_array(x).item() for x in graph.initializer if x.name in scales]


def steps_in_litert(path):
    from ai_edge_litert.interpreter import Interpreter

    return [tensor["quantization"][0] for tensor in Interpreter(str(path)).get_tensor_details()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "read"), [("m.onnx", steps_in_onnx), ("m.tflite", steps_in_litert)]
)
def test_the_int8_exports_have_the_learned_ranges(name, read, run, tiny, tmp_path):
    pytest.importorskip("tf2onnx" if name.endswith("onnx") else "ai_edge_litert")
    assert main(["export", "--weights", str(run), "--int8", "--out", str(tmp_path / name)]) == 0
    found = np.array(read(tmp_path / name))
    unused = [
        n for n, step in learned_steps(run).items() if not np.isclose(found, step, 1e-4, 0).any()
    ]
    # LiteRT's pooling keeps the range of its input, which is the stem's learned one.
    # ONNX rounds the stem once, to the narrower range that is left after pooling and ReLU.
    skipped = "neck/lateral_4/input_range" if name == "m.tflite" else "resnet18/conv1/output_range"
    assert unused == [skipped]
    assert tensorbox.evaluate(tmp_path / name, tiny.boxes, out=tmp_path / "scores").ap50 > 0.8
