"""The second pass, which runs some seconds behind the first.

With that hindsight it joins the trails that an occlusion broke, fills the frames between them,
drops flickers and smooths the boxes. It falls further behind while a standing object is hidden.
It holds only recent frames, so it serves a camera as it does a file, and what it has given out
never changes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from tensorbox.counting.tracking.joins import LONGEST_GAP, STANDING, is_awaited, join
from tensorbox.counting.tracking.linker import BLINK, Trail
from tensorbox.counting.tracking.paths import SMOOTHING, Path
from tensorbox.counting.tracking.sightings import View

EVIDENCE = 0.7  # seconds of a new path that are awaited before it is joined to an old one
LEAST_PROOF = 0.2  # seconds of confident boxes that make a slow object real
ECHO = 0.75  # a path in another's shadow is real if it is confident in this share of its frames

_STEP = 1.0  # seconds of frames that are finished at a time
_FRAMES_AWAITED = BLINK[1] + 2  # however slow the frame rate


class Tracks(NamedTuple):
    """The n objects in one frame, in the order of their ids."""

    number: int  # of the frame, from 0
    time: float
    ids: np.ndarray  # [n], counted from 1
    boxes: np.ndarray  # [n, 4]
    scores: np.ndarray  # [n]
    labels: np.ndarray  # [n] the class that each track has most often had

    @classmethod
    def empty(cls, number: int, time: float) -> "Tracks":
        return cls(number, time, np.zeros(0, int), np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))

    def of_classes(self, labels: Sequence[int]) -> "Tracks":
        kept = np.isin(self.labels, labels)
        return Tracks(self.number, self.time, *(column[kept] for column in self[2:]))


class Refiner:
    """Takes the first pass's frames in order, and gives them back finished, in order."""

    def __init__(self, view: View) -> None:
        self.tracks = self.doubtful = 0  # that it has made, and those that may be mixed up
        self.boxes = self.strays = 0  # confident ones, and those that became part of no track
        self._view, self._frames = view, 0
        self._lone = 0  # boxes that were linked to no other
        self._paths: list[Path] = []
        self._open: dict[Trail, Path] = {}  # those that a trail may add to
        self._stamps: list[tuple[int, float]] = []  # the recent frames' numbers and true times
        self._times: list[float] = []  # by the tracker's clock
        self._given = 0  # so many of those have been given out
        self._advanced = -inf

    def add(self, stamp: tuple[int, float], time: float, trails: list[Trail]) -> list[Tracks]:
        """Take a frame, and return the earlier frames that are now finished, if any."""
        for trail in trails:
            path = self._open.get(trail)
            if not path or (path.last_frame < self._frames - 1 and self._is_broken(path, trail)):
                path = self._open[trail] = Path(self._frames)
                self._paths.append(path)
            path.add(self._frames, time, trail.box)
            path.is_doubtful |= trail.is_doubtful
            self.boxes += trail.box.is_confident
        self._stamps.append(stamp)
        self._times.append(time)
        self._frames += 1
        if time < self._advanced + _STEP or len(self._times) - self._given <= _FRAMES_AWAITED:
            return []
        self._advanced = time
        decided = min(time - EVIDENCE, self._times[-1 - _FRAMES_AWAITED])
        self._join(decided)
        due = decided - LONGEST_GAP
        for path in self._paths:
            if path.times[-1] < due and is_awaited(path, decided) and self._is_real(path):
                due = path.times[-1]
        return self._give(due)

    def finish(self) -> list[Tracks]:
        """Return all remaining frames. No track goes on into frames that are added later."""
        self._join(inf)
        finished = self._give(inf)
        self._stamps, self._times, self._given, self._advanced = [], [], 0, -inf
        return finished

    def _is_broken(self, path: Path, trail: Trail) -> bool:
        """Whether a trail was lost for so long that hindsight should say what it continues."""
        missed = self._frames - path.last_frame - 1
        if missed > BLINK[1]:
            return trail.seen - path.times[-1] > BLINK[0] or trail.motion.speed < STANDING
        may_be_replaced = trail.motion.speed < STANDING and len(trail.classes) > 1
        return may_be_replaced and (missed > 1 or trail.box.label != path.label)

    def _join(self, until: float) -> None:
        new = [path for path in self._paths if not path.is_decided]
        self._drop(join(self._paths, until, self._view))
        self._lone += sum(path.is_decided and len(path.boxes) == 1 for path in new)

    def _drop(self, paths: set[Path]) -> None:
        self._paths = [path for path in self._paths if path not in paths]
        self._open = {trail: path for trail, path in self._open.items() if path not in paths}

    def _is_real(self, path: Path) -> bool:
        if path.id:
            return True
        frames, seconds = path.last_frame - path.first_frame + 1, path.times[-1] - path.times[0]
        confident, travel = path.confident, path.travel()
        if confident < max(2, min(frames / 10, 3)):
            return False
        is_brief = seconds < 1 and travel < 1
        if path.shadowed >= confident / 2 and (is_brief or confident < ECHO * frames):
            return False
        if travel < 1:
            return confident >= max(LEAST_PROOF * (frames - 1) / seconds - 1e-6, 3)
        # A few false boxes can line up by chance, but seldom from one edge to another.
        if path.crosses(self._view):
            is_clean = self._lone <= self.tracks / 10 and len(path.classes) == 1
            return confident >= 3 or is_clean
        return confident >= (4 if travel > frames / 2 else 3) and confident > frames / 4

    def _give(self, until: float) -> list[Tracks]:
        finished: list[Tracks] = []
        end = bisect_right(self._times, until)
        while self._given < end:
            stop = min(bisect_left(self._times, self._times[self._given] + 2 * _STEP), end)
            finished += self._finished(self._given, stop)
            self._given = stop
        ended = {path for path in self._paths if path.times[-1] < until}
        self.strays += sum(path.confident - path.shadowed for path in ended if not path.id)
        self._drop(ended)
        for path in self._paths:
            path.forget_before(until)
        old = bisect_left(self._times, until - 3 * SMOOTHING[0])
        del self._stamps[:old], self._times[:old]
        self._given -= old
        return finished

    def _finished(self, start: int, stop: int) -> list[Tracks]:
        """The recent frames from `start` up to `stop`."""
        times, margin = self._times, 3 * SMOOTHING[0]
        paths = [
            path
            for path in self._paths
            if path.times[0] <= times[stop - 1]
            and path.times[-1] >= times[start]
            and self._is_real(path)
        ]
        for path in sorted(paths, key=lambda path: path.first_frame):
            if not path.id:
                path.id = self.tracks = self.tracks + 1
                self.doubtful += path.is_doubtful
        paths.sort(key=lambda path: path.id)

        is_present = np.zeros((stop - start, len(paths)), bool)
        values = np.zeros((*is_present.shape, 5))
        for column, path in enumerate(paths):
            first = bisect_left(times, max(path.times[0], times[start] - margin))
            last = bisect_right(times, min(path.times[-1], times[stop - 1] + margin))
            begin, end = max(first, start), min(last, stop)
            rows = slice(begin - start, end - start)
            is_present[rows, column] = True
            wanted = range(begin - first, end - first)
            values[rows, column] = path.smoothed(times[first:last], wanted)

        columns, values = np.nonzero(is_present)[1], values[is_present]
        ids, labels = np.array([(p.id, p.label) for p in paths], int).reshape(-1, 2)[columns].T
        ends = np.cumsum(is_present.sum(axis=1)).tolist()
        return [
            Tracks(*self._stamps[row], ids[a:b], values[a:b, :4], values[a:b, 4], labels[a:b])
            for row, a, b in zip(range(start, stop), [0, *ends], ends, strict=False)
        ]
