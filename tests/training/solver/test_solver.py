import json

import numpy as np
import pytest

from tensorbox.hypes import load_hypes
from tensorbox.hypes.sections import Solver
from tensorbox.runs.state import Stability
from tensorbox.system.runtime import tf
from tensorbox.training.cluster.strategy import Cluster
from tensorbox.training.guard import StepGuard
from tensorbox.training.solver.averages import Averages
from tensorbox.training.solver.optimizers import Optimizer
from tensorbox.training.solver.schedules import learning_rate
from tensorbox.training.step import Learner


def classic(**keys):
    """The original's solver, which has no decay or warm-up, with some keys changed."""
    return load_hypes({"recipe": "classic"}).solver.model_copy(update=keys)


def descend(start, gradients, rate, **keys):
    variable = tf.Variable(start, dtype=tf.float32)
    optimizer, path = Optimizer(classic(**keys), {"w": variable}), []
    for step, gradient in enumerate(gradients):
        gradient = tf.constant(gradient, tf.float32)
        optimizer.apply({"w": gradient}, tf.constant(rate), tf.constant(step))
        path.append(variable.numpy())
    return np.array(path)


@pytest.fixture
def recorded(shared):
    return json.loads((shared / "tensorbox-reference/training/optimizers.json").read_text())


@pytest.mark.parametrize("opt", ["RMS", "Adam", "SGD"])
def test_the_optimizers_take_the_originals_steps(recorded, opt):
    keys = {"opt": opt, "epsilon": recorded["epsilon"]}
    path = descend(recorded["initial"], recorded["gradients"], recorded["learning_rate"], **keys)
    np.testing.assert_allclose(path, recorded[opt], atol=1e-6)


def test_halving_is_the_originals(recorded):
    for step, rate in recorded["schedule"]["by_step"]:
        assert learning_rate(classic(), step, step / 1e7) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"opt": "RMS", "epsilon": 1e-9},
            [3 - 0.2 / 1.3**0.5, 3 - 0.2 / 1.3**0.5 - 0.2 / 1.57**0.5],
        ),
        ({"opt": "Adam", "epsilon": 1e-9}, [2.9, 2.8]),
        ({"opt": "Muon", "epsilon": 1e-9}, [2.9, 2.8]),  # too narrow, so Adam's
        ({"opt": "SGD", "momentum": 0.5}, [2.8, 2.5]),
        ({"opt": "SGD", "weight_decay": 1}, [2.5, 2.05]),
        ({"opt": "SGD", "larc": "scale", "larc_trust": 0.5}, [2.85, 2.7075]),
        ({"opt": "SGD", "larc": "clip", "larc_trust": 0.01}, [2.97, 2.9403]),
        ({"opt": "SGD", "larc": "clip", "larc_trust": 0.5}, [2.8, 2.6]),
    ],
)
def test_two_steps_by_hand(keys, expected):
    np.testing.assert_allclose(descend([[3]], [[[2]]] * 2, 0.1, **keys).ravel(), expected, 1e-5)


@pytest.mark.parametrize("shape", [(3, 3, 8, 20), (20, 72)])
def test_muon_steps_along_the_singular_vectors_of_its_momentum(shape):
    random = np.random.default_rng(0)
    first, second = random.normal(size=(2, *shape)) * np.geomspace(0.1, 1, shape[-1])
    path = descend(np.zeros(shape), [first, second], 1.0, opt="Muon")
    ahead = (second + 0.9 * (second + 0.9 * first)).reshape(-1, shape[-1])
    left, _, right = np.linalg.svd(ahead, full_matrices=False)
    inner = left.T @ (path[0] - path[1]).reshape(ahead.shape) @ right.T / np.sqrt(72)
    np.testing.assert_allclose(inner, np.diag(np.diag(inner)), atol=1e-3)
    np.testing.assert_allclose(np.diag(inner), 1, atol=1 / 3)


def test_muon_leaves_the_class_layer_to_adam_however_many_classes_there_are(tiny):
    hypes = load_hypes(tiny.hypes, {"data.classes": [f"class {n}" for n in range(20)]})
    slots = Learner(hypes.step, Cluster()).optimizer.slots
    for part in ("head", "rezoom"):
        assert f"decoder/{part}/logits/weights/Adam" in slots
    assert "decoder/head/from_state/weights/Muon" in slots


def test_a_dynamic_loss_scale_halves_on_overflow_and_doubles_every_thousand_steps():
    guard = StepGuard(Solver(precision="fp16"), Stability())
    sound = {"loss": 1.0, "gradient_norm": 1.0, "logit_size": 1.0}
    overflow = sound | {"gradient_norm": np.inf}
    for step in range(11):  # more than count as divergence, were the scale not to blame
        guard.observe(step, overflow)
    assert (guard.loss_scale, guard.has_diverged) == (2, False)
    scales = []
    for step in range(11, 2000):
        guard.observe(step, sound)
        scales.append(guard.loss_scale)
    assert scales == [2] * 988 + [4] * 1000 + [8]

    for step in range(2000, 2013):  # three halvings, then ten steps that no scale can cure
        assert not guard.has_diverged
        guard.observe(step, overflow)
    assert (guard.loss_scale, guard.has_diverged) == (1, True)


@pytest.mark.parametrize(
    ("keys", "scale"), [({"precision": "fp16", "loss_scale": 64}, 64), ({}, 1)]
)
def test_any_other_loss_scale_stays(keys, scale):
    guard = StepGuard(Solver(**keys), Stability())
    guard.observe(999, {"loss": 1.0, "gradient_norm": np.nan, "logit_size": 1.0})
    assert (guard.loss_scale, guard.stability.bad_steps) == (scale, 1)


def test_larc_moves_weights_that_start_at_zero_and_decay_spares_biases():
    assert descend([0], [[2]], 0.1, opt="SGD", larc="scale").item() == pytest.approx(-0.2)
    assert descend([3], [[0]], 0.1, opt="SGD", weight_decay=1).item() == 3


@pytest.mark.parametrize(
    ("schedule", "at_a_quarter"),
    [
        ("steps", 0.1),
        ("exponential", 0.01**0.25),
        ("inverse", 1 / (1 + 9 / 4) ** 2),
        ("polynomial", 0.01 + 0.99 * 0.75**2),
        ("sigmoid", 0.9306),
        ("cosine", 0.01 + 0.99 * 0.85355),
    ],
)
def test_each_schedule_falls_from_the_rate_to_the_final_share(schedule, at_a_quarter):
    solver = classic(schedule=schedule, learning_rate=1, decay_points=[0.2, 0.6], decay_power=2)
    rates = [learning_rate(solver, step, step / 100) for step in range(101)]
    assert [rates[0], rates[25], rates[100]] == pytest.approx([1, at_a_quarter, 0.01], rel=1e-3)
    assert rates == sorted(rates, reverse=True)


def test_warm_up_and_scaling_by_replicas():
    solver = Solver(schedule="constant", learning_rate=1, warmup_iter=10, replica_rate_power=1)
    assert [learning_rate(solver, step, 0) for step in (0, 4, 9, 50)] == [0.1, 0.5, 1, 1]
    assert learning_rate(solver, 2, progress=0.2) == 1
    assert learning_rate(solver, 4, 0, replicas=8) == 4


def test_averages_stand_in_for_the_weights_and_give_them_back():
    variable = tf.Variable(2.0)
    averages = Averages(0.5, {"w": variable})
    averages.restart()
    variable.assign(18.0)
    averages.update(step=1000)
    with averages.applied():
        assert float(variable) == 18 - 16 * 0.5**Averages.EVERY
    assert float(variable) == 18
