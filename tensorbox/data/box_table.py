"""A data set's objects in flat arrays, so that a million of them are checked at NumPy's speed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tensorbox.annotations import Dataset
from tensorbox.boxes import areas, sizes

_MAX_NEIGHBOURS = 200  # bounds the work on thousands of boxes that lie on one another


@dataclass(frozen=True)
class BoxTable:
    """Every box that is not an ignore region."""

    boxes: np.ndarray  # [n, 4]
    labels: np.ndarray  # [n]
    images: np.ndarray  # [n] indices into `Dataset.annotations`
    positions: np.ndarray  # [n] indices into each one's `boxes`

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        annotations = dataset.annotations
        boxes = np.concatenate([np.zeros((0, 4)), *(a.boxes for a in annotations)])
        labels = np.concatenate([np.zeros(0, int), *(a.labels for a in annotations)])
        kept = ~np.concatenate([np.zeros(0, bool), *(a.ignore for a in annotations)])
        images = np.repeat(np.arange(len(annotations)), [len(a.boxes) for a in annotations])
        positions = np.arange(len(images)) - np.searchsorted(images, images)
        return cls(boxes[kept], labels[kept], images[kept], positions[kept])

    def place(self, dataset: Dataset, row: int | np.integer) -> str:
        """Where a box is written in the labels."""
        image = dataset.annotations[self.images[row]]
        return image.place_of(self.positions[row]) or str(dataset.source)

    def overlapping_pairs(self, min_iou: float) -> np.ndarray:
        """Rows [pairs, 2] of boxes in one image whose IoU is above `min_iou`, earlier row first.

        With the boxes sorted by `x1`, each is compared with the next, the one after, and so on
        only while that one starts near enough to reach `min_iou`.
        """
        order = np.lexsort((self.boxes[:, 0], self.images))
        boxes, images = self.boxes[order], self.images[order]
        reach = boxes[:, 0] + (1 - min_iou) * sizes(boxes)[:, 0]
        pairs, left = [np.zeros((0, 2), int)], np.arange(len(boxes))
        for step in range(1, _MAX_NEIGHBOURS + 1):
            left = left[left + step < len(boxes)]
            left = left[
                (images[left + step] == images[left]) & (boxes[left + step, 0] < reach[left])
            ]
            a, b = boxes[left], boxes[left + step]
            shared = areas(np.hstack([np.maximum(a, b)[:, :2], np.minimum(a, b)[:, 2:]]))
            found = left[shared > min_iou * (areas(a) + areas(b) - shared)]
            pairs.append(np.column_stack([order[found], order[found + step]]))
        return np.sort(np.concatenate(pairs), axis=1)
