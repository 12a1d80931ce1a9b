"""What a sample of the training set shows: the sizes of its boxes and the look of its images."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.annotations.dataset import Annotation, Dataset
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.groups import InputSettings
from tensorbox.hypes.sizing import PYRAMID_STEP, network_size, pyramid_level
from tensorbox.media.images import read_image, read_size

_MOST_IMAGES = 500  # a sample of this many says enough about the boxes of any set
_MOST_DECODED, _MOST_DECODED_PIXELS = 24, 150_000_000


class Look(NamedTuple):
    """Two measures of a set's images, which tell photographs from more uniform pictures."""

    variety: float  # the standard deviation, between images, of the mean colour from 0 to 255
    plainness: float  # the share of a typical image in its two commonest of 16 grey levels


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

    def spread_within_classes(self, sizes: np.ndarray) -> float:
        """The geometric standard deviation of `sizes` about the mean of each one's class."""
        logs = np.log(sizes)
        means = np.bincount(self.labels, logs) / np.maximum(np.bincount(self.labels), 1)
        return float(np.exp((logs - means[self.labels]).std()))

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

    def look(self) -> Look | None:
        """Measured on a few of the images. None if none of them can be decoded."""
        colours, shares = [], []
        within_limit = self.image_sizes.prod(axis=1).cumsum() <= _MOST_DECODED_PIXELS
        for annotation in self.images[: np.clip(within_limit.sum(), 2, _MOST_DECODED)]:
            with suppress(TensorBoxError):  # the feed stops at it or skips it
                image = read_image(annotation.path, annotation.size)
                step = max(1, min(image.shape[:2]) // 100)
                pixels = image[::step, ::step].reshape(-1, 3)
                levels = np.bincount(pixels.sum(axis=1, dtype=int) // (3 * 16), minlength=16)
                colours.append(pixels.mean(axis=0))
                shares.append(np.sort(levels)[-2:].sum() / len(pixels))
        if not colours:
            return None
        return Look(float(np.std(colours, axis=0).mean()), float(np.median(shares)))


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
