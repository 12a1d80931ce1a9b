"""SIGTERM, and two commands with one --out."""

import json
import signal
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tensorbox.cli import main
from tensorbox.cli.output_folder import claimed
from tensorbox.inference import Detector
from tensorbox.media.video import VideoFile, VideoWriter
from tensorbox.system.interrupts import Terminated, sigterm_as_ctrl_c, uninterrupted
from tests.inference.conftest import PaintEngine


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Detector, "load", lambda *_, **__: Detector(PaintEngine({})))
    with closing(VideoWriter(Path("clip.mp4"), 10)) as writer:
        for number in range(80):
            writer.write(np.full((48, 64, 3), number, np.uint8), number / 10)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
@pytest.mark.parametrize(
    ("command", "video"), [("predict", "drawn/clip.mp4"), ("count", "tracks.mp4")]
)
def test_a_signal_in_the_middle_of_a_write_leaves_whole_files(
    monkeypatch, command, video, number, status
):
    write = VideoWriter.write

    def interrupted(self, image, time):
        if round(time, 1) == 1:
            signal.raise_signal(number)
        write(self, image, time)

    monkeypatch.setattr(VideoWriter, "write", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's & ignores it
    try:
        assert main([command, "clip.mp4", "--weights", "W", "--out", "out"]) == status
    finally:
        signal.signal(signal.SIGINT, previous)
    records = json.loads(Path("out/predictions.json").read_text())
    assert 10 < len(records) == len(list(VideoFile(Path("out", video)))) < 80
    assert list(Path("out").rglob(".*")) == []


def test_a_second_sigterm_does_not_cut_the_saving_short():
    before, steps = signal.getsignal(signal.SIGTERM), []
    with sigterm_as_ctrl_c():
        with pytest.raises(Terminated), uninterrupted():
            signal.raise_signal(signal.SIGTERM)
            steps.append("written")
        with uninterrupted():
            signal.raise_signal(signal.SIGTERM)
        steps.append("saved")
    assert (steps, signal.getsignal(signal.SIGTERM)) == (["written", "saved"], before)


@pytest.mark.parametrize(
    "words",
    [
        "predict clip.mp4 --weights W",
        "count clip.mp4 --weights W",
        "evaluate --weights W",
        "compare A B",
    ],
)
def test_a_folder_takes_one_command_at_a_time(capsys, words):
    with claimed(Path("out").absolute()):
        for _ in range(2):  # being refused must not release it
            assert main([*words.split(), "--out", "out"]) == 1
            assert "another command is writing" in capsys.readouterr().err
    assert not Path("out").exists()


def test_the_lock_file_of_a_killed_command_is_no_obstacle():
    Path("out").mkdir()
    Path("out/.writing").touch()
    assert main(["predict", "clip.mp4", "--weights", "W", "--out", "out", "--no_draw"]) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["counts.csv", "predictions.json"]
