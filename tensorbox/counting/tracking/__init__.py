"""From each frame's boxes to tracks."""

from collections.abc import Sequence

import numpy as np

from tensorbox.counting import tracker
from tensorbox.counting.refiner import Refiner, Tracks
from tensorbox.counting.threshold import choose_threshold
from tensorbox.counting.tracker import WEAK_SHARE
from tensorbox.inference.detections import Detections
from tensorbox.media.images import Size

__all__ = ["WEAK_SHARE", "Tracker", "Tracks", "choose_threshold"]


class Tracker:
    """Takes frames in order, and gives them back with their tracks, in order and a little later."""

    def __init__(
        self, threshold: float | Sequence[float], size: Size | None, ids_given: int = 0
    ) -> None:
        lowest = float(np.min(threshold))
        self._linker, self._refiner = tracker.Tracker(lowest), Refiner(lowest)
        self._refiner.ids_given = ids_given

    @property
    def ids_given(self) -> int:
        return self._refiner.ids_given

    def add(self, number: int, time: float, found: Detections) -> list[Tracks]:
        """Take a frame, and return the earlier frames that are now finished, if any."""
        return self._refiner.add(number, time, self._linker.update(time, found))

    def finish(self) -> list[Tracks]:
        """Return all remaining frames. No track goes on into frames that are added later."""
        self._linker.forget()
        return self._refiner.finish()

    def doubts(self) -> list[str]:
        """Why the counts so far may be wrong, in sentences for the user."""
        return []
