"""From tracks to events and totals: who crossed which line, and who is in which zone."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, inf
from typing import Any, NamedTuple

import numpy as np

from tensorbox.boxes import centres
from tensorbox.counting.crossings import MARGIN, LineCount, Passage, Place
from tensorbox.counting.regions import Regions
from tensorbox.counting.tracking import Tracks
from tensorbox.counting.visits import Stay, ZoneCount
from tensorbox.media.images import Size

UNSEEN = 1  # further steps between an object's last box and the edge that a detector may miss

_Happened = list[tuple[float, str, str]]  # each time, line or zone, and kind of event


class Event(NamedTuple):
    """Something that happened in a frame."""

    name: str  # of the line or zone
    kind: str  # forward, backward, enter, leave or gap
    track: int | None = None
    class_name: str = ""


@dataclass(slots=True)
class _Object:
    place: Place
    frames: int  # since it appeared
    marks: list[tuple[int, Place]]  # the last two at which it had moved by a margin, with `frames`
    is_newcomer: bool  # whether it appeared during the recording, and has yet to show from where
    passages: list[Passage]  # for each line
    stays: list[Stay]  # for each zone


class Counter:
    """Counts at every line and zone. An object is at its box's centre, or else at its foot.

    It moves in a straight line between two frames. One that appears at the frame's edge and moves
    inwards has come from beyond that edge, and the reverse holds for one that vanishes.
    """

    def __init__(
        self, regions: Regions, classes: Sequence[str], size: Size | None, at_foot: bool = False
    ) -> None:
        self.lines = [LineCount(line, size) for line in regions.lines]
        self.zones = [ZoneCount(zone, size) for zone in regions.zones]
        self.classes, self._at_foot, self._size = classes, at_foot, size or (inf, inf)
        self._objects: dict[int, _Object] = {}
        self._is_watching = False  # whether the frame before this one was seen

    def points_of(self, boxes: np.ndarray) -> np.ndarray:
        """The point [n, 2] that stands for each of `boxes` [n, 4]."""
        points = centres(boxes)
        return np.column_stack([points[:, 0], boxes[:, 3]]) if self._at_foot else points

    def update(self, tracks: Tracks) -> list[Event]:
        """Take the next frame's objects, and return what they did. A missing track has ended."""
        if not (self.lines or self.zones):
            return []
        ids, time, events = tracks.ids.tolist(), tracks.time, []
        for track in sorted(self._objects.keys() - ids):
            events += self._vanish(track, time)
        rows = zip(ids, tracks.boxes.tolist(), tracks.labels.tolist(), strict=True)
        for track, (x1, y1, x2, y2), label in rows:
            x, y = (x1 + x2) / 2, y2 if self._at_foot else (y1 + y2) / 2
            place = Place(x, y, x2 - x1 or 1e-3, y2 - y1 or 1e-3, time, self.classes[label])
            one = self._objects.get(track) or self._appear(track, place)
            if happened := self._move(one, place):
                events += _in_order(happened, track, place)
        for zone in self.zones:
            zone.end_frame(time)
        self._is_watching = True
        return events

    def break_off(self, number: int, time: float) -> list[Event]:
        """End every visit at the last frame before a gap, whose number and time these are."""
        self._is_watching = False
        events = self.update(Tracks.empty(number, time))
        self._is_watching = False
        return events

    def summary(self, classes: Sequence[str] = ()) -> dict[str, Any]:
        classes = classes or self.classes
        return {
            "lines": {each.line.name: each.summary(classes) for each in self.lines},
            "zones": {each.zone.name: each.summary(classes) for each in self.zones},
        }

    def _appear(self, track: int, place: Place) -> _Object:
        passages = [line.begin(place, self._is_watching) for line in self.lines]
        stays = [Stay() for _ in self.zones]
        self._objects[track] = _Object(place, -1, [(0, place)], self._is_watching, passages, stays)
        return self._objects[track]

    def _move(self, one: _Object, place: Place) -> _Happened:
        before, one.place, happened = one.place, place, []
        one.frames += 1
        mark = one.marks[-1][1]
        if hypot((place.x - mark.x) / place.width, (place.y - mark.y) / place.height) > MARGIN:
            one.marks = [one.marks[-1], (one.frames, place)]
            if one.is_newcomer and (origin := self._beyond(mark, place, one.frames)):
                one.passages = [line.begin(origin, True) for line in self.lines]
                happened += self._unseen(one, origin, mark, mark)
                happened += self._cross(one, mark, before)
            one.is_newcomer = False
        if not one.is_newcomer:
            happened += self._cross(one, before, place)

        for zone, stay in zip(self.zones, one.stays, strict=True):
            for time, kind in zone.move(stay, before, place):
                happened.append((time, zone.zone.name, kind))
        if happened and any(kind == "enter" for *_, kind in happened):
            for zone, stay in zip(self.zones, one.stays, strict=True):  # it is not in two bays
                if stay.is_visiting and not stay.is_inside:
                    happened.append((zone.leave(stay), zone.zone.name, "leave"))
        return happened

    def _vanish(self, track: int, time: float) -> list[Event]:
        one, happened = self._objects.pop(track), []
        if self._is_watching and len(one.marks) > 1:
            frames, mark = one.marks[0]
            end = self._beyond(one.place, mark, one.frames - frames) or one.place
            happened += self._unseen(one, one.place, end, one.place)
            for line, passage in zip(self.lines, one.passages, strict=True):
                if kind := line.end(passage, end):
                    happened.append((end.time, line.line.name, kind))
        for zone, stay in zip(self.zones, one.stays, strict=True):
            if stay.is_visiting:
                happened.append((zone.leave(stay, time), zone.zone.name, "leave"))
        return _in_order(happened, track, one.place)

    def _cross(self, one: _Object, before: Place, place: Place) -> _Happened:
        return [
            (passage.time, line.line.name, kind)
            for line, passage in zip(self.lines, one.passages, strict=True)
            if (kind := line.move(passage, before, place))
        ]

    def _unseen(self, one: _Object, before: Place, place: Place, seen: Place) -> _Happened:
        """What happens on a step of which only one end is `seen`."""
        return self._cross(one, before, place) + [
            (time, zone.zone.name, kind)
            for zone, stay in zip(self.zones, one.stays, strict=True)
            if not stay.is_visiting
            for time, kind in zone.pass_through(before, place, seen)
        ]

    def _beyond(self, end: Place, inner: Place, frames: int) -> Place | None:
        """A place out of view, if a track that runs from `inner` to `end` is heading for one."""
        dx, dy = (end.x - inner.x) / frames, (end.y - inner.y) / frames
        seconds = (end.time - inner.time) / frames
        x, y = end.x + dx, end.y + dy
        centre = y - end.height / 2 * self._at_foot
        across = _past_edge(x, dx, end.width, self._size[0]) if abs(dx) > abs(dy) / 5 else None
        down = _past_edge(centre, dy, end.height, self._size[1]) if abs(dy) > abs(dx) / 5 else None
        if across is None and down is None:
            return None
        return end._replace(x=across or x, y=down or y, time=end.time + seconds)


def _past_edge(centre: float, step: float, length: float, extent: float) -> float | None:
    """A place well past the edge that a box is moving towards, if it has reached that edge."""
    reach = 0.6 * length + 2 + UNSEEN * abs(step)
    if step < 0:
        return min(centre, -length) if centre < reach else None
    return max(centre, extent + length) if centre > extent - reach else None


def _in_order(happened: _Happened, track: int, place: Place) -> list[Event]:
    happened.sort(key=lambda each: round(each[0], 6))
    return [Event(name, kind, track, place.class_name) for _, name, kind in happened]
