import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tensorbox.annotations import read_dataset
from tensorbox.media.images import read_image
from utils.benchmark.__main__ import main, sections
from utils.benchmark.accuracy import box_scores, count_scores, means_over_seeds, prepare

STORED = Path(__file__).parents[1] / "releases/format_1"
LABELS = STORED / "squares/boxes.json"


@pytest.mark.slow
@pytest.mark.parametrize("name", sections())
def test_every_section_loads_and_explains_itself(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"python -m utils.benchmark {name}" in capsys.readouterr().out


def paths(labels):
    return [each.path for each in read_dataset(labels).annotations]


def test_thresholds_are_chosen_on_other_images_than_those_scored(tmp_path):
    data, everything = prepare(f"{LABELS},{LABELS}", None, False, tmp_path), paths(LABELS)
    seen, scored = paths(data / "test.json"), paths(data / "scenes/plain.json")
    assert seen + scored == everything and len(seen) == len(everything) // 2

    few = prepare(f"few={LABELS},{LABELS}", 2, False, tmp_path)
    assert paths(few / "train.json") == [everything[0], everything[-1]]
    assert not (few / "test.json").exists()


def test_scores_as_worked_by_hand(tmp_path):
    labels = prepare(f"{LABELS},{LABELS}", None, False, tmp_path) / "scenes/plain.json"
    truth, narrow = read_dataset(labels), []
    for each in truth.annotations:  # 62% of the true width passes three of the ten IoU thresholds
        boxes = each.boxes.copy()
        boxes[:, 2] -= 0.38 * (boxes[:, 2] - boxes[:, 0])
        narrow.append(replace(each, boxes=boxes, scores=np.ones(len(boxes))))
    scores = box_scores(labels, replace(truth, annotations=narrow))
    assert scores == pytest.approx({"AP50": 1, "AP": 0.3})

    first, second = truth.annotations[:2]  # each has a red and a blue square
    found = replace(truth, annotations=[replace(first, labels=np.array([0, 0]))])
    truth = replace(truth, annotations=[first, second])
    assert count_scores(truth, found) == {"bias": -0.5, "error": 1}


@pytest.mark.parametrize("kind", ["nearer", "farther", "dusk", "rough"])
def test_shifted_boxes_stay_on_their_objects(kind, tmp_path):
    data = prepare(f"{LABELS},{LABELS}", None, True, tmp_path)
    scenes = read_dataset(data / f"scenes/{kind}.json")
    for each, plain in zip(scenes.annotations, paths(data / "scenes/same.json"), strict=True):
        image = read_image(each.path).astype(int)
        assert np.abs(image - read_image(plain)).mean() > 3
        for box, label in zip(each.boxes[~each.ignore], each.labels[~each.ignore], strict=True):
            x1, y1, x2, y2 = box.round().astype(int)
            red, _, blue = image[y1:y2, x1:x2].mean((0, 1))
            assert (red - blue) * (1 if scenes.classes[label] == "red" else -1) > 70


def test_the_table_gives_the_mean_over_seeds():
    run = {"set": "cells", "model": "lstm", "length": "", "scene": "plain"}
    run |= dict.fromkeys(["AP50", "bias", "error", "seconds", "core_seconds", "peak_gb"], 1)
    rows = [run | {"AP": 0.25}, run | {"AP": 0.75}, run | {"scene": "dusk", "AP": 0.1}]
    means = [(row["scene"], row["runs"], row["AP"]) for row in means_over_seeds(rows)]
    assert means == [("plain", 2, 0.5), ("dusk", 1, 0.1)]


@pytest.mark.slow
def test_prediction_is_timed_for_each_model_and_a_broken_one_ends_it():
    command = [sys.executable, "-m", "utils.benchmark", "prediction", LABELS]
    models = [str(STORED / "model.onnx"), str(STORED / "model.tflite")]
    rows = subprocess.check_output([*command, *models], text=True, timeout=300).splitlines()[2:]
    assert [row.split(" | ")[0] for row in rows] == [f"| {model}" for model in models]

    done = subprocess.run([*command, "gone.onnx"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1 and "gone.onnx gave no answer" in done.stderr
