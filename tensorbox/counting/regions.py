"""The lines and zones that the user draws: reading them from flags, and their geometry."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from tensorbox.console import count
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size

_EDGE = 1.0  # pixels: a point this near the frame's edge is on it


@dataclass(frozen=True, eq=False)
class Region(ABC):
    """A named line or zone."""

    name: str
    points: np.ndarray  # [n, 2] x, y in the frame's pixels

    flag: ClassVar[str]
    form: ClassVar[str]

    @classmethod
    def parse(cls, text: str) -> Self:
        """From the value of a flag, `NAME=x1,y1,x2,y2,...`."""
        name, _, listed = text.rpartition("=")
        try:
            numbers = [float(word) for word in re.findall(r"[^\s,;()\[\]]+", listed)]
        except ValueError:
            numbers = []
        problem = None
        if not name.strip() or not name.isprintable():
            problem = "it has no name before an ="
        elif not numbers or not all(math.isfinite(x) and abs(x) < 1e7 for x in numbers):
            problem = "its points are not numbers of pixels"
        elif len(numbers) % 2:
            problem = f"it has {count(len(numbers), 'number')}, so one point is incomplete"
        elif max(numbers) <= 1:
            problem = "its points look like fractions of the frame, and must be pixels"
        else:
            region = cls(name.strip(), np.reshape(numbers, (-1, 2)))
            if not (problem := region.flaw()):
                return region
        raise TensorBoxError(f"{cls.flag} {text}: {problem}. Write {cls.flag} {cls.form}.")

    @abstractmethod
    def flaw(self) -> str | None:
        """Why these points do not make such a region, if they do not."""

    def check_inside(self, size: Size) -> None:
        outside = self.points[((self.points < 0) | (self.points > size)).any(axis=1)]
        if len(outside):
            x, y = outside[0]
            raise TensorBoxError(
                f"{self.flag} {self.name}: the point {x:g},{y:g} is outside "
                f"the {size[0]}x{size[1]} frame. Give pixels from its top left corner. With no "
                "--line and no --zone, count saves a frame with a grid to choose them from."
            )


class Line(Region):
    flag, form = "--line", "NAME=x1,y1,x2,y2"

    def flaw(self) -> str | None:
        if len(self.points) != 2:
            return f"it has {count(len(self.points), 'point')}, and a line has 2"
        return None if np.ptp(self.points, axis=0).any() else "its two points are the same"

    @property
    def forward(self) -> np.ndarray:
        """The unit vector [2] of a forward crossing: to the left, seen from the first point."""
        x, y = self.points[1] - self.points[0]
        return np.array([y, -x]) / math.hypot(x, y)

    def offsets(self, points: np.ndarray) -> np.ndarray:
        """How far each of `points` [n, 2] is on the forward side, in pixels: [n]."""
        return (points - self.points[0]) @ self.forward

    def spans(self, points: np.ndarray, size: Size | None) -> np.ndarray:
        """Whether each of `points` [n, 2] lies between the line's ends: [n].

        An end on the frame's edge goes on beyond it, for objects that are partly out of view.
        """
        step = self.points[1] - self.points[0]
        along = (points - self.points[0]) @ step / (step @ step)
        far_edges = np.subtract(size or (np.inf, np.inf), _EDGE)
        is_open = [((end <= _EDGE) | (end >= far_edges)).any() for end in self.points]
        return ((along >= 0) | is_open[0]) & ((along <= 1) | is_open[1])


class Zone(Region):
    flag, form = "--zone", "NAME=x1,y1,x2,y2,x3,y3,... with the corners in order"

    def flaw(self) -> str | None:
        if len(self.points) < 3:
            return f"it has {count(len(self.points), 'point')}, and a zone has 3 or more"
        if np.linalg.matrix_rank(self.points - self.points[0]) < 2:
            return "its points lie on one straight line"
        starts, ends = self._sides()
        turns = _cross(ends - starts, starts[:, None] - starts) * _cross(
            ends - starts, ends[:, None] - starts
        )  # negative where a side has an end on either side of another's line
        return "two of its sides cross" if ((turns < 0) & (turns.T < 0)).any() else None

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Whether each of `points` [n, 2] is inside, by the even-odd rule: [n]."""
        starts, ends = self._sides()
        y = points[:, 1:]
        is_level = (starts[:, 1] > y) != (ends[:, 1] > y)
        is_ahead = (_cross(ends - starts, points[:, None] - starts) > 0) == (ends[:, 1] > y)
        return (is_level & is_ahead).sum(axis=1) % 2 == 1

    def is_near(self, points: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Whether the outline passes within `margins` [n, 2] of `points` [n, 2], as ellipses."""
        starts, ends = ((each - points[:, None]) / margins[:, None] for each in self._sides())
        steps = ends - starts  # [n, sides, 2]
        along = -(starts * steps).sum(axis=-1) / np.maximum((steps**2).sum(axis=-1), 1e-12)
        nearest = starts + along.clip(0, 1)[..., None] * steps
        return ((nearest**2).sum(axis=-1) <= 1).any(axis=1)

    def _sides(self) -> tuple[np.ndarray, np.ndarray]:
        return self.points, np.concatenate([self.points[1:], self.points[:1]])


class Regions(NamedTuple):
    """Everything that is counted at."""

    lines: tuple[Line, ...] = ()
    zones: tuple[Zone, ...] = ()

    @classmethod
    def parse(cls, lines: Sequence[str], zones: Sequence[str]) -> Self:
        regions = cls(tuple(map(Line.parse, lines)), tuple(map(Zone.parse, zones)))
        for name, times in Counter(region.name for region in regions.all).items():
            if times > 1:
                raise TensorBoxError(f"{times} lines or zones are named {name}. Rename one.")
        return regions

    @property
    def all(self) -> tuple[Region, ...]:
        return *self.lines, *self.zones


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
