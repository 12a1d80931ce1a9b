"""One picture of a few training images: each as it is labelled, and as the network sees it."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tensorbox.annotations import UNNAMED, Dataset
from tensorbox.boxes import scaled
from tensorbox.feed.jitter import View
from tensorbox.feed.samples import Samples
from tensorbox.hypes.settings import Sampling
from tensorbox.hypes.sizing import resized
from tensorbox.media.drawing import GREY, class_colour, draw_boxes
from tensorbox.media.images import read_image

_PAIRS, _PAIRS_ACROSS = 12, 2
_TILE_WIDTH, _GAP, _LINE = 480, 8, 22  # pixels; a line of text
_PAPER, _INK = (28, 28, 32), (225, 225, 225)


def contact_sheet(dataset: Dataset, settings: Sampling) -> np.ndarray:
    """The first samples of a training run, each beside its whole image. Needs readable images."""
    samples = Samples(replace(dataset, classes=dataset.classes or (UNNAMED,)), settings, "train")
    numbers = range(min(_PAIRS, len(dataset.annotations)))
    shapes = [size[1] / size[0] for n in numbers if (size := samples.annotation(n).size)]
    room = (_TILE_WIDTH, round(_TILE_WIDTH * np.clip(np.median(shapes or [1]), 0.5, 1.25)))

    tiles = []
    for number in numbers:
        annotation = samples.annotation(number)
        image = read_image(annotation.path, annotation.size, settings.input.contrast)
        given = View(image, annotation.boxes, annotation.labels, annotation.ignore)
        for view, title in (given, annotation.path.name), (samples.view(number), "network input"):
            height, width = view.image.shape[:2]
            tiles.append((_tile(view, dataset.classes, room), f"{title[-44:]}  {width}x{height}"))

    across = min(2 * _PAIRS_ACROSS, len(tiles))
    step = (room[0] + _GAP, room[1] + _LINE + _GAP)
    legend = _legend(dataset, across * step[0] + _GAP)
    height = legend.height + -(-len(tiles) // across) * step[1]
    sheet = Image.new("RGB", (legend.width, height), _PAPER)
    sheet.paste(legend)
    pen = ImageDraw.Draw(sheet)
    for index, (tile, title) in enumerate(tiles):
        left, top = _GAP + index % across * step[0], legend.height + index // across * step[1]
        pen.text((left, top + _LINE / 2), title, _INK, _font(), "lm")
        sheet.paste(Image.fromarray(tile), (left, top + _LINE))
    return np.asarray(sheet)


def _tile(view: View, classes: tuple[str, ...], room: tuple[int, int]) -> np.ndarray:
    """Boxes are drawn after resizing, so that their lines stay sharp."""
    height, width = view.image.shape[:2]
    zoom = min(room[0] / width, room[1] / height)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    boxes = scaled(view.boxes, size[0] / width, size[1] / height)
    tile = draw_boxes(resized(view.image, size), boxes[view.ignore], colour=GREY)
    return draw_boxes(tile, boxes[~view.ignore], view.labels[~view.ignore], classes)


def _legend(dataset: Dataset, width: int) -> Image.Image:
    entries = [(name[:40], class_colour(label)) for label, name in enumerate(dataset.classes)]
    entries.append(("ignored", GREY))
    font, left, top, places = _font(), _GAP, _GAP, []
    for name, _ in entries:
        length = round(font.getlength(" ".join(name.split()))) + 2 * _LINE
        if left + length > width:
            left, top = _GAP, top + _LINE
        places.append((left, top))
        left += length
    legend = Image.new("RGB", (width, top + _LINE + _GAP), _PAPER)
    pen = ImageDraw.Draw(legend)
    for (name, colour), (left, top) in zip(entries, places, strict=True):
        pen.rectangle((left, top + 4, left + 13, top + 17), colour)
        pen.text((left + 20, top + _LINE / 2), " ".join(name.split()), _INK, font, "lm")
    return legend


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 14)
