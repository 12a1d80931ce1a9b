"""Seeded scenes whose true counts are known, for the tracker's tests and its benchmark.

A scene is a list of things, each with a smooth route. The truth is read off the routes at a
thousand moments a second, by rules that share no code with the counter.
"""

from collections import Counter as Tally
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensorbox.counting.counter import Counter
from tensorbox.counting.regions import Line, Regions, Zone
from tensorbox.counting.tracking import Tracker
from tensorbox.inference import Detections

SIZE = 640, 480
CLASSES = "a", "b", "c"
THRESHOLD = 0.4

Random = np.random.Generator
Route = Callable[[np.ndarray], tuple[Any, Any, Any]]  # from its age to x, y and its magnification


@dataclass(frozen=True)
class Thing:
    start: float
    seconds: float
    route: Route
    shape: tuple[float, float]
    label: int = 0
    score: float = 0.9
    hidden: tuple[float, float] = (0, 0)  # the ages between which it has no box

    def boxes(self, ages: np.ndarray) -> np.ndarray:
        x, y, zoom, _ = np.broadcast_arrays(*self.route(ages), ages)
        across, down = self.shape[0] * zoom / 2, self.shape[1] * zoom / 2
        return np.column_stack([x - across, y - down, x + across, y + down])


@dataclass(frozen=True)
class Flaws:
    """Of the detector."""

    jitter: float = 0.01  # the standard deviation of each side, in sizes
    missed: float = 0.0  # the share of the boxes
    false: float = 0.0  # boxes a frame
    mistaken: float = 0.0  # the share of the boxes that have another class


@dataclass(frozen=True)
class Scene:
    things: list[Thing]
    rate: float
    xs: tuple[float, ...] = ()  # of upright lines
    ys: tuple[float, ...] = ()  # of level ones
    zones: list[tuple[float, float, float, float]] = field(default_factory=list)  # by their corners

    def frames(self, flaws: Flaws, random: Random) -> Iterator[tuple[float, Detections]]:
        """Each frame's time and boxes, which are cut off at its edges."""
        times = np.arange(0, max(one.start + one.seconds for one in self.things) + 1, 1 / self.rate)
        parts = []
        for one in self.things:
            ages = times - one.start
            is_hidden = (one.hidden[0] < ages) & (ages < one.hidden[1])
            numbers = np.flatnonzero((ages >= 0) & (ages <= one.seconds) & ~is_hidden)
            rest = np.tile([one.score, one.label], (len(numbers), 1))
            parts.append(np.column_stack([numbers, one.boxes(ages[numbers]), rest]))
        rows = np.concatenate(parts)
        false = rows[random.integers(0, len(rows), round(flaws.false * len(times)))]
        false[:, 0] = random.integers(0, len(times), len(false))
        false[:, 1:5] += np.tile(random.uniform(0, SIZE, (len(false), 2)) - false[:, 1:3], 2)
        false[:, 5] = random.uniform(0.2, 0.7, len(false))
        rows = np.concatenate([rows[random.random(len(rows)) >= flaws.missed], false])

        sizes = np.sqrt(np.prod(rows[:, 3:5] - rows[:, 1:3], axis=1, keepdims=True))
        rows[:, 1:5] += flaws.jitter * sizes * random.normal(size=(len(rows), 4))
        rows[:, 1:5] = rows[:, 1:5].clip(0, SIZE * 2)
        rows[:, 6] = (rows[:, 6] + (random.random(len(rows)) < flaws.mistaken)) % len(CLASSES)
        rows = rows[(rows[:, 3:5] - rows[:, 1:3]).min(axis=1) >= 4]
        rows = rows[np.lexsort([-rows[:, 5], rows[:, 0]])]
        frames = np.split(rows, np.searchsorted(rows[:, 0], np.arange(1, len(times))))
        for time, each in zip(times.tolist(), frames, strict=True):
            yield time, Detections(each[:, 1:5], each[:, 5], each[:, 6].astype(int), CLASSES)

    def regions(self) -> Regions:
        lines = [Line(f"x{x:g}", np.array([[x, 0], [x, SIZE[1]]])) for x in self.xs]
        lines += [Line(f"y{y:g}", np.array([[SIZE[0], y], [0, y]])) for y in self.ys]
        zones = [
            Zone(f"zone{n}", np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]))
            for n, (x1, y1, x2, y2) in enumerate(self.zones)
        ]
        return Regions(tuple(lines), tuple(zones))

    def truth(self) -> Tally[tuple[str, str, str]]:
        """The crossings and entries, by line or zone, kind and class."""
        counts = Tally[tuple[str, str, str]]()
        for one in self.things:
            boxes, name = one.boxes(np.arange(0, one.seconds, 0.001)), CLASSES[one.label]
            x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
            for axis, values, places in ("x", x, self.xs), ("y", y, self.ys):
                for place in places:
                    steps = np.diff((values > place).astype(int))
                    counts[f"{axis}{place:g}", "forward", name] += int((steps > 0).sum())
                    counts[f"{axis}{place:g}", "backward", name] += int((steps < 0).sum())
            for n, (x1, y1, x2, y2) in enumerate(self.zones):
                is_inside = (x1 < x) & (x < x2) & (y1 < y) & (y < y2)
                counts[f"zone{n}", "enter", name] += int(
                    (np.diff(is_inside * 1, prepend=0) > 0).sum()
                )
        return +counts

    def counted(self, flaws: Flaws, random: Random) -> tuple[Tally[tuple[str, str, str]], Tracker]:
        """What `truth` gives, by the tracker and the counter, and the tracker afterwards."""
        tracker, counter = Tracker(THRESHOLD, SIZE), Counter(self.regions(), CLASSES, SIZE)
        frames = enumerate(self.frames(flaws, random))
        tracks = [each for number, frame in frames for each in tracker.add(number, *frame)]
        events = [event for each in tracks + tracker.finish() for event in counter.update(each)]
        return Tally((e.name, e.kind, e.class_name) for e in events if e.kind != "leave"), tracker


def _between(random: Random, low: float, high: float) -> float:
    """Any factor in the range is as likely as another."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def across(start: float, y: float, speed: float, shape: tuple[float, float], **more: Any) -> Thing:
    """From beyond one side of the frame to beyond the other."""
    x = -shape[0] if speed > 0 else SIZE[0] + shape[0]
    seconds = (SIZE[0] + 2 * shape[0]) / abs(speed)
    return Thing(start, seconds, lambda t: (x + speed * t, y, 1), shape, **more)


def _through(
    start: float, stops: Sequence[tuple[float, float, float]], *rest: Any, **more: Any
) -> Thing:
    """In straight lines through `stops`, each an age, x and y."""
    ages, xs, ys = zip(*stops, strict=True)
    return Thing(
        start,
        ages[-1],
        lambda t: (np.interp(t, ages, xs), np.interp(t, ages, ys), 1),
        *rest,
        **more,
    )


def road(random: Random) -> Scene:
    """Four lanes, two each way, at up to three lengths a frame."""
    rate, length = _between(random, 2, 60), _between(random, 25, 110)
    step, things = min(length * _between(random, 0.1, 3), 140), []
    for lane, way in enumerate([1, 1, -1, -1]):
        speed, start = way * step * rate * random.uniform(0.8, 1.1), 0.3
        for _ in range(5):
            start += (2 * max(length, step) + random.exponential(250)) / abs(speed)
            shape = length * random.uniform(0.85, 1.2), length / 2
            y = 240 + (lane - 1.5 + random.uniform(-0.1, 0.1)) * 0.8 * length
            things.append(across(start, y, speed, shape, label=random.integers(2)))
    return Scene(things, rate, xs=(8, 320, 630), zones=[(400, 0, 412, 480)])


def chute(random: Random) -> Scene:
    """Like things fall, ever faster, at an angle and several at a time."""
    rate, size = _between(random, 30, 240), _between(random, 14, 45)
    seconds = random.uniform(7, 25) / rate  # for the whole fall
    share, things = random.uniform(0, 0.8), []  # of the fall that is due to gravity
    for start in 0.1 + np.cumsum(random.uniform(0.2, 1.2, 20)) * seconds:
        x, drift = random.uniform(120, 520), random.uniform(-60, 60)

        def route(t: np.ndarray, x: float = x, drift: float = drift) -> tuple[Any, Any, Any]:
            done = t / seconds
            return x + drift * done, (480 + 2 * size) * done * (1 - share + share * done) - size, 1

        things.append(Thing(start, seconds, route, (size, size)))
    return Scene(things, rate, ys=(10, 240, 470))


def belt(random: Random, steps: tuple[float, float] = (0.05, 0.45)) -> Scene:
    """Like things in single file, which move some share of their spacing in a frame."""
    rate, size = _between(random, 5, 60), _between(random, 20, 60)
    spacing = size * random.uniform(1.1, 2.2)
    speed, unevenness = spacing * random.uniform(*steps) * rate, random.choice([0, 0.1, 0.5])
    starts = 0.5 + np.cumsum(1 + unevenness * random.random(25)) * spacing / speed
    return Scene([across(start, 240, speed, (size, size)) for start in starts], rate, xs=(320,))


def plaza(random: Random) -> Scene:
    """People on curved ways that meet, some of them in close pairs, and each hidden for a while."""
    rate, width, things = _between(random, 5, 30), _between(random, 20, 45), []
    for start in random.uniform(0.2, 15, 12):
        speed = random.choice([-1, 1]) * width * random.uniform(1.5, 3.5)
        hidden = random.uniform(2, 4) + np.array([0, random.uniform(0, 1.5)])
        one = across(start, random.uniform(120, 360), speed, (width, 2.5 * width), hidden=hidden)
        sway, period = random.uniform(-50, 50), random.uniform(1.5, 3)
        for dx, score in [(0, 0.9), (random.uniform(0.25, 0.6) * width, 0.55)][
            : random.choice([1, 1, 2])
        ]:

            def route(t: np.ndarray, of: Any = (one, dx, sway, period)) -> tuple[Any, Any, Any]:
                x, y, _ = of[0].route(t)
                return x + of[1], y + of[2] * np.sin(t / of[3]), 1

            things.append(replace(one, route=route, score=score))
    return Scene(things, rate, xs=(160, 320, 480), zones=[(220, 0, 420, 480)])


def riders(random: Random) -> Scene:
    """Things of one class that ride on those of another."""
    rate, size, things = _between(random, 5, 30), _between(random, 40, 90), []
    for start in np.cumsum(random.uniform(1, 3, 8)):
        speed, y = size * random.uniform(2, 6), random.uniform(150, 330)
        things.append(across(start, y - size * random.uniform(0.1, 0.4), speed, (size, 1.4 * size)))
        things.append(across(start, y, speed, (size, 1.2 * size), label=1, score=0.5))
    return Scene(things, rate, xs=(320,))


def station(random: Random) -> Scene:
    """Things of changing classes are put down on one spot, and taken away."""
    rate, things, start = _between(random, 8, 30), [], 0.5
    for number in range(8):
        seconds = random.uniform(1.2, 5)
        things.append(Thing(start, seconds, lambda t: (320, 250, 1), (60, 120), number % 2))
        start += seconds + random.uniform(0.3, 3)
    return Scene(things, rate, zones=[(200, 150, 440, 350)])


def car_park(random: Random) -> Scene:
    """Cars park close to the next bay, are hidden for up to half a minute, and drive off."""
    rate, things = _between(random, 3, 15), []
    for bay in range(4):
        start, x = random.uniform(0.2, 5), 150 * bay + 20 + random.uniform(12, 75)
        for _ in range(2):
            hidden = 3 + random.uniform(4, 10) + np.array([0, random.uniform(3, 30)])
            end = hidden[1] + random.uniform(2, 5)
            stops = [(0, x, 560), (3, x, 200), (end, x, 200), (end + 3, x, 560)]
            things.append(_through(start, stops, (70, 130), hidden=hidden))
            start += end + random.uniform(4, 8)
    zones = [(150 * bay + 20.0, 100.0, 150 * bay + 170.0, 300.0) for bay in range(4)]
    return Scene(things, rate, ys=(400,), zones=zones)


def highway(random: Random) -> Scene:
    """Seen from a bridge: cars grow and speed up as they come, and shrink as they go."""
    rate, things = _between(random, 6, 30), []
    for side in -5.0, -1.7, 1.7, 5.0:
        speed = random.uniform(15, 30)  # metres a second, between 70 and 7 metres away
        for start in np.cumsum(random.uniform(1.2, 4, 5)):

            def route(
                t: np.ndarray, side: float = side, speed: float = speed
            ) -> tuple[Any, Any, Any]:
                zoom = 700 / (70 - speed * t if side < 0 else 7 + speed * t)
                return 320 + side * zoom, 20 + 6 * zoom, zoom

            things.append(Thing(start, 63 / speed, route, (1.8, 1.5)))
    return Scene(things, rate, ys=(150, 300))


def junction(random: Random) -> Scene:
    """Things come from the left, may wait, and go on, turn a corner or bounce back."""
    rate, size, things, start = _between(random, 5, 30), _between(random, 25, 60), [], 0.2
    for _ in range(10):
        leg, x, y = (
            380 / (size * rate * _between(random, 0.1, 1)),
            *random.uniform((280, 200), (360, 280)),
        )
        wait = random.choice([0, random.uniform(0.5, 3)])
        end = [(700, y), (x, -60), (x, 540), (-60, y)][random.integers(4)]
        stops = [(0, -60, y), (leg, x, y), (leg + wait, x, y), (2 * leg + wait, *end)]
        things.append(_through(start, stops, (size, size)))
        start += leg + wait + random.uniform(0.3, 1) * leg
    return Scene(things, rate, xs=(120, 520), ys=(80, 400))


def stop_and_go(random: Random) -> Scene:
    """A belt that jerks on by one place, and then rests."""
    spacing, jerk = random.uniform(70, 110), random.uniform(0.3, 0.6)
    stops = [(1.2 * n + rest, spacing * n - 60, 240) for n in range(14) for rest in (0, 1.2 - jerk)]
    things = [_through(1.2 * n, stops, (50, 50)) for n in range(8)]
    return Scene(things, _between(random, 10, 30), xs=(3.5 * spacing - 60,))


def shots(random: Random) -> Scene:
    """Small things fly from one spot to another within the view, at up to ten sizes a frame."""
    rate, size = _between(random, 30, 120), _between(random, 8, 20)
    seconds = max(500 / size / _between(random, 1, 10), 5) / rate
    starts = np.cumsum(random.uniform(0.5, 3, 12)) * seconds
    stops = [(0.0, 70.0, 300.0), (seconds, 570.0, random.uniform(100, 400))]
    return Scene([_through(start, stops, (size, size)) for start in starts], rate, xs=(320,))


def blur(random: Random) -> Scene:
    """A belt that is beyond any tracker, or nearly: its things move further than they are apart."""
    return belt(random, (0.7, 1.6))


KINDS = road, chute, belt, plaza, riders, station, car_park, highway, junction, stop_and_go, shots
FLAWED = Flaws(jitter=0.04, missed=0.1, false=0.2, mistaken=0.1)
