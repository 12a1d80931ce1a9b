"""How a box moves: a Kalman filter that needs no setting for the frame rate or the resolution.

Errors are measured in sizes of the box. An object is taken to move steadily through space, so a box
that grows also speeds up. The filter says how well a box *fits*: a log-likelihood that is 0 for a
box exactly where a certain filter expects it, and lower the further off or the less certain it is.
"""

from dataclasses import dataclass, replace
from math import exp, hypot, log, log1p, sqrt
from typing import NamedTuple

from tensorbox.counting.tracking.sightings import Box, Sighting, View


class Noise(NamedTuple):
    """The standard deviations of one part of the filter."""

    error: float  # of a detector's box
    wander: float  # what a second adds to the value, as when the camera shakes
    push: float  # what a second adds to the velocity
    turning: float  # what each size travelled adds to the velocity, as a share of the speed
    start: float  # of the velocity of an object that was seen once


PLACE = Noise(0.065, 0.12, 0.22, 0.16, 1.5)  # of the centre, in sizes
SCALE = Noise(0.085, 0.05, 0.02, 0.02, 0.4)  # of the logarithm of the size
STRAIGHT = 2.0  # sizes of one step, beyond which it adds no more turning
ASPECT_ERROR = 0.25  # of the logarithm of width over height
WIDTH_SHARE = 0.3  # in the size that growth is read from: a width changes more with the pose
SAME_SHAPE = 0.15  # the most by which the logarithm of a side is off in a sound box
OUTLIER = 2.0  # standard deviations beyond which a box pulls no harder (Huber's rule)
TAIL = 4  # errors follow Student's t with these degrees of freedom: some boxes are far off

Spread = tuple[float, float, float]  # the variance of a value, the covariance, the velocity's


@dataclass(slots=True)
class Motion:
    """What is believed about one object at one time."""

    time: float
    x: float
    y: float
    width: float
    height: float
    size: float
    cut_x: int  # as for its last box
    cut_y: int
    vx: float  # pixels a second
    vy: float
    growth: float  # of the logarithm of the size, a second
    place: Spread
    scale: Spread

    @classmethod
    def start(cls, time: float, box: Box) -> "Motion":
        """The belief about a box that was seen once."""
        place, scale = ((each.error**2, 0.0, each.start**2) for each in (PLACE, SCALE))
        shape = box.x, box.y, box.width, box.height, box.size, box.cut_x, box.cut_y
        return cls(time, *shape, 0.0, 0.0, 0.0, place, scale)

    def going(self, vx: float, vy: float) -> "Motion":
        """A `start` with a rough guess at the velocity."""
        speed = hypot(vx, vy) / self.size
        place = PLACE.error**2, 0.0, PLACE.start**2 + (0.3 * speed) ** 2
        scale = SCALE.error**2, 0.0, SCALE.start**2 + (0.1 * speed) ** 2
        return replace(self, vx=vx, vy=vy, place=place, scale=scale)

    def towards(self, time: float, box: Box) -> "Motion":
        """A `start` whose guess is the velocity that takes it to a box at a later time."""
        dx, dy, _, _ = self.offset(box)
        return self.going(dx / (time - self.time), dy / (time - self.time))

    @property
    def speed(self) -> float:
        """In sizes a second."""
        return hypot(self.vx, self.vy) / self.size

    def is_in(self, view: View) -> bool:
        """Whether any of the box is."""
        return view.holds(self.x, self.y, self.width / 2, self.height / 2)

    def at(self, time: float) -> "Motion":
        """The belief at a later time."""
        seconds, speed = time - self.time, hypot(self.vx, self.vy) / self.size
        nearness = 1 - self.growth * seconds  # its distance changes steadily
        zoom = 1 / nearness if 0.5 < nearness < 2 else 2.0 if nearness < 1 else 0.5
        turns = speed * speed * min(speed * seconds, STRAIGHT)
        return Motion(
            time,
            self.x + self.vx * seconds * zoom,
            self.y + self.vy * seconds * zoom,
            self.width * zoom,
            self.height * zoom,
            self.size * zoom,
            self.cut_x,
            self.cut_y,
            self.vx * zoom * zoom,
            self.vy * zoom * zoom,
            self.growth * zoom,
            _widened(self.place, PLACE, turns, seconds),
            _widened(self.scale, SCALE, turns, seconds),
        )

    def offset(self, box: "Box | Motion") -> tuple[float, float, float, float]:
        """How far a box is off: x and y in pixels, and the logarithms of its width and height.

        Where the frame's edge cuts either of the two, only their visible sides are compared.
        """
        dx, dy = box.x - self.x, box.y - self.y
        wider, higher = log(box.width / self.width), log(box.height / self.height)
        if cut := box.cut_x or self.cut_x:
            dx -= cut * (box.width - self.width) / 2
            wider = 0.0 if (self.cut_x if wider > 0 else box.cut_x) else wider
        if cut := box.cut_y or self.cut_y:
            dy -= cut * (box.height - self.height) / 2
            higher = 0.0 if (self.cut_y if higher > 0 else box.cut_y) else higher
        return dx, dy, wider, higher

    def fit(self, box: Box) -> float:
        dx, dy, wider, higher = self.offset(box)
        error = PLACE.error * PLACE.error
        spread = 1 + self.place[0] / error
        distance = (dx * dx + dy * dy) / (self.size * self.size * spread * error)
        return self.fit_of_shape(wider, higher) - _misfit(distance, 2) - log(spread)

    def fit_of_shape(self, wider: float, higher: float) -> float:
        error = SCALE.error * SCALE.error
        spread = 1 + self.scale[0] / error
        larger, flatter = higher + WIDTH_SHARE * (wider - higher), (wider - higher) / ASPECT_ERROR
        return -_misfit(larger * larger / (spread * error) + flatter * flatter, 2) - log(spread) / 2

    def candidates(self, sighting: Sighting) -> list[Box]:
        """The boxes that are near enough to be worth a `fit`."""
        reach = 6 * self.size * sqrt(self.place[0] + PLACE.error * PLACE.error)
        if self.cut_x or self.cut_y:
            reach += 2 * self.size
        return sighting.near(self.x, self.y, reach + max(self.width, self.height) / 4)

    def correct(self, box: Box) -> float:
        """Take in the box that the object was seen as, at this belief's time.

        Returns by how many standard deviations its place was off, or 0 if its shape was off too.
        """
        dx, dy, wider, higher = self.offset(box)
        miss = hypot(dx, dy) / self.size
        surprise = miss / sqrt(self.place[0] + PLACE.error * PLACE.error)
        gain, rate, self.place = _narrowed(self.place, PLACE, miss)
        self.x, self.y = self.x + gain * dx, self.y + gain * dy
        self.vx, self.vy = self.vx + rate * dx, self.vy + rate * dy

        larger = higher + WIDTH_SHARE * (wider - higher)
        gain, rate, self.scale = _narrowed(self.scale, SCALE, abs(larger))
        self.growth += rate * larger
        width = self.width * exp(gain * wider)
        height = self.height * exp(gain * higher)
        if cut := box.cut_x or self.cut_x:  # its visible side stays where it is
            width, self.x = box.width, self.x + cut * (box.width - self.width) / 2
        if cut := box.cut_y or self.cut_y:
            height, self.y = box.height, self.y + cut * (box.height - self.height) / 2
        self.width, self.height, self.cut_x, self.cut_y = width, height, box.cut_x, box.cut_y
        self.size = box.size if box.cut_x or box.cut_y else sqrt(width * height)
        return surprise if abs(wider) < SAME_SHAPE > abs(higher) else 0.0

    def turned_back(self) -> "Motion":
        """The same belief with time running the other way."""
        (a, b, c), (d, e, f) = self.place, self.scale
        shape = self.x, self.y, self.width, self.height, self.size, self.cut_x, self.cut_y
        return Motion(-self.time, *shape, -self.vx, -self.vy, -self.growth, (a, -b, c), (d, -e, f))

    def fit_of_motion(self, other: "Motion") -> float:
        """How well another belief about the same time fits this one, in place and in velocity."""
        dx, dy, wider, higher = self.offset(other)
        ux, uy = other.vx - self.vx, other.vy - self.vy
        a, b, c = (mine + theirs for mine, theirs in zip(self.place, other.place, strict=True))
        a += PLACE.error**2
        determinant = a * c - b * b  # of the covariance matrix [[a, b], [b, c]]
        distance = c * (dx * dx + dy * dy) - 2 * b * (dx * ux + dy * uy) + a * (ux * ux + uy * uy)
        distance /= determinant * self.size * other.size
        # A matching velocity is evidence, since an unrelated object might have had any.
        by_chance = PLACE.start**2 + other.place[2] + other.speed**2
        spread = determinant / (PLACE.error**2 * by_chance)
        return self.fit_of_shape(wider, higher) - _misfit(distance, 4) - log(spread)


def _widened(spread: Spread, noise: Noise, turns: float, seconds: float) -> Spread:
    value, both, velocity = spread
    _, wander, push, turning, _ = noise
    push = push * push * seconds + turning * turning * turns
    drift = velocity * seconds
    value += (2 * both + drift + push * seconds / 3 + wander * wander) * seconds
    return value, both + drift + push * seconds / 2, velocity + push


def _narrowed(spread: Spread, noise: Noise, surprise: float) -> tuple[float, float, Spread]:
    """The gains for the value and for the velocity, and the spread after a measurement."""
    value, both, velocity = spread
    total = value + noise.error * noise.error
    if surprise > OUTLIER * (deviation := sqrt(total)):
        total = surprise * deviation / OUTLIER
    gain, rate = value / total, both / total
    return gain, rate, (value * (1 - gain), both * (1 - gain), velocity - rate * both)


def _misfit(distance: float, dimensions: int) -> float:
    """From a squared Mahalanobis distance to what it takes off a fit."""
    return (TAIL + dimensions) / 2 * log1p(distance / TAIL)
