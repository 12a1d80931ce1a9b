"""The lines and zones that the user draws: reading them from flags, and their geometry."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tensorbox.console import count
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size

_EDGE = 1.0  # pixels: a point this near the frame's edge is on it

DIRECTIONS = "forward", "backward"
VISITS = "enter", "leave"


@dataclass(frozen=True, eq=False)
class Region(ABC):
    """A named line or zone."""

    name: str
    points: np.ndarray  # [n, 2] x, y in the frame's pixels

    flag: ClassVar[str]
    form: ClassVar[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """From the value of a flag, `NAME=x1,y1,x2,y2,...`, for a line with `:IN,OUT` after it."""
        name, _, rest = text.rpartition("=")
        listed, colon, named = rest.partition(":")
        numbers = re.findall(r"[^\s,;()\[\]]+", listed)
        try:
            return cls.checked(name, numbers, named.split(",") if colon else None)
        except ValueError as problem:
            raise TensorBoxError(
                f"{cls.flag} {text}: {problem}. Write {cls.flag} {cls.form}."
            ) from None

    @classmethod
    def checked(cls, name: str, numbers: Any, directions: Sequence[str] | None) -> Self:
        """A region from what a user gave. Raises a `ValueError` that says what is wrong."""
        if not _is_name(name):
            raise ValueError("it has no name that can be printed")
        try:
            flat = np.array(numbers, float).ravel()
        except ValueError:
            flat = np.zeros(0)
        if not (len(flat) and (np.abs(flat) < 1e7).all()):
            raise ValueError("its points are not numbers of pixels")
        if len(flat) % 2:
            raise ValueError(f"it has {count(len(flat), 'number')}, so one point is incomplete")
        if flat.max() <= 1:
            raise ValueError("its points look like fractions of the frame, and must be pixels")
        region = cls(name.strip(), flat.reshape(-1, 2))
        if problem := region.flaw():
            raise ValueError(problem)
        return region if directions is None else region.with_directions(directions)

    @abstractmethod
    def flaw(self) -> str | None:
        """Why these points do not make such a region, if they do not."""

    def with_directions(self, names: Sequence[str]) -> Self:
        raise ValueError("only a line has directions to name")


@dataclass(frozen=True, eq=False)
class Line(Region):
    directions: tuple[str, str] = DIRECTIONS  # what the user calls forward and backward

    flag, form = "--line", "NAME=x1,y1,x2,y2, or NAME=x1,y1,x2,y2:FORWARD,BACKWARD"

    def with_directions(self, names: Sequence[str]) -> Self:
        if not (len(names) == 2 and all(map(_is_name, names))):
            raise ValueError("its directions must be two names")
        forward, backward = (name.strip() for name in names)
        if forward == backward:
            raise ValueError("its two directions have the same name")
        return replace(self, directions=(forward, backward))

    def flaw(self) -> str | None:
        if len(self.points) != 2:
            return f"it has {count(len(self.points), 'point')}, and a line has 2"
        return None if np.ptp(self.points, axis=0).any() else "its two points are the same"

    @property
    def forward(self) -> np.ndarray:
        """The unit vector [2] of a forward crossing: to the left, seen from the first point."""
        x, y = self.points[1] - self.points[0]
        return np.array([y, -x]) / math.hypot(x, y)

    def spans(self, x: float, y: float, size: Size | None) -> bool:
        """Whether a point on the line lies between its ends.

        An end on the frame's edge goes on beyond it, for objects that are partly out of view.
        """
        step = self.points[1] - self.points[0]
        along = ((x, y) - self.points[0]) @ step / (step @ step)
        far_edges = np.subtract(size or (np.inf, np.inf), _EDGE)
        is_open = [((end <= _EDGE) | (end >= far_edges)).any() for end in self.points]
        return bool((along >= 0 or is_open[0]) and (along <= 1 or is_open[1]))


class Zone(Region):
    flag, form = "--zone", "NAME=x1,y1,x2,y2,x3,y3,... with the corners in order"

    def flaw(self) -> str | None:
        if len(self.points) < 3:
            return f"it has {count(len(self.points), 'point')}, and a zone has 3 or more"
        if np.linalg.matrix_rank(self.points - self.points[0]) < 2:
            return "its points lie on one straight line"
        starts, ends = self.points, np.roll(self.points, -1, axis=0)
        before, after = (_cross(ends - starts, each[:, None] - starts) for each in (starts, ends))
        straddles = before * after < 0  # a side has an end on either side of another's line
        return "two of its sides cross" if (straddles & straddles.T).any() else None

    def contains(self, x: float, y: float) -> bool:
        """By the even-odd rule."""
        is_inside = False
        for x1, y1, x2, y2 in self._sides:
            if (y1 > y) != (y2 > y) and x < x1 + (x2 - x1) * (y - y1) / (y2 - y1):
                is_inside = not is_inside
        return is_inside

    def crossings(self, x: float, y: float, dx: float, dy: float) -> list[float]:
        """The shares of a step from x, y at which it crosses the outline, in order."""
        shares = []
        for x1, y1, x2, y2 in self._sides:
            first, second = dx * (y1 - y) - dy * (x1 - x), dx * (y2 - y) - dy * (x2 - x)
            if (first > 0) != (second > 0):
                share = ((x1 - x) * (y2 - y1) - (y1 - y) * (x2 - x1)) / (second - first)
                if 0 <= share <= 1:
                    shares.append(share)
        return sorted(shares)

    def distance(self, x: float, y: float, width: float, height: float) -> float:
        """From a point to the outline, in units of `width` across and `height` down."""
        distances = []
        for x1, y1, x2, y2 in self._sides:
            ax, dx = (x1 - x) / width, (x2 - x1) / width
            ay, dy = (y1 - y) / height, (y2 - y1) / height
            along = min(max(-(ax * dx + ay * dy) / (dx * dx + dy * dy or 1), 0), 1)
            distances.append(math.hypot(ax + along * dx, ay + along * dy))
        return min(distances)

    @cached_property
    def _sides(self) -> list[list[float]]:
        return np.hstack([self.points, np.roll(self.points, -1, axis=0)]).tolist()


class Regions(NamedTuple):
    """Everything that is counted at."""

    lines: tuple[Line, ...] = ()
    zones: tuple[Zone, ...] = ()

    @classmethod
    def parse(cls, lines: Sequence[str], zones: Sequence[str]) -> "Regions":
        return cls(tuple(map(Line.parse, lines))).joined(cls((), tuple(map(Zone.parse, zones))))

    def joined(self, other: "Regions") -> "Regions":
        """These and the others. No two may share a name."""
        regions = Regions(self.lines + other.lines, self.zones + other.zones)
        for name, times in Counter(region.name for region in regions.all).items():
            if times > 1:
                raise TensorBoxError(f"{times} lines or zones are named {name}. Rename one.")
        return regions

    @property
    def all(self) -> tuple[Region, ...]:
        return *self.lines, *self.zones

    @property
    def words(self) -> dict[tuple[str, str], str]:
        """What the user calls each kind of event at each line and zone."""
        words = {
            (line.name, kind): word
            for line in self.lines
            for kind, word in zip(DIRECTIONS, line.directions, strict=True)
        }
        return words | {(zone.name, kind): kind for zone in self.zones for kind in VISITS}

    def check_inside(self, size: Size) -> None:
        for region in self.all:
            for x, y in region.points[((region.points < 0) | (region.points > size)).any(axis=1)]:
                raise TensorBoxError(
                    f"{region.flag} {region.name}: the point {x:g},{y:g} is outside the "
                    f"{size[0]}x{size[1]} frame. Give pixels from its top left corner. With no "
                    "--line and no --zone, count saves a frame with a grid to choose them from."
                )


def _is_name(name: str) -> bool:
    return bool(name.strip()) and name.isprintable()


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
