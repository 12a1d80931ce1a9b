"""Copies of a test set as another day's footage might show it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from tensorbox import boxes as geometry
from tensorbox.annotations import Annotation, Dataset
from tensorbox.media.images import read_image

ZOOMS = {"same": 1, "nearer": 1.4, "farther": 0.7, "dusk": 1, "rough": 1}
_MOST_IMAGES = 60
_LEAST_VISIBLE = 0.6  # of a box; with less, it becomes a region to ignore


def shifted(dataset: Dataset, kind: str, folder: Path) -> Dataset:
    """Write some of the images into `folder`, at their own size, and return their labels.

    `nearer` and `farther` zoom about the middle, `dusk` is darker and bluer, and `rough` is
    blurred, noisy and heavily compressed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    stride = max(len(dataset.annotations) // _MOST_IMAGES, 1)
    chosen = enumerate(dataset.annotations[::stride][:_MOST_IMAGES])
    copies = (_copy(each, kind, folder / f"{number}.jpg") for number, each in chosen)
    return replace(dataset, annotations=tuple(copies))


def _copy(labels: Annotation, kind: str, path: Path) -> Annotation:
    original, zoom = Image.fromarray(read_image(labels.path, labels.size)), ZOOMS[kind]
    width, height = original.size
    left, top = round(width * (1 - zoom) / 2), round(height * (1 - zoom) / 2)
    picture = Image.new("RGB", original.size, (114, 114, 114))
    picture.paste(original.resize((round(width * zoom), round(height * zoom))), (left, top))
    pixels = np.asarray(picture, float)
    if kind == "dusk":
        pixels = 10 + (pixels / 255) ** 1.3 * 255 * np.array([0.5, 0.55, 0.65])
    elif kind == "rough":
        blurred = picture.filter(ImageFilter.GaussianBlur(max(width, height) / 640))
        pixels = np.random.default_rng(int(path.stem)).normal(np.asarray(blurred), 5)
    quality = 30 if kind == "rough" else 95
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=quality)

    whole = labels.boxes * zoom + [left, top, left, top]
    boxes = geometry.clipped(whole, width, height) if zoom > 1 else whole
    ignore = labels.ignore | (geometry.areas(boxes) < _LEAST_VISIBLE * geometry.areas(whole))
    seen = geometry.areas(boxes) > 0
    return Annotation(path, boxes[seen], labels.labels[seen], ignore[seen], size=original.size)
