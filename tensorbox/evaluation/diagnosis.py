"""What kind of error each box is, and the counts that follow at any threshold."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Any, Self

import numpy as np

from tensorbox.boxes import areas, intersections
from tensorbox.evaluation.matching import IGNORED, Comparison, blocks, match, overlaps
from tensorbox.evaluation.metrics import Curve

NEAR_IOU = 0.1  # a box that overlaps no object this much is on background
GAP_IOU = 0.3  # in a crowd, an unlabelled object overlaps its labelled neighbours a little
CONFIDENT = 0.5

_SIZE_EDGES = (8, 16, 32, 64, 128, 256)  # square root of the area, in pixels
_SIZE_NAMES = ("under 8", *(f"{a} to {b}" for a, b in pairwise(_SIZE_EDGES)), "256 and over")
_OVERLAP_EDGES = (1e-9, 0.1, 0.25, 0.5, 0.75)
_OVERLAP_NAMES = ("none", "under 10%", "10 to 25%", "25 to 50%", "50 to 75%", "75% and over")


class Kind(IntEnum):
    """What a prediction is. The first four are the false alarms."""

    DUPLICATE = 0
    MISPLACED = 1
    WRONG_CLASS = 2
    BACKGROUND = 3
    CORRECT = 4
    IGNORED = 5


FALSE_ALARMS = (Kind.DUPLICATE, Kind.MISPLACED, Kind.WRONG_CLASS, Kind.BACKGROUND)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    comparison: Comparison
    matches: np.ndarray  # [predictions] as `match` gives them
    kinds: np.ndarray  # [predictions] Kind
    targets: np.ndarray  # [predictions] the object that it found or overlaps most, or -1
    nearest_ious: np.ndarray  # [predictions] with the object that it overlaps most, or 0
    found_at: np.ndarray  # [objects] the score of the prediction that found it, or -inf
    noticed_at: np.ndarray  # [objects] the best score of any prediction aimed at it, or -inf
    overlapped: np.ndarray  # [objects] the largest share of it that one other object covers

    @classmethod
    def of(cls, comparison: Comparison, iou_threshold: float) -> Self:
        found, objects = comparison.predictions, comparison.objects
        (matches,) = match(comparison, [iou_threshold])
        pairs = overlaps(found, objects, comparison.image_count, min(NEAR_IOU, iou_threshold))
        same_class = found.labels[pairs.first] == objects.labels[pairs.second]
        order = np.lexsort((~same_class, -pairs.ious, pairs.first))
        best = order[np.unique(pairs.first[order], return_index=True)[1]]
        nearest = pairs.select(best)

        kinds = np.full(len(found), Kind.BACKGROUND)
        on_target = np.where(same_class[best], Kind.DUPLICATE, Kind.WRONG_CLASS)
        kinds[nearest.first] = np.where(nearest.ious >= iou_threshold, on_target, Kind.MISPLACED)
        kinds[matches >= 0], kinds[matches == IGNORED] = Kind.CORRECT, Kind.IGNORED
        targets, nearest_ious = np.full(len(found), -1), np.zeros(len(found))
        targets[nearest.first], nearest_ious[nearest.first] = nearest.second, nearest.ious
        targets = np.where(kinds >= Kind.CORRECT, np.maximum(matches, -1), targets)

        found_at, noticed_at = np.full((2, len(objects)), -np.inf)
        found_at[matches[matches >= 0]] = found.scores[matches >= 0]
        np.maximum.at(noticed_at, targets[targets >= 0], found.scores[targets >= 0])
        per_object = found_at, noticed_at, _overlapped(comparison)
        return cls(comparison, matches, kinds, targets, nearest_ious, *per_object)

    def curve(self, label: int | None = None) -> Curve:
        ours, theirs = self._of_class(label)
        scores = self.comparison.predictions.scores
        return Curve.of(scores[ours], self.matches[ours], int(theirs.sum()))

    def counts(self, thresholds: np.ndarray, label: int | None = None) -> dict[str, Any]:
        """The figures of one class, or of all. Each array has a value per rising threshold."""
        found, objects = self.comparison.predictions, self.comparison.objects
        ours, theirs = self._of_class(label)
        object_count, image_count = int(theirs.sum()), self.comparison.image_count
        by_kind = _tally(self.kinds[ours], found.scores[ours], len(Kind), thresholds)
        hits, false_alarms = by_kind[Kind.CORRECT], by_kind[list(FALSE_ALARMS)].sum(axis=0)
        (noticed,) = _tally(np.zeros(object_count, int), self.noticed_at[theirs], 1, thresholds)

        def recall_by(values: np.ndarray, edges: tuple, names: tuple[str, ...]) -> list[dict]:
            bins = np.digitize(values[theirs], edges)
            totals = np.bincount(bins, minlength=len(names)).tolist()
            rows = _tally(bins, self.found_at[theirs], len(names), thresholds)
            return [
                {"range": name, "objects": total, "recall": row / total}
                for name, total, row in zip(names, totals, rows, strict=True)
                if total
            ]

        return {
            "precision": hits / np.maximum(hits + false_alarms, 1),
            "recall": hits / max(object_count, 1),
            "f1": 2 * hits / np.maximum(hits + false_alarms + object_count, 1),
            "count_error": self._miscounts(ours, theirs, thresholds) / image_count,
            "count_bias": (hits + false_alarms - object_count) / image_count,
            "true_positives": hits,
            "false_positives": false_alarms,
            "false_negatives": object_count - hits,
            "errors": {"missed": object_count - noticed}
            | {kind.name.lower(): by_kind[kind] for kind in FALSE_ALARMS},
            "recall_by_size": recall_by(np.sqrt(areas(objects.boxes)), _SIZE_EDGES, _SIZE_NAMES),
            "recall_by_overlap": recall_by(self.overlapped, _OVERLAP_EDGES, _OVERLAP_NAMES),
        }

    def confusion(self, thresholds: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
        """Counts by true and predicted class, where the class after the last means none.

        Every object and every prediction is in one cell. Cells that are always empty are left out.
        """
        found, objects = self.comparison.predictions, self.comparison.objects
        none = len(self.comparison.classes)
        wrong = np.flatnonzero(self.kinds == Kind.WRONG_CLASS)
        mistaken, first = np.unique(self.targets[wrong], return_index=True)
        wrong = wrong[first]  # the most confident one on each object
        true, said, said_at = objects.labels[mistaken], found.labels[wrong], found.scores[wrong]
        false_alarms = np.isin(self.kinds, FALSE_ALARMS)

        # Each entry adds its sign to a cell once the threshold has fallen to its score.
        entries: list[tuple[Any, Any, Any, int]] = [
            (objects.labels, none, np.inf, 1),
            (objects.labels, none, self.found_at, -1),
            (objects.labels, objects.labels, self.found_at, 1),
            (none, found.labels[false_alarms], found.scores[false_alarms], 1),
        ]
        # A wrong class stands for its object only until the right one appears.
        for score, sign in [(said_at, 1), (np.minimum(said_at, self.found_at[mistaken]), -1)]:
            entries += [(true, said, score, sign), (true, none, score, -sign)]
            entries += [(none, said, score, -sign)]
        columns = zip(*(np.broadcast_arrays(*entry) for entry in entries), strict=True)
        rows, cols, scores, signs = (np.concatenate(column) for column in columns)
        cells, groups = np.unique(rows * (none + 1) + cols, return_inverse=True)
        totals = _tally(groups, scores, len(cells), thresholds, signs)
        return {
            divmod(cell, none + 1): row
            for cell, row in zip(cells.tolist(), totals, strict=True)
            if row.any()
        }

    def worst_images(self, threshold: float, most: int) -> list[tuple[int, int, int]]:
        """The images with the most errors: each one's index, objects not found and false alarms."""
        found, objects = self.comparison.predictions, self.comparison.objects
        image_count = self.comparison.image_count
        is_false = np.isin(self.kinds, FALSE_ALARMS) & (found.scores >= threshold)
        false_alarms = np.bincount(found.images[is_false], minlength=image_count)
        unfound = np.bincount(objects.images[self.found_at < threshold], minlength=image_count)
        errors = unfound + false_alarms
        worst = np.argsort(-errors, kind="stable")[:most].tolist()
        return [(i, int(unfound[i]), int(false_alarms[i])) for i in worst if errors[i]]

    def labelling_gaps(self, threshold: float) -> np.ndarray:
        """The confident predictions that have no label near them, most confident first."""
        scores = self.comparison.predictions.scores
        is_alone = np.isin(self.kinds, FALSE_ALARMS) & (self.nearest_ious < GAP_IOU)
        gaps = np.flatnonzero(is_alone & (scores >= min(threshold, CONFIDENT)))
        return gaps[np.argsort(-scores[gaps], kind="stable")]

    def _of_class(self, label: int | None) -> tuple[np.ndarray, np.ndarray]:
        ours, theirs = self.comparison.predictions.labels, self.comparison.objects.labels
        if label is None:
            return np.ones(len(ours), bool), np.ones(len(theirs), bool)
        return ours == label, theirs == label

    def _miscounts(self, ours: np.ndarray, theirs: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The sum over images of the difference between the counts of boxes and of objects."""
        counted = self.comparison.predictions.select(ours & (self.kinds != Kind.IGNORED))
        labelled = self.comparison.objects.images[theirs]
        images, groups = np.unique(np.r_[counted.images, labelled], return_inverse=True)
        scores = np.r_[counted.scores, np.full(len(labelled), np.inf)]
        signs = np.repeat([1, -1], [len(counted), len(labelled)])
        return np.abs(_tally(groups, scores, len(images), levels, signs)).sum(axis=0)


def _tally(
    groups: np.ndarray,
    scores: np.ndarray,
    group_count: int,
    thresholds: np.ndarray,
    signs: np.ndarray | None = None,
) -> np.ndarray:
    """For each group, how many of its scores reach each of the rising thresholds."""
    width = len(thresholds) + 1
    cells = groups * width + np.searchsorted(thresholds, scores, side="right")
    histogram = np.bincount(cells, signs, group_count * width).astype(int).reshape(-1, width)
    return np.cumsum(histogram[:, :0:-1], axis=1)[:, ::-1]  # [groups, thresholds]


def _overlapped(comparison: Comparison) -> np.ndarray:
    objects = comparison.objects
    shares = np.zeros(len(objects))
    for some, every in blocks(objects, objects, comparison.image_count):
        shared = intersections(objects.boxes[some], objects.boxes[every])
        np.fill_diagonal(shared[:, some.start - every.start :], 0)
        shares[some] = shared.max(axis=1) / areas(objects.boxes[some])
    return shares
