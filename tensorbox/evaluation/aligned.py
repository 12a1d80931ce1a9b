"""The true and the predicted boxes of a test set in flat arrays, ready to be matched."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from tensorbox.annotations.dataset import ANY_CLASS, NO_SCORE, UNNAMED, Annotation, Dataset
from tensorbox.boxes import areas, centres, ious, sizes


@dataclass(frozen=True, slots=True)
class Boxes:
    """Boxes of many images, sorted by image."""

    boxes: np.ndarray  # [n, 4]
    labels: np.ndarray  # [n]
    scores: np.ndarray  # [n], 1 where a file gives none
    images: np.ndarray  # [n] index of the image

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def gather(cls, annotations: Sequence[Annotation | None], new_labels: np.ndarray) -> Self:
        """Join the boxes of all images. A box with the label `i` gets `new_labels[i]`."""
        given = [(image, each) for image, each in enumerate(annotations) if each is not None]
        return cls(
            np.concatenate([np.zeros((0, 4)), *(each.boxes.reshape(-1, 4) for _, each in given)]),
            new_labels[concatenated([each.labels for _, each in given], int)],
            concatenated([scores_of(each) for _, each in given], float),
            concatenated([np.full(len(each.labels), image) for image, each in given], int),
        )

    def select(self, which: np.ndarray | slice) -> "Boxes":
        """The boxes that a mask, a slice or an array of indices picks."""
        return Boxes(self.boxes[which], self.labels[which], self.scores[which], self.images[which])

    def counts(self, image_count: int, class_count: int) -> np.ndarray:
        """The number of boxes [images, classes]."""
        cells = self.images * class_count + self.labels
        counts = np.bincount(cells, minlength=image_count * class_count)
        return counts.reshape(image_count, class_count)

    def spans(self, image_count: int) -> list[slice]:
        """The rows that hold each image's boxes."""
        edges = np.searchsorted(self.images, np.arange(image_count + 1)).tolist()
        return [slice(start, end) for start, end in pairwise(edges)]


@dataclass(frozen=True, slots=True)
class AlignedBoxes:
    """The truth and the predictions for the same images, with one list of classes."""

    classes: tuple[str, ...]
    paths: tuple[Path, ...]  # of the images
    objects: Boxes  # what is to be found
    ignored: Boxes  # crowd regions, difficult objects and distractors
    ignore_rules: np.ndarray  # [ignored] the `IgnoreRule` of each
    predictions: Boxes  # by falling score within each image
    dots: bool = False  # the objects are squares around dots

    @property
    def image_count(self) -> int:
        return len(self.paths)

    @classmethod
    def of(cls, truth: Dataset, predictions: Dataset) -> Self:
        """Pair images by path and classes by name, and drop the boxes that have no area."""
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
        is_ignored = concatenated([each.ignore for each in truth.annotations], bool)
        ignored = labelled.select(is_ignored)
        rules = np.array([each.ignore_rule for each in truth.annotations], "U4")[ignored.images]
        # A difficult object always has a class. One without is a region that was saved as VOC.
        rules[(rules == "voc") & (ignored.labels == ANY_CLASS)] = "coco"

        found = Boxes.gather(paired, labels(names))
        usable = np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores)
        found = found.select(usable & ~concatenated([each.ignore for each in paired if each], bool))
        found = found.select(areas(found.boxes) > 0)
        return cls(
            classes,
            tuple(path for path, _ in images),
            labelled.select(~is_ignored & (areas(labelled.boxes) > 0)),
            ignored,
            rules,
            found.select(np.lexsort((-found.scores, found.images))),
            truth.dots,
        )

    def likeness(self, found: np.ndarray, true: np.ndarray) -> np.ndarray:
        """The IoU [found, true] of boxes. Nobody drew a box around a dot, so there it is nearness.

        That is 1 less the distance from the dot in point sizes: 0.5 at the object's edge.
        """
        if not self.dots:
            return ious(found, true)
        distances = np.linalg.norm(centres(found)[:, None] - centres(true), axis=2)
        return np.maximum(1 - distances / np.maximum(sizes(true).max(axis=1), 1e-9), 0)


def concatenated(parts: Sequence[np.ndarray], kind: type) -> np.ndarray:
    """Concatenate one-dimensional arrays, of which there may be none."""
    return np.concatenate([np.zeros(0, kind), *parts]).astype(kind, copy=False)


def scores_of(image: Annotation) -> np.ndarray:
    """The scores [n] of its boxes. One without a score is certain."""
    scores = np.ones(len(image.labels)) if image.scores is None else image.scores
    return np.where(scores == NO_SCORE, 1.0, scores)
