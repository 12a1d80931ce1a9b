"""Average precision as COCO defines it, and the figures at the best threshold.

Training calls `score` on the clock, so this module needs only NumPy.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tensorbox.annotations.dataset import Dataset
from tensorbox.evaluation.matching import IGNORED, Boxes, Comparison, match

COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_RECALLS = np.linspace(0, 1, 101)
BOX_LIMIT = 300
FALLBACK_THRESHOLD = 0.5  # where no prediction is right, so that no threshold is best


@dataclass(frozen=True, slots=True)
class Figures:
    """The scores of one class, or of all. Shares run from 0 to 1."""

    ap50: float
    """Average precision at IoU 0.5."""
    ap75: float
    """Average precision at IoU 0.75."""
    ap: float
    """Average precision over the IoUs 0.5, 0.55, ..., 0.95."""
    threshold: float
    """The lowest score that is kept where F1 is best."""
    precision: float
    """At `threshold`."""
    recall: float
    """At `threshold`."""
    f1: float
    """At `threshold`."""
    count_error: float
    """Mean absolute difference between the boxes and the objects of an image, at `threshold`."""
    equal_error_rate: float
    """Recall where it equals precision. As in the original TensorBox, higher is better."""
    log_average_miss_rate: float
    """Geometric mean of the miss rate from 0.01 to 1 false alarms an image. Lower is better."""
    objects: int
    """Labelled objects, without ignore regions."""


@dataclass(frozen=True, slots=True)
class Scores(Figures):
    """The scores of a test set. AP is the mean over classes; the rest pools their boxes."""

    images: int
    iou_threshold: float
    """The IoU that makes a match, for all but AP."""
    classes: dict[str, Figures]
    """The figures of each class that has objects, at that class's own best threshold."""


@dataclass(frozen=True, slots=True)
class Curve:
    """The counts as the threshold falls through each distinct score."""

    scores: np.ndarray  # [points] falling
    hits: np.ndarray  # [points]
    false_alarms: np.ndarray  # [points]
    objects: int

    @classmethod
    def of(cls, scores: np.ndarray, matches: np.ndarray, objects: int) -> Self:
        counted = matches != IGNORED
        order = np.argsort(-scores[counted], kind="stable")
        scores, hits = scores[counted][order], np.cumsum(matches[counted][order] >= 0)
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # no threshold parts equal scores
        return cls(scores[ends], hits[ends], ends + 1 - hits[ends], objects)

    @property
    def precision(self) -> np.ndarray:
        return self.hits / (self.hits + self.false_alarms)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / max(self.objects, 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.hits / (self.hits + self.false_alarms + self.objects)

    def equal_error_rate(self) -> float:
        """Precision equals recall where there are as many boxes as objects."""
        boxes = self.hits + self.false_alarms
        return float(np.interp(self.objects, np.r_[0, boxes], np.r_[0, self.recall]))

    def log_average_miss_rate(self, image_count: int) -> float:
        allowed = np.logspace(-2, 0, 9) * image_count
        recalls = np.r_[0, self.recall][np.searchsorted(self.false_alarms, allowed, side="right")]
        return float(np.prod(1 - recalls) ** (1 / len(allowed)))


def score(truth: Dataset, predictions: Dataset, iou_threshold: float = 0.5) -> Scores:
    """Score predictions, pairing images by path and classes by name."""
    return score_comparison(Comparison.of(truth, predictions), iou_threshold)


def score_comparison(comparison: Comparison, iou_threshold: float) -> Scores:
    found, objects = comparison.predictions, comparison.objects
    matches = match(comparison, [*COCO_IOUS, iou_threshold])
    coco_matches, chosen_matches = matches[:-1], matches[-1]
    within_limit = _ranks(found) < box_limit(comparison)

    def figures(aps: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> dict:
        sides = found.select(ours), chosen_matches[ours], objects.select(theirs)
        averages = {"ap50": float(aps[0]), "ap75": float(aps[5]), "ap": float(aps.mean())}
        return averages | _at_best_threshold(*sides, comparison.image_count)

    classes, class_aps = {}, []
    for label in np.unique(objects.labels):
        ours, theirs = found.labels == label, objects.labels == label
        ranked = np.flatnonzero(ours & within_limit)
        ranked = ranked[np.argsort(-found.scores[ranked], kind="stable")]
        aps = np.array([_average_precision(row[ranked], theirs.sum()) for row in coco_matches])
        class_aps.append(aps)
        classes[comparison.classes[label]] = Figures(**figures(aps, ours, theirs))
    aps = np.mean(class_aps, axis=0) if class_aps else np.zeros(len(COCO_IOUS))
    return Scores(
        **figures(aps, np.arange(len(found)), np.arange(len(objects))),
        images=comparison.image_count,
        iou_threshold=iou_threshold,
        classes=classes,
    )


def box_limit(comparison: Comparison) -> int:
    """Predictions of one class in one image that count for AP: more than 300 only if needed."""
    most_objects = int(_ranks(comparison.objects).max(initial=0)) + 1
    return BOX_LIMIT if most_objects <= BOX_LIMIT else 2 * most_objects


def _ranks(boxes: Boxes) -> np.ndarray:
    """The place of each box among those of its image and class."""
    groups = boxes.images * (boxes.labels.max(initial=0) + 2) + boxes.labels
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(boxes), int)
    ranks[order] = np.arange(len(boxes)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _average_precision(ranked_matches: np.ndarray, objects: int) -> float:
    hits = np.cumsum(ranked_matches[ranked_matches != IGNORED] >= 0)
    precision = np.append(hits / np.arange(1, len(hits) + 1), 0)  # 0 for a recall never reached
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(hits / objects, COCO_RECALLS)].mean())


def _at_best_threshold(found: Boxes, matches: np.ndarray, objects: Boxes, image_count: int) -> dict:
    curve = Curve.of(found.scores, matches, len(objects))
    best = {"threshold": FALLBACK_THRESHOLD, "precision": 0.0, "recall": 0.0, "f1": 0.0}
    if curve.hits.any():
        columns = curve.scores, curve.precision, curve.recall, curve.f1
        point = curve.f1.argmax()
        best = {name: float(column[point]) for name, column in zip(best, columns, strict=True)}
    kept = (found.scores >= best["threshold"]) & (matches != IGNORED)
    surplus = np.bincount(found.images[kept], minlength=image_count)
    surplus -= np.bincount(objects.images, minlength=image_count)
    return best | {
        "count_error": float(np.abs(surplus).sum() / max(image_count, 1)),
        "equal_error_rate": curve.equal_error_rate(),
        "log_average_miss_rate": curve.log_average_miss_rate(image_count),
        "objects": len(objects),
    }
