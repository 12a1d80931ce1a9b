"""Chooses the score that may begin a track, for saved boxes whose detector is unknown."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from tensorbox.counting.tracking.linker import Linker
from tensorbox.counting.tracking.sightings import Sighting, View
from tensorbox.inference.detections import Detections

_TRIAL_BOXES = 30_000
_TRIAL_FRAMES = 3_000
_LASTING = 1.0  # seconds that a trail lasts if it follows a real object
_AS_STEADY = 0.9  # low boxes that last this often, against the high ones, are objects too
_FAINT = 0.25  # unless they score less than this share of the high ones


def choose_threshold(frames: Iterable[tuple[float, Detections]]) -> float:
    """A threshold on the scale of the scores, whatever that is, from each frame's time and boxes.

    It splits the scores into a low and a high group. If a trial shows the low group's boxes to last
    as well as the others, they are merely fainter objects, and the threshold takes them in.
    """
    view, links = View(None), []
    linker = Linker(view)
    for time, found in islice((frame for frame in frames if len(frame[1])), _TRIAL_FRAMES):
        sighting = Sighting.of(time, found, [-np.inf] * len(found.classes), view)
        links += [(trail, trail.box.score) for trail in linker.update(sighting)]
        if len(links) > _TRIAL_BOXES:
            break
    if not links:
        return 0.0
    scores, lives = np.array([(score, trail.seen - trail.born) for trail, score in links]).T
    lowest = float(scores.min())
    if lowest == scores.max():
        return lowest
    split = otsu_split(scores)
    is_low = scores < split
    if lowest >= 0 and scores[is_low].mean() < _FAINT * scores[~is_low].mean():
        return split
    lasts = np.minimum(lives / _LASTING, 1)
    return lowest if lasts[is_low].mean() >= _AS_STEADY * lasts[~is_low].mean() else split


def otsu_split(scores: np.ndarray) -> float:
    """The lowest score of the upper group, in the split with the least variance within groups."""
    ordered = np.sort(scores)
    below = np.arange(1, len(ordered))
    sums = np.cumsum(ordered - ordered.mean())[:-1]
    between = sums**2 / (below * (len(ordered) - below))
    return float(ordered[1:][np.where(np.diff(ordered) > 0, between, -1).argmax()])
