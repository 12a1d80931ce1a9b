"""The pictures in the report. Boxes go as numbers, so that they follow the slider."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from tensorbox.annotations.dataset import Annotation
from tensorbox.boxes import centres, sizes
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.diagnosis import Kind
from tensorbox.evaluation.result import WORST_IMAGES, Result
from tensorbox.images import read_image

_GAPS_SHOWN = 24
_PICTURE_SIDE = 1280
_CROP_SIDE = 240
_CONTEXT = 2.5  # side of a crop, in sides of its box
_WEAK_BOXES = 500  # how many false alarms below the threshold an image keeps for the slider


def worst_examples(result: Result) -> list[dict[str, Any]]:
    diagnosis, threshold = result.diagnosis, result.scores.min_conf
    comparison = diagnosis.comparison
    found, objects, regions = comparison.predictions, comparison.objects, comparison.regions
    examples = []
    for image, *_ in diagnosis.worst_images(threshold, WORST_IMAGES):
        annotation = result.truth.annotations[image]
        ours, theirs = np.flatnonzero(found.images == image), objects.images == image
        most = np.count_nonzero(found.scores[ours] >= threshold) + _WEAK_BOXES
        ours = ours[(np.arange(len(ours)) < most) | (diagnosis.kinds[ours] == Kind.CORRECT)]
        picture = _picture(annotation)
        extent = np.r_[objects.boxes[theirs], found.boxes[ours]][:, 2:].max(axis=0, initial=1)
        found_at = [None if at == -np.inf else at for at in diagnosis.found_at[theirs].tolist()]
        examples.append(
            {
                "name": annotation.path.name,
                "path": str(annotation.path),
                "size": picture.size if picture else annotation.size or extent * 1.02,
                "picture": picture and _data_address(picture, _PICTURE_SIDE),
                "regions": regions.boxes[regions.images == image].round(1),
                "objects": _records(
                    box=objects.boxes[theirs].round(1).tolist(),
                    label=objects.labels[theirs].tolist(),
                    found_at=found_at,
                ),
                "predictions": _records(
                    box=found.boxes[ours].round(1).tolist(),
                    label=found.labels[ours].tolist(),
                    score=found.scores[ours].tolist(),
                    kind=diagnosis.kinds[ours].tolist(),
                ),
            }
        )
    return examples


def gap_examples(result: Result, gaps: np.ndarray) -> list[dict[str, Any]]:
    """A square crop around each of the first `gaps`, with the labelled boxes that reach into it."""
    found, objects = result.diagnosis.comparison.predictions, result.diagnosis.comparison.objects
    examples = []
    for gap in gaps[:_GAPS_SHOWN]:
        annotation, box = result.truth.annotations[found.images[gap]], found.boxes[gap]
        picture, side = _picture(annotation), max(_CONTEXT * sizes(box).max(), 32)
        corner = centres(box) - side / 2
        if picture:
            side = min(side, max(picture.size))
            spare = np.array(picture.size) - side
            corner = np.clip(
                centres(box) - side / 2, np.minimum(spare, 0) / 2, spare.clip(spare / 2)
            )
            left, top, right, bottom = np.r_[corner, corner + side].round().tolist()
            picture = picture.crop((left, top, right, bottom))
        labelled = objects.boxes[objects.images == found.images[gap]] - np.tile(corner, 2)
        in_view = (labelled[:, 2:] > 0).all(axis=1) & (labelled[:, :2] < side).all(axis=1)
        examples.append(
            {
                "name": annotation.path.name,
                "path": str(annotation.path),
                "size": [float(side)] * 2,
                "picture": picture and _data_address(picture, _CROP_SIDE),
                "labelled": labelled[in_view].round(1),
                "box": (box - np.tile(corner, 2)).round(1),
                "corners": box.round(),
                "label": int(found.labels[gap]),
                "score": float(found.scores[gap]),
            }
        )
    return examples


def _records(**columns: list) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _picture(annotation: Annotation) -> Image.Image | None:
    try:
        return Image.fromarray(read_image(annotation.path, annotation.size))
    except TensorBoxError:  # saved predictions are scored without their images
        return None


def _data_address(picture: Image.Image, longest_side: int) -> str:
    smaller, file = picture.copy(), io.BytesIO()
    smaller.thumbnail((longest_side, longest_side))
    smaller.save(file, "JPEG", quality=78)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
