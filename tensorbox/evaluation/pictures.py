"""Saving a copy of each test image with the predicted boxes drawn on it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tensorbox.boxes import scaled
from tensorbox.console import count, progress_bar, warn
from tensorbox.errors import TensorBoxError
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
    aligned, unreadable = result.counted.aligned, []
    rows = zip(result.truth.annotations, aligned.predictions.spans(len(paths)), paths, strict=True)
    with progress_bar("Drawing", len(paths)) as advance:
        for done, (labelled, span, path) in enumerate(rows, 1):
            advance(done)
            try:
                image = picture = read_image(labelled.path, labelled.size)
            except TensorBoxError:  # saved predictions are scored without their images
                unreadable.append(labelled.path)
                continue
            if size:
                picture = np.asarray(Image.fromarray(image).resize(size))
            zoom = picture.shape[1] / image.shape[1], picture.shape[0] / image.shape[0]
            if candidates:
                before = candidates(image)
                boxes = scaled(before.boxes[before.scores >= result.cuts[before.labels]], *zoom)
                picture = draw_boxes(picture, boxes, colour=RED)
            found, colour = aligned.predictions.select(span), GREEN if candidates or size else None
            boxes, scores = scaled(found.boxes, *zoom), None if size else found.scores
            picture = draw_boxes(picture, boxes, found.labels, aligned.classes, scores, colour)
            save_image(picture, path)
    if unreadable:
        warn(
            f"{count(len(unreadable), 'image')} cannot be read, such as {unreadable[0]}. "
            "The scores do not need them, but they are not drawn."
        )
