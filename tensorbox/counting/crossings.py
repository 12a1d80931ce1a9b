"""The rule by which a line counts an object, and its totals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from typing import Any, NamedTuple

from tensorbox.counting.regions import DIRECTIONS, Line
from tensorbox.media.images import Size

MARGIN = 0.25  # of its box, by which an object must clear a line, or a zone that it leaves


class Place(NamedTuple):
    """Where an object is at one time."""

    x: float
    y: float
    width: float
    height: float
    time: float
    class_name: str


@dataclass(slots=True)
class Passage:
    """One object at one line."""

    offset: float  # pixels on the forward side
    side: int  # where it last was clear of the line: 1, -1, or 0 for never
    went_through: bool = False  # whether it last passed between the ends
    time: float = 0.0  # at which it last passed


class LineCount:
    """An object crosses when it goes from clearly one side to clearly the other, between the ends.

    One that lingers on the line is on neither side, and so counts once. Where it appears or
    vanishes, as in a doorway, it need not be clear of the line.
    """

    def __init__(self, line: Line, size: Size | None) -> None:
        self.line, self._size = line, size
        self._crossings = Counter[tuple[str, str]]()  # by direction and class
        self._across, self._down = line.forward.tolist()
        self._zero = float(line.points[0] @ line.forward)

    def total(self, direction: str) -> int:
        return sum(number for (way, _), number in self._crossings.items() if way == direction)

    def begin(self, place: Place, has_appeared: bool) -> Passage:
        offset = place.x * self._across + place.y * self._down - self._zero
        is_known = has_appeared or self._is_clear(offset, place)
        return Passage(offset, (1 if offset > 0 else -1) if is_known else 0)

    def move(self, passage: Passage, before: Place, place: Place) -> str | None:
        """The direction in which this step completes a crossing, if it does."""
        offset = place.x * self._across + place.y * self._down - self._zero
        if (offset > 0) != (passage.offset > 0):
            share = passage.offset / (passage.offset - offset)
            x, y = before.x + share * (place.x - before.x), before.y + share * (place.y - before.y)
            passage.time = before.time + share * (place.time - before.time)
            passage.went_through = self.line.spans(x, y, self._size)
        passage.offset = offset
        if offset * passage.side > 0 or not self._is_clear(offset, place):
            return None
        return self.end(passage, place)

    def end(self, passage: Passage, place: Place) -> str | None:
        """Take the side that the object is on as settled, and give any crossing that this makes."""
        old, passage.side = passage.side, 1 if passage.offset > 0 else -1
        if old * passage.side >= 0 or not passage.went_through:
            return None
        direction = DIRECTIONS[passage.side < 0]
        self._crossings[direction, place.class_name] += 1
        return direction

    def summary(self, classes: Sequence[str]) -> dict[str, Any]:
        return {direction: self.total(direction) for direction in DIRECTIONS} | {
            "classes": {
                name: {direction: self._crossings[direction, name] for direction in DIRECTIONS}
                for name in classes
            },
            "points": self.line.points.tolist(),
            "directions": dict(zip(DIRECTIONS, self.line.directions, strict=True)),
        }

    def _is_clear(self, offset: float, place: Place) -> bool:
        return abs(offset) > MARGIN * hypot(place.width * self._across, place.height * self._down)
