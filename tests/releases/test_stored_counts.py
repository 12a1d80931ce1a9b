"""The boxes that an earlier release of `tensorbox count` saved still give the same count."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from tensorbox.cli import main
from tests.releases.store_count import REGIONS


@pytest.fixture(params=["count_2", "count_3"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "counts")


def count_again(folder):
    boxes = folder / "predictions.json"
    regions = ["--regions", str(file)] if (file := folder / "regions.json").exists() else REGIONS
    assert main(["count", "--predictions", str(boxes), "--out", str(folder), *regions]) == 0
    return json.loads((folder / "summary.json").read_text())


def test_its_boxes_give_the_same_totals(stored):
    then, now = json.loads((stored / "summary.json").read_text()), count_again(stored)
    assert now["lines"]["door"]["classes"] == {
        "red": {"forward": 1, "backward": 0},
        "blue": {"forward": 0, "backward": 1},
    }
    assert now["zones"]["pen"]["entries"] == 1
    assert (now["started"], now["complete"]) == (then["started"], True)
    for key in ("frames", "seconds", "frame_size", "threshold", "tracks"):
        assert now[key] == pytest.approx(then[key]), key


def test_its_events_and_every_key_of_its_summary_are_there_again(stored):
    def events():
        rows = csv.DictReader((stored / "events.csv").read_text("utf-8-sig").splitlines())
        return sorted((row["name"], row["event"], row["class"], float(row["time"])) for row in rows)

    then, earlier = json.loads((stored / "summary.json").read_text()), events()
    now = count_again(stored)
    assert events() == [(*each[:3], pytest.approx(each[3], abs=0.15)) for each in earlier]
    assert then.keys() <= now.keys()
    for kind, name in ("lines", "door"), ("zones", "pen"):
        assert then[kind][name].keys() <= now[kind][name].keys()


def test_a_live_count_of_that_release_is_not_written_over(stored):
    then = json.loads((stored / "summary.json").read_text())
    assert then["live"] is False
    (stored / "summary.json").write_text(json.dumps(then | {"live": True}))
    events = (stored / "events.csv").read_bytes()
    count_again(stored)
    assert [path.read_bytes() for path in stored.glob("earlier/*/events.csv")] == [events]
