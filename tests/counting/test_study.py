"""A recording in many files: gaps, clock time, tables, stopping and going on, losing nothing."""

import csv
import errno
import json
import resource
import shutil
from datetime import UTC, datetime
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tensorbox.cli import main
from tensorbox.counting import job, pictures
from tensorbox.counting.intervals import seconds_observed
from tensorbox.counting.recording import times_of
from tensorbox.counting.regions import Regions
from tensorbox.inference import Detector
from tensorbox.media.video import VideoFile
from tensorbox.system import outputs
from tests.counting.test_count import count, scene, summary, table
from tests.inference.conftest import PaintEngine

DOOR = ["--line", "door=100,0,100,120:in,out"]
MODEL = ["--weights", "W", "--no_draw"]


class Painter(PaintEngine):
    """Counts its frames, and is interrupted at the one numbered `stop`."""

    frames, stop = 0, None

    def __call__(self, *arguments, **keys):
        if Painter.frames == Painter.stop:
            raise KeyboardInterrupt
        Painter.frames += 1
        return super().__call__(*arguments, **keys)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Detector, "load", lambda *_, **__: Detector(Painter({})))
    Painter.frames, Painter.stop = 0, None


def film(name, numbers=range(58), created=None):
    """Frames of `scene`, in which red crosses the door at 3.2 s, and green the other way."""
    Path(name).parent.mkdir(exist_ok=True)
    with av.open(name, "w") as out:
        if created:
            out.metadata["creation_time"] = f"2026-05-04T{created}Z"
        stream = out.add_stream("libx264", 10, {"preset": "ultrafast", "crf": "15"})
        stream.width, stream.height = 200, 120
        for number in numbers:
            out.mux(stream.encode(av.VideoFrame.from_ndarray(scene(number), "rgb24")))
        out.mux(stream.encode())


def cut_in_three():
    for name, start, end in ("1", 0, 20), ("2", 20, 30), ("10", 30, 58):
        film(f"card/{name}.mp4", range(start, end))


def rows(name):
    with Path("out", name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def door(out="out"):
    return [summary(out)["lines"]["door"][kind] for kind in ("forward", "backward")]


def test_tracks_go_on_over_a_cut():
    cut_in_three()
    assert count("card", "--weights", "W", *DOOR, out="card/counts") == 0
    assert count(*sorted(Path("card").glob("*.mp4")), *MODEL, *DOOR) == 0
    for out in "out", "card/counts":
        assert [summary(out)[k] for k in ("frames", "tracks", "gaps")] == [58, 2, []]
        assert (door(out), summary(out)["complete"]) == ([1, 1], True)
    assert sorted(row[3] for row in table()[1:]) == ["in", "out"]
    assert len(list(VideoFile(Path("card/counts/tracks.mp4")))) == 58
    assert "../card/" in Path("out/report.html").read_text()  # the crossings lead to their clip

    for sources in ["card"], []:
        assert count(*sources, "--predictions", "out", "--no_draw", *DOOR, out="again") == 0
        assert table("tracks.txt", "again") == table("tracks.txt")


def test_intervals_follow_the_clock_and_say_what_was_observed():
    film("card/b.mp4", created="06:59:58")
    film("card/a.mp4", created="07:00:25")
    assert count("card", "--weights", "W", *DOOR, "--every", "10s", "--classes", "RED") == 0
    found = [list(row.values()) for row in rows("intervals.csv") if row["event"] == "in"]
    assert found[0][:2] == ["2026-05-04T06:59:50+00:00", "2026-05-04T07:00:00+00:00"]
    assert [row[2:] for row in found] == [
        [seconds, "door", "in", "red", number]
        for seconds, number in zip(["2", "3.8", "0", "5", "0.8"], "01010", strict=True)
    ]
    assert (door(), summary()["tracks"]) == ([2, 0], 2)
    assert summary()["gaps"] == [{"start": 5.8, "end": 27}]
    assert "metadata" in summary()["started_from"]
    assert VideoFile(Path("out/tracks.mp4")).duration == pytest.approx(11.6)  # without the gap

    shutil.rmtree("card")
    start = "2026-05-04T09:00:00+02:00"
    assert count("--predictions", "out", *DOOR, "--every", "1h", "--start", start) == 0
    assert [list(row.values()) for row in rows("intervals.csv") if row["count"] != "0"] == [
        [start, "2026-05-04T10:00:00+02:00", "11.6", "door", *what, "2"]
        for what in (["in", "red"], ["out", "green"])
    ]
    assert (summary()["started_from"], len(summary()["gaps"])) == ("--start", 1)


@pytest.mark.parametrize(
    ("name", "own", "expected"),
    [
        ("VID_20260504_070102.mp4", None, "2026-05-04T07:01:02"),
        ("cam2_2026-05-04_07-01-02.mp4", "05:01:03", "2026-05-04T07:01:02+02:00"),
        ("ch01_20260504070102.dav", "16:20:00", "2026-05-04T07:01:02"),
        ("2026-05-04 07h15.mkv", None, "2026-05-04T07:15:00"),
        ("20260504T070102Z.mp4", None, "2026-05-04T07:01:02+00:00"),
        ("20260504_0012.mp4", None, None),
        ("2026-05-04 at 10.01.02 PM.mov", None, None),
        ("20261304_070102.mp4", None, None),
    ],
)
def test_a_name_may_state_the_time(name, own, expected):
    own = own and datetime.fromisoformat(f"2026-05-04T{own}").replace(tzinfo=UTC)
    time = times_of(Path(name), own).get("name")
    assert (time and time.isoformat()) == expected


def test_clips_that_claim_the_same_time(capsys):
    film("chapters/1.mp4", range(30), "07:00:00")
    film("chapters/2.mp4", range(30, 58), "07:00:00")
    shutil.copy("chapters/2.mp4", "chapters/2 copy.mp4")
    assert count("chapters", *MODEL, *DOOR) == 0
    assert (summary()["frames"], door(), summary()["gaps"]) == (58, [1, 1], [])

    film("two/a.mp4", created="07:00:00")
    film("two/b.mp4", created="07:00:01")
    assert count("two", *MODEL) == 1
    assert "b.mp4 begins 5 s before" in capsys.readouterr().err
    assert count("two", *MODEL, "--start", "2026-05-04 07:00") == 0
    assert (summary()["frames"], summary()["started"]) == (116, "2026-05-04T07:00:00")


@pytest.mark.parametrize(("bad", "gaps"), [(0, [0, 6]), (1, [5.8, 12]), (2, [11.6, None])])
def test_a_clip_that_cannot_be_read_is_a_gap(capsys, bad, gaps):
    names = [f"card/20260504_0700{6 * place:02}.mp4" for place in range(3)]
    for name in names:
        film(name)
    Path(names[bad]).write_bytes(b"no video")
    assert count("card", *MODEL, *DOOR) == 1
    assert names[bad] in capsys.readouterr().err
    assert (door(), summary()["complete"]) == ([2, 2], False)
    assert [list(gap.values()) for gap in summary()["gaps"]] == [gaps]
    assert [row[3] for row in table()].count("gap") == 1
    assert count("--predictions", "out", *DOOR, out="again") == 1
    assert (door("again"), summary("again")["complete"]) == ([2, 2], False)

    film(names[bad])
    Painter.frames = 0
    assert count("card", *MODEL, *DOOR) == 0
    assert (door(), Painter.frames, summary()["complete"]) == ([3, 3], 58, True)


@pytest.mark.parametrize("is_torn", [False, True])
def test_a_stopped_count_goes_on_and_ends_as_an_unbroken_one(is_torn):
    cut_in_three()
    assert count("card", *MODEL, *DOOR, out="whole") == 0
    Painter.frames, Painter.stop = 0, 42
    assert count("card", *MODEL, *DOOR) == 130
    assert "Counting stopped" in Path("out/report.html").read_text()
    boxes = Path("out/predictions.json")
    saved = len(json.loads(boxes.read_text())) - is_torn
    if is_torn:
        boxes.write_bytes(boxes.read_bytes()[:-40])
    assert count("--predictions", boxes, *DOOR, out="part") == 1
    assert (summary("part")["frames"], summary("part")["complete"]) == (saved, False)

    Painter.frames, Painter.stop = 0, None
    assert count("card", *MODEL, *DOOR) == 0
    assert 0 < Painter.frames == 58 - saved < 58
    for name in "tracks.txt", "events.csv", "summary.json", "predictions.json":
        assert Path("out", name).read_text() == Path("whole", name).read_text()
    assert count("card", *MODEL, "--min_conf", 0.9) == 0  # other settings, other boxes
    assert Painter.frames == 58 - saved + 58


def test_saved_boxes_are_only_ever_their_own_clips(capsys):
    cut_in_three()
    assert main(["predict", "card/2.mp4", *MODEL, "--out", "found"]) == 0
    film("other/2.mp4", range(10))
    for clip in "card/1.mp4", "other/2.mp4":
        assert count(clip, "--predictions", "found") == 1
        assert f"no boxes of {clip}" in capsys.readouterr().err
    Path("card").rename("moved")
    assert count("moved/2.mp4", "--predictions", "found", "--no_draw") == 0
    assert count("moved", "--predictions", "found", "--no_draw") == 1
    assert [clip["frames"] for clip in summary()["clips"]] == [0, 10, 0]


@pytest.mark.parametrize("sources", [["clip.mp4"], []])
def test_boxes_of_part_of_a_video_are_no_complete_count(capsys, sources):
    film("clip.mp4")
    assert main(["predict", "clip.mp4", *MODEL, "--out", "found"]) == 0
    boxes = Path("found/predictions.json")
    boxes.write_text(json.dumps(json.loads(boxes.read_text())[:54]))
    assert count(*sources, "--predictions", boxes, "--no_draw", *DOOR) == 1
    assert "only the first 54 frames" in capsys.readouterr().err
    assert (door(), summary()["complete"]) == ([1, 1], False)


def test_a_mot_file_numbers_the_frames_of_all_clips():
    cut_in_three()
    Path("det.txt").write_text("".join(f"{n + 1},-1,{3 * n},20,24,24,.9\n" for n in range(58)))
    assert count("card", "--predictions", "det.txt", "--no_draw", *DOOR) == 0
    assert (door(), summary()["frames"], summary()["tracks"]) == ([1, 0], 58, 1)


def save_walks(walks, times):
    """Each walk gives an object's centre at a time, or None."""
    entries = []
    for number, time in enumerate(times):
        places = filter(None, (walk(time) for walk in walks))
        rects = [{"x1": x - 10, "y1": y - 10, "x2": x + 10, "y2": y + 10} for x, y in places]
        keys = {"frame": number, "time": time, "frame_size": [400, 400], "threshold": 0.5}
        entries.append({"image_path": "gone.mp4", "rects": rects} | keys)
    Path("boxes.json").write_text(json.dumps(entries))


def test_movements_are_the_tracks_that_went_from_line_to_line():
    def turning(time):  # from the west to the south
        return (20 + 40 * time, 180) if time < 4.5 else (200, 180 + 40 * (time - 4.5))

    save_walks([turning, lambda time: (380 - 40 * time, 120)], np.arange(90) / 10)
    lines = "west=80,100,80,300", "east=320,100,320,300", "south=100,300,300,300"
    flags = ["--predictions", "boxes.json", *(f"--line={line}" for line in lines)]
    assert count(*flags) == 0
    assert len(rows("movements.csv")) == 6
    assert [list(row.values()) for row in rows("movements.csv") if row["count"] != "0"] == [
        ["0", "9", "west", "south", "object", "1"],
        ["0", "9", "east", "west", "object", "1"],
    ]
    assert count(*flags, "--every", "5s") == 0
    assert [row["start"] for row in rows("movements.csv") if row["count"] != "0"] == ["0", "0"]
    assert count(*flags[:3]) == 0
    assert not Path("out/movements.csv").exists() and not Path("out/intervals.csv").exists()


@pytest.mark.parametrize(("step", "pause", "gaps"), [(0.1, 3600, 1), (0.1, 1, 0), (30, 0, 0)])
def test_a_pause_is_a_gap_but_a_time_lapse_has_none(step, pause, gaps):
    save_walks([lambda _: (50, 50)], [n * step + pause * (n >= 20) for n in range(40)])
    assert count("--predictions", "boxes.json", "--zone", "z=0,0,99,0,99,99,0,99") == 0
    assert len(summary()["gaps"]) == gaps
    dwell = 39 * step + (0 if gaps else pause)
    assert summary()["zones"]["z"]["total_dwell"] == pytest.approx(dwell, abs=2 * step)


def test_a_recount_keeps_the_times_that_the_boxes_were_given():
    film("clip.mp4")
    assert count("clip.mp4", *MODEL, *DOOR, "--fps", 0.2) == 0
    assert count("clip.mp4", "--predictions", "out", "--no_draw", *DOOR, out="again") == 0
    assert summary("again") == summary()
    assert (summary()["seconds_observed"], summary()["gaps"]) == (290, [])


def test_observed_seconds_agree_with_counting_them_one_by_one():
    random = np.random.default_rng(0)
    for _ in range(30):
        stretches = np.sort(random.integers(0, 100, 8)).reshape(-1, 2).tolist()
        seconds = [second for start, end in stretches for second in range(start, end)]
        edges = np.arange(-random.integers(9), 120, random.integers(1, 30))
        assert seconds_observed(edges, stretches) == pytest.approx(
            np.histogram(seconds, edges + -0.5)[0]
        )


def test_the_names_of_lines_that_cross_are_all_whole():
    points = "300,100,660,440", "300,440,660,100", "480,100,480,440", "482,100,482,440"
    regions = Regions.parse([f"arm {n}={each}" for n, each in enumerate(points)], [])
    picture = np.zeros((540, 960, 3), np.uint8)
    pictures.Canvas((960, 540)).draw_regions(picture, regions)
    for line in regions.lines:
        tag = pictures._tag(line.name, 16, pictures.LINE_COLOUR)
        x, y = cv2.minMaxLoc(cv2.matchTemplate(picture, tag, cv2.TM_SQDIFF))[2]
        assert np.array_equal(picture[y : y + tag.shape[0], x : x + tag.shape[1]], tag)


def test_a_video_leaves_room_on_the_disk_for_the_counts(monkeypatch, capsys):
    film("clip.mp4")
    usage = shutil.disk_usage(".")._replace(free=3000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert count("clip.mp4", "--weights", "W", *DOOR) == 1
    assert "free space" in capsys.readouterr().err
    assert 0 < len(list(VideoFile(Path("out/tracks.mp4")))) < 58
    assert (door(), len(json.loads(Path("out/predictions.json").read_text()))) == ([1, 1], 58)


def test_boxes_stay_whole_when_a_file_can_grow_no_more():
    film("clip.mp4")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
    try:
        assert count("clip.mp4", *MODEL, *DOOR) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert 20 < len(json.loads(Path("out/predictions.json").read_text())) == summary()["frames"]
    assert not summary()["complete"]


def refuse(monkeypatch, method, name):
    """As Windows does with a file that a spreadsheet program has open."""
    original = getattr(Path, method)

    def refusing(path, target):
        if name in (path.name, Path(target).name):
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        return original(path, target)

    monkeypatch.setattr(Path, method, refusing)
    monkeypatch.setattr("tensorbox.system.files._BUSY_TRIES", 0)


def test_a_table_that_is_open_elsewhere_loses_nothing_else(monkeypatch, capsys):
    film("clip.mp4")
    refuse(monkeypatch, "replace", "intervals.csv")
    assert count("clip.mp4", *MODEL, *DOOR, "--every", "1s") == 1
    assert "intervals.csv cannot be rewritten" in capsys.readouterr().err
    assert (door(), len(json.loads(Path("out/predictions.json").read_text()))) == ([1, 1], 58)

    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    refuse(monkeypatch, "rename", "report.html")
    assert count("--predictions", "out") == 1
    assert "Close any program" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_the_boxes_of_a_live_source_outlast_any_later_count():
    film("clip.mp4")
    save_walks([lambda _: (50, 50)], np.arange(20) / 10)
    live = Path("boxes.json").read_text().replace("gone.mp4", "camera 0")
    Path("out").mkdir()
    Path("out", outputs.PREDICTIONS).write_text(live)
    assert count("--predictions", "out") == 0
    assert count("clip.mp4", *MODEL) == 0
    assert [path.read_text() for path in Path("out").glob("earlier/*/predictions.json")] == [live]


def test_the_report_says_that_a_count_is_running(monkeypatch):
    film("clip.mp4", range(5))
    monkeypatch.setattr(job, "_SECONDS_BETWEEN", (0, 60))
    pages, end = [], job.Job._end
    report = Path("out/report.html")
    monkeypatch.setattr(job.Job, "_end", lambda self: (pages.append(report.read_text()), end(self)))
    assert count("clip.mp4", *MODEL, *DOOR) == 0
    assert "still running" in pages[0] and "stopped" not in pages[0]
    assert "still running" not in report.read_text()
