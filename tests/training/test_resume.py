import errno
import json
import os
import shutil
import signal
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tensorbox
from tensorbox.annotations import read_dataset
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import load_hypes
from tensorbox.runs import folder as run_folder
from tensorbox.runs import is_running, list_checkpoints
from tensorbox.runs.hypes_file import write_hypes
from tensorbox.runs.state import Logs
from tensorbox.runs.tensors import AVERAGE
from tensorbox.training.monitoring import recorder
from tensorbox.training.monitoring.summaries import Summaries
from tensorbox.training.step import Learner

posix = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


@pytest.fixture
def copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "moved run")


def assert_same_run(tiny, first, second):
    ours, theirs = tiny.contents(first), tiny.contents(second)
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, tensor in ours.tensors.items():
        np.testing.assert_array_equal(tensor, theirs.tensors[name], name)
    timeless = {"exclude": {"seconds", "log_sizes"}}
    assert ours.state.model_dump(**timeless) == theirs.state.model_dump(**timeless)
    assert curves(tiny, first) == curves(tiny, second)


def curves(tiny, run):
    rows = [{k: v for k, v in row.items() if "system" not in k} for row in tiny.metrics(run)]
    files = sorted(run.glob("events.*"))
    events = [event for path in files for event in LegacyEventFileLoader(str(path)).Load()]
    values = [(event.step, value) for event in events for value in event.summary.value]
    return rows, [(step, v.tag, v.simple_value) for step, v in values if "system" not in v.tag]


def test_damaged_checkpoints_fall_back_and_the_run_ends_bit_for_bit_the_same(
    finished_run, copy, tiny, capsys
):
    (copy / "save.ckpt-20.index").write_bytes(b"")
    data = copy / "save.ckpt-15.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:5000] + bytes(99) + data.read_bytes()[5099:])
    tensorbox.train(resume=copy)
    out, err = capsys.readouterr()
    assert err.count("is damaged; using save.ckpt-10") == 2
    assert "at step 10" in out
    assert_same_run(tiny, finished_run, copy)


def test_a_tensorboard_that_is_open_forgets_the_lost_steps_at_every_resume(tmp_path):
    board = EventAccumulator(str(tmp_path))

    def start(saved, step, last):
        with Summaries(tmp_path, saved, step) as summaries:
            for number in range(step + 1, last + 1):
                summaries.scalars(number, {"loss": 1.0})
                saved = summaries.snapshot() if number == step + 2 else saved
        assert [each.step for each in board.Reload().Tensors("loss")] == [*range(1, last + 1)]
        return saved

    start(start(start(Logs(), 0, last=9), 2, last=7), 4, last=6)


@pytest.mark.slow
def test_another_test_set_gets_a_best_score_of_its_own(copy, tiny, tmp_path, capsys):
    other = tiny.write_squares(tmp_path / "other")
    swapped = other.read_text().replace("red", "was").replace("blue", "red").replace("was", "blue")
    other.write_text(swapped)
    before = json.loads((copy / "best.json").read_text())
    keys = {"logging.validate_images": 2}
    tensorbox.train(resume=copy, test_boxes=other, max_iter=21, overrides=keys)
    out, best = capsys.readouterr().out, json.loads((copy / "best.json").read_text())
    assert "the best checkpoint is chosen anew" in out and "all 6 test images" in out
    assert best["AP"] == pytest.approx(tensorbox.evaluate(copy, out=tmp_path).ap, abs=1e-3)
    assert best["AP"] < before["AP"] and best["images"] == 6


def test_a_finished_run_says_so(copy, capsys):
    before = {path.name: path.read_bytes() for path in copy.glob("[!.]*")}
    for length in (None, 20, 10):
        tensorbox.train(resume=copy, max_iter=length)
        assert "already finished at step 20" in capsys.readouterr().out
    assert {path.name: path.read_bytes() for path in copy.glob("[!.]*")} == before


@pytest.mark.slow
def test_an_early_stop_is_extended_after_the_run_and_its_data_have_moved(plain, tmp_path, capsys):
    boxes = plain.write_squares(tmp_path / "old/data")
    keys = {"solver.learning_rate": 1e-20, "solver.patience": 2, "logging.validate_iter": 2}
    keys |= {"data.holdout": 0.3, "logging.keep_checkpoints": 1}
    run = plain.train(tmp_path / "old/runs", keys, train_boxes=boxes, test_boxes="")
    stopped = plain.contents(run).state
    assert stopped.ended == "stopped early" and stopped.step in (4, 6)

    (tmp_path / "old/data").rename(tmp_path / "elsewhere")
    run = run.rename(tmp_path / "copied")
    with pytest.raises(TensorBoxError, match="Say where they are now with --train_boxes"):
        tensorbox.train(resume=run, max_iter=30)
    capsys.readouterr()
    tensorbox.train(resume=run, max_iter=30, train_boxes=tmp_path / "elsewhere/boxes.json")
    assert "Train: 4 images" in capsys.readouterr().out
    assert [each.step for each in list_checkpoints(run)] == [stopped.step + 4]
    assert tensorbox.evaluate(run.rename(tmp_path / "renamed"), out=tmp_path / "out").images == 2


@pytest.mark.slow
def test_a_run_moved_away_from_its_data_is_not_scored_on_its_own_drawings(plain, tmp_path):
    boxes = plain.write_squares(tmp_path / "data")
    run = plain.train(tmp_path / "runs", {"data.holdout": 0.3}, train_boxes=boxes, test_boxes="")
    before = tensorbox.evaluate(run, out=run / "scores")
    shutil.copytree(run / "scores", run / "more scores")
    (far := tmp_path / "far/far/far/far/away").mkdir(parents=True)
    run = run.rename(far / "run")
    assert tensorbox.evaluate(run, out=tmp_path / "out") == before
    scored = read_dataset(tmp_path / "out/predictions.json").annotations
    assert [each.path.parent for each in scored] == [boxes.parent] * 2


@pytest.mark.slow
def test_a_resume_may_change_the_solver_and_leaves_the_users_files(tiny, tmp_path):
    run = tiny.train(tmp_path, {"solver.average_decay": 0}, max_iter=5)
    learned = tiny.contents(run).tensors
    copies = [shutil.copy(log, f"{log}.bak") for log in list(run.glob("[me][ev][te]*"))]
    keys = {"solver.opt": "RMS", "solver.average_decay": 0.9, "solver.learning_rate": 1e-20}
    tensorbox.train(resume=run, max_iter=6, overrides=keys)
    after, name = tiny.contents(run), "decoder/head/boxes/weights"
    assert after.state.step == 6 and f"{name}/RMSProp" in after.tensors
    np.testing.assert_allclose(after.tensors[name + AVERAGE], learned[name], rtol=1e-5)
    assert len(copies) == 2 and all(map(os.path.exists, copies))


@pytest.mark.slow
def test_more_steps_from_given_weights_keep_the_time_budget(tiny, finished_run, tmp_path):
    keys = {"solver.keep_step": True}
    run = tiny.train(tmp_path, keys, weights=finished_run, max_iter=3, max_minutes=9)
    solver = load_hypes(run / "hypes.json").solver
    assert (solver.max_iter, solver.max_minutes) == (tiny.contents(run).state.step, 9)
    assert solver.max_iter > 3


@pytest.mark.parametrize("change", [{"image_scale": 2}, {"data.classes": ["x", "y"]}])
def test_a_resume_cannot_change_what_its_checkpoints_mean(copy, change):
    with pytest.raises(TensorBoxError, match=f"cannot change '{next(iter(change))}'"):
        tensorbox.train(resume=copy, max_iter=30, overrides=change)


@pytest.mark.parametrize("name", ["hypes.json", "checkpoint", "model.onnx"])
def test_other_files_of_a_run_are_not_taken_for_checkpoints(copy, name):
    (copy / name).touch()
    with pytest.raises(TensorBoxError, match="not a checkpoint"):
        tensorbox.train(weights=copy / name)


@posix
@pytest.mark.slow
def test_signals_and_kills_cost_nothing(finished_run, tiny, tmp_path):
    process = tiny.start(
        "--hypes", tiny.hypes, "--logdir", tmp_path, "--set", "logging.save_iter=1"
    )
    tiny.read_until(process, "Step: 0")
    process.send_signal(signal.SIGTERM)
    (run,) = tmp_path.iterdir()
    assert f"tensorbox train --resume {run}" in process.communicate(timeout=60)[0]
    assert process.returncode == 128 + signal.SIGTERM

    for step in (5, 12):  # killed while a checkpoint is being written
        process = tiny.start("--resume", run)
        tiny.read_until(process, "Resuming")
        assert is_running(run)
        while process.poll() is None and not (
            list_checkpoints(run)[-1].step >= step and (run / ".saving").exists()
        ):
            time.sleep(0.001)
        process.kill()
        process.wait()
    tensorbox.train(resume=run)
    assert_same_run(tiny, finished_run, run)


@posix
@pytest.mark.slow
def test_an_interrupted_last_validation_is_made_up_on_resuming(
    finished_run, copy, tiny, monkeypatch
):
    (copy / "save.ckpt-20.index").unlink()
    validate = recorder.Recorder.validate

    def validate_after_one_ctrl_c(*given):
        patch.undo()
        signal.raise_signal(signal.SIGINT)
        return validate(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(recorder.Recorder, "validate", validate_after_one_ctrl_c)
        tensorbox.train(resume=copy)
    state = tiny.contents(copy).state
    assert state.step == 20 and state.validation_owed
    tensorbox.train(resume=copy)
    assert_same_run(tiny, finished_run, copy)


def test_an_extension_that_was_killed_before_its_first_save_goes_on(copy, tiny):
    write_hypes(copy, load_hypes(copy / "hypes.json", {"solver.max_iter": 22}))
    assert tiny.contents(tensorbox.train(resume=copy)).state.step == 22


def test_a_run_of_the_original_is_left_alone(tmp_path):
    (tmp_path / "hypes.json").write_text("{}")
    with pytest.raises(TensorBoxError, match="--weights in place of --resume"):
        tensorbox.train(resume=tmp_path)


@posix
def test_ctrl_c_saves_first_and_a_second_one_exits_at_once(monkeypatch):
    from tensorbox.training.signals import StopRequest

    exits, handler = [], signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(os, "_exit", exits.append)
    with StopRequest() as stop:
        signal.raise_signal(signal.SIGINT)
        assert (stop.number, exits) == (signal.SIGINT, [])
        signal.raise_signal(signal.SIGINT)
    assert exits == [130]
    assert signal.getsignal(signal.SIGINT) is handler


def test_two_processes_cannot_write_one_folder(copy):
    with run_folder.held(copy), pytest.raises(TensorBoxError, match="another process"):
        tensorbox.train(resume=copy, max_iter=30)


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_checkpoints_whole(copy, tiny, monkeypatch):
    def fill_up(prefix, **_):
        prefix.with_name(f"{prefix.name}.data-00000-of-00001").write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(recorder, "write_contents", fill_up)
    with pytest.raises(TensorBoxError, match=r"No space left on device.*--resume"):
        tensorbox.train(resume=copy, max_iter=30)
    assert tiny.contents(copy).state.step == 20
    assert not list(copy.rglob("save.ckpt-25*"))


@pytest.mark.slow
def test_an_image_deleted_during_the_run_is_named_and_the_steps_are_saved(
    plain, tmp_path, monkeypatch
):
    boxes, step = plain.write_squares(tmp_path / "data"), Learner.step

    def delete_then_step(*given):
        (tmp_path / "data/3.png").unlink(missing_ok=True)
        return step(*given)

    monkeypatch.setattr(Learner, "step", delete_then_step)
    keys = {"data.cache_mb": 0, "data.queue_capacity": 2, "logging.save_iter": 99}
    with pytest.raises(TensorBoxError, match=r"3\.png.*--resume"):
        plain.train(tmp_path / "runs", keys, train_boxes=boxes)
    (run,) = (tmp_path / "runs").iterdir()
    assert plain.contents(run).state.step > 0
