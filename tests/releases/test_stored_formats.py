"""What an earlier release stored still opens, and means the same."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import tensorbox
from tensorbox.data.identity import ImageIndex, identify
from tensorbox.data.sources import read_labels
from tensorbox.hypes import FORMAT_VERSION, load_hypes
from tensorbox.media.images import read_image
from tensorbox.model.network import Network
from tensorbox.runs import find_checkpoint
from tensorbox.runs.history import read_history
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.runs.restore import load_trained
from tensorbox.runs.tensors import read_contents

HERE = Path(__file__).parent


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(HERE / f"format_{request.param}", tmp_path / "stored")


NAMES = ["run", "saved_model", "model.onnx", "model.tflite"]
MODELS = [(version, name) for version in range(1, FORMAT_VERSION + 1) for name in NAMES]
MODELS += [(version, "portable.onnx") for version in range(2, FORMAT_VERSION + 1)]


@pytest.mark.parametrize(("stored", "name"), MODELS, indirect=["stored"])
def test_it_finds_the_boxes_that_it_found_then(stored, name):
    expected = json.loads((stored / "expected.json").read_text())
    detector = tensorbox.Detector.load(stored / name)
    assert detector.threshold == pytest.approx(expected["threshold"])
    found = detector(stored / "squares/0.png", min_conf=0.99 * detector.threshold)
    assert sorted(found.names) == ["blue", "red"] and list(found.names) == expected["names"]
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.05)
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-3)


@pytest.mark.parametrize("name", ["int8.onnx", "int8.tflite", "sized.onnx"])
def test_an_export_of_the_second_release_in_8_bits_or_of_one_size_finds_its_boxes(name):
    expected = json.loads((HERE / "exports_2/expected.json").read_text())[name]
    detector = tensorbox.Detector.load(HERE / "exports_2" / name)
    found = detector(HERE / "format_2/squares/0.png", min_conf=0.3)
    assert list(found.names) == expected["names"] != []
    rounding = 1 if name == "sized.onnx" else 20  # CPUs differ in their 8-bit arithmetic
    np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.05 * rounding)
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-3 * rounding)


@pytest.mark.parametrize("name", ["run", "model.onnx"])
def test_a_model_from_the_first_release_keeps_its_contrast(tmp_path, name):
    first = shutil.copytree(HERE / "format_1", tmp_path / "stored")
    deep = cv2.imread(str(first / "squares/0.png")).astype(np.uint16) * 4
    deep[0, 0] = 65535
    cv2.imwrite(str(tmp_path / "hot.png"), deep)
    detector = tensorbox.Detector.load(first / name)
    flattened = np.rint(deep[..., ::-1] / 257).astype(np.uint8)
    found, expected = (detector(each, min_conf=0) for each in (tmp_path / "hot.png", flattened))
    np.testing.assert_array_equal(found.scores, expected.scores)
    assert len(detector(read_image(tmp_path / "hot.png"))) == 2 != len(detector(flattened))


def test_its_full_size_checkpoints_would_still_fit(stored):
    networks = json.loads((stored / "variables.json").read_text())
    assert networks
    for then in networks:
        now = Network(load_hypes(stored / "run/hypes.json", then["keys"]).model).named_variables()
        assert {name: list(each.shape) for name, each in now.items()} == then["shapes"]


@pytest.mark.slow
def test_its_run_resumes_with_what_it_had_learned(stored):
    run = tensorbox.train(
        resume=stored / "run", train_boxes=stored / "squares/boxes.json", max_iter=205
    )
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["step"] == 205 and last["test/AP50"] > 0.95


def test_a_classic_run_from_the_first_release_finds_the_boxes_that_it_found_then():
    expected = json.loads((HERE / "classic_1/expected.json").read_text())
    detector = tensorbox.Detector.load(HERE / "classic_1/run")
    found = detector(HERE / "format_1/squares/0.png", min_conf=0)
    assert list(found.names[:3]) == expected["names"]
    np.testing.assert_allclose(found.boxes[:3], expected["boxes"], atol=0.05)
    np.testing.assert_allclose(found.scores[:3], expected["scores"], rtol=1e-3)


def test_a_run_from_the_first_release_keeps_training_on_labels_with_low_scores(tmp_path):
    rects = [{"x1": 1, "y1": 1, "x2": 9, "y2": 9, "score": score} for score in (0.9, 0.1)]
    (tmp_path / "found.json").write_text(json.dumps([{"image_path": "a.png", "rects": rects}]))
    data = load_hypes(HERE / "format_1/run/hypes.json").data
    assert len(read_labels(tmp_path / "found.json", data).annotations[0].boxes) == 2


@pytest.mark.slow
@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_a_run_that_was_stopped_between_stages_goes_on_with_the_next(version, tmp_path):
    run = shutil.copytree(HERE / f"stages_{version}", tmp_path / "run")
    starting_weights = json.loads((run / "stage-1/hypes.json").read_text())["solver"]["weights"]
    assert starting_weights and not Path(starting_weights).exists()  # resuming must not need them
    assert load_trained(run, read_run_hypes(run / "stage-1").model).ranges.by_filters
    tensorbox.train(resume=run, train_boxes=HERE / f"format_{version}/squares/boxes.json")
    state = read_contents(find_checkpoint(run)).state
    assert (state.step, state.samples) == (5 + 3, 5 * 2 + 3 * 1)
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["test/AP50"] > 0.95


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_its_run_still_knows_the_images_that_it_trained_on(version):
    history = read_history(HERE / f"format_{version}/run")
    images = identify((HERE / f"format_{version}/squares").glob("*.png"))
    assert (
        history.is_complete
        and [each in ImageIndex(history.trained) for each in images] == [True] * 3
    )


@pytest.mark.parametrize("version", [FORMAT_VERSION, FORMAT_VERSION + 1])
def test_a_run_from_a_later_release_asks_for_an_upgrade(stored, version):
    path = stored / "run/hypes.json"
    newer = {"format_version": version, "a_key_to_come": 1}
    path.write_text(json.dumps(json.loads(path.read_text()) | newer))
    with pytest.raises(tensorbox.TensorBoxError, match=r"hypes\.json.*newer TensorBox.*[Uu]pgrade"):
        tensorbox.Detector.load(stored / "run")
