"""A picture of a whole raster, with its boxes or, where they would be too small, their density."""

import numpy as np
from PIL import Image, ImageDraw

from tensorbox.boxes import centres, sizes
from tensorbox.inference.detections import Detections
from tensorbox.media.drawing import font_for, picture_with_boxes
from tensorbox.media.images import Size
from tensorbox.media.rasters import Window

_LONGEST_SIDE = 2048
_LEAST_BOX_PX = 12
_SQUARES = 64  # along the longer side, in each of which the objects are counted
_SCALE = np.array([[40, 30, 120], [170, 40, 130], [245, 120, 60], [255, 240, 110]])  # few to many
_OPACITY = 170


class Preview:
    """It is put together from the windows that prediction reads anyway."""

    def __init__(self, size: Size) -> None:
        self.size, self._scale = size, min(_LONGEST_SIDE / max(size), 1)
        width, height = (max(round(side * self._scale), 1) for side in size)
        self.image = np.zeros((height, width, 3), np.uint8)

    def add(self, window: Window, pixels: np.ndarray) -> None:
        x1, y1, x2, y2 = (round(edge * self._scale) for edge in window)
        if x2 > x1 and y2 > y1:
            small = Image.fromarray(pixels).resize((x2 - x1, y2 - y1), Image.Resampling.BOX)
            self.image[y1:y2, x1:x2] = np.asarray(small)

    def drawn(self, found: Detections) -> Image.Image:
        boxes = found.boxes * self._scale
        if self._scale == 1 or not len(found) or np.median(sizes(boxes)) >= _LEAST_BOX_PX:
            return picture_with_boxes(self.image, boxes, found.labels, found.classes, found.scores)
        height, width = self.image.shape[:2]
        square = max(width, height) / _SQUARES
        edges = [np.arange(0, side + square - 1e-6, square) for side in (height, width)]
        xs, ys = centres(boxes).T
        counts = np.histogram2d(ys, xs, edges)[0]
        rows, columns = ((np.arange(side) / square).astype(int) for side in (height, width))
        shares = counts / max(counts.max(), 1)
        colours = np.dstack([_colours(shares), np.where(counts > 0, _OPACITY, 0)]).astype(np.uint8)
        picture = Image.fromarray(self.image)
        heat = Image.fromarray(colours[rows[:, None], columns])
        picture.paste(heat, mask=heat)
        side = square / self._scale
        text = f"0 to {counts.max():,.0f} in a square of {side:,.0f} px; {len(found):,} in all"
        return _with_key(picture, text)


def _colours(shares: np.ndarray) -> np.ndarray:
    stops = np.linspace(0, 1, len(_SCALE))
    return np.dstack([np.interp(shares, stops, each) for each in _SCALE.T]).astype(np.uint8)


def _with_key(picture: Image.Image, text: str) -> Image.Image:
    sheet = Image.new("RGB", (max(picture.width, 1024), picture.height + 56), "white")
    sheet.paste(picture)
    scale = _colours(np.tile(np.linspace(0, 1, 256), (28, 1)))
    sheet.paste(Image.fromarray(scale), (14, picture.height + 14))
    ImageDraw.Draw(sheet).text((284, picture.height + 28), text, "black", font_for(text, 24), "lm")
    return sheet
