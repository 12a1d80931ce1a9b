"""Lines and zones, on paths that are worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon

from tensorbox.counting.counter import Counter
from tensorbox.counting.history import Timeline
from tensorbox.counting.regions import Regions, Zone
from tensorbox.counting.tracking import Tracks
from tensorbox.errors import TensorBoxError

PEN = "pen=100,100,300,100,300,300,100,300"


def tracks_at(second, point):
    if point is None:
        return Tracks.empty(second, float(second))
    box = np.tile(point, 2) + np.array([-20, -20, 20, 20.0])
    return Tracks(second, float(second), np.array([7]), box[None], np.ones(1), np.ones(1, int))


def walk(points, lines=(), zones=(), **more):
    """The events and the summary for a 40 x 40 box that is at a point each second, or gone."""
    counter, events = Counter(Regions.parse(lines, zones), ["cat", "dog"], (640, 480), **more), []
    for number, point in enumerate(points):
        events += [(number, event.kind) for event in counter.update(tracks_at(number, point))]
    return events, counter.summary()


@pytest.mark.parametrize(
    ("line", "points", "expected"),
    [
        ("320,0,320,480", [(280, 99), (360, 99)], [(1, "forward")]),
        ("320,480,320,0", [(280, 99), (360, 99)], [(1, "backward")]),
        ("0,240,640,240", [(99, 300), (99, 200), (99, 300)], [(1, "forward"), (2, "backward")]),
        ("0,0,480,480", [(100, 200), (200, 100)], [(1, "forward")]),
        # lingering on the line, and then going on or turning back
        ("320,0,320,480", [(x, 99) for x in (280, 329, 311, 328, 312, 360)], [(5, "forward")]),
        ("320,0,320,480", [(x, 99) for x in (280, 329, 311, 328, 280)], []),
        ("320,0,320,480", [(x, 99) for x in (280, 320, 320, 360)], [(3, "forward")]),
        # round the end of a short line, and back through it
        ("320,100,320,200", [(280, 250), (360, 250), (360, 150), (280, 150)], [(3, "backward")]),
        ("320,100,320,200", [(280, 50), (360, 250)], [(1, "forward")]),
        # mostly out of the frame
        ("320,100,320,479", [(280, 490), (360, 490)], [(1, "forward")]),
        ("320,100,320,480", [(280, -10), (360, -10)], []),
        ("320,0,320,480", [(280, 99), None, (360, 99)], []),
    ],
)
def test_crossings(line, points, expected):
    assert walk(points, [f"door={line}"])[0] == expected


@given(st.lists(st.tuples(st.integers(0, 640), st.integers(0, 480)), min_size=1, max_size=30))
def test_crossings_of_a_whole_line_alternate_and_end_on_the_right_side(points):
    events, summary = walk([(0, 0), *points, (640, 0)], ["door=300,0,340,480"])
    assert [kind for _, kind in events] == ["forward", "backward"] * (len(events) // 2) + [
        "forward"
    ]
    totals = {"forward": len(events) // 2 + 1, "backward": len(events) // 2}
    assert summary["lines"]["door"]["classes"] == {"cat": dict.fromkeys(totals, 0), "dog": totals}


def test_visits_to_a_zone():
    xs = [50, 105, 95, 105, 200, 305, 320, 250, 250, None]
    events, summary = walk([x and (x, 200) for x in xs], zones=[PEN])
    assert events == [(1, "enter"), (6, "leave"), (7, "enter"), (9, "leave")]
    expected = {"entries": 2, "exits": 2, "occupancy": 0, "max_occupancy": 1}
    expected |= {"max_dwell": 4.043, "total_dwell": 6.758}  # 0.909 to 4.952, and 6.286 to 9
    assert expected.items() <= summary["zones"]["pen"].items()


@pytest.mark.parametrize(
    ("line", "points", "expected"),
    [
        ("8,0,8,480", [None, (20, 99), (50, 99), (80, 99)], ["forward"]),  # came into view
        ("8,0,8,480", [(20, 99), (50, 99), (80, 99)], []),  # was there when the recording began
        ("8,0,8,480", [None, (200, 99), (230, 99), (260, 99)], []),  # came out of a door
        ("8,0,8,480", [None, (20, 99), (21, 129), (22, 159), None], []),  # went along the edge
        ("8,200,8,480", [None, (20, 99), (50, 99), (80, 99)], []),  # came in beside the line
        ("630,0,630,480", [(400, 99), (490, 99), (580, 99), None], ["forward"]),  # left the view
        ("320,0,320,480", [(260, 99), (290, 99), (323, 99), None], ["forward"]),  # a door's sill
        ("320,0,320,480", [None, (318, 99), (322, 99), None], []),  # a flicker on the line
    ],
)
def test_crossings_where_a_track_begins_or_ends(line, points, expected):
    assert [kind for _, kind in walk(points, [f"door={line}"])[0]] == expected


def test_one_long_step_gives_its_events_in_order():
    lines = ["far=400,0,400,480", "near=50,0,50,480"]
    counter = Counter(Regions.parse(lines, [PEN]), ["cat", "dog"], (640, 480))
    counter.update(tracks_at(0, (30, 200)))
    events = [(event.name, event.kind) for event in counter.update(tracks_at(1, (430, 200)))]
    assert events == [("near", "forward"), ("pen", "enter"), ("pen", "leave"), ("far", "forward")]
    assert counter.summary()["zones"]["pen"]["max_dwell"] == 0.5


def test_what_rests_on_the_border_of_two_zones_is_in_one():
    xs = [250, 290, 301, 299, 301, 299, 299, 301, 299]
    zones = walk([(x, 200) for x in xs], zones=[PEN, "next=300,100,500,100,500,300,300,300"])[1]
    assert [(each["entries"], each["occupancy"]) for each in zones["zones"].values()] == [
        (1, 0),
        (1, 1),
    ]


def test_what_rests_just_outside_a_zone_has_left_it():
    assert walk([(x, 200) for x in (290, 305, 305, 305)], zones=[PEN])[0] == [
        (0, "enter"),
        (2, "leave"),
    ]


def test_a_visit_that_goes_on_counts_with_its_time_so_far():
    zone = walk([(200, 200)] * 4, zones=[PEN])[1]["zones"]["pen"]
    assert (zone["entries"], zone["exits"], zone["occupancy"], zone["max_dwell"]) == (1, 0, 1, 3)


def test_a_zone_at_the_frames_edge_holds_what_is_partly_out_of_view():
    zones = ["edge=0,200,300,200,300,480,0,480"]
    assert walk([(-15, 300), (100, 495)], zones=zones)[0] == [(0, "enter")]


def test_the_foot_can_stand_for_an_object():
    assert walk([(200, 90)], zones=[PEN])[0] == []
    assert walk([(200, 90)], zones=[PEN], at_foot=True)[0] == [(0, "enter")]


@pytest.mark.parametrize("seed", range(5))
def test_inside_is_what_matplotlib_says(seed):
    random = np.random.default_rng(seed)
    angles = (np.arange(9) + random.random(9)) * 2 * np.pi / 9 * (-1) ** seed
    corners = 100 + random.uniform(10, 100, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    zone = Zone.parse("star=" + ",".join(map(str, corners.ravel())))
    points = random.uniform(0, 200, (500, 2))
    assert [zone.contains(*each) for each in points] == Polygon(corners).contains_points(
        points
    ).tolist()


@pytest.mark.parametrize(
    "text", ["a = 1, 2, 30, 40", "a=(1,2),(30,40)", "a=1,2 30,40", "a=1.0,2;30,40,"]
)
def test_points_may_be_typed_in_several_ways(text):
    (line,) = Regions.parse([text], []).lines
    assert (line.name, line.points.tolist()) == ("a", [[1, 2], [30, 40]])


@pytest.mark.parametrize(
    ("lines", "zones", "message"),
    [
        (["1,2,3,4"], [], "no name"),
        (["a=1,2,3"], [], "3 numbers"),
        (["a=1,2,3,4,5,6"], [], "a line has 2"),
        (["a=1,2,3,4:in"], [], "two names"),
        (["a=1,2,3,4:in,in"], [], "same name"),
        (["a=5,5,5,5"], [], "the same"),
        (["a=1,2,nan,4"], [], "not numbers"),
        (["a=10%,2,3,4"], [], "not numbers"),
        (["a=0.5,0,0.5,1"], [], "fractions"),
        ([], ["a=0,0,9,9"], "2 points, and a zone has 3"),
        ([], ["a=0,0,5,5,9,9"], "one straight line"),
        ([], ["a=0,0,9,0,0,9,9,9"], "sides cross"),
        (["pen=0,0,9,9"], [PEN], "named pen"),
    ],
)
def test_bad_regions_are_explained(lines, zones, message):
    with pytest.raises(TensorBoxError, match=message):
        Regions.parse(lines, zones)


def test_the_timeline_keeps_peaks_in_a_fixed_number_of_samples():
    timeline = Timeline(2)
    for second in range(5000):
        timeline.add(second, [second, 9 if second == 1234 else 0])
    times, values = timeline.samples()
    assert 300 <= len(times) <= 600
    assert values[:, 0].tolist() == np.minimum(times + timeline.step - 1, 4999).tolist()
    assert times[values[:, 1] == 9].tolist() == [1234 // timeline.step * timeline.step]
