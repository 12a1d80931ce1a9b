"""8-bit copies of ONNX models, against the same arithmetic in floats."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tensorbox.model.onnx.int8 import quantised
from tensorbox.model.onnx.session import Session

RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "stem": RANDOM.normal(0, 0.2, (16, 3, 3, 3)),
    "bias": np.r_[RANDOM.normal(0, 0.2, 15), 2],
    "branch": RANDOM.normal(0, 0.2, (16, 16, 1, 1)),
    "matrix": RANDOM.normal(0, 0.1, (256, 512)),
    "offset": RANDOM.normal(0, 1, 512),
}
WEIGHTS["stem"][15] *= 1e-12  # a dead channel, whose bias would not fit its scale
WEIGHTS = {name: each.astype(np.float32) for name, each in WEIGHTS.items()}
IMAGES = RANDOM.normal(0, 1, (9, 1, 3, 8, 8)).astype(np.float32)


def small_model():
    node = helper.make_node
    nodes = [
        node("Conv", ["x", "stem", "bias"], ["wide"], pads=[1] * 4),
        node("MaxPool", ["wide"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Relu", ["pooled"], ["first"]),
        node("Conv", ["first", "branch"], ["second"]),
        node("Add", ["first", "second"], ["sum"]),
        node("Relu", ["sum"], ["map"]),
        node("Flatten", ["map"], ["flat"]),
        node("Gemm", ["flat", "matrix", "offset"], ["y"]),
    ]
    values = {"x": [None, 3, 8, 8], "map": [None, 16, 4, 4], "y": [None, 512]}
    x, *outputs = (helper.make_tensor_value_info(name, 1, each) for name, each in values.items())
    constants = [numpy_helper.from_array(each, name) for name, each in WEIGHTS.items()]
    graph = helper.make_graph(nodes, "small", [x], outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def outputs_of(model):
    return Session(model.SerializeToString(), "small")(IMAGES[-1])


@pytest.mark.parametrize("only", [None, ["stem"], ["branch"], ["matrix"]])
def test_the_chosen_layers_are_rounded_and_compute_nearly_the_same(only):
    copy = quantised(small_model(), IMAGES[:-1], only=only and [WEIGHTS[name].T for name in only])
    onnx.checker.check_model(copy, full_check=True)
    layers = {"stem", "branch", "matrix"}
    assert layers - {each.name for each in copy.graph.initializer} == set(only or layers)
    ours, exact = outputs_of(copy), outputs_of(small_model())
    assert ours["map"].min() == 0
    for name, values in exact.items():
        assert np.abs(ours[name] - values).mean() < 0.03 * values.std()
    assert not np.array_equal(ours["y"], exact["y"])


def test_a_known_range_replaces_the_measured_one_and_a_relu_still_holds():
    def known(filters):
        return (None, (-1.0, 0.51)) if filters.shape == (3, 3, 3, 16) else (None, None)

    copy = quantised(small_model(), IMAGES[:-1], known)
    copy.graph.output.append(helper.make_empty_tensor_value_info("first"))
    first = outputs_of(copy)["first"]
    assert (first.min(), first.max()) == (0, pytest.approx(0.51))
