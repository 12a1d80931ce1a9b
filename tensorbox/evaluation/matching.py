"""Matching predictions to labelled objects.

Predictions are taken by falling score, so whether one is right does not depend on those below it,
and one matching serves every score threshold.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tensorbox.annotations.dataset import ANY_CLASS
from tensorbox.boxes import areas, intersections, nearby_blocks
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.aligned import AlignedBoxes, Boxes, concatenated

NO_MATCH = -1
IGNORED = -2  # excused by an ignored box: neither right nor wrong

MAX_PAIRS_PER_IMAGE = 10_000_000  # only thousands of boxes that lie on one another reach it
_PAIRS_AT_ONCE = 20_000


@dataclass(frozen=True, slots=True)
class BoxPairs:
    """The pairs of a prediction and a true box that could match, by prediction and falling IoU."""

    predictions: np.ndarray  # [pairs] index
    targets: np.ndarray  # [pairs] index
    ious: np.ndarray  # [pairs]

    def select(self, which: np.ndarray) -> "BoxPairs":
        return BoxPairs(self.predictions[which], self.targets[which], self.ious[which])


def overlapping_pairs(aligned: AlignedBoxes, targets: Boxes, least_iou: float) -> BoxPairs:
    """Find each pair of a prediction and a target of its class whose IoU reaches `least_iou`."""
    found, per_image = aligned.predictions, Counter[int]()
    all_rows, all_columns, values = [], [], []
    for rows, columns in nearby_groups(found, targets, aligned.image_count):
        table = aligned.likeness(found.boxes[rows], targets.boxes[columns])
        fits = _classes_fit(found.labels[rows], targets.labels[columns])
        row, column = np.nonzero(fits & (table >= effective_iou(least_iou)))
        all_rows.append(rows[row])
        all_columns.append(columns[column])
        values.append(table[row, column])
        image = found.images[rows[0]]
        per_image[image] += len(row)
        if per_image[image] > MAX_PAIRS_PER_IMAGE:
            raise TensorBoxError(
                f"{aligned.paths[image]}: more than {MAX_PAIRS_PER_IMAGE:,} pairs of a prediction "
                "and a labelled box lie on one another, which is too many to match. Remove the "
                "repeated boxes."
            )
    pairs = BoxPairs(
        concatenated(all_rows, int), concatenated(all_columns, int), concatenated(values, float)
    )
    return pairs.select(np.lexsort((-pairs.targets, -pairs.ious, pairs.predictions)))


def match(aligned: AlignedBoxes, iou_thresholds: Sequence[float]) -> np.ndarray:
    """Match by COCO's rule: a prediction takes the free object of its class that it overlaps most.

    An ignored single object competes like any other. MOT's can be taken once, and VOC's any number
    of times. Returns [thresholds, predictions]: the object's index, NO_MATCH or IGNORED.
    """
    pairs, is_reusable = _pairs_with_ignored(aligned, min(iou_thresholds))
    covered = _share_in_regions(aligned)
    matches = np.full((len(iou_thresholds), len(aligned.predictions)), NO_MATCH)
    for row, threshold in zip(matches, map(effective_iou, iou_thresholds), strict=True):
        close = pairs.select(pairs.ious >= threshold)
        chosen: dict[int, int] = {}
        taken: set[int] = set()
        for prediction, target in zip(
            close.predictions.tolist(), close.targets.tolist(), strict=True
        ):
            if prediction not in chosen and (target not in taken or is_reusable[target]):
                chosen[prediction] = target
                taken.add(target)
        row[covered >= threshold] = IGNORED
        row[list(chosen)] = list(chosen.values())
        row[row >= len(aligned.objects)] = IGNORED
    return matches


def match_maximum(aligned: AlignedBoxes, iou_threshold: float) -> np.ndarray:
    """Find a maximum bipartite matching, as the original TensorBox did for its table.

    A prediction may push earlier ones to other objects, if that makes one more match. Returns
    [predictions]: the index of the object that each added to those found, NO_MATCH or IGNORED.
    """
    is_covered = _share_in_regions(aligned) >= effective_iou(iou_threshold)
    matches = np.where(is_covered, IGNORED, NO_MATCH)
    pairs = overlapping_pairs(aligned, aligned.objects, iou_threshold)
    if (aligned.ignore_rules != "coco").any():
        is_excused = (match(aligned, [iou_threshold])[0] == IGNORED) & ~is_covered
        matches[is_excused] = IGNORED
        pairs = pairs.select(~is_excused[pairs.predictions])

    choices: dict[int, list[int]] = {}
    for prediction, target in zip(pairs.predictions.tolist(), pairs.targets.tolist(), strict=True):
        choices.setdefault(prediction, []).append(target)
    matched_by: dict[int, int] = {}
    dead_ends: set[int] = set()
    for prediction in choices:
        if (added := _augment(prediction, choices, matched_by, dead_ends)) is not None:
            matches[prediction] = added
    return matches


def nearby_groups(
    first: Boxes, second: Boxes, image_count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield indices of a few boxes of `first`, and of those of `second` that may overlap them.

    Comparing boxes only within these groups keeps the work linear in the boxes of an image.
    """
    for left, right in zip(first.spans(image_count), second.spans(image_count), strict=True):
        if right.stop > right.start:
            found = nearby_blocks(first.boxes[left], second.boxes[right], _PAIRS_AT_ONCE)
            yield from ((rows + left.start, columns + right.start) for rows, columns in found)


def effective_iou(iou_threshold: float) -> float:
    """Cap an IoU threshold just under 1, since rounding can put the IoU of equal boxes there."""
    return min(iou_threshold, 1 - 1e-10)


def _pairs_with_ignored(aligned: AlignedBoxes, least_iou: float) -> tuple[BoxPairs, list[bool]]:
    """Pair predictions with the objects and, numbered after them, the ignored single objects.

    Also returns, for each such target, whether several predictions may match it.
    """
    objects, is_single = aligned.objects, aligned.ignore_rules != "coco"
    real = overlapping_pairs(aligned, objects, least_iou)
    ignored = overlapping_pairs(aligned, aligned.ignored.select(is_single), least_iou)
    both = BoxPairs(
        np.r_[real.predictions, ignored.predictions],
        np.r_[real.targets, ignored.targets + len(objects)],
        np.r_[real.ious, ignored.ious],
    )
    is_reusable = [False] * len(objects) + (aligned.ignore_rules[is_single] == "voc").tolist()
    return both.select(np.lexsort((-both.ious, both.predictions))), is_reusable


def _augment(
    prediction: int, choices: dict[int, list[int]], matched_by: dict[int, int], dead_ends: set[int]
) -> int | None:
    """Find an augmenting path from `prediction` breadth first, and apply it to `matched_by`.

    `choices` has the objects that each prediction could match. Returns the object that became
    matched, or None if there is no such path.
    """
    wanted_by: dict[int, tuple[int, int | None]] = {}  # object: a prediction, and what that leaves
    queue: list[tuple[int, int | None]] = [(prediction, None)]
    for mover in queue:
        for target in choices[mover[0]]:
            if target in wanted_by or target in dead_ends:
                continue
            wanted_by[target] = mover
            if target not in matched_by:
                taken: int | None = target
                while taken is not None:
                    matched_by[taken], taken = wanted_by[taken]
                return target
            queue.append((matched_by[target], target))
    dead_ends.update(wanted_by)  # no later chain can pass through these either
    return None


def _share_in_regions(aligned: AlignedBoxes) -> np.ndarray:
    """The largest share [predictions] of each prediction that one region for its class covers."""
    found, regions = aligned.predictions, aligned.ignored.select(aligned.ignore_rules == "coco")
    covered = np.zeros(len(found))
    for rows, columns in nearby_groups(found, regions, aligned.image_count):
        shared = intersections(found.boxes[rows], regions.boxes[columns])
        shared *= _classes_fit(found.labels[rows], regions.labels[columns])
        covered[rows] = shared.max(axis=1) / areas(found.boxes[rows])
    return covered


def _classes_fit(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Whether each predicted label may match each true label, as a table [predicted, true]."""
    return (predicted[:, None] == true) | (true == ANY_CLASS)  # [predicted, true]
