"""The one type that every annotation format is read into and written from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np

from tensorbox.media.images import Size

UNNAMED = "object"  # the name of the only class, where a file or a checkpoint gives none
ANY_CLASS = -1  # the label of an ignore region that holds for every class
NO_SCORE = -1.0  # the score of a box that has none, in a file where others have one

# Which predictions an ignored box excuses when they are scored. "coco": it is a region, and excuses
# all that lie inside it. "voc": it is one object, and excuses all that match it by IoU. "mot": it
# is one object, and excuses one prediction that matches it.
IgnoreRule = Literal["coco", "voc", "mot"]


@dataclass(frozen=True, slots=True, eq=False)
class Annotation:
    """The boxes of one image: the truth, or predictions."""

    path: Path  # absolute; where no image was found, the most likely place
    boxes: np.ndarray  # [n, 4] float64 x1, y1, x2, y2 in the image's own pixels, not clipped
    labels: np.ndarray  # [n] int32 indices into `Dataset.classes`, or ANY_CLASS
    ignore: np.ndarray  # [n] bool: crowd, difficult and ignore regions
    scores: np.ndarray | None = None  # [n] float64
    size: Size | None = None  # as the labels state it
    split: str | None = None  # "train", "val" or "test", where the data set has its own splits
    origin: str = ""  # the file and the place in it, for messages
    frame: int | None = None  # where `path` is a video
    boxes_lost: bool = False  # they are fractions of an image that cannot be read
    ignore_rule: IgnoreRule = "coco"  # how the boxes that `ignore` marks are scored
    image_id: int | str | None = None  # in the COCO file that it came from
    box_place: str = ""  # with one of `box_numbers` after it, the place of that box in its file
    box_numbers: np.ndarray | None = None  # [n]
    is_ground: bool = False  # it is a map or a slide, which may be cut into blocks at will
    cut_from: Path | None = None  # the raster, where it is such a block

    def only(self, chosen: np.ndarray) -> Self:
        """The same image with the boxes that `chosen` [n] marks."""
        return replace(
            self,
            boxes=self.boxes[chosen],
            labels=self.labels[chosen],
            ignore=self.ignore[chosen],
            scores=None if self.scores is None else self.scores[chosen],
            box_numbers=None if self.box_numbers is None else self.box_numbers[chosen],
        )

    def place_of(self, box: int) -> str:
        """Where the box with this index is written, for messages."""
        numbers = self.box_numbers
        return self.origin if numbers is None else f"{self.box_place} {numbers[box]}"


@dataclass(frozen=True, slots=True, eq=False)
class Dataset:
    """Labelled images and their classes."""

    annotations: tuple[Annotation, ...]
    classes: tuple[str, ...]
    source: Path  # the file or folder that the user named
    numbered: bool = False  # the labels only number their classes; `classes` counts up in order
    format: str = ""  # the format that was read, as people write it: "Pascal VOC"
    files: tuple[Path, ...] = ()  # the label files that were read
    category_ids: Mapping[str, int | str] = field(default_factory=dict)  # COCO's, by class
    dots: bool = False  # the objects were marked with dots, and the boxes are squares around them
    ground_resolution: float | None = None  # metres to a pixel, where its images are maps

    def objects_per_class(self) -> np.ndarray:
        """The number of boxes [classes] that are not ignore regions."""
        labels = [each.labels[~each.ignore] for each in self.annotations]
        return np.bincount(np.concatenate([np.zeros(0, int), *labels]), minlength=len(self.classes))
