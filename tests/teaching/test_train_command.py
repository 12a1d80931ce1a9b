"""`train --find` from the command line, with the real teacher."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorbox import Detector
from tensorbox.cli import main
from tensorbox.runs.teacher import LABELS


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--find person", "needs --images"),
        ("--images empty", "needs --find"),
        ("--find person --images empty --train_boxes a.json", "--find or --train_boxes"),
        ("--find person --images empty", "holds no images or videos"),
        ("--find person --images missing.mp4", "no such image, video or folder"),
    ],
)
def test_bad_requests_leave_no_run(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    assert main(["train", *words.split()]) != 0
    assert message in capsys.readouterr().err and not list(tmp_path.glob("output/*"))


@pytest.mark.slow
@pytest.mark.engine("tensorflow")
def test_it_trains_in_one_folder_and_calls_its_score_agreement(tmp_path, capsys):
    recorder = Path(__file__).parents[1] / "inference/ready_made/record_reference.py"
    drawn = runpy.run_path(str(recorder))["picture"]((320, 240))
    for number in range(8):
        moved = np.pad(drawn, ((0, 90), (15 * number, 120 - 15 * number), (0, 0)), "edge")
        Image.fromarray(moved).save(tmp_path / f"{number}.png")
    words = ["--hypes", "lstm_rezoom_fast", "--set", "slim_ckpt=random", "--max_iter", "2"]
    words += ["--find", "traffic lights", "--images", str(tmp_path / "*.png")]
    assert main(["train", *words, "--logdir", str(tmp_path / "runs")]) == 0
    assert "agreement with the teacher" in capsys.readouterr().out
    (run,) = (tmp_path / "runs").iterdir()
    assert (run / LABELS).is_file() and Detector.load(run).classes == ("traffic light",)
