"""The scores of a set of predictions: average precision, the best F1, and the counts.

Training calls `score` within its time budget, so this module imports nothing that is slow to load.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tensorbox.annotations.dataset import Dataset
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.average_precision import COCO_IOUS, average_precisions
from tensorbox.evaluation.matching import IGNORED, match, match_maximum
from tensorbox.evaluation.uncertainty import Bootstrap, Interval

FALLBACK_THRESHOLD = 0.5  # where no prediction is right, so that no threshold is best
_BIASES, _ERRORS = (-1, math.inf), (0, math.inf)  # the values that they can have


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
    min_conf: float
    """The lowest score that is counted. By default the model's own threshold, or for saved
    predictions the one with the best F1 over all classes."""
    counted: int
    """Boxes that reach their class's `min_conf`, without those that ignore regions excuse."""
    count_error: float
    """Mean absolute difference between the counted boxes and the objects of an image."""
    relative_count_bias: float
    """The signed error of the total count, as a share of `objects`. Below 0, it counts too few."""
    relative_count_error: float
    """The absolute errors of each class's count in each image, summed, as a share of `objects`."""
    equal_error_rate: float
    """Recall where it equals precision, by the original TensorBox's matching. Higher is better."""
    log_average_miss_rate: float
    """Geometric mean of the miss rate from 0.01 to 1 false alarms an image. Lower is better."""
    objects: int
    """Labelled objects, without ignore regions."""
    ap50_interval: Interval | None = None
    """The 95% interval of `ap50`, from low to high. None where too few images have objects."""
    ap_interval: Interval | None = None
    """The same for `ap`."""
    relative_count_bias_interval: Interval | None = None
    relative_count_error_interval: Interval | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Scores(Figures):
    """The scores of a test set. AP is the mean over classes; the rest pools their boxes."""

    images: int
    iou_threshold: float
    """The IoU that makes a match, for all but AP."""
    classes: dict[str, Figures]
    """The figures of each class that has objects, at that class's own best threshold."""


@dataclass(frozen=True, slots=True)
class PRCurve:
    """A precision/recall curve, as the counts of right and wrong boxes at each distinct score."""

    scores: np.ndarray  # [points] falling
    hits: np.ndarray  # [points]
    false_alarms: np.ndarray  # [points]
    objects: int

    @classmethod
    def of(cls, scores: np.ndarray, matches: np.ndarray, objects: int) -> Self:
        """Build the curve from the scores [n] of predictions and what `match` gave for them [n]."""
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
        """The threshold, precision, recall and F1 of the point with the best F1."""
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
        """The recall at which it equals precision, which is where boxes are as many as objects."""
        boxes = self.hits + self.false_alarms
        return float(np.interp(self.objects, np.r_[0, boxes], np.r_[0, self.recall]))

    def log_average_miss_rate(self, image_count: int) -> float:
        """The geometric mean of the miss rate at nine rates of false alarms, 0.01 to 1 an image."""
        allowed = np.logspace(-2, 0, 9) * image_count
        recalls = np.r_[0, self.recall][np.searchsorted(self.false_alarms, allowed, side="right")]
        return float(np.prod(1 - recalls) ** (1 / len(allowed)))


@dataclass(frozen=True, slots=True)
class Tally:
    """The counted boxes and the objects, each as [images, classes]."""

    counted: np.ndarray
    objects: np.ndarray

    @classmethod
    def of(cls, aligned: AlignedBoxes, matches: np.ndarray, cuts: np.ndarray) -> Self:
        """Count the predictions that reach `cuts` [classes], but for those that are excused."""
        found, shape = aligned.predictions, (aligned.image_count, len(aligned.classes))
        kept = found.select((found.scores >= cuts[found.labels]) & (matches != IGNORED))
        return cls(kept.counts(*shape), aligned.objects.counts(*shape))

    def of_class(self, label: int) -> "Tally":
        return Tally(self.counted[:, [label]], self.objects[:, [label]])

    def relative(self, repeats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bias and the error [samples], as shares of the objects.

        `repeats` [samples, images] says how many times each image is in each sample.
        """
        surplus = self.counted - self.objects
        objects = np.maximum(repeats @ self.objects.sum(axis=1), 1)
        return repeats @ surplus.sum(axis=1) / objects, repeats @ abs(surplus).sum(axis=1) / objects

    def figures(self, bootstrap: Bootstrap | None) -> dict[str, Any]:
        """The fields of `Figures` that are about counts."""
        surplus = (self.counted - self.objects).sum(axis=1)
        (bias,), (error,) = self.relative(np.ones((1, len(surplus)), int))
        figures: dict[str, Any] = {
            "objects": int(self.objects.sum()),
            "counted": int(self.counted.sum()),
            "count_error": float(abs(surplus).sum() / max(len(surplus), 1)),
            "relative_count_bias": float(bias),
            "relative_count_error": float(error),
        }
        if bootstrap:
            images = np.flatnonzero(self.objects.any(axis=1))
            biases, errors = self.relative(bootstrap.repeats)
            figures |= {
                "relative_count_bias_interval": bootstrap.interval(bias, biases, images, _BIASES),
                "relative_count_error_interval": bootstrap.interval(error, errors, images, _ERRORS),
            }
        return figures


def class_cuts(
    classes: tuple[str, ...], min_conf: float, thresholds: Mapping[str, float] | None
) -> np.ndarray:
    """The lowest score [classes] that is counted: a class's own, or else `min_conf`."""
    return np.array([(thresholds or {}).get(name, min_conf) for name in classes], float)


def score(
    truth: Dataset,
    predictions: Dataset,
    iou_threshold: float = 0.5,
    min_conf: float | None = None,
    bootstrap: Bootstrap | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> Scores:
    """Score predictions against the truth, overall and by class.

    Images are paired by path and classes by name. A class is counted from its score in
    `thresholds`, or else from `min_conf`, or else from the threshold with the best F1. There are
    intervals only where a `bootstrap` of `truth` is given.
    """
    aligned = AlignedBoxes.of(truth, predictions)
    found, objects, image_count = aligned.predictions, aligned.objects, aligned.image_count
    all_matches = match(aligned, [*COCO_IOUS, iou_threshold])
    matches, most_matches = all_matches[-1], match_maximum(aligned, iou_threshold)
    if min_conf is None:
        min_conf = PRCurve.of(found.scores, matches, len(objects)).best()["threshold"]
    cuts = class_cuts(aligned.classes, min_conf, thresholds)
    tally = Tally.of(aligned, matches, cuts)

    def figures(aps: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> dict[str, Any]:
        """`aps` is [samples, 10], the test set itself first. The masks choose the boxes."""
        object_count, images = int(true.sum()), objects.images[true]
        curve = PRCurve.of(found.scores[predicted], matches[predicted], object_count)
        best_case = PRCurve.of(found.scores[predicted], most_matches[predicted], object_count)
        ap50, ap = float(aps[0, 0]), float(aps[0].mean())
        return curve.best() | {
            "ap50": ap50,
            "ap75": float(aps[0, 5]),
            "ap": ap,
            "ap50_interval": bootstrap and bootstrap.interval(ap50, aps[1:, 0], images),
            "ap_interval": bootstrap and bootstrap.interval(ap, aps[1:].mean(axis=1), images),
            "equal_error_rate": best_case.equal_error_rate(),
            "log_average_miss_rate": curve.log_average_miss_rate(image_count),
        }

    repeats = None if bootstrap is None else bootstrap.repeats
    by_class, overall = average_precisions(aligned, all_matches[:-1], repeats)
    classes = {
        aligned.classes[label]: Figures(
            **figures(aps, found.labels == label, objects.labels == label),
            **tally.of_class(label).figures(bootstrap),
            min_conf=float(cuts[label]),
        )
        for label, aps in by_class.items()
    }
    return Scores(
        **figures(overall, np.ones(len(found), bool), np.ones(len(objects), bool)),
        **tally.figures(bootstrap),
        min_conf=min_conf,
        images=image_count,
        iou_threshold=iou_threshold,
        classes=classes,
    )
