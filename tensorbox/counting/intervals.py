"""Counts by intervals of the clock, and the movements of tracks from line to line."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from tensorbox.counting.clock import Clock
from tensorbox.counting.counter import Event
from tensorbox.counting.regions import DIRECTIONS, Regions

_USUAL_LENGTHS = 1, 2, 5, 10, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 86400
_TRACKS_REMEMBERED = 10_000


class Span(NamedTuple):
    """An interval, in seconds since the start of the recording."""

    place: int
    start: float
    end: float
    observed: float


def seconds_observed(
    edges: Sequence[float] | np.ndarray, stretches: Sequence[tuple[float, float]]
) -> np.ndarray:
    """How much of the `stretches`, which are in order, lies between each of n `edges`: [n - 1]."""
    times = np.ravel(stretches)
    so_far = np.repeat(np.cumsum([0, *(end - start for start, end in stretches)]), 2)[1:-1]
    return np.diff(np.interp(edges, times, so_far))


class Intervals:
    """Without a length `every`, it takes one that gives a chart of the recording some 30 bars."""

    def __init__(
        self,
        regions: Regions,
        classes: Sequence[str],
        clock: Clock,
        every: float | None,
        duration: float | None,
    ) -> None:
        span = duration or 6 * 3600
        days = 86400 * math.ceil(span / 86400 / 30)
        self.length = every or next((n for n in _USUAL_LENGTHS if span <= 30 * n), days)
        self.counts = Counter[tuple[int, str, str, str]]()  # by interval, region, kind and class
        self.movements = Counter[tuple[int, str, str, str]]()  # by interval, two lines and class
        self._clock, self._phase = clock, clock.phase(self.length)
        self._names, self._classes = regions.words, classes
        self._routes = list(permutations([line.name for line in regions.lines], 2))
        # For each recent track, the interval in which it first crossed each line, and its routes.
        self._passed: dict[int | None, tuple[dict[str, int], set[tuple[str, str]]]] = {}

    def place_of(self, time: float) -> int:
        return math.floor((time + self._phase) / self.length + 1e-9)

    def add(self, time: float, event: Event) -> None:
        place = self.place_of(time)
        self.counts[place, event.name, event.kind, event.class_name] += 1
        if event.kind in DIRECTIONS:
            lines, routes = self._passed.setdefault(event.track, ({}, set()))
            for name, then in lines.items():
                if name != event.name and (name, event.name) not in routes:
                    routes.add((name, event.name))
                    self.movements[then, name, event.name, event.class_name] += 1
            lines.setdefault(event.name, place)
            if len(self._passed) > _TRACKS_REMEMBERED:
                del self._passed[next(iter(self._passed))]

    def spans(self, stretches: Sequence[tuple[float, float]], last: float) -> list[Span]:
        """Each interval up to the frame at `last`. The `stretches` of time were observed."""
        edges = np.arange(self.place_of(last) + 2) * self.length - self._phase
        columns = edges[:-1], edges[1:], seconds_observed(edges, stretches).round(3)
        return [Span(place, *row) for place, row in enumerate(np.column_stack(columns).tolist())]

    def rows(self, spans: Sequence[Span]) -> Iterator[list[object]]:
        """`intervals.csv`."""
        yield ["start", "end", "seconds_observed", "name", "event", "class", "count"]
        for place, start, end, observed in spans:
            when = self._clock.exact(start), self._clock.exact(end), Clock().exact(observed)
            for ((name, kind), word), label in product(self._names.items(), self._classes):
                yield [*when, name, word, label, self.counts[place, name, kind, label]]

    def movement_rows(self, spans: Sequence[Span], end: float | None) -> Iterator[list[object]]:
        """`movements.csv`, by intervals or, given its `end`, for the recording as one.

        A movement belongs to the interval of its first crossing.
        """
        yield ["start", "end", "from", "to", "class", "count"]
        for group in ([span] for span in spans) if end is None else [spans]:
            times = (group[0].start, group[0].end) if end is None else (0, end)
            when = list(map(self._clock.exact, times))
            for route, label in product(self._routes, self._classes):
                total = sum(self.movements[span.place, *route, label] for span in group)
                yield [*when, *route, label, total]

    def routes(self) -> list[dict[str, object]]:
        """The tracks that went from each line to each other, in all."""
        totals = Counter[tuple[str, ...]]()
        for key, number in self.movements.items():
            totals[key[1:3]] += number
        return [{"from": a, "to": b, "count": totals[a, b]} for a, b in self._routes]
