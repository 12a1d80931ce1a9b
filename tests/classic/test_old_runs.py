"""Run folders as the original left them, through today's commands."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tensorbox.cli import main
from tensorbox.hypes import load_hypes
from tensorbox.model.network import Network
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.runs.restore import load_trained
from tensorbox.system.runtime import tf
from tests.classic.checkpoints import cut_short, save
from tests.classic.recordings import Recording
from tests.classic.small import SMALL, write_squares

LSTM_NAMES = {  # by TensorFlow's version: a layer of several, the cell, the matrix and the bias
    "0.12": ("MultiRNNCell/Cell", "BasicLSTMCell/", "Linear/Matrix", "Linear/Bias"),
    "1.0": ("multi_rnn_cell/cell_", "basic_lstm_cell/", "weights", "biases"),
    "1.4": ("multi_rnn_cell/cell_", "basic_lstm_cell/", "kernel", "bias"),
}


def write_old_run(folder, version="1.0", single_file=False, **changes):
    """Returns the checkpoint's prefix, and its weights and slots under today's names."""
    random, values = np.random.default_rng(0), {}
    for name, variable in Network(load_hypes(SMALL | changes).model).named_variables().items():
        values[name] = variable.numpy() + random.normal(0, 0.01, variable.shape).astype("f")
        values[f"{name}/RMSProp"] = random.uniform(50, 100, variable.shape).astype("f")
        values[f"{name}/RMSProp_1"] = np.zeros(variable.shape, "f")

    layer, cell, matrix, bias = LSTM_NAMES[version]
    tensors = {"Variable": np.int32(700), "train/accuracy/ExponentialMovingAverage": np.float32(1)}
    tensors["InceptionV1/Logits/Conv2d_0c_1x1/biases"] = np.zeros(1001, "f")
    for name, value in values.items():
        name = name.replace("basic_lstm_cell/kernel", cell + matrix)
        name = name.replace("basic_lstm_cell/bias", cell + bias)
        tensors[name.replace("multi_rnn_cell/cell_", layer)] = value
    prefix = save(folder / "save.ckpt-700", tensors, single_file)
    (folder / "hypes.json").write_text(json.dumps(SMALL | changes))
    return prefix, values


def command(*words):
    return main([str(word) for word in words])


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("version", LSTM_NAMES)
def test_each_lstm_naming_loads(tmp_path, version, layers):
    _, values = write_old_run(tmp_path, version, version == "0.12", num_lstm_layers=layers)
    network = load_trained(tmp_path, read_run_hypes(tmp_path).model).network
    for name, variable in network.named_variables().items():
        np.testing.assert_array_equal(variable, values[name], name)


@pytest.mark.slow
def test_training_goes_on_with_the_slots_the_step_and_the_schedule(tmp_path, capsys):
    prefix, values = write_old_run(tmp_path / "old", "0.12")
    boxes = write_squares(tmp_path / "data")
    hypes = SMALL | {"data": {"train_idl": str(boxes), "test_idl": str(boxes)}}
    hypes |= {"solver": {"learning_rate_step": 200}, "slim_ckpt": "not needed.ckpt"}
    (tmp_path / "mine.json").write_text(json.dumps(hypes))
    options = ["--weights", prefix, "--max_iter", 701, "--logdir", tmp_path / "new"]
    assert command("train", "--hypes", tmp_path / "mine.json", *options) == 0
    assert "Step: 700, lr: 0.000500" in capsys.readouterr().out

    (run,) = (tmp_path / "new").iterdir()
    saved = tf.train.load_checkpoint(str(run / "save.ckpt-701"))
    for name, value in values.items():
        if name.endswith("/RMSProp"):  # 0.9 v + 0.1 g², and clipping keeps g² within 1
            np.testing.assert_allclose(saved.get_tensor(name), 0.9 * value, atol=0.1, err_msg=name)
        else:
            np.testing.assert_allclose(saved.get_tensor(name), value, atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_a_recorded_run_predicts_and_evaluates_to_its_recorded_boxes(shared, tmp_path):
    """Four classes with rezoom, which the original could train but not evaluate."""
    recording, run = Recording(shared, "lstm_rezoom_4classes"), tmp_path / "run"
    tensors = {each["name"]: np.ones(each["shape"], each["dtype"]) for each in recording.variables}
    prefix = save(run / "save.ckpt-1", tensors | recording.weights)
    shutil.copy(recording.folder / "hypes.json", run)
    Image.fromarray(recording.images[0]).save(tmp_path / "a.png")
    (tmp_path / "val.idl").write_text('"a.png": (10, 10, 50, 50):1/2.\n')

    cell_boxes = recording.arrays["pred_boxes"] + recording.arrays["box_deltas"]
    centres = (
        cell_boxes[..., :2]
        + (np.indices((8, 10))[::-1].reshape(2, 80, 1).transpose(1, 2, 0) + 0.5) * 32
    )
    corners = np.concatenate([centres + side * cell_boxes[..., 2:] for side in (-0.5, 0.5)], -1)
    corners, scores = corners.reshape(-1, 4), recording.arrays["confidences"].reshape(-1, 4)

    assert (
        command(
            "evaluate",
            "--weights",
            prefix,
            "--test_boxes",
            tmp_path / "val.idl",
            "--out",
            tmp_path / "e",
        )
        == 0
    )
    assert command("predict", tmp_path / "a.png", "--weights", run, "--out", tmp_path / "p") == 0
    for out in "ep":
        (entry,) = json.loads((tmp_path / out / "predictions.json").read_text())
        assert len(entry["rects"]) > 10
        for rect in entry["rects"]:
            gaps = np.abs(corners - [rect[key] for key in ("x1", "y1", "x2", "y2")]).max(axis=1)
            assert gaps.min() < 0.2
            assert rect["score"] == pytest.approx(
                scores[gaps.argmin(), int(rect["label"])], abs=0.01
            )


@pytest.fixture
def refusal(tmp_path, capsys):
    """What `predict` says about the run in `tmp_path`."""

    def message():
        image = write_squares(tmp_path / "data", 1).with_name("0.png")
        assert command("predict", image, "--weights", tmp_path, "--out", tmp_path / "out") == 1
        return capsys.readouterr().err

    return message


@pytest.mark.parametrize(
    ("suffix", "place"),
    [("", "in its index"), (".index", "in its index"), (".data-00000-of-00001", "at InceptionV1/")],
)
def test_a_truncated_checkpoint_is_named(tmp_path, refusal, suffix, place):
    prefix, _ = write_old_run(tmp_path, single_file=not suffix)
    cut_short(prefix.with_name(prefix.name + suffix))
    assert f"{prefix}: the checkpoint is cut short or damaged {place}" in refusal()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"lstm_size": 40},
            "cell_0/basic_lstm_cell/bias of shape [160], which has shape [128]",
        ),
        ({"rnn_len": 3}, "decoder/box_ip2 of shape [32, 4], which is not in it"),
    ],
)
def test_the_first_variable_that_does_not_fit_is_named(tmp_path, refusal, changes, words):
    prefix, _ = write_old_run(tmp_path)
    (tmp_path / "hypes.json").write_text(json.dumps(SMALL | changes))
    message = refusal()
    assert str(prefix) in message
    assert words in message


@pytest.mark.parametrize("name", ["conv2d0_w", "Variable_12"])
def test_a_frozen_googlenet_checkpoint_is_called_that(tmp_path, refusal, name):
    save(tmp_path / "save.ckpt-9", {name: np.zeros((7, 7, 3, 64), "f")}, single_file=True)
    (tmp_path / "hypes.json").write_text(json.dumps({"arch": {"use_lstm": False}}))
    assert "frozen GoogLeNet" in refusal()


@pytest.mark.slow
def test_a_small_classic_network_overfits(tmp_path):
    boxes = write_squares(tmp_path / "data")
    hypes = SMALL | {"slim_top_lname": "Mixed_3b", "later_feat_channels": 256, "lstm_size": 128}
    hypes |= {"num_lstm_layers": 1, "solver": {"learning_rate": 0.003, "learning_rate_step": 100}}
    (tmp_path / "small.json").write_text(json.dumps(hypes))
    options = ["--train_boxes", boxes, "--test_boxes", boxes, "--logdir", tmp_path / "runs"]
    assert command("train", "--hypes", tmp_path / "small.json", "--max_iter", 500, *options) == 0

    (run,) = (tmp_path / "runs").iterdir()
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    losses = [line["train/loss"] for line in lines if "train/loss" in line]
    assert np.mean(losses[-3:]) < losses[0] / 3
    assert command("evaluate", "--weights", run, "--test_boxes", boxes, "--out", tmp_path) == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["AP50"] > 0.9
