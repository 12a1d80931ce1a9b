"""What a checkpoint and each kind of export supply to a `Detector`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.inference.merging import Found
from tensorbox.inference.metadata import Metadata
from tensorbox.media.images import Size


class Engine(Protocol):
    """A trained model in the runtime that runs it."""

    metadata: Metadata
    source: Path

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        """The boxes in the image's pixels, and the best score that the limit on boxes dropped."""


def from_serving(outputs: Mapping[str, np.ndarray], size: Size, limit: int) -> tuple[Found, float]:
    """An engine's result for an image of `size`, from the outputs of `serving.serve`."""
    count = int(outputs["num_detections"][0])
    found = Found(
        geometry.scaled(outputs["detection_boxes"][0, :count][:, [1, 0, 3, 2]], *size),
        outputs["detection_scores"][0, :count],
        outputs["detection_classes"][0, :count].astype(int) - 1,
    )
    dropped = found.scores[limit:].max(initial=outputs["best_dropped_score"][0, 0])
    return found.take(slice(limit)), float(dropped)
