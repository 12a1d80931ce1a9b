"""The second pass, which runs three seconds behind the first.

With that hindsight it joins the trails that an occlusion broke, fills the frames between them,
drops flickers and smooths the boxes. It falls further behind while a standing object is hidden.
It holds only recent frames, so it serves a camera as it does a file, and what it has given out
never changes.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from math import hypot, inf
from typing import NamedTuple

import numpy as np

from tensorbox.counting.tracking.linker import BLINK, OTHER_CLASS, STEADY, Trail, best_pairs
from tensorbox.counting.tracking.motion import Motion
from tensorbox.counting.tracking.paths import SMOOTHING, Path
from tensorbox.counting.tracking.sightings import View

LONGEST_GAP = 2.5  # seconds between two trails that may be joined
LEAST_REST = 1.5  # seconds that an object must have stood to be awaited for longer:
PATIENCE = 10, 60.0  # so many times as long as it stood, up to so many seconds
EVIDENCE = 0.5  # seconds of a new trail that are awaited before it is joined to an old one
WORST_JOIN = -10.0  # the lowest fit of two trails that are joined
FEW_BOXES = -4.0  # added to that of a trail of one box, which may well be false; less for more
SHARP_TURN = -6.0  # the fit of a trail that begins within a step of where one has just ended
SAME_PLACE = 0.5  # the IoU with its last box at which a standing object is back, or is replaced
STANDING = 0.5  # sizes a second, below which an object may be standing
FLICKER = 0.4  # two paths are of different classes if they agree on less than this share of boxes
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

    def __init__(self, view: View, ids_given: int) -> None:
        self.ids_given = ids_given
        self.tracks = self.doubtful = 0  # that it has made, and those that may be mixed up
        self.boxes = self.strays = 0  # confident ones, and those that became part of no track
        self._view, self._frames = view, 0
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
            if not path or self._is_broken(path, trail):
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
            if path.times[-1] < due and self._is_awaited(path, decided):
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
        return (
            missed > 0
            and trail.motion.speed < STANDING
            and len(trail.classes) > 1
            and (missed > 1 or trail.box.label != path.label)
        )

    def _is_awaited(self, path: Path, time: float) -> bool:
        """Whether a path that has ended stood for long enough to be still there at `time`."""
        stood = path.leaving()[1]
        is_in_time = time - path.times[-1] <= min(PATIENCE[0] * stood, PATIENCE[1])
        return stood >= LEAST_REST and is_in_time and not path.is_replaced and self._is_real(path)

    def _join(self, until: float) -> None:
        """Decide which earlier path, if any, each path that began by `until` continues."""
        heads = [path for path in self._paths if not path.is_decided]
        if not heads or heads[0].times[0] > until:
            return
        tails = [path for path in self._paths if path.last_frame < heads[-1].first_frame]
        gains = {}
        for head in heads:  # those that began later compete, and are decided later
            if earlier := [tail for tail in tails if tail.last_frame < head.first_frame]:
                arriving = head.arriving()
                for tail in earlier:
                    if (gain := self._fit(tail, head, arriving) - WORST_JOIN) > 0:
                        gains[head, tail] = gain
        joins, joined = best_pairs(gains), set()
        for head in heads:  # in the order of time, so that chains resolve
            if head.times[0] > until:
                break
            head.is_decided = True
            if head in joins:
                head.continue_from(joins[head])
                joined.add(joins[head])
            elif head.confident >= STEADY:
                for tail in tails:
                    if tail.last_frame < head.first_frame:
                        tail.is_replaced |= tail.overlap(head) > SAME_PLACE
        self._drop(joined)

    def _drop(self, paths: set[Path]) -> None:
        self._paths = [path for path in self._paths if path not in paths]
        self._open = {trail: path for trail, path in self._open.items() if path not in paths}

    def _fit(self, tail: Path, head: Path, arriving: Motion) -> float:
        """How well a path that begins as `arriving` continues one that has ended."""
        gap, (leaving, _) = arriving.time - tail.times[-1], tail.leaving()
        speed = max(leaving.speed, arriving.speed)
        if (
            hypot(arriving.x - leaving.x, arriving.y - leaving.y)
            > (speed * gap + 5) * arriving.size
        ):
            return -inf
        fit = -inf
        if gap <= LONGEST_GAP:
            expected = leaving.at(arriving.time)
            if not self._has_left(expected):
                fit = expected.fit_of_motion(arriving)
            if head.first_frame - tail.last_frame <= 2 and self._view.holds(expected.x, expected.y):
                last = Motion.start(tail.times[-1], tail.boxes[-1])
                dx, dy, wider, higher = last.offset(head.boxes[0])
                if hypot(dx, dy) < (speed * gap + 0.2) * last.size:
                    fit = max(fit, SHARP_TURN + last.fit_of_shape(wider, higher))
        is_back = tail.overlap(head) > SAME_PLACE
        if is_back := is_back and self._is_awaited(tail, arriving.time):
            fit = max(fit, WORST_JOIN + 4 * tail.overlap(head))
        fit += FEW_BOXES / min(len(tail.boxes), len(head.boxes)) ** 1.5
        before, after = (
            Counter(box.label for box in each) for each in (tail.boxes[-15:], head.boxes[:15])
        )
        if sum(min(before[n] / before.total(), after[n] / after.total()) for n in before) < FLICKER:
            is_standing = is_back or min(leaving.speed, arriving.speed) < STANDING
            fit += (
                -inf if is_standing and min(len(tail.boxes), len(head.boxes)) > 2 else OTHER_CLASS
            )
        return fit

    def _has_left(self, motion: Motion) -> bool:
        x, y = min(max(motion.x, 0), self._view.width), min(max(motion.y, 0), self._view.height)
        return abs(motion.x - x) > motion.width / 2 or abs(motion.y - y) > motion.height / 2

    def _is_real(self, path: Path) -> bool:
        if path.id:
            return True
        frames, seconds = path.last_frame - path.first_frame + 1, path.times[-1] - path.times[0]
        if path.confident < max(2, 0.1 * min(frames, 30)):
            return False
        is_brief = seconds < 1 and path.travel() < 1
        if path.shadowed >= path.confident / 2 and (is_brief or path.confident < ECHO * frames):
            return False
        travel = path.travel()
        if travel < 1:
            return path.confident >= max(LEAST_PROOF * (frames - 1) / seconds - 1e-6, 3)
        # A few false boxes can line up by chance, but seldom from one edge to another.
        if path.crosses(self._view):
            lone = self.strays + sum(len(other.boxes) == 1 for other in self._paths)
            return path.confident >= 3 or (lone <= self.tracks / 10 and len(path.classes) == 1)
        return path.confident >= (4 if travel > frames / 2 else 3) and path.confident > frames / 4

    def _give(self, until: float) -> list[Tracks]:
        finished: list[Tracks] = []
        end = bisect_right(self._times, until)
        while self._given < end:
            stop = min(bisect_left(self._times, self._times[self._given] + 2 * _STEP), end)
            finished += self._finished(self._given, stop)
            self._given = stop
        ended = {path for path in self._paths if path.times[-1] < until}
        self.strays += sum(path.confident for path in ended if not path.id)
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
                path.id = self.ids_given = self.ids_given + 1
                self.tracks, self.doubtful = self.tracks + 1, self.doubtful + path.is_doubtful
        paths.sort(key=lambda path: path.id)

        is_present = np.zeros((stop - start, len(paths)), bool)
        values = np.zeros((*is_present.shape, 5))
        for column, path in enumerate(paths):
            first = bisect_left(times, max(path.times[0], times[start] - margin))
            last = bisect_right(times, min(path.times[-1], times[stop - 1] + margin))
            begin, end = max(first, start), min(last, stop)
            rows = slice(begin - start, end - start)
            is_present[rows, column] = True
            values[rows, column] = path.smoothed(
                np.array(times[first:last]), slice(begin - first, end - first)
            )

        columns, values = np.nonzero(is_present)[1], values[is_present]
        ids, labels = np.array([(p.id, p.label) for p in paths], int).reshape(-1, 2)[columns].T
        ends = np.cumsum(is_present.sum(axis=1)).tolist()
        return [
            Tracks(
                *self._stamps[row],
                ids[a:b],
                values[a:b, :4],
                values[a:b, 4],
                labels[a:b],
            )
            for row, a, b in zip(range(start, stop), [0, *ends], ends, strict=False)
        ]
