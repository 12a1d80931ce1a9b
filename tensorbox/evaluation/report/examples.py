"""Preparing the report's example images.

Their boxes are passed as numbers, so that the page can redraw them as its slider moves.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from tensorbox.annotations.dataset import Annotation
from tensorbox.boxes import centres, sizes
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.diagnosis import Outcome
from tensorbox.evaluation.result import WORST_IMAGES, Evaluation
from tensorbox.media.images import read_image
from tensorbox.pages import data_url

_PICTURE_SIDE, _SIDE_IF_MANY = 1280, 900
_CROP_SIDE = 240
_CONTEXT = 2.5  # side of a crop, in sides of its box
_WEAK_BOXES = 500  # how many false alarms below the threshold an image keeps for the slider


def image_examples(result: Evaluation, images: set[int]) -> dict[int, dict[str, Any]]:
    """The picture, the objects and the predictions of each of these images."""
    diagnosis, threshold = result.diagnosis, result.cuts.min(initial=result.scores.min_conf)
    aligned = diagnosis.aligned
    found, objects, regions = aligned.predictions, aligned.objects, aligned.ignored
    examples, side = {}, _PICTURE_SIDE if len(images) <= WORST_IMAGES else _SIDE_IF_MANY
    targets = np.r_[objects.labels, -1]  # the class of the object that a box is on, if any
    for image in sorted(images):
        annotation = result.truth.annotations[image]
        predicted, true = np.flatnonzero(found.images == image), objects.images == image
        most = np.count_nonzero(found.scores[predicted] >= threshold) + _WEAK_BOXES
        predicted = predicted[
            (np.arange(len(predicted)) < most) | (diagnosis.kinds[predicted] == Outcome.CORRECT)
        ]
        picture = _picture(annotation)
        extent = np.r_[objects.boxes[true], found.boxes[predicted]][:, 2:].max(axis=0, initial=1)
        examples[image] = {
            "name": annotation.path.name,
            "path": str(annotation.path),
            "size": picture.size if picture else annotation.size or extent * 1.02,
            "picture": picture and data_url(picture, side),
            "regions": regions.boxes[regions.images == image].round(1),
            "objects": _records(
                box=objects.boxes[true].round(1).tolist(),
                label=objects.labels[true].tolist(),
                found_at=_scores_or_none(diagnosis.found_at[true]),
            ),
            "predictions": _records(
                box=found.boxes[predicted].round(1).tolist(),
                label=found.labels[predicted].tolist(),
                score=found.scores[predicted].tolist(),
                on=targets[diagnosis.targets[predicted]].tolist(),
                kind=diagnosis.kinds[predicted].tolist(),
                duplicate_at=_scores_or_none(diagnosis.duplicate_at[predicted]),
            ),
        }
    return examples


def gap_examples(result: Evaluation, gaps: set[int]) -> dict[int, dict[str, Any]]:
    """A square crop around each of these predictions, with the labelled boxes that reach in."""
    found, objects = result.diagnosis.aligned.predictions, result.diagnosis.aligned.objects
    examples, picture_of = {}, lru_cache(maxsize=1)(_picture)
    for gap in sorted(gaps):  # and so by image, to decode each once
        annotation, box = result.truth.annotations[found.images[gap]], found.boxes[gap]
        picture, side = picture_of(annotation), max(_CONTEXT * sizes(box).max(), 32)
        corner = centres(box) - side / 2
        if picture:
            side = min(side, max(picture.size))
            spare = np.array(picture.size) - side
            corner = np.clip(corner, np.minimum(spare, 0) / 2, spare.clip(spare / 2))
            left, top, right, bottom = np.r_[corner, corner + side].round().tolist()
            picture = picture.crop((left, top, right, bottom))
        labelled = objects.boxes[objects.images == found.images[gap]] - np.tile(corner, 2)
        in_view = (labelled[:, 2:] > 0).all(axis=1) & (labelled[:, :2] < side).all(axis=1)
        examples[gap] = {
            "name": annotation.path.name,
            "path": str(annotation.path),
            "size": [float(side)] * 2,
            "picture": picture and data_url(picture, _CROP_SIDE),
            "labelled": labelled[in_view].round(1),
            "box": (box - np.tile(corner, 2)).round(1),
            "corners": box.round(),
            "label": int(found.labels[gap]),
            "score": float(found.scores[gap]),
        }
    return examples


def _scores_or_none(scores: np.ndarray) -> list[float | None]:
    return [None if score == -np.inf else score for score in scores.tolist()]  # JSON has no -inf


def _records(**columns: list) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _picture(annotation: Annotation) -> Image.Image | None:
    try:
        return Image.fromarray(read_image(annotation.path, annotation.size))
    except TensorBoxError:  # saved predictions are scored without their images
        return None
