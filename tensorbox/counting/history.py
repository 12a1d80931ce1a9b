"""What the report plots: counts over time and a heat map, in a fixed amount of memory."""

from collections.abc import Callable

import numpy as np

from tensorbox.media.images import Size

_BINS = 600
_HEAT_CELLS = 160  # along the frame's longer side


class Timeline:
    """The highest value of some series in each stretch of time. Stretches double as needed."""

    def __init__(self, series: int) -> None:
        self.step = 1 / 32  # seconds
        self._highest = np.full((_BINS, series), np.nan)
        self._latest: object = None

    def add(self, time: float, values: list[int]) -> None:
        while time >= _BINS * self.step:
            halved = np.fmax(self._highest[::2], self._highest[1::2])
            self._highest = np.concatenate([halved, np.full_like(halved, np.nan)])
            self.step *= 2
        place = int(time / self.step)
        if (latest := (self.step, place, values)) != self._latest:
            np.fmax(self._highest[place], values, out=self._highest[place])
            self._latest = latest

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The start [n] of each stretch that holds a frame, and its values [n, series]."""
        rows = np.flatnonzero(np.isfinite(self._highest[:, 0]))
        return rows * self.step, self._highest[rows]


class HeatMap:
    """The seconds that objects have spent in each cell of a grid over the frame.

    `points_of` gives the places [n, 2] of boxes [n, 4].
    """

    def __init__(self, size: Size, points_of: Callable[[np.ndarray], np.ndarray]) -> None:
        self._cell, self._points_of = max(size) / _HEAT_CELLS, points_of
        self._seconds = np.zeros(np.ceil(np.divide(size, self._cell)).astype(int)[::-1])
        self._waiting: list[tuple[np.ndarray, float]] = []

    def add(self, boxes: np.ndarray, seconds: float) -> None:
        """Objects stood in `boxes` [n, 4] for so many seconds."""
        self._waiting.append((boxes, seconds))
        if len(self._waiting) >= 256:  # adding up many frames costs little more than one
            self.seconds()

    def seconds(self) -> np.ndarray:
        """[rows, columns]"""
        if self._waiting:
            boxes, seconds = zip(*self._waiting, strict=True)
            cells = self._points_of(np.concatenate(boxes))[:, ::-1] / self._cell
            cells = cells.clip(0, np.subtract(self._seconds.shape, 1)).astype(int)
            np.add.at(self._seconds, tuple(cells.T), np.repeat(seconds, list(map(len, boxes))))
            self._waiting.clear()
        return self._seconds
