"""The rule by which a zone counts an object, and its totals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from tensorbox.counting.crossings import MARGIN, Place
from tensorbox.counting.regions import Zone
from tensorbox.media.images import Size

SETTLED = 0.05, 1.0  # this share of its box does for a margin, once it has lasted so many seconds
_EDGE = 1.5  # pixels: a zone this near the frame's edge reaches it


@dataclass(slots=True, eq=False)
class Stay:
    """One object at one zone."""

    is_inside: bool = False  # of the outline, however slightly
    since: float = 0.0  # when it last crossed the outline
    is_visiting: bool = False  # whether it has entered, and not left
    is_lingering: bool = False  # whether it has left, without yet getting clear


class ZoneCount:
    """An object enters as soon as it is inside, and leaves once clearly outside, settled or gone.

    Its dwell time runs from outline to outline.
    """

    def __init__(self, zone: Zone, size: Size | None) -> None:
        self.zone, self._size = zone, size or (inf, inf)
        low, high = zone.points.min(axis=0), zone.points.max(axis=0)
        low, high = np.where(low > _EDGE, low, -inf), np.where(high + _EDGE < self._size, high, inf)
        self._bounds = *low.tolist(), *high.tolist()
        self._visits: dict[Stay, tuple[float, str]] = {}  # when each began, and its class
        self._entries = Counter[str]()
        self._most, self._fullest = 0, 0.0
        self._time = self._past_dwell = self._longest_dwell = 0.0

    @property
    def occupancy(self) -> int:
        return len(self._visits)

    @property
    def entries(self) -> int:
        return self._entries.total()

    def move(self, stay: Stay, before: Place, place: Place) -> list[tuple[float, str]]:
        """The entries and exits that this step brings, with their times."""
        left, top, right, bottom = self._bounds
        if not (stay.is_visiting or stay.is_lingering) and (
            place.x < left > before.x
            or place.x > right < before.x
            or place.y < top > before.y
            or place.y > bottom < before.y
        ):
            return []
        (old_x, old_y), (x, y) = self._in_view(before), self._in_view(place)
        is_inside = self.zone.contains(x, y)
        if is_inside and stay.is_inside and stay.is_visiting and _is_short(before, place):
            return []
        happened = []
        shares = self.zone.crossings(old_x, old_y, x - old_x, y - old_y)
        if len(shares) % 2 != (is_inside != stay.is_inside):  # an end lies on the outline itself
            shares = [1.0] * (is_inside != stay.is_inside)
        for share, later in zip(shares, [*shares[1:], None], strict=False):
            stay.is_inside = not stay.is_inside
            stay.since = before.time + share * (place.time - before.time)
            if later is not None:  # it is on this side only between the two frames
                middle = (share + later) / 2
                between = old_x + middle * (x - old_x), old_y + middle * (y - old_y)
                happened += self._judge(stay, *between, place._replace(time=stay.since))
        return happened + self._judge(stay, x, y, place)

    def pass_through(self, before: Place, place: Place, seen: Place) -> list[tuple[float, str]]:
        """A visit on the way into or out of view, unless the object was `seen` at the zone."""
        shares = self.zone.crossings(before.x, before.y, place.x - before.x, place.y - before.y)
        if len(shares) < 2 or self.zone.contains(*self._in_view(seen)):
            return []
        start, end = (before.time + share * (place.time - before.time) for share in shares[:2])
        self._enter(stay := Stay(True, start), seen)
        return [(start, "enter"), (self.leave(stay, end), "leave")]

    def leave(self, stay: Stay, time: float = 0.0) -> float:
        """End a visit where it crossed the outline, or else at `time`. Returns when that was."""
        time = time if stay.is_inside else stay.since
        dwell = time - self._visits.pop(stay)[0]
        self._past_dwell += dwell
        self._longest_dwell = max(self._longest_dwell, dwell)
        stay.is_visiting, stay.is_lingering = False, True
        return time

    def end_frame(self, time: float) -> None:
        self._time = time
        if (most := len(self._visits) or min(self.entries, 1)) > self._most:
            self._most, self._fullest = most, time

    def summary(self, classes: Sequence[str]) -> dict[str, Any]:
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
                for name in classes
            },
            "points": self.zone.points.tolist(),
        }

    def _in_view(self, place: Place) -> tuple[float, float]:
        """An object that is partly out of view is in a zone that reaches that edge of the frame."""
        width, height = self._size
        return min(max(place.x, _EDGE), width - _EDGE), min(max(place.y, _EDGE), height - _EDGE)

    def _judge(self, stay: Stay, x: float, y: float, place: Place) -> list[tuple[float, str]]:
        """Whether an object at x, y has now entered or left."""
        if stay.is_inside == stay.is_visiting and not stay.is_lingering:
            return []
        if stay.is_visiting or stay.is_lingering:
            depth = self.zone.distance(x, y, place.width, place.height)
            if depth <= (SETTLED[0] if place.time - stay.since >= SETTLED[1] else MARGIN):
                return []
        happened = []
        if stay.is_inside:
            self._enter(stay, place)
            happened = [(stay.since, "enter")]
        elif stay.is_visiting:
            happened = [(self.leave(stay), "leave")]
        stay.is_lingering = False
        return happened

    def _enter(self, stay: Stay, place: Place) -> None:
        stay.is_visiting, self._visits[stay] = True, (stay.since, place.class_name)
        self._entries[place.class_name] += 1


def _is_short(before: Place, place: Place) -> bool:
    """Whether a step is too short to get clear of a zone and back."""
    return abs(place.x - before.x) < place.width / 2 and abs(place.y - before.y) < place.height / 2
