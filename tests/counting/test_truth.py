"""`--truth`: hand tallies as people type them, and true tracks."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from tensorbox import TensorBoxError
from tensorbox.counting.recording import Clip, Recording
from tensorbox.counting.regions import Regions
from tensorbox.counting.tally import Series, read_tally
from tests.counting.test_count import count, summary
from tests.counting.test_study import save_walks

DOOR = "door=100,0,100,400:in,out"
START = "2026-05-04T14:00:00+02:00"
RIGHT = {(0, 900, "forward", 12), (0, 900, "backward", 0)}
RIGHT |= {(900, 1800, "forward", 7), (900, 1800, "backward", 3)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, start=START, lines=(DOOR,), hours=0.75, classes=("person",), every=None):
    Path("tally.csv").write_text(text.replace(" / ", "\n"), "utf-8")
    clips = [Clip("clip.mp4", duration=3600 * hours)]
    recording = Recording.of("", clips, start and datetime.fromisoformat(start))
    return read_tally(Path("tally.csv"), recording, Regions.parse(lines, []), classes, every)


@pytest.mark.parametrize(
    "text",
    [
        "start,end,in,out / 14:00,14:15,12,0 / 14:15,14:30,7,3",
        "Main door, 4 May / Time;In;Out;Total / ;;; / 14:00;12;0;12 / 14:15;7;3;10 / Total;19;3;22",
        "Interval\tDoor IN\tdoor_out\tNotes / 14:00-14:15\t12\t0\train / 14:15 \u2013 14:30\t7\t3",
        "From,To,People in,People out / 2:00 PM,2:15 PM,12,0 / 2:15pm,2:30pm,7,3 / ,,19,3",
        "period,forward,backward / 2:00 to 2:15,12,0 / 2:15 to 2:30,7,3 / 2:30 to 2:45,,",
        "Date,Time,In,Out / 04/05/2026,14.00,12,0 / ,14.15,7,3",
        "start,end,in,out / 5/4/26 14:00,5/4/26 14:15,12,0 / 5/4/26 14:15,5/4/26 14:30,7.0,3",
        "time,in,out / 1400-1414,12,0 / 1415-1429,7,3",
        ",Door, / Start time,In,Out / 14h00,12,0 / 14h15,7,3",
        "start,in,out / 2026-05-04T12:00:00Z,12,0 / 2026-05-04 07:15:00-05:00,7,3",
        "Time,Direction,Count / 14:00,In,12 / ,Out,0 / 14:15,In,7 / ,Out,3",
        "start,end,seconds_observed,name,event,class,count / 0,900,900,door,in,person,12 / "
        "0,900,900,door,out,person,0 / 900,1800,900,door,in,person,7 / 900,1800,9,door,out,,3",
        "Time,Heading,Count / 14:00,In,12 / 14:00,Out,0 / 14:15,In,7 / 14:15,Out,3",
        "start (min),end (min),in,out / 0,15,12,0 / 15,30,7,3",
        "start,end,in,out / 0:00,15:00,12,0 / 15:00,30:00,7,3",
        "start,end,in,out / 0:00:00,0:15:00,12,0 / 0:15:00,0:30:00,7,3",
    ],
)
def test_a_tally_may_be_typed_in_many_ways(text):
    assert {(row.start, row.end, row.series.kind, row.true) for row in read(text)} == RIGHT


@pytest.mark.parametrize("text", ["start (s),end,in / 900,1800,1", "start,end,in / 900 s,1800s,1"])
def test_seconds_that_look_like_a_time_of_day_need_their_unit(text):
    assert read(text, start=None) == [(900, 1800, Series("door", "forward"), 1)]


def test_a_tally_may_name_lines_and_classes():
    text = "time,north cars in,Bus south out,south / 23:45-24:00,1,2,3 / 0:00-0:15,4,,"
    lines = "north=9,0,9,9:in,out", "south=5,0,5,9:in,out"
    assert read(text, "2026-05-04T23:45", lines, classes=["car", "bus"]) == [
        (0, 900, Series("north", "forward", "car"), 1),
        (0, 900, Series("south", "backward", "bus"), 2),
        (0, 900, Series("south", None), 3),
        (900, 1800, Series("north", "forward", "car"), 4),
    ]


def test_a_tally_without_times_is_of_the_whole_recording():
    text = 'Line,Direction,Count / Tu\u0308r,in,"1,241" / ,out,n/a'
    assert read(text, lines=["Tür=9,0,9,9:in,out"]) == [(0, 2700, Series("Tür", "forward"), 1241)]
    assert [row[2:] for row in read("door in,door out / 41,12")] == [
        (Series("door", "forward"), 41),
        (Series("door", "backward"), 12),
    ]


def test_a_column_that_names_directions_is_heard_whatever_its_title():
    (row,) = read("start,end,movement,count / 14:00,14:15,in,12")
    assert row.series == Series("door", "forward")


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("start,end,in / 12:00,12:15,1", {}, "line 2: .* runs from 2026-05-04T14:00"),
        ("start,end,in / 14:00,14:15,1", {"start": None}, "Give its --start"),
        ("start,end,in / 0:00,0:15,1", {"start": None}, "minutes or hours"),
        ("start,end,in / 14:00,14:15,1", {"hours": 48}, "more than once"),
        ("start,end,in / 14:15,14:00,1", {}, "no interval"),
        ("start,in / 14:00,1", {}, "how long"),
        ("start,in / 14:00,1 / 14:30,2", {"every": 900}, "how long"),
        ("start,end,in / 14:00,14:15,1 / 14:00,14:15,2", {}, "line 3: it tallies again"),
        ("start,end,in / 14:00,14:15,1 / ,,2 / 14:30,14:45,3", {}, "line 3: it tallies again"),
        ("start,end,in,out / 14:00,14:15,1,241,7", {}, "line 2: it has more numbers"),
        (",in,out / 14:00-14:15,1,2", {}, "Head it 'start'"),
        ("start,end,in / 1200,1215,1", {}, "no interval"),  # and not 15 seconds
        ("time,in / 14.00,1 / 14.15,2", {"start": None}, "Give its --start"),
        ("hour,in / 0,1 / 1,2", {"start": None}, "Give its --start"),
        ("time,in / 0.583333,1 / 0.59375,2", {}, "how long"),  # a spreadsheet's days
        ("start;end;in / 1.200;2.400;1", {}, "no interval"),
        ("start,end,in / 14:00,14:15,IIII", {}, "line 2: the count is 'IIII'"),
        ("start,end,in / 14:00,14:15,-1", {}, "negative"),
        ("start,end,up / 14:00,14:15,1", {}, "'up' is nothing .* door in, door out"),
        ("start,end,in / 14:00,14:15,1", {"lines": [DOOR, f"b{DOOR}"]}, "Name the line"),
        ("start,end,in / 14:00,14:15,", {}, "no counts"),
    ],
)
def test_a_tally_that_is_unclear_is_refused(text, keys, message):
    with pytest.raises(TensorBoxError, match=message):
        read(text, **keys)


def test_the_error_is_the_count_less_the_truth(capsys):
    walks = [lambda time: (20 + 20 * time, 50), lambda time: (160 - 20 * time, 250)]
    save_walks(walks, np.arange(70) / 10)
    flags = ["--predictions", "boxes.json", "--line", DOOR, "--start", START, "--truth"]

    def errors():
        return [
            (r["event"], r["counted"], r["true"], r["error"]) for r in summary()["truth"]["totals"]
        ]

    Path("tally.csv").write_text("from,to,in,out\n14:00:00,14:00:02,0,1\n14:00:02,14:00:07,3,0")
    assert count(*flags, "tally.csv") == 0
    assert errors() == [("in", 1, 3, -2), ("out", 1, 1, 0)]
    assert summary()["truth"]["totals"][1]["absolute_error"] == 2
    assert "door in: 1 counted, 3 true, error -2 (-67%)" in capsys.readouterr().out

    # Two go in, of whom one is labelled in few frames. A third is to be ignored.
    tracks = {1: (50, 1, 1), 2: (150, 23, 1), 3: (350, 1, 0)}
    lines = [
        f"{n + 1},{track},{10 + 2 * n},{y - 10},20,20,{flag},1,1\n"
        for track, (y, step, flag) in tracks.items()
        for n in range(0, 70, step)
    ]
    Path("gt.txt").write_text("".join(lines))
    assert count(*flags, "gt.txt") == 0
    assert errors() == [("in", 1, 2, -1), ("out", 1, 0, 1)]
    assert "-50%" in Path("out/report.html").read_text()
