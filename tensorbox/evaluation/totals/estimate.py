"""Estimating a total from a model's counts of all photos and the true counts of a random few.

This is survey sampling's regression estimator, known in machine learning as prediction-powered
inference: the sample's mean, corrected by how far the model finds the sample from typical.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

# What is assumed of a model until the sample shows otherwise, and how much that weighs.
_PRIOR_OBJECTS = 5  # for a true count as large as the model's
_SLOPE_PHOTOS, _SLOPE_DOUBT = 3, 0.2  # for the plain ratio as the slope
_NOISE_PHOTOS = 2.5  # for errors as large as `_usual_variance`


class Total(NamedTuple):
    """A total with its 95% interval."""

    estimate: float
    low: float
    high: float


def estimate_total(counted: np.ndarray, true: np.ndarray, others: np.ndarray) -> Total:
    """The total over the sample and the other photos.

    The model has `counted` [n] objects in the photos of a random sample, which hold `true` [n], and
    `others` [m] in the rest.
    """
    known, n, m = float(true.sum()), len(true), len(others)
    if not m:
        return Total(known, known, known)

    # The slope leans toward the plain ratio, which decides where the sample's counts are all alike.
    ratio = (known + _PRIOR_OBJECTS) / (counted.sum() + _PRIOR_OBJECTS)
    centred, lean = counted - counted.mean(), _SLOPE_PHOTOS * np.r_[counted, others].var() + 1e-9
    spread = centred @ centred + lean
    slope = max((centred @ true + lean * ratio) / spread, 0)
    gap = others.sum() - m * counted.mean()
    rest = float(max(m * true.mean() + slope * gap, 0))

    # Each photo's error is the one that it would have if it had not helped to fit the line.
    leverage = 1 / n + centred * (centred + lean / (counted.sum() + _PRIOR_OBJECTS)) / spread
    errors = (true - true.mean() - slope * centred) / np.maximum(1 - leverage, 0.05)

    # Fuller photos have larger errors. So the sample's errors are measured against what their
    # counts would lead one to expect, and one with few full photos says little about the others.
    usual = _usual_variance(counted)
    telling = min(usual.sum() ** 2 / (usual @ usual), np.count_nonzero(counted + true))  # photos
    scale = (telling * (errors @ errors) / usual.sum() + _NOISE_PHOTOS) / (telling + _NOISE_PHOTOS)
    weights = m / n + gap * centred / spread  # [n] what one more true object would add to `rest`
    variance = scale * (weights**2 @ usual + _usual_variance(others).sum())
    variance += (_SLOPE_DOUBT * gap * lean / spread) ** 2
    margin = float(stdtrit(max(telling - 2, 0) + _NOISE_PHOTOS, 0.975)) * math.sqrt(variance)

    # What a sample misses is more often a crowd than a void, so a wide interval leans upward.
    skew = margin / (rest + margin)
    # But counts beyond any in the sample are unconfirmed, and may be bursts of false alarms.
    unconfirmed = slope * np.maximum(others - counted.max(), 0).sum()
    low = max(rest - math.hypot(margin * (1 - skew / 2), unconfirmed), 0)
    return Total(known + rest, known + low, known + rest + margin * (1 + skew))


def _usual_variance(counted: np.ndarray) -> np.ndarray:
    """Of a usual model's error in a photo: stray objects, single mistakes, and whole scenes."""
    return 0.1 + 0.5 * counted + (0.25 * counted) ** 2


def photos_to_halve(checked: int, photos: int) -> int:
    """How many more of `photos` must be checked to halve an interval from a sample of `checked`."""
    return math.ceil(4 / (1 / checked + 3 / photos) - 1e-9) - checked
