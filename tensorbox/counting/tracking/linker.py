"""The first pass: link each frame's boxes to those of the frames before it.

Boxes are assigned by the Hungarian method in three rounds: confident boxes to objects whose motion
is known, then weak boxes to those (as in ByteTrack), and then the rest by `leaps.py`.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from math import inf, log, log1p
from typing import TypeVar

import numpy as np
from scipy.optimize import linear_sum_assignment

from tensorbox.counting.tracking.leaps import WORST_LEAP, Leap, Leaps
from tensorbox.counting.tracking.motion import PLACE, Motion
from tensorbox.counting.tracking.sightings import Box, Sighting, View

WORST_FIT = -9.0  # of a confident box that continues a trail, in a video
WORST_WEAK_FIT = -5.0  # of a box below the threshold that does
OTHER_CLASS = -3.0  # added to the fit of a box whose class the trail has never had
MISSED = -2.0  # added to the fit of a leap for each frame that it leaves out
TURN = -2.0  # and for one that is a sharp turn
SENIORITY = 2.0  # added for a long trail, so that a flicker beside it does not take its box
BLINK = 0.3, 2  # any trail outlasts a gap of so many seconds, or so many frames
SURPRISE = 2.5  # standard deviations off, at which an object may have changed its course
JERK = 1.0  # sizes that a standing, rigid object may suddenly move in one frame
RIGID = 0.025  # the mean change in the height of such an object's box
MEMORY = 2.0  # seconds for which a long trail is awaited
STEADY = 5  # boxes that make a trail long, and its class known
VIDEO_STEP = 0.04  # the most seconds between two frames of a video

First = TypeVar("First", bound=Hashable)
Second = TypeVar("Second", bound=Hashable)


class Trail:
    """A run of boxes of one object, without long gaps."""

    def __init__(self, time: float, box: Box) -> None:
        self.motion = Motion.start(time, box)
        self.box, self.born, self.seen = box, time, time  # the last box; the first and last time
        self.length, self.misses = 1, 0  # its boxes, and the frames since the last
        self.classes = Counter([box.label])
        self._wobble = 0.0  # the sum of the changes in its whole boxes' height, as shares
        self.is_doubtful = False  # whether its second box might as well have been another

    @property
    def is_rigid(self) -> bool:
        """Whether its boxes keep their shape so well that a sudden step is no detector's error."""
        return self.length >= STEADY and self._wobble < RIGID * self.length

    def fit_of_class(self, label: int) -> float:
        if (times := self.classes.get(label, 0)) == self.length:
            return 0.0
        return max(log(times / self.length), OTHER_CLASS) if times else OTHER_CLASS

    def add(self, time: float, box: Box) -> None:
        if not (box.cut_y or self.box.cut_y):
            self._wobble += abs(box.height / self.box.height - 1)
        self.box, self.seen, self.length, self.misses = box, time, self.length + 1, 0
        self.classes[box.label] += 1


class Linker:
    """Makes trails. Only a confident box begins one."""

    def __init__(self, view: View) -> None:
        self._view, self._leaps = view, Leaps(view)
        self._trails: list[Trail] = []
        self._before = Sighting(0.0, [])

    def update(self, now: Sighting, ahead: Sequence[Sighting] = ()) -> list[Trail]:
        """Take the next frame, and return the trails that it has a box for."""
        self._trails = [t for t in self._trails if not t.misses or self._is_awaited(t, now.time)]
        taken = self._follow(now, ahead)
        if len(taken) < len(now.boxes):
            self._leap(now, ahead, taken)
        new = [Trail(now.time, box) for box in now.boxes if box.is_confident and box not in taken]
        for trail in self._trails:
            trail.misses += 1
        for box, trail in taken.items():
            trail.add(now.time, box)
        self._trails += new
        self._before = now
        return [*taken.values(), *new]

    def _is_awaited(self, trail: Trail, time: float) -> bool:
        memory = MEMORY if trail.length >= STEADY else BLINK[0]
        is_recent = trail.misses <= BLINK[1] or time - trail.seen <= memory
        return is_recent and self._view.holds(trail.motion.x, trail.motion.y)

    def _follow(self, now: Sighting, ahead: Sequence[Sighting]) -> dict[Box, Trail]:
        """The first two rounds."""
        confident: dict[tuple[Box, Trail], float] = {}
        weak: dict[tuple[Box, Trail], float] = {}
        new = [trail.box for trail in self._trails if trail.length == 1 and not trail.misses]
        seconds = now.time - self._before.time
        # The odds that a box is a newcomer's grow in proportion to the time since the last frame.
        worst = WORST_FIT + sparseness(seconds)
        for trail in self._trails:
            if trail.length > 1:
                motion = trail.motion = trail.motion.at(now.time)
                if not motion.is_in(self._view) and self._view.holds(trail.box.x, trail.box.y):
                    continue  # it has left, and must not take the box of one that is coming in
                # A fast object is never where it is expected as exactly as a slow one is.
                step = 0 if trail.misses > 1 else motion.speed * seconds
                for box in motion.candidates(now):
                    if trail.misses > BLINK[1] and any(box.iou(each) > 0.5 for each in new):
                        continue  # it is rather a newcomer's second box
                    gain = motion.fit(box) + trail.fit_of_class(box.label) + log1p(4 * step * step)
                    gain -= worst if box.is_confident else WORST_WEAK_FIT
                    if gain > 0:
                        gain += SENIORITY * (trail.length >= STEADY)
                        (confident if box.is_confident else weak)[box, trail] = gain
        taken = best_pairs(confident)
        if weak:
            busy = set(taken.values())
            taken |= best_pairs({pair: gain for pair, gain in weak.items() if pair[1] not in busy})
        self._leaps.followed = {box: trail.motion for box, trail in taken.items()}
        surprising = [box for box, trail in taken.items() if trail.motion.correct(box) > SURPRISE]
        for box in surprising if ahead else ():
            if not taken[box].misses:
                self._try_swerve(taken[box], box, [now, *ahead])
        return taken

    def _try_swerve(self, trail: Trail, box: Box, frames: list[Sighting]) -> None:
        """Begin a trail's motion anew from its last step, if the frames ahead bear that out."""
        start, time = Motion.start(trail.seen, trail.box), frames[0].time
        swerved = start.towards(time, box).at(time)
        swerved.correct(box)
        if self._leaps.has_swerved(trail.motion, swerved, box, frames):
            trail.motion = self._leaps.followed[box] = swerved

    def _is_alone(self, box: Box) -> bool:
        """Whether a box of the previous frame overlaps no other, behind which it may have gone."""
        near = self._before.near(box.x, box.y, 3 * box.size)
        return not any(other is not box and box.iou(other) for other in near)

    def _leap(self, now: Sighting, ahead: Sequence[Sighting], taken: dict[Box, Trail]) -> None:
        """The third round, for trails of one box and those that were just lost in plain view."""
        free = Sighting(now.time, [box for box in now.boxes if box not in taken])
        busy = set(taken.values())
        frames, gains = [self._before, now, *ahead], {}
        guesses: dict[tuple[Box, Trail], Leap] = {}
        for trail in self._trails:
            motion = trail.motion
            if trail.length == 1:
                start, top_speed = motion, inf if trail.misses <= BLINK[1] else 2 * PLACE.start
            elif trail in busy or trail.misses or not self._view.holds(motion.x, motion.y):
                continue
            else:
                start = Motion.start(trail.seen, trail.box)
                top_speed = 1.5 * motion.speed
                if trail.is_rigid and self._is_alone(trail.box):
                    top_speed = max(top_speed, JERK / (now.time - trail.seen))
            for leap in self._leaps.guesses(start, top_speed, free, frames):
                fit = leap.fit + trail.fit_of_class(leap.box.label) + MISSED * min(trail.misses, 2)
                fit += TURN * (trail.length > 1)
                if (gain := fit - WORST_LEAP) > 0:
                    gains[leap.box, trail], guesses[leap.box, trail] = gain, leap
        for box, trail in best_pairs(gains).items():
            leap, taken[box] = guesses[box, trail], trail
            self._leaps.take(leap, self._before, now)
            trail.motion, trail.is_doubtful = leap.motion, trail.is_doubtful or leap.is_doubtful


def sparseness(seconds: float) -> float:
    """The logarithm of the frames of a video that one step of so many seconds stands for."""
    return log(max(seconds / VIDEO_STEP, 1))


def best_pairs(gains: dict[tuple[First, Second], float]) -> dict[First, Second]:
    """The pairs, none sharing a member, whose positive `gains` add up to the most."""
    pairs = dict(gains.keys())
    if len(set(pairs.values())) == len(gains):  # no two compete
        return pairs
    wanted = Counter(each for pair in gains for each in enumerate(pair))
    pairs = {a: b for a, b in gains if wanted[0, a] == wanted[1, b] == 1}
    gains = {pair: gain for pair, gain in gains.items() if pair[0] not in pairs}
    firsts = list(dict.fromkeys(first for first, _ in gains))
    seconds = list(dict.fromkeys(second for _, second in gains))
    rows, columns = ({each: n for n, each in enumerate(side)} for side in (firsts, seconds))
    table = np.zeros((len(firsts), len(seconds)))
    for (first, second), gain in gains.items():
        table[rows[first], columns[second]] = gain
    chosen = zip(*linear_sum_assignment(table, maximize=True), strict=True)
    return pairs | {firsts[row]: seconds[column] for row, column in chosen if table[row, column]}
