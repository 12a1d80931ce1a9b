"""What a model must supply to a `Detector`."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.errors import TensorBoxError
from tensorbox.inference.description import Description
from tensorbox.inference.stitching import Found
from tensorbox.media.images import Size


class Engine(Protocol):
    """A model in the runtime that runs it. Several threads may call it at once."""

    description: Description
    source: Path

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        """The boxes of an RGB image in its pixels, best first, far below any threshold too.

        The second value is the best score that `stitch.max_boxes` dropped, or 0.
        """


class Restitch(NamedTuple):
    """A user's changes to a model's rule for stitching."""

    tau: float | None = None
    max_boxes: int | None = None

    def in_graph(self, stored: Description, export: Path) -> Description:
        """The changed description of an export that stitches. Only its limit can be lowered."""
        changed = stored.stitched_with(*self)
        old, new = stored.stitch, changed.stitch
        if new.tau != old.tau or new.max_boxes > old.max_boxes:
            raise TensorBoxError(
                f"{export} stitches with tau {old.tau} and returns at most {old.max_boxes} boxes. "
                f"Export it again with --tau {new.tau} --max_boxes {new.max_boxes}."
            )
        return changed


def from_serving(outputs: Mapping[str, np.ndarray], size: Size, limit: int) -> tuple[Found, float]:
    """An engine's result for an image of `size`, from the outputs of `export.serving`."""
    count = int(outputs["num_detections"][0])
    found = Found(
        geometry.scaled(outputs["detection_boxes"][0, :count][:, [1, 0, 3, 2]], *size),
        outputs["detection_scores"][0, :count],
        outputs["detection_classes"][0, :count].astype(int) - 1,
    )
    dropped = found.scores[limit:].max(initial=outputs["best_dropped_score"][0, 0])
    return found.take(slice(limit)), float(dropped)
