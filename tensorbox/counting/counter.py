"""From tracks to events and totals: who crossed which line, and who is in which zone."""

from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorbox.boxes import centres, sizes
from tensorbox.counting.refiner import Tracks
from tensorbox.counting.regions import Line, Regions, Zone
from tensorbox.media.images import Size

MARGIN = 0.25  # of its box, by which an object must clear a line, or a zone that it leaves


class Event(NamedTuple):
    """Something that happened in a frame."""

    name: str  # of the line or zone
    kind: str  # forward, backward, enter, leave or gap
    track: int | None = None
    class_name: str = ""


class Counter:
    """Counts at every line and zone. An object is at its box's centre, or else at its foot."""

    def __init__(
        self, regions: Regions, classes: Sequence[str], size: Size | None, at_foot: bool = False
    ) -> None:
        self.lines = [LineCount(line, classes, size) for line in regions.lines]
        self.zones = [ZoneCount(zone, classes, size) for zone in regions.zones]
        self.classes, self._at_foot = classes, at_foot

    def points_of(self, boxes: np.ndarray) -> np.ndarray:
        """The point [n, 2] that stands for each of `boxes` [n, 4]."""
        points = centres(boxes)
        return np.column_stack([points[:, 0], boxes[:, 3]]) if self._at_foot else points

    def update(self, tracks: Tracks) -> list[Event]:
        """Take the next frame's objects, and return what they did. A missing track has ended."""
        points, margins = self.points_of(tracks.boxes), MARGIN * sizes(tracks.boxes)
        counts: list[LineCount | ZoneCount] = [*self.lines, *self.zones]
        return [event for each in counts for event in each.update(tracks, points, margins)]

    def break_off(self, number: int, time: float) -> list[Event]:
        """End every visit at the last frame before a gap, whose number and time these are."""
        return self.update(Tracks.empty(number, time))

    def status(self) -> list[str]:
        """The running totals, as a line of text for each line and zone."""
        return [
            f"{each.line.name}: {each.total('forward'):,} forward, "
            f"{each.total('backward'):,} backward"
            for each in self.lines
        ] + [
            f"{each.zone.name}: {each.occupancy:,} inside, {each.entries:,} entered"
            for each in self.zones
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "lines": {each.line.name: each.summary() for each in self.lines},
            "zones": {each.zone.name: each.summary() for each in self.zones},
        }


class LineCount:
    """An object crosses when it goes from clearly one side to clearly the other, between the ends.

    One that lingers on the line is on neither side, and so counts once.
    """

    def __init__(self, line: Line, classes: Sequence[str], size: Size | None) -> None:
        self.line, self._classes, self._size = line, classes, size
        self._crossings = Tally[tuple[str, str]]()  # by direction and class
        # For each object in the last frame:
        self._ids = np.zeros(0, int)
        self._points = np.zeros((0, 2))
        self._sides = np.zeros(0)  # where it last was clear of the line: 1, -1, or 0 for never
        self._went_through = np.zeros(0, bool)  # whether it last passed between the ends

    def total(self, direction: str) -> int:
        return sum(self._crossings[direction, name] for name in self._classes)

    def update(self, tracks: Tracks, points: np.ndarray, margins: np.ndarray) -> Iterator[Event]:
        _, now, then = np.intersect1d(tracks.ids, self._ids, True, return_indices=True)
        before, old_sides = points.copy(), np.zeros(len(points))
        went_through = np.zeros(len(points), bool)
        before[now], old_sides[now] = self._points[then], self._sides[then]
        went_through[now] = self._went_through[then]

        offsets, old_offsets = self.line.offsets(points), self.line.offsets(before)
        if (passed := (offsets > 0) != (old_offsets > 0)).any():
            share = old_offsets[passed] / (old_offsets - offsets)[passed]
            places = before[passed] + share[:, None] * (points - before)[passed]
            went_through[passed] = self.line.spans(places, self._size)
        is_clear = np.abs(offsets) > np.hypot(*(margins * self.line.forward).T)
        sides = np.where(is_clear, np.sign(offsets), old_sides)
        self._ids, self._points = tracks.ids, points
        self._sides, self._went_through = sides, went_through

        for row in np.flatnonzero((sides * old_sides < 0) & went_through):
            kind = "forward" if sides[row] > 0 else "backward"
            name = self._classes[tracks.labels[row]]
            self._crossings[kind, name] += 1
            yield Event(self.line.name, kind, tracks.ids[row], name)

    def summary(self) -> dict[str, Any]:
        directions = "forward", "backward"
        return {direction: self.total(direction) for direction in directions} | {
            "classes": {
                name: {direction: self._crossings[direction, name] for direction in directions}
                for name in self._classes
            },
            "points": self.line.points.tolist(),
            "directions": dict(zip(directions, self.line.directions, strict=True)),
        }


class ZoneCount:
    """An object enters as soon as it is inside, and leaves once clearly outside or gone."""

    def __init__(self, zone: Zone, classes: Sequence[str], size: Size | None) -> None:
        self.zone, self._classes = zone, classes
        # An object that is partly out of view is in a zone that reaches that edge of the frame.
        self._bounds = 1.5, np.subtract(size or (np.inf, np.inf), 1.5)
        self._visits: dict[int, tuple[float, str]] = {}  # id -> when it entered, and its class
        self._entries = Tally[str]()
        self._most = 0
        self._time = self._fullest = self._past_dwell = self._longest_dwell = 0.0

    @property
    def occupancy(self) -> int:
        return len(self._visits)

    @property
    def entries(self) -> int:
        return self._entries.total()

    def update(self, tracks: Tracks, points: np.ndarray, margins: np.ndarray) -> Iterator[Event]:
        points, self._time = points.clip(*self._bounds), tracks.time
        is_inside = self.zone.contains(points)
        if (strays := ~is_inside & np.isin(tracks.ids, list(self._visits))).any():
            is_inside[strays] = self.zone.is_near(points[strays], margins[strays])
        inside = dict(
            zip(*(a[is_inside].tolist() for a in (tracks.ids, tracks.labels)), strict=True)
        )

        for track in sorted(self._visits.keys() - inside.keys()):
            entered, name = self._visits.pop(track)
            self._past_dwell += tracks.time - entered
            self._longest_dwell = max(self._longest_dwell, tracks.time - entered)
            yield Event(self.zone.name, "leave", track, name)
        for track in sorted(inside.keys() - self._visits.keys()):
            name = self._classes[inside[track]]
            self._visits[track] = tracks.time, name
            self._entries[name] += 1
            yield Event(self.zone.name, "enter", track, name)
        if self.occupancy > self._most:
            self._most, self._fullest = self.occupancy, tracks.time

    def summary(self) -> dict[str, Any]:
        """Visits that are still going on count with their time so far."""
        going_on = [self._time - entered for entered, _ in self._visits.values()]
        dwell, present = self._past_dwell + sum(going_on), [n for _, n in self._visits.values()]
        return {
            "entries": self.entries,
            "exits": self.entries - self.occupancy,
            "occupancy": self.occupancy,
            "max_occupancy": self._most,
            "max_occupancy_time": round(self._fullest, 3),
            "mean_dwell": round(dwell / max(self.entries, 1), 3),
            "max_dwell": round(max([self._longest_dwell, *going_on]), 3),
            "total_dwell": round(dwell, 3),
            "classes": {
                name: {"entries": self._entries[name], "occupancy": present.count(name)}
                for name in self._classes
            },
            "points": self.zone.points.tolist(),
        }
