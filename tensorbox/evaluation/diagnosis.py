"""Sorting the errors into kinds, and counting each kind at any score threshold."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Any, Self

import numpy as np

from tensorbox.boxes import areas
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.matching import (
    IGNORED,
    covered_shares,
    effective_iou,
    match,
    nearby_groups,
)
from tensorbox.evaluation.metrics import PRCurve

NEAR_IOU = 0.1  # a box that overlaps no object this much is on background
GAP_IOU = 0.3  # in a crowd, an unlabelled object overlaps its labelled neighbours a little
CONFIDENT = 0.5
RELIABLE_F1 = 0.6  # a perfect model reaches it even where half of the objects have no label
_INSIDE = 0.8  # a box that is this far inside an object is on a part of it, such as a leg

_SIZE_EDGES = (8, 16, 32, 64, 128, 256)  # square root of the area, in pixels
_SIZE_NAMES = ("under 8", *(f"{a} to {b}" for a, b in pairwise(_SIZE_EDGES)), "256 and over")
_OVERLAP_EDGES = (1e-9, 0.1, 0.25, 0.5, 0.75)
_OVERLAP_NAMES = ("none", "under 10%", "10 to 25%", "25 to 50%", "50 to 75%", "75% and over")


class Outcome(IntEnum):
    """Whether a prediction is correct, ignored, or one of the four kinds of false alarm."""

    DUPLICATE = 0
    MISPLACED = 1
    WRONG_CLASS = 2
    BACKGROUND = 3
    CORRECT = 4
    IGNORED = 5


FALSE_ALARMS = (Outcome.DUPLICATE, Outcome.MISPLACED, Outcome.WRONG_CLASS, Outcome.BACKGROUND)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The outcome of every prediction and object, from which all counts of errors are made."""

    aligned: AlignedBoxes
    matches: np.ndarray  # [predictions] as `match` gives them
    kinds: np.ndarray  # [predictions] the `Outcome` of each
    targets: np.ndarray  # [predictions] the object that it found or overlaps most, or -1
    nearest_ious: np.ndarray  # [predictions] with the object that it overlaps most, or 0
    # [predictions] A wrong-class box becomes a duplicate once the threshold falls to this score,
    # that of the correct box on its object. -inf for all other boxes.
    duplicate_at: np.ndarray
    found_at: np.ndarray  # [objects] the score of the prediction that found it, or -inf
    touched_at: np.ndarray  # [objects] the best score of a prediction with it as target, or -inf
    occluded: np.ndarray  # [objects] the largest share of it that one other object covers

    @classmethod
    def of(cls, aligned: AlignedBoxes, iou_threshold: float) -> Self:
        """Match the predictions at `iou_threshold`, and give each false alarm its kind."""
        found, objects = aligned.predictions, aligned.objects
        (matches,) = match(aligned, [iou_threshold])
        targets, nearest_ious = _nearest_objects(aligned)
        targets[nearest_ious < min(NEAR_IOU, effective_iou(iou_threshold))] = -1

        kinds = np.where(targets >= 0, Outcome.MISPLACED, Outcome.BACKGROUND)
        kinds[nearest_ious >= effective_iou(iou_threshold)] = Outcome.DUPLICATE
        kinds[matches >= 0], kinds[matches == IGNORED] = Outcome.CORRECT, Outcome.IGNORED
        targets = np.where(kinds >= Outcome.CORRECT, np.maximum(matches, -1), targets)

        found_at, touched_at = np.full((2, len(objects)), -np.inf)
        found_at[matches[matches >= 0]] = found.scores[matches >= 0]
        np.maximum.at(touched_at, targets[targets >= 0], found.scores[targets >= 0])

        # Only the most confident box on an object has the wrong class. Any other is a duplicate.
        wrong = np.flatnonzero(kinds == Outcome.DUPLICATE)
        wrong = wrong[found.labels[wrong] != objects.labels[targets[wrong]]]
        wrong = wrong[np.unique(targets[wrong], return_index=True)[1]]
        wrong = wrong[found.scores[wrong] > found_at[targets[wrong]]]
        duplicate_at = np.full(len(found), -np.inf)
        kinds[wrong], duplicate_at[wrong] = Outcome.WRONG_CLASS, found_at[targets[wrong]]
        per_object = found_at, touched_at, covered_shares(objects, objects, aligned.image_count)
        return cls(aligned, matches, kinds, targets, nearest_ious, duplicate_at, *per_object)

    def curve(self, label: int | None = None) -> PRCurve:
        """The precision/recall curve of one class, or of all."""
        predicted, true = self._of_class(label)
        scores = self.aligned.predictions.scores
        return PRCurve.of(scores[predicted], self.matches[predicted], int(true.sum()))

    def counts(self, thresholds: np.ndarray, label: int | None = None) -> dict[str, Any]:
        """Count the correct boxes and the errors of one class, or of all, at rising `thresholds`.

        Returns the keys of `at_min_conf` in `metrics.json`, each figure as an array [thresholds].
        An error on an object is booked to that object's class, whatever the class of the box.
        """
        found, objects = self.aligned.predictions, self.aligned.objects
        predicted, true = self._of_class(label)
        object_count, image_count = int(true.sum()), self.aligned.image_count
        owners = found.labels.copy()
        owners[self.targets >= 0] = objects.labels[self.targets[self.targets >= 0]]
        by_kind = self._outcomes(predicted if label is None else owners == label, thresholds)
        own = by_kind if label is None else self._outcomes(predicted, thresholds)
        hits, false_alarms = own[Outcome.CORRECT], own[list(FALSE_ALARMS)].sum(axis=0)
        (touched,) = _count_above(np.zeros(object_count, int), self.touched_at[true], 1, thresholds)

        def recall_by(values: np.ndarray, edges: tuple, names: tuple[str, ...]) -> list[dict]:
            bins = np.digitize(values[true], edges)
            totals = np.bincount(bins, minlength=len(names)).tolist()
            rows = _count_above(bins, self.found_at[true], len(names), thresholds)
            return [
                {"range": name, "objects": total, "recall": row / total}
                for name, total, row in zip(names, totals, rows, strict=True)
                if total
            ]

        return {
            "precision": hits / np.maximum(hits + false_alarms, 1),
            "recall": hits / max(object_count, 1),
            "f1": 2 * hits / np.maximum(hits + false_alarms + object_count, 1),
            "count_error": self._count_errors(predicted, true, thresholds) / image_count,
            "count_bias": (hits + false_alarms - object_count) / image_count,
            "true_positives": hits,
            "false_positives": false_alarms,
            "false_negatives": object_count - hits,
            "errors": {"missed": object_count - touched}
            | {kind.name.lower(): by_kind[kind] for kind in FALSE_ALARMS},
            "recall_by_size": recall_by(np.sqrt(areas(objects.boxes)), _SIZE_EDGES, _SIZE_NAMES),
            "recall_by_overlap": recall_by(self.occluded, _OVERLAP_EDGES, _OVERLAP_NAMES),
        }

    def confusion(self, thresholds: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
        """The confusion matrix, as counts [thresholds] by (true label, predicted label).

        The label after the last class means none. Every object and every prediction is in one cell.
        Cells that are empty at all thresholds are left out.
        """
        found, objects = self.aligned.predictions, self.aligned.objects
        none = len(self.aligned.classes)
        wrong = np.flatnonzero(self.kinds == Outcome.WRONG_CLASS)
        true, predicted = objects.labels[self.targets[wrong]], found.labels[wrong]
        false_alarms = np.isin(self.kinds, FALSE_ALARMS)

        # Each entry adds its sign to a cell once the threshold has fallen to its score.
        entries: list[tuple[Any, Any, Any, int]] = [
            (objects.labels, none, np.inf, 1),
            (objects.labels, none, self.found_at, -1),
            (objects.labels, objects.labels, self.found_at, 1),
            (none, found.labels[false_alarms], found.scores[false_alarms], 1),
        ]
        # A wrong class stands for its object only until the right one appears.
        for score, sign in [(found.scores[wrong], 1), (self.duplicate_at[wrong], -1)]:
            entries += [(true, predicted, score, sign), (true, none, score, -sign)]
            entries += [(none, predicted, score, -sign)]
        columns = zip(*(np.broadcast_arrays(*entry) for entry in entries), strict=True)
        rows, cols, scores, signs = (np.concatenate(column) for column in columns)
        cells, groups = np.unique(rows * (none + 1) + cols, return_inverse=True)
        totals = _count_above(groups, scores, len(cells), thresholds, signs)
        return {
            divmod(cell, none + 1): row
            for cell, row in zip(cells.tolist(), totals, strict=True)
            if row.any()
        }

    def worst_images(self, most: int, label: int | None = None) -> list[tuple[int, int, int]]:
        """The images with the most errors: each one's index, objects not found and false alarms."""
        found, objects = self.aligned.predictions, self.aligned.objects
        (predicted, true), image_count = self._of_class(label), self.aligned.image_count
        is_false = predicted & np.isin(self.kinds, FALSE_ALARMS)
        false_alarms = np.bincount(found.images[is_false], minlength=image_count)
        is_lost = true & np.isinf(self.found_at)
        unfound = np.bincount(objects.images[is_lost], minlength=image_count)
        errors = unfound + false_alarms
        worst = np.argsort(-errors, kind="stable")[:most].tolist()
        return [(i, int(unfound[i]), int(false_alarms[i])) for i in worst if errors[i]]

    def reliable_classes(self) -> list[int]:
        """The labels of the classes that the model finds well enough to question their labels."""
        labels = np.unique(self.aligned.objects.labels).tolist()
        return [label for label in labels if self.curve(label).best()["f1"] >= RELIABLE_F1]

    def labelling_gaps(self) -> np.ndarray:
        """The predictions that may be unlabelled objects, as indices with the most confident first.

        They have no label near them, are of a reliable class, and score at least 0.5 or as much as
        the median correct box of that class. The false alarms of a weak model are its own fault.
        """
        found = self.aligned.predictions
        is_confident = np.zeros(len(found), bool)
        for label in self.reliable_classes():
            predicted = found.labels == label
            correct = found.scores[predicted & (self.kinds == Outcome.CORRECT)]
            is_confident |= predicted & (found.scores >= min(np.median(correct), CONFIDENT))
        is_alone = np.isin(self.kinds, FALSE_ALARMS) & (self.nearest_ious < GAP_IOU)
        gaps = np.flatnonzero(is_alone & is_confident)
        inside = covered_shares(found.select(gaps), self.aligned.objects, self.aligned.image_count)
        gaps = gaps[inside < _INSIDE]
        return gaps[np.argsort(-found.scores[gaps], kind="stable")]

    def _of_class(self, label: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the predictions and of the objects that have this label; all for None."""
        predicted, true = self.aligned.predictions.labels, self.aligned.objects.labels
        if label is None:
            return np.ones(len(predicted), bool), np.ones(len(true), bool)
        return predicted == label, true == label

    def _outcomes(self, chosen: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """How many of the `chosen` predictions have each `Outcome`, as [outcomes, thresholds]."""
        kinds, scores = self.kinds[chosen], self.aligned.predictions.scores[chosen]
        numbers = _count_above(kinds, scores, len(Outcome), thresholds)
        (overtaken,) = _count_above(np.zeros_like(kinds), self.duplicate_at[chosen], 1, thresholds)
        numbers[Outcome.WRONG_CLASS] -= overtaken
        numbers[Outcome.DUPLICATE] += overtaken
        return numbers

    def _count_errors(
        self, predicted: np.ndarray, true: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """The sum over images of the difference between the counts of boxes and of objects."""
        counted = self.aligned.predictions.select(predicted & (self.kinds != Outcome.IGNORED))
        labelled = self.aligned.objects.images[true]
        images, groups = np.unique(np.r_[counted.images, labelled], return_inverse=True)
        scores = np.r_[counted.scores, np.full(len(labelled), np.inf)]
        signs = np.repeat([1, -1], [len(counted), len(labelled)])
        return np.abs(_count_above(groups, scores, len(images), levels, signs)).sum(axis=0)


def _count_above(
    groups: np.ndarray,
    scores: np.ndarray,
    group_count: int,
    thresholds: np.ndarray,
    signs: np.ndarray | None = None,
) -> np.ndarray:
    """Count each group's scores that reach each rising threshold, as [groups, thresholds].

    `groups` and `scores` are [n]. With `signs` [n], a score adds its sign in place of 1.
    """
    width = len(thresholds) + 1
    cells = groups * width + np.searchsorted(thresholds, scores, side="right")
    histogram = np.bincount(cells, signs, group_count * width).astype(int).reshape(-1, width)
    return np.cumsum(histogram[:, :0:-1], axis=1)[:, ::-1]  # [groups, thresholds]


def _nearest_objects(aligned: AlignedBoxes) -> tuple[np.ndarray, np.ndarray]:
    """For each prediction, the object that it overlaps most (or -1) and their IoU."""
    found, objects = aligned.predictions, aligned.objects
    targets, best = np.full(len(found), -1), np.zeros(len(found))
    for rows, columns in nearby_groups(found, objects, aligned.image_count):
        table = aligned.likeness(found.boxes[rows], objects.boxes[columns])
        same_class = found.labels[rows, None] == objects.labels[columns]
        targets[rows] = columns[(table + 1e-12 * same_class).argmax(axis=1)]  # which wins a tie
        best[rows] = table.max(axis=1)
    return targets, best
