import numpy as np
import pytest
from tensorflow.python.eager import context

from tensorbox.annotations import read_dataset
from tensorbox.feed.queues import Batch
from tensorbox.feed.samples import Samples
from tensorbox.hypes import load_hypes
from tensorbox.system.runtime import tf
from tensorbox.training.cluster.strategy import Cluster, sums_in_pairs
from tensorbox.training.step import Learner

PLAIN = {"region_size": 8, "num_classes": 3}
PLAIN |= {"solver.opt": "SGD", "solver.backbone_rate": 1, "solver.weight_decay": 0}


@pytest.fixture(scope="module")
def update(tiny):
    """The change that one step at a rate of 0.1 makes to each variable."""

    def run(keys, spoil=False, loss_scale=1):
        hypes = load_hypes(tiny.hypes, PLAIN | keys)
        samples = Samples(read_dataset(tiny.boxes), hypes.sampling, "train")
        batch = Batch(
            *tf.nest.map_structure(lambda *x: tf.stack(x), *(samples[n] for n in range(4)))
        )
        learner = run.learner = Learner(hypes.step, Cluster())
        before = {name: variable.numpy() for name, variable in learner.variables().items()}
        learner.step(
            batch._replace(boxes=batch.boxes * np.nan) if spoil else batch, 0, 0.1, loss_scale
        )
        return {name: each.numpy() - before[name] for name, each in learner.variables().items()}

    return run


@pytest.fixture(scope="module")
def plain(update):
    return flat(update({"clip_norm": 0}))


def flat(changes):
    return np.concatenate([change.ravel() for change in changes.values()])


def test_accumulated_parts_make_the_update_of_the_whole_batch(update, plain):
    np.testing.assert_allclose(
        flat(update({"clip_norm": 0, "solver.accumulate": 2})), plain, atol=1e-5
    )


def test_clipping_keeps_the_direction_whatever_the_loss_scale(update, plain):
    clipped = flat(update({"clip_norm": 0.05}, loss_scale=1024))
    assert np.linalg.norm(plain) > 0.01
    np.testing.assert_allclose(clipped, plain * 0.1 * 0.05 / np.linalg.norm(plain), atol=1e-6)


def test_a_gradient_that_is_not_finite_reaches_neither_weights_nor_slots(update):
    assert not flat(update({"solver.opt": "Adam"}, spoil=True)).any()


@pytest.mark.parametrize("keys", [{"rnn_len": 4}, {"grid_levels": 3, "solver.accumulate": 2}])
def test_no_sum_that_runs_has_an_order_that_depends_on_the_threads(update, keys):
    context.enable_run_metadata()
    try:
        with sums_in_pairs():
            update(keys)
        functions = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    graphs = [function.post_optimization_graph for function in functions]
    bodies = [function.node_def for graph in graphs for function in graph.library.function]
    nodes = [node for body in [*(graph.node for graph in graphs), *bodies] for node in body]
    assert max(node.attr["N"].i for node in nodes if node.op == "AddN") == 2


def test_a_frozen_prefix_stays_and_the_rest_learns(update):
    changes = update({"slim_top_lname": "layer1.1", "freeze_through": "layer1.0"})
    layers = {name.split("/")[1] for name, d in changes.items() if "resnet" in name and d.any()}
    assert layers == {"layer1.1"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "least_cosine"),
    [
        ({"solver.precision": "fp16"}, 0.99),
        ({"solver.precision": "bf16"}, 0.9),
    ],
)
def test_other_arithmetic_makes_nearly_the_same_float32_update(update, plain, keys, least_cosine):
    other = flat(update({"clip_norm": 0} | keys, loss_scale=128))
    assert other.dtype == np.float32
    assert other @ plain / np.linalg.norm(other) / np.linalg.norm(plain) > least_cosine
    assert np.linalg.norm(other) == pytest.approx(np.linalg.norm(plain), rel=0.2)


CLASSIC = {"recipe": "classic", "region_size": 4}
CLASSIC |= {"slim_basename": "resnet18", "use_rezoom": False}


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, CLASSIC], ids=["tuned", "classic"])
def test_with_xla_the_step_is_one_program_of_fixed_shapes_with_the_same_update(
    update, keys, monkeypatch
):
    # XLA draws other random numbers from a seed.
    monkeypatch.setattr(tf.nn.experimental, "stateless_dropout", lambda x, *_: x)
    expected = flat(update(keys))
    np.testing.assert_allclose(flat(update(keys | {"solver.xla": True})), expected, atol=1e-5)
    assert np.abs(expected).max() > 1e-3

    graph = update.learner.graph.as_graph_def(add_shapes=True)
    (call,) = [node for node in graph.node if "Call" in node.op]
    assert call.attr["_XlaMustCompile"].b
    plumbing = {"Placeholder", "Const", "Reshape", "StridedSlice", "Identity", "NoOp", call.op}
    assert {node.op for node in graph.node} <= plumbing
    inside = {node.op for function in graph.library.function for node in function.node_def}
    assert "ResourceApplyGradientDescent" in inside and "Where" not in inside
