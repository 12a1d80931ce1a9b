"""Saving a copy of each test image with the predicted boxes drawn on it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tensorbox.boxes import scaled
from tensorbox.console import count, progress_bar, warn
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.metrics import class_cuts
from tensorbox.evaluation.result import Evaluation
from tensorbox.inference import Detections
from tensorbox.media.drawing import GREEN, RED, draw_boxes, save_image
from tensorbox.media.images import Size, read_image


def write_pictures(
    result: Evaluation,
    paths: Sequence[Path],
    candidates: Callable[[np.ndarray], Detections] | None = None,
    size: Size | None = None,
) -> None:
    """Draw the counted boxes; with `candidates`, in green over those in red.

    A `size` gives the original TensorBox's pictures: the network's input, with no scores.
    """
    predictions, unreadable = result.predictions, []
    by_name = dict(zip(result.counted.aligned.classes, result.cuts, strict=True))
    cuts = class_cuts(predictions.classes, result.scores.min_conf, by_name)
    with progress_bar("Drawing", len(paths)) as advance:
        for done, (found, path) in enumerate(zip(predictions.annotations, paths, strict=True), 1):
            advance(done)
            try:
                image = picture = read_image(found.path, found.size)
            except TensorBoxError:  # saved predictions are scored without their images
                unreadable.append(found.path)
                continue
            if size:
                picture = np.asarray(Image.fromarray(image).resize(size))
            zoom = picture.shape[1] / image.shape[1], picture.shape[0] / image.shape[0]
            if candidates:
                before = candidates(image)
                boxes = scaled(before.boxes[before.scores >= cuts[before.labels]], *zoom)
                picture = draw_boxes(picture, boxes, colour=RED)
            scores = np.ones(len(found.boxes)) if found.scores is None else found.scores
            kept = (scores >= cuts[found.labels]) & ~found.ignore
            picture = draw_boxes(
                picture,
                scaled(found.boxes[kept], *zoom),
                found.labels[kept],
                predictions.classes,
                None if size else scores[kept],
                GREEN if candidates or size else None,
            )
            save_image(picture, path)
    if unreadable:
        warn(
            f"{count(len(unreadable), 'image')} cannot be read, such as {unreadable[0]}. "
            "The scores do not need them, but they are not drawn."
        )
