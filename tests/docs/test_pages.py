"""Every command in the manual is understood, and the commands that open each page run."""

import importlib
import json
import re
import shlex
import shutil
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from tensorbox.cli import main
from tensorbox.hypes.loading import load_hypes, parse_assignments
from tensorbox.media.video import VideoWriter

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/releases/format_3"  # a run that finds red and blue squares
TINY = ["slim_basename=resnet18", "slim_ckpt=random", "slim_top_lname=stem", "use_rezoom=false"]
# What each page's first commands leave behind. The guide and the page on exports have own tests.
RESULTS = {
    "checking.md": "output/check/contact_sheet.jpg",
    "counting.md": "counts/intervals.csv",
    "data.md": "labels.json",
    "evaluation.md": "scores/report.html",
    "finding.md": "found/counts.csv",
    "labelling.md": "pigs.json",
    "maps.md": "found/zones.csv",
    "prediction.md": "results/drawn/clip.mp4",
    "recipe.md": "output/lstm_rezoom_fast_*/best.json",
    "totals.md": "total/summary.json",
    "training.md": "output/lstm_rezoom_*/best.json",
}


def commands(page):
    """For each block of a page, the words after `tensorbox` in each of its commands."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    lines = (re.findall(r"^tensorbox (.*)", each.replace("\\\n", ""), re.M) for each in blocks)
    return [[shlex.split(line, comments=True) for line in block] for block in lines]


@pytest.mark.parametrize(
    "page", sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")]), ids=lambda p: p.name
)
def test_each_command_is_understood(page):
    for words in (words for block in commands(page) for words in block):
        command = importlib.import_module(f"tensorbox.cli.{words[0]}")
        with mock.patch.object(command, "run", return_value=0) as run:
            assert main(words) == 0, words
        (options,) = run.call_args.args
        if words[0] in ("train", "check") and "." not in (options.hypes or ""):
            load_hypes(options.hypes or "lstm_rezoom", parse_assignments(options.set))


def write_photos():
    for name in ("my_data", "my-set", "photos", "squares"):
        shutil.copytree(STORED / "squares", name)
    shutil.make_archive("more", "zip", "squares")
    labels = json.loads(Path("squares/boxes.json").read_text())
    moved = [each | {"image_path": f"squares/{each['image_path']}"} for each in labels]
    Path("train.json").write_text(json.dumps(moved[:2]))
    Path("val.json").write_text(json.dumps(moved[2:]))


def write_runs():
    for name in ("output/RUN", "output/my_run"):
        hypes = Path(shutil.copytree(STORED / "run", name), "hypes.json")
        hypes.write_text(hypes.read_text().replace("/elsewhere", "."))


def write_videos(pixels):
    Path("card").mkdir()
    for name in ("clip.mp4", "street.mp4", "card/1.mp4", "card/2.mp4"):
        with closing(VideoWriter(Path(name), 10)) as video:
            video.write(np.pad(pixels, [(0, 416), (0, 576), (0, 0)], "edge"), 0)


def write_map(pixels):
    """A raster of 20 cm a pixel, with a dot on each red square, and one plot that is a field."""
    rasterio, shapely = pytest.importorskip("rasterio"), pytest.importorskip("shapely")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.2, 0, 500_000, 0, -0.2, 5e6)}
    with rasterio.open("forest.tif", "w", "GTiff", 640, 640, 3, dtype="uint8", **place) as raster:
        raster.write(np.tile(pixels, (10, 10, 1)).transpose(2, 0, 1))
    dots = shapely.points((np.indices((10, 10)).reshape(2, -1).T * 64 + [13, 26]) * [0.2, -0.2])
    ground = [shapely.box(0, -128, 128, 0)]
    for name, shapes in {"trees": dots, "plots": ground, "fields": ground}.items():
        placed = shapely.to_wkb(shapely.transform(shapes, lambda xy: np.add(xy, [500_000, 5e6])))
        how = {"crs": place["crs"], "geometry_type": shapes[0].geom_type}
        pytest.importorskip("pyogrio.raw").write(f"{name}.gpkg", placed, [], [], **how)


def typed(words):
    """Run a command. Training is short, and what a person does in the browser is done for them."""
    if "--edit_regions" in words:
        line = {"name": "door", "points": [[320, 0], [320, 480]]}
        Path("counts/regions.json").write_text(json.dumps({"lines": [line]}))
    elif words[0] == "train":
        assert main([*words, *(f"--set={each}" for each in TINY), "--max_iter=1"]) == 0, words
    elif words[0] != "label":  # the photos have their labels
        assert main(words) == 0, words


@pytest.mark.slow
@pytest.mark.parametrize("page", RESULTS)
def test_the_commands_that_open_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.asarray(Image.open(STORED / "squares/0.png"))
    write_photos()
    write_runs()
    write_videos(pixels)
    if page == "maps.md":
        write_map(pixels)
    for words in commands(ROOT / "docs" / page)[0]:
        typed(words)
    assert list(tmp_path.glob(RESULTS[page]))
