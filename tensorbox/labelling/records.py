"""What is stored about an image. The page's `sheet.js` holds the same state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from tensorbox.annotations.formats.label_store import follows_resizing, resized
from tensorbox.media.images import Size

# Only "done" is training data. "changed" was done until its photo got another shape.
Status = Literal["new", "imported", "started", "done", "changed"]


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    class_id: int | None  # None in an ignore region that holds for every class
    ignore: bool


class Suggestion(NamedTuple):
    box: Box
    score: float
    margin: float  # the score as a multiple of its class's threshold


@dataclass(frozen=True)
class Record:
    """An image's state, and the edit that left it so."""

    status: Status = "new"
    boxes: tuple[Box, ...] = ()
    handled: tuple[Box, ...] = ()  # suggestions that the user has accepted or rejected
    size: Size | None = None  # of the photo that the boxes lie on, which may undo an EXIF rotation
    finished: bool = False  # the boxes stem from whole labels, imported or confirmed before
    reviewed: bool = False  # the user has confirmed them in a review

    revision: int = 0  # each change in the store takes the next number
    writer: str = ""  # the tab that made the last edit, if one did
    serial: int = 0  # counts that tab's edits

    def on_photo_of(self, size: Size) -> Self:
        """The record for its photo as it is now."""
        is_sure = follows_resizing(self.boxes, self.size, size)
        boxes, handled = (
            tuple(Box(*row) for row in resized(rows, self.size or size, size))
            for rows in (self.boxes, self.handled)
        )
        status = self.status if is_sure or self.status == "new" else "changed"
        return replace(self, status=status, boxes=boxes, handled=handled, size=size)


def corners(boxes: Sequence[Box]) -> np.ndarray:
    return np.array([box[:4] for box in boxes], np.float64).reshape(-1, 4)


def class_ids(boxes: Sequence[Box]) -> np.ndarray:
    return np.array([box.class_id for box in boxes], np.float64)
