"""Estimating by the bootstrap how much a score would change on other images of the same kind."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from tensorbox.annotations import Dataset
from tensorbox.boxes import ious
from tensorbox.console import count
from tensorbox.data.identity import identify
from tensorbox.data.similarity import Similarity

Interval = tuple[float, float]

RESAMPLES = 200  # enough to know a standard error to a twentieth
FEW_IMAGES, FEW_OBJECTS, FEW_OF_A_CLASS = 30, 100, 10

_FEWEST_BLOCKS = 3
_BLOCKS_OF_A_VIDEO = 10  # a test set that is one video is resampled in this many stretches
_SAME_PLACE, _MOST_COMPARED = 0.7, 2000  # an IoU, and the boxes of an image


@dataclass(frozen=True)
class Bootstrap:
    """Resamples of a test set. Near-duplicates and neighbouring frames are drawn as one block."""

    repeats: np.ndarray  # [RESAMPLES, images] how often each image is in each resample
    blocks: np.ndarray  # [images] the block of each image
    largest_group: int  # the most images that are alike, or frames of one video

    @classmethod
    def of(cls, truth: Dataset) -> Self:
        """Draw the resamples. They depend only on the test set, so all models get the same."""
        images = truth.annotations
        similarity = Similarity.of(images, identify(image.path for image in images))
        blocks = similarity.blocks(math.ceil(len(images) / _BLOCKS_OF_A_VIDEO))
        total = blocks.max() + 1
        draws = np.random.default_rng(0).multinomial(total, np.full(total, 1 / total), RESAMPLES)
        largest = max(group.stop - group.start for group in similarity.groups())
        return cls(draws.astype(np.int32)[:, blocks], blocks, largest)

    def interval(
        self, value: float, resampled: np.ndarray, images: np.ndarray, limits: Interval = (0, 1)
    ) -> Interval | None:
        """The 95% interval around a figure's `value`, from its values in the resamples.

        `images` are those with the objects that the figure is about. None if they are too few.
        """
        blocks = len(np.unique(self.blocks[images]))
        if blocks < _FEWEST_BLOCKS:
            return None
        # A bootstrap of n values has (n - 1) / n of the true variance.
        error = np.nanstd(resampled, ddof=1) * math.sqrt(blocks / (blocks - 1))
        margin = error * stdtrit(blocks - 1, 0.975)
        return float(max(value - margin, limits[0])), float(min(value + margin, limits[1]))


def repetition(truth: Dataset) -> float:
    """How many times the images show each object, on average: 1 for unrelated photographs.

    In frames of a video, an object is new evidence only once it has moved from its place.
    """
    places, new, total = np.zeros((0, 4)), 0, 0
    for image in sorted(truth.annotations, key=lambda each: (each.path, each.frame or 0)):
        boxes = image.boxes[~image.ignore][:_MOST_COMPARED]
        is_same = ious(boxes, places) > _SAME_PLACE  # [boxes, places]
        moved = boxes[~is_same.any(axis=1)]
        places = np.r_[places[is_same.any(axis=0)], moved]
        new, total = new + len(moved), total + len(boxes)
    return max(total, 1) / max(new, 1)


def cautions(truth: Dataset, bootstrap: Bootstrap) -> list[str]:
    """A sentence for each reason why this test set says less than its scores suggest."""
    images, objects = len(truth.annotations), truth.objects_per_class()
    sentences = []
    if images < FEW_IMAGES or objects.sum() < FEW_OBJECTS:
        sentences.append(
            f"The test set is tiny: {count(images, 'image')} with "
            f"{count(int(objects.sum()), 'object')}. Its scores are rough, and may be off by more "
            f"than their intervals. Test on {FEW_IMAGES} images with {FEW_OBJECTS} objects or more."
        )
    elif rare := [
        f"{name} ({number})"
        for name, number in zip(truth.classes, objects.tolist(), strict=True)
        if 0 < number < FEW_OF_A_CLASS
    ]:
        more = f" and {len(rare) - 8} more" if len(rare) > 8 else ""
        sentences.append(
            f"These classes have under {FEW_OF_A_CLASS} test objects, so their AP is rough, yet it "
            f"counts as much as any other's: {', '.join(rare[:8])}{more}."
        )
    if bootstrap.largest_group > max(images / 2, 2):
        sentences.append(
            f"{bootstrap.largest_group:,} of the {images:,} test images look alike or are frames "
            "of one video, so the scores say little about other scenes."
        )
    return sentences


def interval_text(interval: Interval | None) -> str:
    """'0.412 to 0.468', or a dash where the images are too few for an interval."""
    return "-" if interval is None else f"{interval[0]:.3f} to {interval[1]:.3f}"


def bias_text(bias: float, interval: Interval | None = None) -> str:
    """'-3% (-8% to +2%)', or the first figure alone."""
    return _shares_text("+z.0%", bias, interval)


def error_text(error: float, interval: Interval | None = None) -> str:
    """'12% (9% to 15%)', or the first figure alone."""
    return _shares_text(".0%", error, interval)


def _shares_text(form: str, value: float, interval: Interval | None) -> str:
    ends = f" ({interval[0]:{form}} to {interval[1]:{form}})" if interval else ""
    return f"{value:{form}}{ends}"
