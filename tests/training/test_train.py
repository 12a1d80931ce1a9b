import json
import re
import threading

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensorbox
from tensorbox.cli import main
from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.hypes import load_hypes
from tensorbox.hypes.keys import all_values
from tensorbox.model.pretrained import hub
from tensorbox.runs import find_checkpoint, list_checkpoints
from tensorbox.system.runtime import tf
from tensorbox.training.monitoring.profiling import _arithmetic


@pytest.mark.slow
@pytest.mark.parametrize("name", ["overfeat", "overfeat_rezoom", "lstm", "lstm_rezoom"])
def test_each_shipped_hypes_overfits_a_few_images(name, tiny, tmp_path):
    boxes = ["--train_boxes", str(tiny.boxes), "--test_boxes", str(tiny.boxes)]
    sizes = ["slim_ckpt=random", "image_scale=1", "batch_size=2", "slim_top_lname=layer2.0"]
    settings = [word for setting in sizes for word in ("--set", setting)]
    train = ["train", "--hypes", name, "--logdir", str(tmp_path), "--max_iter", "150"]
    assert main([*train, *boxes, *settings]) == 0
    (run,) = tmp_path.iterdir()
    assert main(["evaluate", "--weights", str(run), "--out", str(tmp_path / "out")]) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["AP50"] > 0.95
    one_box_at_one_iou = 1 / (12 * 10)  # which rounding can tip either way
    best_ap = tiny.contents(run).state.best_ap
    assert metrics["AP"] == pytest.approx(best_ap, abs=1.1 * one_box_at_one_iou)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"solver.precision": "fp16"}, {"solver.precision": "bf16"}, {"solver.xla": True}]
)
def test_other_arithmetic_learns_a_detector_that_loads_in_float32(keys, tiny, tmp_path):
    quiet = {f"logging.{key}_iter": 1000 for key in ("display", "save", "validate")}
    run = tiny.train(tmp_path, keys | quiet, max_iter=150)
    assert {tensor.dtype.name for tensor in tiny.contents(run).tensors.values()} == {"float32"}
    assert tensorbox.evaluate(run).ap50 > 0.8


def test_the_run_folder(finished_run, tiny):
    assert re.fullmatch(r"tiny_\d{4}_\d\d_\d\d_\d\d\.\d\d", finished_run.name)
    assert [each.step for each in list_checkpoints(finished_run)] == [5, 10, 15, 20]
    stored = json.loads((finished_run / "hypes.json").read_text())
    assert stored == load_hypes(finished_run / "hypes.json").model_dump()
    assert (stored["format_version"], stored["save_dir"]) == (3, str(finished_run))
    assert (stored["data"]["classes"], stored["num_classes"]) == (["blue", "red"], 3)
    scores = {row["step"]: row["test/AP"] for row in tiny.metrics(finished_run) if "test/AP" in row}
    assert list(scores) == [10, 20]
    assert scores[10] - scores[20] < 0.05  # no clear lead on six images, so the last is kept
    assert json.loads((finished_run / "best.json").read_text())["AP"] == scores[20]
    assert len(json.loads((finished_run / "history.json").read_text())["trained"]) == 6
    assert find_checkpoint(finished_run).step == 20
    assert not [thread for thread in threading.enumerate() if "feed" in thread.name]


def test_tensorboard_reads_the_summaries(finished_run, tiny):
    events = EventAccumulator(str(finished_run)).Reload()
    names = ["accuracy", "confidences_loss", "regression_loss"]
    expected = {f"{p}/{n}{s}" for p in ("train", "test") for n in names for s in ("", "/smooth")}
    expected |= {"train/loss", "train/learning_rate", "train/gradient_norm", "test/AP"}
    expected |= {
        f"system/{n}" for n in ("images_per_second", "queue_fill", "memory_mb", "data_wait")
    }
    assert expected <= set(events.Tags()["scalars"])
    assert set(events.Tags()["images"]) == {"test/pred_boxes", "test/true_boxes"}

    logged = [row["train/loss"] for row in tiny.metrics(finished_run) if "train/loss" in row]
    assert [each.step for each in events.Scalars("train/loss")] == [0, 5, 10, 15]
    assert [each.value for each in events.Scalars("train/loss")] == pytest.approx(logged)
    raw, smooth = (events.Scalars(f"test/confidences_loss{end}") for end in ("", "/smooth"))
    assert smooth[1].value == pytest.approx(0.95 * raw[0].value + 0.05 * raw[1].value)


@pytest.mark.slow
def test_the_demo_runs_offline_and_says_so(tiny, tmp_path, monkeypatch, capsys):
    def offline(_):
        raise DownloadError("no network")

    monkeypatch.setattr(hub.HubWeights, "fetch", offline)
    monkeypatch.chdir(tmp_path)
    keys = {"slim_top_lname": "stem", "logging.validate_images": 2}
    with pytest.raises(DownloadError):
        tensorbox.train("overfeat", train_boxes=tiny.boxes, overrides=keys)
    assert not (tmp_path / "output").exists()

    run = tensorbox.train("hypes/overfeat_rezoom.json", max_iter=1, overrides=keys)
    out, err = capsys.readouterr()
    assert "demo" in out and "--train_boxes" in out and "starts from random" in err
    line = r"Step: 0, lr: 0\.\d{6}, Train Loss: \d+\.\d\d, Softmax Test Accuracy: [\d.]+%, Time/"
    assert re.search(line, out)
    assert re.search(
        r"Best checkpoint: step 1, AP50 .*\nNext:\n  tensorbox evaluate --weights", out
    )
    assert load_hypes(run / "hypes.json").data.train_idl.startswith(
        str(tmp_path.resolve() / "data")
    )


def test_without_a_connection_no_other_network_stands_in(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(DownloadError, match=r"detr-resnet-50.*--set slim_ckpt=FILE"):
        tensorbox.train(train_boxes=tiny.boxes, test_boxes=tiny.boxes, logdir=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--hypes", "nowhere.json"], "nowhere.json: no such hypes file"),
        (["--train_boxes", "nowhere.json"], "nowhere.json"),
        (["--train_boxes", "broken.json"], "broken.json"),
        (["--train_boxes", "empty.json"], "no boxes"),
        (["--train_boxes", "unreadable.json"], "broken.json"),
        (["--set", "batch_size=two"], "'batch_size' is \"two\""),
        (["--set", "batch_size"], "KEY=VALUE"),
        (["--set", "freeze_through=layer9"], "no such end point"),
        (["--set", "slim_ckpt=nowhere.safetensors"], "nowhere.safetensors"),
        (["--max_iter", "0"], "greater than 0"),
        (["--weights", "nowhere"], "no such run folder or checkpoint"),
        (["--resume", "."], "not a run folder"),
        (["--logdir", "empty.json/runs"], "cannot write"),
    ],
)
def test_bad_input_gets_one_message_and_no_run_folder(
    words, message, tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    entries = json.loads(tiny.boxes.read_text())
    (tmp_path / "broken.json").write_text('[{"image_path": "0.png", "rects": [')
    (tmp_path / "unreadable.json").write_text(
        json.dumps([entries[0] | {"image_path": "broken.json"}])
    )
    image = str(tiny.boxes.parent / "0.png")
    (tmp_path / "empty.json").write_text(json.dumps([{"image_path": image, "rects": []}]))
    assert main(["train", "--hypes", str(tiny.hypes), *words]) == 1
    (error,) = [line for line in capsys.readouterr().err.splitlines() if "Error" in line]
    assert message in error
    assert not (tmp_path / "output").exists()


@pytest.mark.slow
def test_a_time_budget_stretches_the_schedule_and_ends_the_run(plain, tmp_path, monkeypatch):
    from tensorbox.training.solver.clock import Clock
    from tensorbox.training.step import Learner

    steps, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: steps.append(given[3]) or step(*given))
    monkeypatch.setattr(Clock, "seconds", property(lambda _: 10.0 * len(steps)))
    run = plain.train(
        tmp_path, {"solver.warmup_iter": 0, "solver.learning_rate": 0.01}, max_minutes=5
    )
    assert plain.contents(run).state.step in (29, 30)
    assert steps[0] == 0.01 and steps[-1] < 0.0003


@pytest.mark.slow
def test_an_fp16_run_lowers_a_loss_scale_that_overflows_and_stores_it(tiny, tmp_path, monkeypatch):
    from tensorbox.runs.state import State
    from tensorbox.training import runner

    monkeypatch.setattr(runner, "initialise", lambda *_: State(loss_scale=2.0**26))
    quiet = {f"logging.{key}_iter": 1000 for key in ("display", "save", "validate")}
    end = tiny.contents(tiny.train(tmp_path, {"solver.precision": "fp16"} | quiet))
    assert 2**8 <= end.state.loss_scale < 2**24 and end.state.bad_steps == 0
    assert end.tensors["decoder/head/boxes/weights/Adam"].any()


@pytest.mark.slow
def test_checkpoints_are_also_saved_by_epochs_and_by_minutes(plain, tmp_path, monkeypatch):
    from tensorbox.training.solver.clock import Clock
    from tensorbox.training.step import Learner

    steps, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *given: steps.append(0) or step(*given))
    monkeypatch.setattr(Clock, "seconds", property(lambda _: 9.0 * len(steps)))
    keys = {f"logging.{key}_iter": 1000 for key in ("display", "save", "validate")}
    keys |= {"logging.save_epochs": 1.5, "logging.save_minutes": 1}
    run = plain.train(tmp_path, keys | {"logging.keep_checkpoints": None}, max_iter=16)
    by_epochs, by_minutes = [5, 9, 14], [7, 14]  # a step takes 2 of the 6 images, and 9 s
    assert [each.step for each in list_checkpoints(run)] == sorted({*by_epochs, *by_minutes, 16})


@pytest.mark.slow
def test_fine_tuning_keeps_the_outputs_of_classes_with_the_same_name(
    finished_run, tiny, tmp_path, capsys
):
    boxes = tiny.write_squares(tmp_path / "new", names=("red", "green"))
    still = {"solver.learning_rate": 1e-12, "rnn_len": 3, "data.classes": ["red", "green"]}
    weights = finished_run / "save.ckpt-20.index"
    run = tensorbox.train(
        train_boxes=boxes, weights=weights, logdir=tmp_path, max_iter=1, overrides=still
    )
    assert "keep their outputs: red. Classes that start anew: green" in capsys.readouterr().out
    old, new = tiny.contents(finished_run), tiny.contents(run)
    assert new.state.step == 1
    for name in ("decoder/head/logits/weights", "decoder/rezoom/logits/weights"):
        np.testing.assert_allclose(new.tensors[name][:, 0], old.best_value(name)[:, 1], atol=1e-8)
        assert not np.allclose(new.tensors[name][:, 1], old.best_value(name)[:, 0], atol=1e-5)
    name = "resnet18/conv1/weights"
    np.testing.assert_allclose(new.tensors[name], old.best_value(name), atol=1e-8)
    assert all_values(load_hypes(run / "hypes.json"))["lstm_size"] == 16


@pytest.mark.slow
@pytest.mark.parametrize("rate", [1e3, 1e15])  # the first leaves the loss small and finite
def test_a_huge_rate_stops_with_the_cure_and_leaves_finite_checkpoints(rate, tiny, tmp_path):
    keys = {"solver.learning_rate": rate, "logging.save_iter": 1}
    with pytest.raises(TensorBoxError, match=r"diverged at step \d+.*\.png.*solver\.learning_rate"):
        tiny.train(tmp_path, keys)
    (run,) = tmp_path.iterdir()
    assert all(np.isfinite(tensor).all() for tensor in tiny.contents(run).tensors.values())


@pytest.mark.slow
def test_the_profile_names_the_costly_operations(plain, tmp_path, capsys):
    assert main(["train", "--hypes", str(plain.hypes), "--logdir", str(tmp_path), "--profile"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"Conv2DBackpropFilter +\d+ +[\d.]+ +\d+%", printed)
    assert re.search(r"A step takes \d+ ms at [\d.]+ GFLOP/s", printed)
    assert list(tmp_path.glob("*/plugins/profile/*/*.xplane.pb"))


def test_the_profile_counts_arithmetic_as_worked_by_hand():
    @tf.function
    def step(images, filters, matrix):
        maps = tf.nn.conv2d(images, filters, 2, "SAME")  # [2, 4, 4, 5], each from 3 * 3 * 3 inputs
        return tf.gradients(maps, [images, filters]), tf.reshape(maps, [32, 5]) @ matrix

    shapes = [2, 8, 8, 3], [3, 3, 3, 5], [5, 7]
    graph = step.get_concrete_function(*map(tf.TensorSpec, shapes)).graph
    assert _arithmetic(graph) == 3 * (2 * 160 * 27) + 2 * 32 * 5 * 7
