"""Chooses what to label next: images unlike the labelled ones, on which the model is unsure."""

import numpy as np
from PIL import Image

_SIDE = 12  # of a thumbnail, in pixels
_UNSURE_SHARE = 0.25  # with a model, the choice is among this share of the candidates


def thumbnail(image: np.ndarray) -> np.ndarray:
    """A vector that stands for an RGB image. The distance between two is an RMS of 0 to 1."""
    step = max(min(image.shape[:2]) // (16 * _SIDE), 1)
    small = Image.fromarray(image[::step, ::step]).resize((_SIDE, _SIDE), Image.Resampling.BOX)
    values = np.asarray(small, np.float32).ravel()
    return values / np.float32(255 * np.sqrt(values.size))


def uncertainty(scores: np.ndarray, threshold: float) -> float:
    """From 0 to 1: about the share of an image's boxes whose score is close to the threshold."""
    closeness = 1 - np.abs(scores - threshold) / max(threshold / 2, 1e-6)
    return float(closeness.clip(0).sum() / ((scores >= threshold / 2).sum() + 1))


def most_useful(candidates: np.ndarray, labelled: np.ndarray, unsure: np.ndarray) -> int:
    """The index of the candidate to label next.

    `candidates` [n, d] and `labelled` [m, d] are thumbnails. `unsure` [n] is each candidate's
    uncertainty, or NaN where no model has seen it. The choice is the image that brings the most
    candidates closer to a labelled one, so a common kind of scene comes before a single odd image.
    """
    nearest = _distances(candidates, labelled).min(axis=1, initial=1)
    gains = (nearest - _distances(candidates, candidates)).clip(0).sum(axis=1)
    if not np.isnan(unsure).all():
        gains = np.where(unsure >= np.nanquantile(unsure, 1 - _UNSURE_SHARE), gains, -1)
    return int(gains.argmax())


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.sqrt(squares.clip(0))
