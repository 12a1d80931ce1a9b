"""The examples in docs/prediction.md, run as they stand on a stored run of release 2.0."""

import ast
import json
import re
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorbox.cli import main
from tensorbox.media.video import VideoWriter

STORED = Path(__file__).parents[1] / "releases/format_2"
PAGE = (Path(__file__).parents[2] / "docs/prediction.md").read_text(encoding="utf-8")


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Every picture shows one blue and one red square, but for the survey, which has six."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "run", "output/RUN")
    Path("photos").mkdir()
    pixels = np.asarray(Image.open(STORED / "squares/0.png"))
    for name in "photo.jpg", "photos/a.jpg":
        Image.fromarray(pixels).save(name, quality=100, subsampling=0)
    Image.fromarray(np.tile(pixels, (2, 3, 1))).save("survey.tif")
    with closing(VideoWriter(Path("clip.mp4"), 10)) as video:
        video.write(pixels, 0)


@pytest.mark.slow
def test_the_commands():
    for command in examples("sh"):
        assert main([*shlex.split(command)[1:], "--min_conf", "0.3"]) == 0
    entries = json.loads(Path("results/predictions.json").read_text())
    assert [len(entry["rects"]) for entry in entries] == [2, 2]
    assert [entry.get("model") for entry in entries] == ["../output/RUN/save.ckpt-200", None]
    (survey,) = json.loads(Path("output/predictions/predictions.json").read_text())
    assert len(survey["rects"]) == 12


@pytest.mark.slow
def test_the_programs(capsys):
    names = {}
    for program in examples("python"):
        exec(program, names)
    assert ast.literal_eval(capsys.readouterr().out.splitlines()[0]) == {"blue": 1, "red": 1}
    assert names["found"].counts == {"blue": 1, "red": 1}
    assert Image.open("boxes.jpg").size == (64, 64)
