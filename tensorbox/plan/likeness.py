"""Which classes look alike, so that only their side or their size may tell them apart."""

import re
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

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
_MOSTLY, _NEARLY_ALWAYS = 0.7, 0.85  # where chance gives a half
_MOST_PLACES, _FEWEST_PAIRS = 500, 6
_SIDES = {"left", "right", "l", "r", "east", "west", "eastbound", "westbound", "clockwise", "cw"}


class Likeness(NamedTuple):
    """Of two classes."""

    confused: float  # the share of their objects that look like the other's. Twins get 0.5 or more
    is_sided: bool  # they face opposite ways, or keep to opposite sides


def likenesses(survey: Survey, least: float) -> dict[tuple[int, int], Likeness]:
    """The pairs of classes of which the share `least`, or more, is confused.

    Each object is shrunk to a thumbnail, and taken for the class of the most similar other one,
    mirrored or not. A network tells more classes apart than this does.
    """
    if len(np.unique(survey.labels)) < 2:
        return {}
    thumbnails, labels = _thumbnails(survey)
    rows = _unit_rows(thumbnails)
    plain, mirrored = rows @ rows.T, rows @ _unit_rows(thumbnails[:, :, ::-1]).T
    similarity = np.maximum(plain, mirrored)
    np.fill_diagonal(similarity, -1)

    comparable = np.flatnonzero(np.bincount(labels) > 1).tolist()
    examples = {label: np.flatnonzero(labels == label) for label in comparable}

    def shares(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Of `own` that are taken for the other class, and that are more like it in a mirror."""
        equal = min(len(own), len(other))  # or the commoner class would win by its numbers
        right, wrong = (similarity[own][:, each[:equal]].max(axis=1) for each in (own, other))
        as_is, turned = (each[own][:, other].max(axis=1) for each in (plain, mirrored))
        return np.mean([wrong >= right - _MARGIN, turned > as_is], axis=1)

    found = {}
    for a, b in combinations(examples, 2):
        confused, turned = (shares(examples[a], examples[b]) + shares(examples[b], examples[a])) / 2
        if confused >= least:
            found[a, b] = Likeness(confused, turned >= _MOSTLY or _keep_their_sides(survey, a, b))
    return found


def names_a_side(name: str) -> bool:
    """As in `left hand`, `turnRight` or `eye_L`, where thumbnails may show no difference."""
    return not _SIDES.isdisjoint(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)))


def _keep_their_sides(survey: Survey, a: int, b: int) -> bool:
    """Whether one class is mostly left of the other, in the whole set or within each image."""
    first, second = (np.flatnonzero(survey.labels == label)[:_MOST_PLACES] for label in (a, b))
    across = geometry.centres(survey.boxes)[:, 0] / survey.image_sizes[survey.image_of, 0]
    is_left = across[first, None] < across[second]
    together = is_left[survey.image_of[first, None] == survey.image_of[second]]
    shares = [each.mean() for each in (is_left, together) if each.size >= _FEWEST_PAIRS]
    return any(max(share, 1 - share) >= _NEARLY_ALWAYS for share in shares)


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
