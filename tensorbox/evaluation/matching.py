"""Which prediction found which object.

Predictions are taken by falling score, so whether one is right does not depend on those below it,
and one matching serves every threshold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from tensorbox.annotations.dataset import ANY_CLASS, UNNAMED, Annotation, Dataset
from tensorbox.boxes import areas, intersections, ious

NO_MATCH = -1
IGNORED = -2  # no object, but inside an ignore region: neither right nor wrong

_PAIRS_AT_ONCE = 2_000_000


@dataclass(frozen=True, slots=True)
class Boxes:
    """The boxes of a whole data set, image by image and by falling score within each."""

    boxes: np.ndarray  # [n, 4]
    labels: np.ndarray  # [n]
    scores: np.ndarray  # [n], 1 where a file gives none
    images: np.ndarray  # [n] index of the image

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def gather(cls, annotations: Sequence[Annotation | None], new_labels: np.ndarray) -> Self:
        given = [(image, each) for image, each in enumerate(annotations) if each is not None]
        return cls(
            np.concatenate([np.zeros((0, 4)), *(each.boxes.reshape(-1, 4) for _, each in given)]),
            new_labels[_joined([each.labels for _, each in given], int)],
            _joined([_scores(each) for _, each in given], float),
            _joined([np.full(len(each.labels), image) for image, each in given], int),
        )

    def select(self, which: np.ndarray) -> "Boxes":
        return Boxes(self.boxes[which], self.labels[which], self.scores[which], self.images[which])

    def spans(self, image_count: int) -> list[slice]:
        """Where each image's boxes are."""
        edges = np.searchsorted(self.images, np.arange(image_count + 1)).tolist()
        return [slice(start, end) for start, end in pairwise(edges)]


@dataclass(frozen=True, slots=True)
class Comparison:
    """The truth and the predictions for the same images, with one list of classes."""

    classes: tuple[str, ...]
    image_count: int
    objects: Boxes
    regions: Boxes  # crowd, difficult and ignore regions
    predictions: Boxes

    @classmethod
    def of(cls, truth: Dataset, predictions: Dataset) -> Self:
        """Pair images by path and classes by name. An image without predictions is all missed."""
        names = predictions.classes
        if len(names) == len(truth.classes) == 1 and UNNAMED in (*names, *truth.classes):
            names = truth.classes
        classes = tuple(dict.fromkeys([*truth.classes, *names]))

        def labels(own: Sequence[str]) -> np.ndarray:
            return np.array([*(classes.index(name) for name in own), ANY_CLASS])

        paired: Sequence[Annotation | None] = predictions.annotations
        images = [(each.path, each.frame) for each in truth.annotations]
        if images != [(each.path, each.frame) for each in predictions.annotations]:
            by_image = {(each.path, each.frame): each for each in predictions.annotations}
            paired = [by_image.get(image) for image in images]

        labelled = Boxes.gather(truth.annotations, labels(truth.classes))
        is_region = _joined([each.ignore for each in truth.annotations], bool)
        found = Boxes.gather(paired, labels(names))
        usable = np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores)
        found = found.select(usable & ~_joined([each.ignore for each in paired if each], bool))
        found = found.select(areas(found.boxes) > 0)
        return cls(
            classes,
            len(images),
            labelled.select(~is_region & (areas(labelled.boxes) > 0)),
            labelled.select(is_region),
            found.select(np.lexsort((-found.scores, found.images))),
        )


@dataclass(frozen=True, slots=True)
class Overlaps:
    """Pairs of boxes in one image, by rising `first` and then by falling IoU."""

    first: np.ndarray  # [pairs] index
    second: np.ndarray  # [pairs] index
    ious: np.ndarray  # [pairs]

    def select(self, which: np.ndarray) -> "Overlaps":
        return Overlaps(self.first[which], self.second[which], self.ious[which])


def overlaps(first: Boxes, second: Boxes, image_count: int, least_iou: float) -> Overlaps:
    """Every pair with at least this IoU, whatever their classes."""
    rows, columns, values = [], [], []
    for ours, theirs in blocks(first, second, image_count):
        table = ious(first.boxes[ours], second.boxes[theirs])
        row, column = np.nonzero(table >= _reachable(least_iou))
        rows.append(row + ours.start)
        columns.append(column + theirs.start)
        values.append(table[row, column])
    pairs = Overlaps(_joined(rows, int), _joined(columns, int), _joined(values, float))
    return pairs.select(np.lexsort((-pairs.second, -pairs.ious, pairs.first)))


def possible_matches(comparison: Comparison, least_iou: float) -> Overlaps:
    """The pairs of a prediction and an object of its class."""
    found, objects = comparison.predictions, comparison.objects
    pairs = overlaps(found, objects, comparison.image_count, least_iou)
    return pairs.select(found.labels[pairs.first] == objects.labels[pairs.second])


def match(comparison: Comparison, iou_thresholds: Sequence[float]) -> np.ndarray:
    """COCO's rule: a prediction takes the free object of its class that it overlaps most.

    Gives, for each threshold and prediction, the index of its object, NO_MATCH or IGNORED.
    """
    pairs = possible_matches(comparison, min(iou_thresholds))
    covered = _share_in_regions(comparison)
    matches = np.full((len(iou_thresholds), len(comparison.predictions)), NO_MATCH)
    for row, threshold in zip(matches, map(_reachable, iou_thresholds), strict=True):
        row[covered >= threshold] = IGNORED
        close = pairs.select(pairs.ious >= threshold)
        finders: dict[int, int] = {}
        latest = -1
        for prediction, target in zip(close.first.tolist(), close.second.tolist(), strict=True):
            if prediction != latest and target not in finders:
                finders[target] = latest = prediction
        row[list(finders.values())] = list(finders)
    return matches  # [thresholds, predictions]


def match_most(comparison: Comparison, iou_threshold: float) -> np.ndarray:
    """The original TensorBox's rule: earlier predictions move over if that makes one more match.

    Gives, for each prediction, the object that it added to those found, NO_MATCH or IGNORED.
    """
    pairs = possible_matches(comparison, iou_threshold)
    choices: dict[int, list[int]] = {}
    for prediction, target in zip(pairs.first.tolist(), pairs.second.tolist(), strict=True):
        choices.setdefault(prediction, []).append(target)
    is_covered = _share_in_regions(comparison) >= _reachable(iou_threshold)
    matches = np.where(is_covered, IGNORED, NO_MATCH)
    finders: dict[int, int] = {}
    settled: set[int] = set()
    for prediction in choices:
        if (added := _augment(prediction, choices, finders, settled)) is not None:
            matches[prediction] = added
    return matches  # [predictions]


def _augment(
    newcomer: int, choices: dict[int, list[int]], finders: dict[int, int], settled: set[int]
) -> int | None:
    """Search breadth first for a chain of moves that ends at a free object, and make the moves."""
    wanted_by: dict[int, tuple[int, int | None]] = {}  # object: a prediction, and what that leaves
    queue: list[tuple[int, int | None]] = [(newcomer, None)]
    for mover in queue:
        for target in choices[mover[0]]:
            if target in wanted_by or target in settled:
                continue
            wanted_by[target] = mover
            if target not in finders:
                taken: int | None = target
                while taken is not None:
                    finders[taken], taken = wanted_by[taken]
                return target
            queue.append((finders[target], target))
    settled.update(wanted_by)  # no later chain can pass through these either
    return None


def _share_in_regions(comparison: Comparison) -> np.ndarray:
    """The largest share of each prediction that lies in one ignore region for its class."""
    found, regions = comparison.predictions, comparison.regions
    covered = np.zeros(len(found))
    for ours, theirs in blocks(found, regions, comparison.image_count):
        labels = regions.labels[theirs]
        applies = (found.labels[ours, None] == labels) | (labels == ANY_CLASS)
        shared = intersections(found.boxes[ours], regions.boxes[theirs]) * applies
        covered[ours] = shared.max(axis=1) / areas(found.boxes[ours])
    return covered


def blocks(first: Boxes, second: Boxes, image_count: int) -> Iterator[tuple[slice, slice]]:
    """The two sides' boxes of each image, in pieces whose table of pairs fits in memory."""
    for ours, theirs in zip(first.spans(image_count), second.spans(image_count), strict=True):
        if theirs.stop > theirs.start:
            step = max(1, _PAIRS_AT_ONCE // (theirs.stop - theirs.start))
            for start in range(ours.start, ours.stop, step):
                yield slice(start, min(start + step, ours.stop)), theirs


def _reachable(iou_threshold: float) -> float:
    """Rounding can leave the IoU of equal boxes just under 1."""
    return min(iou_threshold, 1 - 1e-10)


def _scores(annotation: Annotation) -> np.ndarray:
    return np.ones(len(annotation.labels)) if annotation.scores is None else annotation.scores


def _joined(parts: Sequence[np.ndarray], kind: type) -> np.ndarray:
    return np.concatenate([np.zeros(0, kind), *parts]).astype(kind, copy=False)
