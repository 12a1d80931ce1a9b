"""Training on one level of an image's pyramid, so that a small crop holds even a large object."""

import cv2
import numpy as np

from tensorbox import boxes as geometry
from tensorbox.feed.jitter import View
from tensorbox.hypes.sizing import PYRAMID_STEP, pyramid_level, pyramid_range
from tensorbox.media.images import PADDING

_EMPTY_LEVEL = 0.1  # the odds of a level that has no box of its own, and teaches background
_MARGIN = 2  # a level learns boxes this far outside its range; further out they are background


def on_some_level(view: View, levels: int, random: np.random.Generator) -> tuple[View, np.ndarray]:
    """The view at a random level, and which of its boxes are that level's to find."""
    if levels == 1:
        return view, ~view.ignore
    sizes = geometry.sizes(view.boxes)
    home = pyramid_level(sizes, levels)
    odds = np.where(np.isin(range(levels), home[~view.ignore]), 1, _EMPTY_LEVEL)
    level = random.choice(levels, p=odds / odds.sum())

    least, most = pyramid_range(level, levels)
    longer = sizes.max(axis=1)
    kept = view.ignore | ((longer > least / _MARGIN) & (longer < most * _MARGIN))
    image = view.image
    for _ in range(level):
        image = shrunk(image)
    view = View(image, view.boxes[kept] / PYRAMID_STEP**level, view.labels[kept], view.ignore[kept])
    return view, (home[kept] == level) & ~view.ignore


def shrunk(image: np.ndarray) -> np.ndarray:
    """The mean of each square of pixels. Grey fills the squares that reach past the edges."""
    below, right = (-side % PYRAMID_STEP for side in image.shape[:2])
    padded = np.pad(image, [(0, below), (0, right), (0, 0)], constant_values=PADDING)
    zoom = 1 / PYRAMID_STEP
    return cv2.resize(padded, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
