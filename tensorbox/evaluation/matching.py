"""Matching predictions to labelled objects.

Predictions are taken by falling score, so whether one is right does not depend on those below it,
and one matching serves every score threshold.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tensorbox.annotations.dataset import ANY_CLASS
from tensorbox.boxes import areas, intersections, nearby_blocks
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.aligned import AlignedBoxes, Boxes

NO_MATCH = -1
IGNORED = -2  # excused by an ignored box: neither right nor wrong

MAX_PAIRS_PER_IMAGE = 10_000_000  # only thousands of boxes that lie on one another reach it
_PAIRS_AT_ONCE = 20_000
_PAIR = np.dtype([("prediction", int), ("target", int), ("iou", float)])


def overlapping_pairs(aligned: AlignedBoxes, targets: Boxes, least_iou: float) -> np.ndarray:
    """Each `_PAIR` of a prediction and a target of its class whose IoU reaches `least_iou`.

    They are sorted by prediction, and then by falling IoU.
    """
    found, per_image, parts = aligned.predictions, Counter[int](), [np.zeros(0, _PAIR)]
    for rows, columns in nearby_groups(found, targets, aligned.image_count):
        table = aligned.likeness(found.boxes[rows], targets.boxes[columns])
        fits = _classes_fit(found.labels[rows], targets.labels[columns])
        row, column = np.nonzero(fits & (table >= effective_iou(least_iou)))
        parts.append(np.rec.fromarrays([rows[row], columns[column], table[row, column]], _PAIR))
        image = found.images[rows[0]]
        per_image[image] += len(row)
        if per_image[image] > MAX_PAIRS_PER_IMAGE:
            raise TensorBoxError(
                f"{aligned.paths[image]}: more than {MAX_PAIRS_PER_IMAGE:,} pairs of a prediction "
                "and a labelled box lie on one another, which is too many to match. Remove the "
                "repeated boxes."
            )
    pairs = np.concatenate(parts)
    return pairs[np.lexsort((-pairs["target"], -pairs["iou"], pairs["prediction"]))]


def match(aligned: AlignedBoxes, iou_thresholds: Sequence[float]) -> np.ndarray:
    """Match by COCO's rule: a prediction takes the free object of its class that it overlaps most.

    An ignored single object competes like any other. MOT's can be taken once, and VOC's any number
    of times. Returns [thresholds, predictions]: the object's index, NO_MATCH or IGNORED.
    """
    objects, is_single = aligned.objects, aligned.ignore_rules != "coco"
    is_reusable = [False] * len(objects) + (aligned.ignore_rules[is_single] == "voc").tolist()
    ignored = overlapping_pairs(aligned, aligned.ignored.select(is_single), min(iou_thresholds))
    ignored["target"] += len(objects)
    pairs = np.concatenate([overlapping_pairs(aligned, objects, min(iou_thresholds)), ignored])
    pairs = pairs[np.lexsort((-pairs["iou"], pairs["prediction"]))]
    covered = _share_in_regions(aligned)
    matches = np.full((len(iou_thresholds), len(aligned.predictions)), NO_MATCH)
    for row, threshold in zip(matches, map(effective_iou, iou_thresholds), strict=True):
        chosen: dict[int, int] = {}
        taken: set[int] = set()
        for prediction, target, _ in pairs[pairs["iou"] >= threshold].tolist():
            if prediction not in chosen and (target not in taken or is_reusable[target]):
                chosen[prediction] = target
                taken.add(target)
        row[covered >= threshold] = IGNORED
        row[list(chosen)] = list(chosen.values())
        row[row >= len(objects)] = IGNORED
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
        pairs = pairs[~is_excused[pairs["prediction"]]]

    choices: dict[int, list[int]] = {}
    for prediction, target, _ in pairs.tolist():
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


def covered_shares(boxes: Boxes, covers: Boxes, image_count: int) -> np.ndarray:
    """The largest share [boxes] of each box that one of `covers` of its class covers.

    Where the two are the same boxes, any other box counts, whatever its class.
    """
    shared = np.zeros(len(boxes))
    for rows, columns in nearby_groups(boxes, covers, image_count):
        fits = _classes_fit(boxes.labels[rows], covers.labels[columns])
        fits = rows[:, None] != columns if covers is boxes else fits
        shared[rows] = (intersections(boxes.boxes[rows], covers.boxes[columns]) * fits).max(axis=1)
    return shared / areas(boxes.boxes)


def effective_iou(iou_threshold: float) -> float:
    """Cap an IoU threshold just under 1, since rounding can put the IoU of equal boxes there."""
    return min(iou_threshold, 1 - 1e-10)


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
    regions = aligned.ignored.select(aligned.ignore_rules == "coco")
    return covered_shares(aligned.predictions, regions, aligned.image_count)


def _classes_fit(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Whether each predicted label may match each true label, as a table [predicted, true]."""
    return (predicted[:, None] == true) | (true == ANY_CLASS)  # [predicted, true]
