"""Average precision as COCO defines it, and the figures at the best threshold.

Training calls `score` on the clock, so this module needs only NumPy.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tensorbox.annotations.dataset import Dataset
from tensorbox.evaluation.matching import IGNORED, Boxes, Comparison, match, match_most

COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_RECALLS = np.linspace(0, 1, 101)
BOX_LIMIT = 300
FALLBACK_THRESHOLD = 0.5  # where no prediction is right, so that no threshold is best


@dataclass(frozen=True, slots=True, kw_only=True)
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
    """Mean absolute difference between the boxes and the objects of an image, at `min_conf`."""
    equal_error_rate: float
    """Recall where it equals precision, by the original TensorBox's matching. Higher is better."""
    log_average_miss_rate: float
    """Geometric mean of the miss rate from 0.01 to 1 false alarms an image. Lower is better."""
    objects: int
    """Labelled objects, without ignore regions."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Scores(Figures):
    """The scores of a test set. AP is the mean over classes; the rest pools their boxes."""

    images: int
    iou_threshold: float
    """The IoU that makes a match, for all but AP."""
    min_conf: float
    """The lowest score that `count_error` counts. By default the model's own threshold, or for
    saved predictions `threshold`."""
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

    def best(self) -> dict[str, float]:
        """The point with the best F1."""
        if not self.hits.any():
            return {"threshold": FALLBACK_THRESHOLD, "precision": 0.0, "recall": 0.0, "f1": 0.0}
        point = self.f1.argmax()
        return {
            "threshold": float(self.scores[point]),
            "precision": float(self.precision[point]),
            "recall": float(self.recall[point]),
            "f1": float(self.f1[point]),
        }

    def equal_error_rate(self) -> float:
        """Precision equals recall where there are as many boxes as objects."""
        boxes = self.hits + self.false_alarms
        return float(np.interp(self.objects, np.r_[0, boxes], np.r_[0, self.recall]))

    def log_average_miss_rate(self, image_count: int) -> float:
        allowed = np.logspace(-2, 0, 9) * image_count
        recalls = np.r_[0, self.recall][np.searchsorted(self.false_alarms, allowed, side="right")]
        return float(np.prod(1 - recalls) ** (1 / len(allowed)))


def score(
    truth: Dataset, predictions: Dataset, iou_threshold: float = 0.5, min_conf: float | None = None
) -> Scores:
    """Score predictions, pairing images by path and classes by name."""
    comparison = Comparison.of(truth, predictions)
    found, objects, image_count = comparison.predictions, comparison.objects, comparison.image_count
    *coco_matches, matches = match(comparison, [*COCO_IOUS, iou_threshold])
    most_matches = match_most(comparison, iou_threshold)
    if min_conf is None:
        min_conf = Curve.of(found.scores, matches, len(objects)).best()["threshold"]
    is_counted = (found.scores >= min_conf) & (matches != IGNORED)

    def figures(aps: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> dict[str, Any]:
        object_count = int(theirs.sum())
        curve = Curve.of(found.scores[ours], matches[ours], object_count)
        best_case = Curve.of(found.scores[ours], most_matches[ours], object_count)
        surplus = np.bincount(found.images[ours & is_counted], minlength=image_count)
        surplus -= np.bincount(objects.images[theirs], minlength=image_count)
        return curve.best() | {
            "ap50": float(aps[0]),
            "ap75": float(aps[5]),
            "ap": float(aps.mean()),
            "count_error": float(np.abs(surplus).sum() / max(image_count, 1)),
            "equal_error_rate": best_case.equal_error_rate(),
            "log_average_miss_rate": curve.log_average_miss_rate(image_count),
            "objects": object_count,
        }

    within_limit = _ranks(found) < _box_limit(objects)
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
        **figures(aps, np.ones(len(found), bool), np.ones(len(objects), bool)),
        images=image_count,
        iou_threshold=iou_threshold,
        min_conf=min_conf,
        classes=classes,
    )


def _box_limit(objects: Boxes) -> int:
    """Predictions of one class in one image that count for AP: more than 300 only if needed."""
    most_objects = int(_ranks(objects).max(initial=0)) + 1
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
