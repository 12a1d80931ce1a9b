"""What a sample of the training set shows of the sizes of its images and boxes."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.annotations.dataset import Annotation, Dataset
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.groups import InputSettings
from tensorbox.hypes.sizing import PYRAMID_STEP, network_size, pyramid_level
from tensorbox.media.images import read_size

_MOST_IMAGES = 500  # a sample of this many says enough about the boxes of any set


class Survey:
    """The learnable boxes of a sample of images, each with its image's size."""

    def __init__(self, dataset: Dataset) -> None:
        labelled = [each for each in dataset.annotations if not each.ignore.all()]
        self.images = _with_sizes(labelled or list(dataset.annotations), dataset)
        self.image_sizes = np.array([each.size for each in self.images])  # [images, 2]
        self.labels = np.concatenate([each.labels[~each.ignore] for each in self.images])
        counts = [(~each.ignore).sum() for each in self.images]
        self.image_of = np.repeat(np.arange(len(counts)), counts)  # [boxes]
        self.boxes = np.concatenate([each.boxes[~each.ignore] for each in self.images])

    def network_sizes(self, hypes: InputSettings) -> np.ndarray:
        return np.array(
            [network_size(hypes, (width, height)) for width, height in self.image_sizes]
        )

    def network_boxes(self, hypes: InputSettings) -> np.ndarray:
        factors = self.network_sizes(hypes) / self.image_sizes
        return self.boxes * np.tile(factors, 2)[self.image_of]

    def learned_sizes(self, hypes: InputSettings) -> np.ndarray:
        """Of each box, on the level of the pyramid that learns it."""
        sizes = geometry.sizes(self.network_boxes(hypes))
        return sizes / PYRAMID_STEP ** pyramid_level(sizes, hypes.pyramid_levels)[:, None]

    @property
    def small_share(self) -> float:
        """The shorter side of the smaller boxes, as a share of their image's mean side."""
        sides = np.sqrt(self.image_sizes.prod(axis=1))[self.image_of]
        return self.quantile(geometry.sizes(self.boxes).min(axis=1) / sides, 0.15)

    @property
    def spread_within_classes(self) -> float:
        """The geometric standard deviation of the boxes' sizes about the mean of their class."""
        logs = np.log(geometry.sizes(self.boxes).min(axis=1))
        means = np.bincount(self.labels, logs) / np.maximum(np.bincount(self.labels), 1)
        return float(np.exp((logs - means[self.labels]).std()))

    @cached_property
    def largest_overlaps(self) -> np.ndarray:
        """Each box's highest IoU with another of its class, and with one of another, [2, boxes]."""
        largest, starts = np.zeros((2, len(self.boxes))), np.flatnonzero(np.diff(self.image_of)) + 1
        for own in np.split(np.arange(len(self.boxes)), starts):
            for rows, columns in geometry.nearby_blocks(self.boxes[own], self.boxes[own]):
                some, near = own[rows], own[columns]
                ious = geometry.ious(self.boxes[some], self.boxes[near]) * (some[:, None] != near)
                same = self.labels[some, None] == self.labels[near]
                largest[:, some] = (ious * [same, ~same]).max(axis=2, initial=0)
        return largest

    def quantile(self, values: np.ndarray, share: float) -> float:
        """Once with all classes counting alike and once with all images, whichever is further out.

        So neither a rare class nor the images with few objects are outvoted by the crowds.
        """
        by_class = 1 / np.maximum(np.bincount(self.labels), 10)[self.labels]
        by_image = 1 / np.bincount(self.image_of)[self.image_of]
        found = [
            float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
            for weights in (by_class, by_image)
        ]
        return min(found) if share < 0.5 else max(found)


def _with_sizes(annotations: list[Annotation], dataset: Dataset) -> list[Annotation]:
    picks = np.random.default_rng(0).permutation(len(annotations))[:_MOST_IMAGES]
    sized = []
    for annotation in (annotations[pick] for pick in picks):
        try:
            sized.append(replace(annotation, size=annotation.size or read_size(annotation.path)))
        except TensorBoxError:
            continue  # the feed stops at it or skips it, as the hypes say
    if not sized:
        raise TensorBoxError(
            f"{dataset.source}: no image can be read. Run `tensorbox check` on it."
        )
    return sized
