import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from tensorbox.model.matching import assign, match
from tensorbox.model.parts import Targets
from tensorbox.system.runtime import tf


def compiled(size):
    return tf.function(assign, [tf.TensorSpec([None, size, size])], autograph=False)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 6, 9, 25])
def test_the_cost_equals_scipys(size):
    random = np.random.default_rng(size)
    shape = (40, size, size)
    empty_slots = random.normal(size=shape) * (
        np.arange(size) < random.integers(size, size=(40, 1, 1))
    )
    tied, huge = random.integers(3, size=shape), random.normal(size=shape) * 1e6
    costs = np.concatenate([random.normal(size=shape), empty_slots, tied, huge]).astype(np.float32)
    for cost, columns in zip(costs.astype(float), compiled(size)(costs).numpy(), strict=True):
        assert sorted(columns) == list(range(size))
        best = cost[linear_sum_assignment(cost)].sum()
        assert cost[np.arange(size), columns].sum() == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("size", [3, 8])
def test_no_cells_and_costs_that_are_not_finite_do_not_hang(size):
    function = compiled(size)
    assert function(np.zeros((0, size, size), np.float32)).shape == (0, size)
    for value in (np.nan, np.inf, -np.inf):
        columns = function(np.full((1, size, size), value, np.float32)).numpy()[0]
        assert sorted(columns) == list(range(size))


def test_the_graph_calls_no_python():
    graph = compiled(8).get_concrete_function().graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    assert "ArgMin" in {node.op for node in nodes}
    assert not [node.op for node in nodes if "Py" in node.op]


def test_classes_and_boxes_move_to_their_outputs_together():
    near, far, none = [1, 1, 9, 9], [20, 0, 9, 9], [0, 0, 0, 0]
    outputs = tf.constant([[[far, [90, 0, 1, 1], near], [near, near, near]]], tf.float32)
    targets = Targets(
        tf.constant([[[2, 1, -1], [0, 0, 0]]]),
        tf.constant([[[near, far, none], [none] * 3]], tf.float32),
    )
    matched = match(outputs, targets, lambda a, b: tf.reduce_sum(abs(a - b), -1))
    assert matched.confidences.numpy().tolist() == [[[1, -1, 2], [0, 0, 0]]]
    assert matched.boxes.numpy()[0, 0].tolist() == [far, none, near]


@pytest.mark.parametrize("size", [3, 7])
def test_compiled_with_fixed_shapes_it_finds_the_same_matches(size):
    random = np.random.default_rng(size)
    outputs, truth = random.uniform(0, 30, (2, 2, 20, size, 4)).astype(np.float32)
    filled = np.arange(size) < random.integers(size + 1, size=(2, 20, 1))
    targets = Targets(tf.constant(filled.astype(np.int32)), tf.constant(truth * filled[..., None]))

    def matched(fixed_shapes):
        return match(outputs, targets, lambda a, b: tf.norm(a - b, axis=-1), fixed_shapes).boxes

    fixed = tf.function(matched, jit_compile=True, autograph=False)(True)
    np.testing.assert_array_equal(fixed, matched(False))
    assert not np.array_equal(fixed, targets.boxes)
