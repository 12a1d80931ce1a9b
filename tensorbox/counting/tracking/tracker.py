"""The two ways to follow objects: with hindsight, and at once."""

from collections import deque
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from tensorbox.counting.tracking.linker import Linker, Trail
from tensorbox.counting.tracking.refiner import Refiner, Tracks
from tensorbox.counting.tracking.sightings import Sighting, View
from tensorbox.inference.detections import Detections
from tensorbox.media.images import Size

WEAK_SHARE = 0.4  # a model's boxes down to this share of its threshold may continue a track
LONGEST_STEP = 0.5  # seconds that the usual step between two frames counts for
AHEAD = 3  # frames that the first pass may look ahead

Threshold = float | Sequence[float] | np.ndarray  # for all classes, or for each


class _Eyes:
    """Turns detections into sightings.

    Their clock always rises, and runs slowly for a time-lapse, whose objects can only be followed
    if they move as little between two frames as those of a video do.
    """

    def __init__(self, threshold: Threshold, size: Size | None) -> None:
        self.view, self._threshold = View(size), threshold
        self._steps: deque[float] = deque(maxlen=3)
        self._time: float | None = None
        self._clock = 0.0

    def see(self, time: float, found: Detections) -> Sighting:
        if self._time is not None:
            self._steps.append(step := max(time - self._time, 1e-4))
            self._clock += step * min(LONGEST_STEP / min(self._steps), 1)
        self._time = time
        thresholds = np.full(len(found.classes), self._threshold).tolist()
        return Sighting.of(self._clock, found, thresholds, self.view)


class Tracker:
    """Takes frames in order, and gives them back with their tracks, in order and a little later.

    Only a box that scores `threshold` begins a track.
    """

    def __init__(self, threshold: Threshold, size: Size | None) -> None:
        self._eyes = _Eyes(threshold, size)
        self._linker, self._refiner = Linker(self._eyes.view), Refiner(self._eyes.view)
        self._stamps: deque[tuple[int, float]] = deque()
        self._ahead: deque[Sighting] = deque()

    def add(self, number: int, time: float, found: Detections) -> list[Tracks]:
        """Take a frame, and return the earlier frames that are now finished, if any."""
        self._stamps.append((number, time))
        self._ahead.append(self._eyes.see(time, found))
        return self._link() if len(self._ahead) > AHEAD else []

    def finish(self) -> list[Tracks]:
        """Return all remaining frames. No track goes on into frames that are added later."""
        finished = [tracks for _ in range(len(self._ahead)) for tracks in self._link()]
        self._linker = Linker(self._eyes.view)
        return finished + self._refiner.finish()

    def doubts(self) -> list[str]:
        """Why the counts so far may be wrong, in sentences for the user."""
        seen, doubts = self._refiner, []
        if seen.doubtful >= max(2, 0.05 * seen.tracks):
            doubts.append(
                "Like objects move about as far between two frames as they are apart, so "
                f"{seen.doubtful:,} of {seen.tracks:,} tracks may be mixed up, and the counts may "
                "be wrong. Record more frames a second, or space the objects out."
            )
        if seen.strays >= max(3, 0.25 * seen.boxes):
            doubts.append(
                f"{seen.strays / seen.boxes:.0%} of the boxes could not be linked into tracks, so "
                "the counts may be too low. Either they are false, or objects move too far between "
                "two frames. Record more frames a second, or from further away."
            )
        return doubts

    def _link(self) -> list[Tracks]:
        now = self._ahead.popleft()
        trails = self._linker.update(now, self._ahead)
        return self._refiner.add(self._stamps.popleft(), now.time, trails)


class LiveTracker:
    """The first pass alone, which gives each frame's tracks at once."""

    def __init__(self, threshold: Threshold, size: Size | None) -> None:
        self._eyes, self._ids_given = _Eyes(threshold, size), 0
        self._ids = WeakKeyDictionary[Trail, int]()
        self.forget()

    def forget(self) -> None:
        """End every track, as after a break in the source. Later ones get new ids."""
        self._linker = Linker(self._eyes.view)

    def update(self, number: int, time: float, found: Detections) -> Tracks:
        rows = []
        for trail in self._linker.update(self._eyes.see(time, found)):
            if trail not in self._ids and trail.length > 2 and trail.box.is_confident:
                self._ids[trail] = self._ids_given = self._ids_given + 1
            if trail in self._ids:
                motion, label = trail.motion, trail.classes.most_common(1)[0][0]
                x, y, across, down = motion.x, motion.y, motion.width / 2, motion.height / 2
                corners = x - across, y - down, x + across, y + down
                rows.append((self._ids[trail], *corners, trail.box.score, label))
        table = np.reshape(sorted(rows), (-1, 7))
        ids, labels = table[:, 0].astype(int), table[:, 6].astype(int)
        return Tracks(number, time, ids, table[:, 1:5], table[:, 5], labels)
