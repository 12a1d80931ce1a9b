"""Finding the next box of an object whose velocity is unknown, as it is new or has turned sharply.

The nearest box may be another object's, so each box within reach is tried. The step to it gives a
velocity, and the next few frames show whether anything goes on at that velocity.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import hypot, log, log1p

from tensorbox.counting.tracking.motion import PLACE, Motion
from tensorbox.counting.tracking.sightings import Box, Sighting, View

FAST = 0.4  # sizes of a step from one frame to the next
REACH = 25  # sizes: the longest step that is tried
VICINITY = 6  # sizes, or else two steps
MOST_TRIED = 12  # boxes for one object, the likeliest first
WORST_LEAP = -12.0  # the lowest fit of a step that is taken
UNUSUAL = -4.5  # added to the fit of a fast step,
USUAL = -1.0  # or this, if other objects came the same way at the same speed
BY_CHANCE = -8.0  # the fit that a box ahead would have by chance, if there were one in the vicinity
NOT_FOUND = -3.0  # for each frame ahead that has no such box
SWERVE = -5.0  # for a sudden change of course
CLAIM = 0.15  # sizes by which a known object may be further from a box ahead, and still claim it
ORPHAN = -7.0  # for each box that would have had to appear from nowhere


@dataclass(slots=True)
class Leap:
    """One guess at where an object went."""

    box: Box
    motion: Motion  # once it is there
    fit: float
    is_usual: bool
    chain: list[Box] = field(default_factory=list)  # the boxes ahead that bear it out
    is_borne_out: bool = False  # by most of the frames for which it stays in view
    is_doubtful: bool = False


class Leaps:
    """Makes guesses, and remembers the velocities of those that came true."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.followed: dict[Box, Motion] = {}  # the present frame's boxes whose objects are known
        self._flow: deque[Motion] = deque(maxlen=32)

    def guesses(
        self, start: Motion, top_speed: float, free: Sighting, frames: Sequence[Sighting]
    ) -> list[Leap]:
        """Where an object at `start` may have gone, among the `free` boxes of `frames[1]`.

        `frames` are the previous one, the present one and those ahead.
        """
        seconds, slow, tries = free.time - start.time, start.at(free.time), []
        reach = min(top_speed * seconds, REACH) * start.size
        while len(near := free.near(start.x, start.y, reach + start.size)) > 4 * MOST_TRIED:
            if (reach := reach / 2) < start.size:  # in such a crowd, a far box proves nothing
                break
        for box in near:
            dx, dy, wider, higher = start.offset(box)
            step = hypot(dx, dy)
            if step <= reach:
                tries.append((slow.fit(box), box, 0.0, 0.0, False))
            if 3 * PLACE.error * start.size < step <= reach and box.is_confident:
                vx, vy = dx / seconds, dy / seconds
                fit = start.fit_of_shape(wider / 1.2, higher / 1.2)
                fit -= log1p((0.3 * step / start.size / PLACE.error) ** 2)
                if fit + USUAL > WORST_LEAP + NOT_FOUND:
                    is_usual = self._is_usual(box, vx, vy)
                    tries.append((fit + (USUAL if is_usual else UNUSUAL), box, vx, vy, is_usual))

        best: dict[Box, Leap] = {}
        for fit, box, vx, vy, is_usual in sorted(tries, key=lambda each: -each[0])[:MOST_TRIED]:
            if fit > WORST_LEAP + (NOT_FOUND if vx or vy else -UNUSUAL):  # a slow step must be near
                motion = start.going(vx, vy).at(free.time)
                motion.correct(box)
                leap = self._tried(Leap(box, motion, fit, is_usual), frames[1:])
                if leap.fit > (best[box].fit if box in best else WORST_LEAP):
                    best[box] = leap
        if len(rivals := [leap for leap in best.values() if leap.is_borne_out]) > 1:
            self._weigh(rivals, frames)
        return list(best.values())

    def take(self, leap: Leap, before: Sighting, now: Sighting) -> None:
        """Note that a guess was chosen, and whether a like object is within a step or so of it."""
        box, step = leap.box, leap.motion.speed * (now.time - before.time)
        if step > FAST and leap.is_borne_out:
            self._flow.append(leap.motion)
            near = now.near(box.x, box.y, 1.4 * step * box.size)
            leap.is_doubtful |= any(_is_in_file(other, leap) for other in near)

    def _is_usual(self, box: Box, vx: float, vy: float) -> bool:
        return any(
            hypot(vx - other.vx, vy - other.vy) < 0.25 * hypot(vx, vy)
            and hypot(box.x - other.x, box.y - other.y) < REACH * other.size / 2
            for other in self._flow
        )

    def has_swerved(
        self, steady: Motion, swerved: Motion, box: Box, frames: Sequence[Sighting]
    ) -> bool:
        """Whether the frames ahead show a surprising box to be no error, but a new course."""
        old, new = (self._tried(Leap(box, each, 0.0, False), frames) for each in (steady, swerved))
        return new.is_borne_out and new.fit + SWERVE > old.fit

    def _tried(self, leap: Leap, frames: Sequence[Sighting]) -> Leap:
        """Follow a guess from the present frame through those ahead, and add what they say."""
        (now, *ahead), motion, gains = frames, leap.motion, []
        radius = max(VICINITY, 2 * motion.speed * (frames[-1].time - now.time) / max(len(ahead), 1))
        neighbours = len(now.near(motion.x, motion.y, radius * motion.size)) or 1
        chance = BY_CHANCE + log(neighbours * (VICINITY / radius) ** 2)
        for sighting in ahead:
            motion = motion.at(sighting.time)
            fits = [(motion.fit(box), box) for box in motion.candidates(sighting)]
            fit, box = max(fits, key=lambda each: each[0], default=(chance, None))
            if box and fit > chance and not self._is_claimed(box, motion, leap, now):
                gains.append(fit - chance)
                leap.chain.append(box)
                motion.correct(box)
            elif self._view.holds(motion.x, motion.y):
                gains.append(NOT_FOUND)
        if gains:  # frames for which it is out of view count half as much as the others
            leap.fit += sum(gains) * (len(ahead) / len(gains) + 1) / 2
            leap.is_borne_out = len(leap.chain) > 0.6 * len(gains)
        return leap

    def _is_claimed(self, box: Box, motion: Motion, leap: Leap, now: Sighting) -> bool:
        """Whether a box ahead is rather that of a known object than that of the guess."""
        miss = hypot(box.x - motion.x, box.y - motion.y) + CLAIM * box.size
        for other in now.near(box.x, box.y, 2 * box.size):
            if other is not leap.box and (known := self.followed.get(other)):
                seconds = motion.time - known.time
                x, y = known.x + known.vx * seconds, known.y + known.vy * seconds
                if hypot(box.x - x, box.y - y) < miss:
                    return True
        return False

    def _weigh(self, rivals: list[Leap], frames: Sequence[Sighting]) -> None:
        """In a regular stream of like objects, several velocities are borne out.

        The true one also says where the boxes of the others came from.
        """
        boxes = {
            (number, box) for leap in rivals for number, box in enumerate([leap.box, *leap.chain])
        }
        orphans = [
            sum(self._is_orphan(box, leap.motion, *frames[n : n + 2]) for n, box in boxes)
            for leap in rivals
        ]
        fewest, is_any_usual = min(orphans), any(leap.is_usual for leap in rivals)
        for leap, number in zip(rivals, orphans, strict=True):
            leap.fit += ORPHAN * (number - fewest + 3 * (is_any_usual > leap.is_usual))
            speed = leap.motion.speed
            leap.is_doubtful = speed * (frames[1].time - frames[0].time) > FAST / 2 and any(
                theirs <= number
                and other.motion.speed < 2.5 * speed
                and _is_in_file(other.box, leap)
                for other, theirs in zip(rivals, orphans, strict=True)
            )

    def _is_orphan(self, box: Box, motion: Motion, before: Sighting, then: Sighting) -> bool:
        seconds = then.time - before.time
        x, y = box.x - motion.vx * seconds, box.y - motion.vy * seconds
        return self._view.holds(x, y) and not before.near(x, y, 0.4 * box.size)


def _is_in_file(other: Box, leap: Leap) -> bool:
    """Whether another box of its class lies on the line along which an object moves."""
    box, motion = leap.box, leap.motion
    aside = abs((other.x - box.x) * motion.vy - (other.y - box.y) * motion.vx)
    is_on_line = aside < hypot(motion.vx, motion.vy) * box.size / 2
    return is_on_line and other.label == box.label and not box.iou(other)
