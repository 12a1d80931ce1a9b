"""What a checkpoint and each kind of export supply to a `Detector`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.hypes import Hypes
from tensorbox.images import Size
from tensorbox.inference.card import Card
from tensorbox.inference.merging import Found


class Engine(Protocol):
    card: Card
    source: Path

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        """One pass: its boxes in the image's pixels, and the best score that the limit dropped."""


def from_network(found: Found, seen: Size, size: Size, hypes: Hypes) -> tuple[Found, float]:
    """A pass's result from boxes that were stitched, with one to spare, at the size `seen`."""
    limit = hypes.stitch.max_boxes
    dropped, found = float(found.scores[limit:].max(initial=0)), found.take(slice(limit))
    boxes = geometry.scaled(found.boxes, size[0] / seen[0], size[1] / seen[1])
    if hypes.stitch.clip:
        boxes = geometry.clipped(boxes, *size)
    return found._replace(boxes=boxes).take(geometry.areas(boxes) > 0), dropped


def from_serving(outputs: Mapping[str, np.ndarray], size: Size, limit: int) -> tuple[Found, float]:
    """A pass's result from the serving graph's outputs."""
    count = int(outputs["num_detections"][0])
    found = Found(
        geometry.scaled(outputs["detection_boxes"][0, :count][:, [1, 0, 3, 2]], *size),
        outputs["detection_scores"][0, :count],
        outputs["detection_classes"][0, :count].astype(int) - 1,
    )
    dropped = found.scores[limit:].max(initial=outputs["best_dropped_score"][0, 0])
    return found.take(slice(limit)), float(dropped)
