"""Choosing images that are unlike each other."""

from collections.abc import Iterator

import numpy as np


def varied(thumbnails: np.ndarray, least_distance: float) -> Iterator[int]:
    """Indices into `thumbnails` [n, d], each the farthest from those before it.

    It ends when all that are left lie within `least_distance` of one that was given.
    """
    nearest = np.full(len(thumbnails), np.inf)
    while nearest.max(initial=0) > least_distance:
        yield (index := int(nearest.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(thumbnails - thumbnails[index], axis=1))
