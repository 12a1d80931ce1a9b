import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorbox.annotations import read_dataset
from utils.benchmark.accuracy import coco_scores, prepare, summarise

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/releases/format_1"


def test_a_set_is_thinned_out_and_scored_as_worked_by_hand(tmp_path):
    labels = STORED / "squares/boxes.json"
    data = prepare(f"few={labels},{labels}", 2, tmp_path)
    truth, train = read_dataset(data.test), read_dataset(data.train)
    assert [each.path for each in train.annotations] == [truth.annotations[n].path for n in (0, -1)]

    # Boxes with 62% of the true width pass three of the ten IoU thresholds.
    found = []
    for each in truth.annotations:
        boxes = each.boxes.copy()
        boxes[:, 2] -= 0.38 * (boxes[:, 2] - boxes[:, 0])
        found.append(replace(each, boxes=boxes, scores=np.ones(len(boxes))))
    scores = coco_scores(data.test, replace(truth, annotations=found))
    assert scores == {"AP50": 1, "AP": 0.3}


def test_the_table_gives_the_mean_over_seeds(tmp_path, capsys):
    run = {"set": "cells", "model": "lstm", "minutes": 5.0, "ms": 9, "seconds": 300, "peak_gb": 1}
    rows = [run | {"AP50": 0.8, "AP": 0.4}, run | {"AP50": 0.9, "AP": 0.6}]
    summarise([*rows, run | {"minutes": 2.0, "AP50": 0.5, "AP": 0.25}], tmp_path / "plot.png")
    assert capsys.readouterr().out.splitlines()[2:] == [
        "| cells | lstm | 2 | 1 | 0.5 | 0.25 | 9 | 300 | 1 |",
        "| cells | lstm | 5 | 2 | 0.85 | 0.5 | 9 | 300 | 1 |",
    ]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_prediction_is_timed_for_each_model_and_a_broken_one_ends_it(tmp_path):
    images = [{"file_name": str(path)} for path in STORED.glob("squares/*.png")]
    (tmp_path / "val.json").write_text(json.dumps({"images": images}))
    command = [sys.executable, "-m", "utils.benchmark", "prediction", tmp_path / "val.json"]
    models = [STORED / "model.onnx", STORED / "model.tflite"]
    done = subprocess.run([*command, *models], capture_output=True, text=True, timeout=120)
    assert re.findall(r"\d ms  (.*)", done.stdout) == list(map(str, models))

    done = subprocess.run([*command, "gone.onnx"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "gone.onnx gave no answer" in done.stderr
