"""Boxes and captions on images."""

import colorsys
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tensorbox.boxes import areas, clipped, intersections
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import to_rgb

Colour = tuple[int, int, int]

GREEN: Colour = (0, 255, 0)
RED: Colour = (255, 0, 0)
GREY: Colour = (160, 160, 160)
LINE_COLOUR: Colour = (255, 225, 0)
ZONE_COLOUR: Colour = (0, 220, 230)

_PALETTE: tuple[Colour, ...] = (
    (0, 220, 90),
    (255, 140, 0),
    (30, 144, 255),
    (255, 60, 170),
    LINE_COLOUR,
    ZONE_COLOUR,
    (165, 90, 255),
    (240, 50, 50),
)
_TRACK_PALETTE = tuple(colour for colour in _PALETTE if colour not in (LINE_COLOUR, ZONE_COLOUR))
_EAST_ASIAN_FONTS = ("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "msyh.ttc", "Arial Unicode.ttf")
_LONGEST_CAPTION = 32
_MOST_HIDDEN = 0.3  # the share of any box that a caption may cover


def class_colour(label: int) -> Colour:
    """The colour of a class. A negative label, a region of no one class, is grey."""
    if label < 0:
        return GREY
    if label < len(_PALETTE):
        return _PALETTE[label]
    # Steps of the golden ratio keep any number of hues apart.
    red, green, blue = colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.45 + 0.25 * (label % 3), 255)
    return round(red), round(green), round(blue)


def track_colour(track: int) -> Colour:
    """The colour of a track, by its id. It is never that of a line or a zone."""
    return _TRACK_PALETTE[(track - 1) % len(_TRACK_PALETTE)]


def ink_on(fill: Colour) -> Colour:
    """Black or white, whichever has the greater contrast with `fill` by WCAG's measure."""
    luminance = np.dot((np.array(fill) / 255) ** 2.2, (0.2126, 0.7152, 0.0722))
    return (0, 0, 0) if luminance > 0.18 else (255, 255, 255)


def draw_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray | None = None,
    classes: Sequence[str] = (),
    scores: np.ndarray | None = None,
    colour: Colour | None = None,
) -> np.ndarray:
    """What `picture_with_boxes` gives, as an RGB array."""
    return to_rgb(picture_with_boxes(image, boxes, labels, classes, scores, colour))


def picture_with_boxes(
    image: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray | None = None,
    classes: Sequence[str] = (),
    scores: np.ndarray | None = None,
    colour: Colour | None = None,
) -> Image.Image:
    """A copy of an RGB image with `boxes` [n, 4] outlined, in `colour` or in one per class.

    A caption gives the class, where there are several, and the score. It is left out where it
    would dwarf its box, or hide another box or caption.
    """
    canvas = Image.fromarray(np.asarray(image, np.uint8))
    canvas = canvas if canvas.mode == "RGB" else canvas.convert("RGB")
    boxes = np.nan_to_num(np.asarray(boxes, np.float64)).reshape(-1, 4)
    boxes = clipped(boxes, *canvas.size)
    labels = np.zeros(len(boxes), int) if labels is None else np.asarray(labels)
    best_first = np.arange(len(boxes)) if scores is None else np.argsort(-np.asarray(scores))
    shown = best_first[areas(boxes[best_first]) > 0]
    colours = [colour or class_colour(int(label)) for label in labels[shown]]

    pen = ImageDraw.Draw(canvas)
    thickness = max(2, round(max(canvas.size) / 600))
    for box, outline in zip(boxes[shown][::-1], colours[::-1], strict=True):
        x1, y1, x2, y2 = (round(side) for side in box)
        width = max(1, min(thickness, min(x2 - x1, y2 - y1) // 6))
        pen.rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline=outline, width=width)

    captions = []
    for index in shown:
        named = len(classes) > 1 and 0 <= labels[index] < len(classes)
        name = " ".join(classes[labels[index]].split())[:_LONGEST_CAPTION] if named else ""
        captions.append((name if scores is None else f"{name} {scores[index]:.2f}").strip())
    _write_captions(canvas, boxes[shown], captions, colours)
    return canvas


def save_image(image: np.ndarray | Image.Image, path: Path) -> None:
    """Write an RGB image in the format that the name's ending gives, making its folder."""
    path = Path(path)
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise TensorBoxError(f"{path}: cannot tell the image format. End the name in .jpg or .png.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = image if isinstance(image, Image.Image) else Image.fromarray(image)
        picture.save(path, quality=90, compress_level=3)
    except OSError as error:
        raise TensorBoxError(
            f"{path}: cannot be written ({error.strerror or error}). "
            "Check the length of the name, the folder's permissions and the free space."
        ) from error


def _write_captions(
    canvas: Image.Image, boxes: np.ndarray, captions: list[str], colours: list[Colour]
) -> None:
    if not any(captions):
        return
    pen = ImageDraw.Draw(canvas)
    size = max(12, round(max(canvas.size) / 80))
    font, height = font_for("".join(captions), size), round(1.3 * size)
    most_hidden = _MOST_HIDDEN * areas(boxes)
    tags = np.zeros((0, 4))
    for (x1, y1, x2, _), caption, fill in zip(boxes, captions, colours, strict=True):
        if not caption or x2 - x1 < 1.5 * size:
            continue
        width = font.getlength(caption) + 4
        if width > 1.5 * (x2 - x1):
            continue
        left = max(0, min(x1, canvas.width - width))
        top = y1 - height if y1 >= height else y1
        tag = np.array([[left, top, left + width, top + height]])
        if intersections(tag, tags).any() or (intersections(tag, boxes)[0] > most_hidden).any():
            continue
        tags = np.concatenate([tags, tag])
        pen.rectangle(tag[0].tolist(), fill=fill)
        pen.text((left + 2, top + height / 2), caption, ink_on(fill), font, "lm")


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """A font of `size` pixels that has the letters of `text`, as far as one is installed."""
    return _font(size, any(unicodedata.east_asian_width(letter) == "W" for letter in text))


@cache
def _font(size: int, is_east_asian: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Matplotlib's DejaVu, found without importing Matplotlib. Pillow's font has only Latin."""
    for name in _EAST_ASIAN_FONTS if is_east_asian else ():  # which DejaVu lacks
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    package = find_spec("matplotlib")
    if package and package.origin:
        file = Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"
        if file.is_file():
            return ImageFont.truetype(file, size)
    return ImageFont.load_default(size)
