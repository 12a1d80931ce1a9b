"""What the report plots: counts over time and a heat map, in a fixed amount of memory."""

import numpy as np

from tensorbox.media.images import Size

_BINS = 600
_HEAT_CELLS = 160  # along the frame's longer side


class Timeline:
    """The highest value of some series in each stretch of time. Stretches double as needed."""

    def __init__(self, series: int) -> None:
        self.step = 1 / 32  # seconds
        self._highest = np.full((_BINS, series), np.nan)

    def add(self, time: float, values: list[int]) -> None:
        while time >= _BINS * self.step:
            halved = np.fmax(self._highest[::2], self._highest[1::2])
            self._highest = np.concatenate([halved, np.full_like(halved, np.nan)])
            self.step *= 2
        row = self._highest[int(time / self.step)]
        np.fmax(row, values, out=row)

    def samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The start [n] of each stretch that holds a frame, and its values [n, series]."""
        rows = np.flatnonzero(np.isfinite(self._highest[:, 0]))
        return rows * self.step, self._highest[rows]


class HeatMap:
    """The seconds that objects have spent in each cell of a grid over the frame."""

    def __init__(self, size: Size) -> None:
        self._cell = max(size) / _HEAT_CELLS
        self._seconds = np.zeros(np.ceil(np.divide(size, self._cell)).astype(int)[::-1])
        self._waiting: list[tuple[np.ndarray, float]] = []

    def add(self, points: np.ndarray, seconds: float) -> None:
        """Objects stood at `points` [n, 2] for so many seconds."""
        self._waiting.append((points, seconds))
        if len(self._waiting) >= 256:  # adding up many frames costs little more than one
            self.seconds()

    def seconds(self) -> np.ndarray:
        """[rows, columns]"""
        if self._waiting:
            points, seconds = zip(*self._waiting, strict=True)
            cells = np.concatenate(points)[:, ::-1] / self._cell
            cells = cells.clip(0, np.subtract(self._seconds.shape, 1)).astype(int)
            np.add.at(self._seconds, tuple(cells.T), np.repeat(seconds, list(map(len, points))))
            self._waiting.clear()
        return self._seconds
