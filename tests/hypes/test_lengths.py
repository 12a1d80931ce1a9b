"""Lengths of stages, worked by hand."""

import pytest

from tensorbox.errors import TensorBoxError
from tensorbox.plan.request import Request, requested_stages

ITER, EPOCHS, MINUTES = (f"solver.max_{unit}" for unit in ("iter", "epochs", "minutes"))


def requested(stages, in_file=None, overrides=None):
    hypes = {"recipe": "tuned", "stages": stages} | (in_file or {})
    return requested_stages(Request.of(overrides, hypes=hypes, logdir="runs", resume=None))


def ends(stages, in_file=None, overrides=None):
    """Where each stage ends, if each takes all of its steps and minutes."""
    lengths, step, minute, found = requested(stages, in_file, overrides).lengths, 0, 0, []
    for index in range(len(stages)):
        found.append(tuple(end := lengths.end_of(index, step, minute)))
        step, minute = end.steps or step, end.minutes or minute
    return found


@pytest.mark.parametrize(
    ("stages", "in_file", "on_command_line", "expected"),
    [
        # Their own lengths replace the recipe's five minutes.
        ([{ITER: 10}, {ITER: 30}], {}, {}, [(10, None, None), (40, None, None)]),
        ([{ITER: 10}, {EPOCHS: 2}], {}, {}, [(10, None, None), (None, 2, None)]),
        ([{"solver": {"max_iter": 1e3}}], {}, {}, [(1000, None, None)]),
        # Stages without one share what the others leave.
        ([{}, {}], {MINUTES: 5}, {}, [(None, None, 2.5), (None, None, 5)]),
        (
            [{ITER: 80}, {}, {}],
            {ITER: 100},
            {},
            [(80, None, None), (90, None, None), (100, None, None)],
        ),
        ([{}, {}], {EPOCHS: 8}, {}, [(None, 4, None), (None, 4, None)]),
        # The file's length is a limit.
        ([{ITER: 10}, {ITER: 30}], {ITER: 99}, {}, [(10, None, None), (40, None, None)]),
        ([{ITER: 10}, {ITER: 30}], {ITER: 20}, {}, [(5, None, None), (20, None, None)]),
        # The command line's is divided in the same proportions.
        ([{MINUTES: 1}, {MINUTES: 3}], {}, {MINUTES: 8}, [(None, None, 2), (None, None, 8)]),
        ([{ITER: 10}, {ITER: 30}], {}, {MINUTES: 8}, [(10, None, 2), (40, None, 8)]),
        ([{MINUTES: 1}, {MINUTES: 3}], {}, {ITER: 8}, [(2, None, None), (8, None, None)]),
        ([{ITER: 9}, {}], {}, {ITER: 4}, [(2, None, None), (4, None, None)]),
    ],
)
def test_where_each_stage_ends(stages, in_file, on_command_line, expected):
    assert ends(stages, in_file, on_command_line) == expected


def test_time_that_a_stage_leaves_goes_to_the_later_ones():
    lengths = requested([{ITER: 5}, {}, {}], overrides={MINUTES: 9}).lengths
    assert lengths.end_of(1, step=5, minute=1).minutes == 5


def test_each_stage_changes_the_runs_settings_and_not_those_of_the_stage_before():
    stages = [{"solver.learning_rate": 0.5, "image_scale": 2}, {"lstm_size": 9}]
    first, second = requested(stages, overrides={"solver.learning_rate": 0.25}).hypes
    assert (first.solver.learning_rate, second.solver.learning_rate) == (0.5, 0.25)
    assert "image_scale" not in second.model_fields_set


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([{}, {"solver.learning_rat": 1}], "stage 2: unknown key.*solver.learning_rate"),
        ([{"batch_size": "two"}], "stage 1: 'batch_size' is"),
        ([{}, {"slim_basename": "resnet50"}], "stage 2: 'slim_basename' is the same for the whole"),
        ([{"stages": [{}]}], "stage 1: 'stages' is the same"),
        ({"solver.max_iter": 5}, "'stages' is .*list"),
        ([5], "'stages' is .*dictionary"),
    ],
)
def test_a_bad_stage_is_named(stages, message):
    with pytest.raises(TensorBoxError, match=message):
        requested(stages)


def test_stages_of_a_run_with_no_length_share_its_least_steps_and_minutes():
    assert ends([{}, {}]) == [(None, None, None)] * 2
    solvers = [each.solver for each in requested([{}, {}], {"solver.least_steps": 900}).hypes]
    assert [(each.least_steps, each.least_minutes) for each in solvers] == [(450, 2.5)] * 2


def test_a_stage_with_its_own_labels_leaves_out_all_of_the_runs():
    labels = {"data.train_idl": "a", "data.more_train_idl": ["b"]}
    first, second = requested([{"data.train_idl": "general"}, {}], labels).hypes
    assert (first.data.more_train_idl, second.data.more_train_idl) == ([], ["b"])
