"""Which classes look alike, so that only their side or their size may tell them apart."""

from contextlib import suppress
from itertools import combinations

import cv2
import numpy as np

from tensorbox import boxes as geometry
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_image
from tensorbox.plan.survey import Survey

_EXAMPLES = 30  # of each class
_MOST_IMAGES, _MOST_PIXELS = 60, 200_000_000
_SIDE = 12  # of a thumbnail
_MARGIN = 0.02  # a smaller lead in similarity may come from resolution or noise alone


def confusions(survey: Survey) -> dict[tuple[int, int], float]:
    """For each pair of classes, the share of their objects that look like the other class's.

    Each object is shrunk to a thumbnail, and taken for the class of the most similar other one,
    mirrored or not. Twins get 0.5 or more. A network tells more classes apart than this does.
    """
    if len(np.unique(survey.labels)) < 2:
        return {}
    thumbnails, labels = _thumbnails(survey)
    plain, mirrored = _unit_rows(thumbnails), _unit_rows(thumbnails[:, :, ::-1])
    similarity = np.maximum(plain @ plain.T, plain @ mirrored.T)
    np.fill_diagonal(similarity, -1)

    comparable = np.flatnonzero(np.bincount(labels) > 1).tolist()
    examples = {label: np.flatnonzero(labels == label) for label in comparable}

    def mistaken(own: np.ndarray, other: np.ndarray) -> float:
        equal = min(len(own), len(other))  # or the commoner class would win by its numbers
        right, wrong = (similarity[own][:, each[:equal]].max(axis=1) for each in (own, other))
        return float((wrong >= right - _MARGIN).mean())

    return {
        (a, b): (mistaken(examples[a], examples[b]) + mistaken(examples[b], examples[a])) / 2
        for a, b in combinations(examples, 2)
    }


def _thumbnails(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Up to `_EXAMPLES` objects of each class, [n, side, side, 3], and their classes."""
    thumbnails, labels = [], []
    taken, images, pixels = np.zeros(survey.labels.max() + 1, int), 0, 0
    for index, annotation in enumerate(survey.images):
        own = np.flatnonzero((survey.image_of == index) & (taken[survey.labels] < _EXAMPLES))
        if len(own) == 0 or images >= _MOST_IMAGES or pixels >= _MOST_PIXELS:
            continue
        with suppress(TensorBoxError):  # the feed stops at it or skips it
            image = read_image(annotation.path, annotation.size)
            images, pixels = images + 1, pixels + image.size // 3
            boxes = geometry.clipped(survey.boxes[own], *image.shape[1::-1]).round().astype(int)
            for (x1, y1, x2, y2), label in zip(boxes, survey.labels[own], strict=True):
                if taken[label] < _EXAMPLES and x2 > x1 and y2 > y1:
                    crop, size = image[y1:y2, x1:x2], (_SIDE, _SIDE)
                    thumbnails.append(cv2.resize(crop, size, interpolation=cv2.INTER_AREA))
                    labels.append(label)
                    taken[label] += 1
    return np.array(thumbnails, np.float32).reshape(-1, _SIDE, _SIDE, 3), np.array(labels, int)


def _unit_rows(thumbnails: np.ndarray) -> np.ndarray:
    rows = thumbnails.reshape(-1, 3 * _SIDE**2)
    rows = rows - rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)
