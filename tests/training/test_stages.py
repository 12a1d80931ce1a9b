"""A run of two stages: a general one, then one on other classes with a frozen backbone."""

import shutil
import signal

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensorbox
from tensorbox.errors import TensorBoxError
from tensorbox.runs import find_checkpoint, list_checkpoints
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.runs.tensors import read_contents
from tensorbox.training.monitoring.recorder import Recorder
from tensorbox.training.solver.clock import Clock
from tensorbox.training.step import Learner

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def keys(plain, tmp_path_factory):
    other = plain.write_squares(tmp_path_factory.mktemp("other"), names=("red", "green"))
    second = {"data.train_idl": str(other), "data.test_idl": "", "data.holdout": 0.3}
    second |= {"solver.max_iter": 6, "solver.learning_rate": 0.0005, "solver.warmup_iter": 2}
    second |= {"freeze_through": "stem", "image_scale": 0.75, "solver.schedule": "constant"}
    return {"stages": [{"solver.max_iter": 8}, second], "logging.display_iter": 2}


@pytest.fixture(scope="module")
def run(plain, keys, tmp_path_factory):
    logdir = tmp_path_factory.mktemp("staged")
    run = plain.train(logdir, keys)
    assert list(logdir.iterdir()) == [run]
    return run


def test_the_second_stage_goes_on_from_the_first_with_its_own_settings(run, plain):
    first, second = read_contents(find_checkpoint(run / "stage-1")), plain.contents(run)
    assert (first.state.step, second.state.step, second.state.samples) == (8, 14, 28)
    name = "resnet18/conv1/weights"
    np.testing.assert_array_equal(second.tensors[name], first.best_value(name))
    assert not np.array_equal(first.tensors[name], first.best_value(name))  # it had learned
    name = "decoder/head/boxes/weights"
    assert 0 < np.abs(second.tensors[name] - first.best_value(name)).max() < 6 * 0.001

    assert [read_run_hypes(each).image_scale for each in (run / "stage-1", run)] == [1, 0.75]
    assert set(tensorbox.Detector.load(run).classes) == {"red", "green"}
    assert read_run_hypes(run).data.test_idl == str(run / "held_out.json")


def test_tensorboard_shows_one_run_whose_schedule_starts_again(run):
    assert {path.parent for path in run.rglob("events.*")} == {run}
    rates = EventAccumulator(str(run)).Reload().Scalars("train/learning_rate")
    assert [each.step for each in rates] == [0, 2, 4, 6, 8, 10, 12]
    assert [each.value for each in rates[4:]] == pytest.approx([0.00025, 0.0005, 0.0005])


def test_a_run_stopped_in_a_stage_and_between_stages_ends_the_same(
    run, plain, keys, tmp_path, monkeypatch, capsys
):
    save, stops = Recorder.save, [5, 8]

    def save_and_stop(recorder, position, *more):
        save(recorder, position, *more)
        if stops and position.step == stops[0]:
            stops.pop(0)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Recorder, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        plain.train(tmp_path, keys)
    moved = next(tmp_path.iterdir()).rename(tmp_path / "moved")
    with pytest.raises(KeyboardInterrupt):
        tensorbox.train(resume=moved)
    assert f"--resume {moved}\n" in capsys.readouterr().out
    assert find_checkpoint(moved).prefix == moved / "stage-1/save.ckpt-8"
    tensorbox.train(resume=moved)

    ours, theirs = plain.contents(moved), plain.contents(run)
    for name, tensor in theirs.tensors.items():
        np.testing.assert_array_equal(ours.tensors[name], tensor, name)
    losses = [[row.get("train/loss") for row in plain.metrics(each)] for each in (moved, run)]
    assert losses[0] == losses[1]


def test_a_finished_run_is_extended_in_its_last_stage(run, plain, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    with pytest.raises(TensorBoxError, match="one stage of a run"):
        tensorbox.train(resume=copy / "stage-1")
    assert plain.contents(tensorbox.train(resume=copy, max_iter=16)).state.step == 16


def test_one_time_budget_covers_all_stages(plain, tmp_path, monkeypatch):
    steps, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: steps.append(0) or step(*given))
    monkeypatch.setattr(Clock, "seconds", property(lambda _: 600.0 * len(steps)))
    stages = [{"solver.max_minutes": 1}, {"solver.max_minutes": 3}]
    run = plain.train(tmp_path, {"stages": stages, "logging.display_iter": 99}, max_minutes=100)
    assert [list_checkpoints(each)[-1].step for each in (run / "stage-1", run)] == [3, 10]


@pytest.mark.parametrize(
    ("stage", "message"),
    [({"data.train_idl": "nowhere.json"}, "nowhere.json"), ({"freeze_through": "x"}, "end point")],
)
def test_a_fault_in_a_later_stage_is_found_before_the_first_starts(stage, message, plain, tmp_path):
    with pytest.raises(TensorBoxError, match=message):
        plain.train(tmp_path, {"stages": [{}, stage]})
    assert not list(tmp_path.iterdir())
