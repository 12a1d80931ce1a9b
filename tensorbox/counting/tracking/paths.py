"""All that is known of one object in the second pass: its recent boxes, and what they show."""

from bisect import bisect_left, bisect_right
from collections import Counter
from dataclasses import astuple
from functools import lru_cache
from itertools import chain
from math import hypot, log2
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.ndimage import median_filter

from tensorbox.counting.tracking.motion import Motion
from tensorbox.counting.tracking.sightings import Box, View

SMOOTHING = 0.3, 0.5  # the kernel's standard deviation: seconds, but no more than so many sizes
HISTORY = 6.0  # seconds of boxes that are kept once their frames have been given out

_END = 1.5, 4  # the seconds of a path, or else the boxes, that tell its velocity at one end
# A fifth of the box: what lies beyond a detector's error is real, such as a sharp turn.
_MOST_SMOOTHED = 0.2 * np.tile(np.eye(2), 2)
_VALUES = attrgetter("x", "y", "width", "height", "score")
_TO_CORNERS = block_diag(np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)), 1)
_STILL = 0.3  # sizes by which a standing object's box may stray


class Ending(NamedTuple):
    """How a path ends so far."""

    motion: Motion  # at its last box
    rest: Box  # its usual box in the last seconds, before anything began to cover it
    stood: float  # seconds for which it has been there, if it still is


class Path:
    """One or more trails that were joined."""

    def __init__(self, frame: int) -> None:
        self.id = 0  # until it is believed
        self.first_frame = self.last_frame = frame
        self.times: list[float] = []
        self.boxes: list[Box] = []
        self.classes = Counter[int]()
        self.confident = self.shadowed = 0  # boxes that are confident, and those also shadowed
        self.is_decided = False  # whether it has been joined to an earlier path, or never will be
        self.is_doubtful = False
        self.is_replaced = False  # whether something else has appeared where it ended
        self._ending: Ending | None = None

    def add(self, frame: int, time: float, box: Box) -> None:
        self.times.append(time)
        self.boxes.append(box)
        self.classes[box.label] += 1
        self.last_frame, self._ending = frame, None
        if box.is_confident:
            self.confident += 1
            self.shadowed += box.is_shadowed

    def continue_from(self, earlier: "Path") -> None:
        self.id, self.first_frame = earlier.id, earlier.first_frame
        self.times, self.boxes = earlier.times + self.times, earlier.boxes + self.boxes
        self.classes += earlier.classes
        self.confident += earlier.confident
        self.shadowed += earlier.shadowed
        self.is_doubtful |= earlier.is_doubtful
        self._ending = None

    def forget_before(self, time: float) -> None:
        old = max(bisect_left(self.times, time - HISTORY) - _END[1], 0)
        del self.times[:old], self.boxes[:old]

    @property
    def label(self) -> int:
        return max(self.classes, key=self.classes.__getitem__)

    def arriving(self) -> Motion:
        """The belief at its first box, from the boxes after it."""
        last = max(bisect_right(self.times, self.times[0] + _END[0]), _END[1])
        times, boxes = [-time for time in self.times[:last]], self.boxes[:last]
        return _filtered(times[::-1], boxes[::-1]).turned_back()

    def ending(self) -> Ending:
        if not self._ending:
            times, boxes = self.times, self.boxes
            first = max(min(bisect_left(times, times[-1] - _END[0]), len(times) - _END[1]), 0)
            self._ending = Ending(_filtered(times[first:], boxes[first:]), *self._rest(first))
        return self._ending

    def _rest(self, first: int) -> tuple[Box, float]:
        """Its usual box from the `first` on, and the seconds for which it had that box."""
        last, shapes = self.boxes[-1], np.array([_VALUES(box)[:4] for box in self.boxes])
        usual = np.median(shapes[first:], axis=0)
        rest = Box(*usual.tolist(), *astuple(last)[4:])
        moved, grown = np.abs(shapes[:, :2] - usual[:2]), (shapes[:, 2:] - usual[2:]) / 2
        is_there = (moved + np.abs(grown)).max(axis=1) < _STILL * rest.size
        # A box that is partly covered lies within the usual one, but so does one that is leaving.
        sticks_out = (
            median_filter((moved + grown).max(axis=1), 3, mode="mirror") > _STILL * rest.size
        )
        since = np.flatnonzero(sticks_out).max(initial=-1) + 1
        times = np.array(self.times)[since:][is_there[since:]]
        is_leaving = (last.cut_x or last.cut_y) and not is_there[-1]
        return rest, 0.0 if is_leaving or not len(times) else float(times[-1] - times[0])

    def travel(self) -> float:
        """How far its last box is from its first, in sizes."""
        first, last = self.boxes[0], self.boxes[-1]
        return hypot(last.x - first.x, last.y - first.y) / max(first.size, last.size)

    def crosses(self, view: View) -> bool:
        """Whether one more step at either end would take it out of view."""
        first, last = self.boxes[0], self.boxes[-1]
        steps = max(self.last_frame - self.first_frame, 1)
        dx, dy = 1.2 * (last.x - first.x) / steps, 1.2 * (last.y - first.y) / steps
        return not (view.holds(first.x - dx, first.y - dy) or view.holds(last.x + dx, last.y + dy))

    def smoothed(self, times: list[float], wanted: range) -> np.ndarray:
        """Its corners and score [n, 5] in the `wanted` ones of some frames within its life.

        Gaps are filled, and each box comes from a straight line through the frames around it.
        """
        first = max(bisect_right(self.times, times[0]) - 1, 0)
        near = slice(first, bisect_left(self.times, times[-1]) + 1)
        known, seen = self.times[near], self.boxes[near]
        values = np.fromiter(chain.from_iterable(map(_VALUES, seen)), float).reshape(-1, 5)
        if known != times:
            values = np.column_stack([np.interp(times, known, column) for column in values.T])

        travel = hypot(seen[-1].x - seen[0].x, seen[-1].y - seen[0].y) / seen[len(seen) // 2].size
        haste = travel / max(known[-1] - known[0], 1e-6) * SMOOTHING[0] / SMOOTHING[1]
        deviation = SMOOTHING[0] / 2 ** round(log2(max(haste, 1)))  # few values, for the cache
        fitted = _weights(tuple(times), wanted, deviation) @ values[:, :4]

        values = values[wanted.start : wanted.stop]
        limit = values[:, 2:4] @ _MOST_SMOOTHED
        values[:, :4] += np.minimum(np.maximum(fitted - values[:, :4], -limit), limit)
        return values @ _TO_CORNERS


@lru_cache(8)
def _weights(times: tuple[float, ...], wanted: range, deviation: float) -> np.ndarray:
    """What each of t frames adds to a local linear fit at each of n wanted ones: [n, t]."""
    offsets = (np.array(times) - np.array(times[wanted.start : wanted.stop])[:, None]) / deviation
    kernel = np.exp(-0.5 * offsets**2)
    slanted = kernel * offsets
    s0, s1, s2 = (each.sum(1, keepdims=True) for each in (kernel, slanted, slanted * offsets))
    s2 += 1e-9  # the line through a single box is level
    return (s2 * kernel - s1 * slanted) / (s0 * s2 - s1**2)


def _filtered(times: list[float], boxes: list[Box]) -> Motion:
    motion = Motion.start(times[0], boxes[0])
    if later := min(len(boxes) - 1, 3):
        motion = motion.towards(times[later], boxes[later])
    for time, box in zip(times[1:], boxes[1:], strict=True):
        motion = motion.at(time)
        motion.correct(box)
    return motion
