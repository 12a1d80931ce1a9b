"""Data augmentation: an image and its boxes are randomly zoomed, cropped, mirrored, recoloured."""

from typing import NamedTuple

import cv2
import numpy as np

from tensorbox import boxes as geometry
from tensorbox.hypes.sections import Jitter
from tensorbox.media.images import PADDING, Size

_BORDER = (PADDING, PADDING, PADDING)
_LEAST_VISIBLE = 0.4  # a box that the crop cuts to less than this share is ignored
_LUMA = np.array([0.299, 0.587, 0.114])


class View(NamedTuple):
    """An image, or a crop of one, with its boxes."""

    image: np.ndarray  # [height, width, 3] uint8
    boxes: np.ndarray  # [n, 4] in that image's pixels
    labels: np.ndarray  # [n]
    ignore: np.ndarray  # [n]
    frame: np.ndarray | None = None  # [4] in a crop: where the image's two corners have gone


def steady(jitter: Jitter) -> Jitter:
    """Return `jitter` with all variation off, except the place of a crop in a larger image."""
    unvaried = {"scale": [1, 1], "aspect": 1, "shift": None if jitter.shift is None else 0}
    unvaried |= dict.fromkeys(("own_scale", "mirror", "flip", "colour", "light", "rough"), False)
    return jitter.model_copy(update=unvaried)


def jittered(
    view: View, size: Size, jitter: Jitter, weights: np.ndarray, random: np.random.Generator
) -> View:
    """Return a random crop of `size`. `weights` [n] are its odds of being placed on each box."""
    zoom = _zoom(view, jitter, random)
    corner = _corner(view, zoom, np.array(size), jitter, weights, random)
    turned = np.array([jitter.mirror, jitter.flip]) & (random.random(2) < 0.5)
    factor = np.where(turned, -zoom, zoom)  # x, y -> factor * (x, y) + offset
    offset = np.where(turned, size + corner, -corner)

    # OpenCV puts whole numbers at pixels' centres; boxes put them at their edges.
    matrix = np.column_stack([np.diag(factor), offset + (factor - 1) / 2])
    image = cv2.warpAffine(view.image, matrix, size, flags=cv2.INTER_LINEAR, borderValue=_BORDER)
    if jitter.colour:
        image = cv2.transform(image, _colour_matrix(jitter.colour, random))
    if jitter.light and random.random() < jitter.light:
        image = cv2.LUT(image, _exposure_curves(random))
    if jitter.rough and random.random() < jitter.rough:
        image = _roughened(image, random)

    whole = np.sort(view.boxes.reshape(-1, 2, 2) * factor + offset, axis=1).reshape(-1, 4)
    boxes = geometry.clipped(whole, *size)
    seen = geometry.areas(boxes) > 0
    cut = geometry.areas(boxes) < _LEAST_VISIBLE * geometry.areas(whole)
    frame = np.concatenate([offset, view.image.shape[1::-1] * factor + offset])
    return View(image, boxes[seen], view.labels[seen], (view.ignore | cut)[seen], frame)


def _zoom(view: View, jitter: Jitter, random: np.random.Generator) -> np.ndarray:
    least, most = jitter.scale
    widths = geometry.sizes(view.boxes[~view.ignore])[:, 0]
    if len(widths):
        least = max(least, min(1, most, jitter.min_box_px / widths.min()))
    stretch = jitter.aspect ** random.uniform(-0.5, 0.5)
    zoom = random.uniform(least, most)
    if jitter.own_scale and random.random() < jitter.own_scale:
        zoom = float(np.clip(zoom**0.25, least, most))
    return zoom * np.array([stretch, 1 / stretch])  # x, y


def _corner(
    view: View,
    zoom: np.ndarray,
    size: np.ndarray,
    jitter: Jitter,
    weights: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Where the crop's top left corner lies in the zoomed image."""
    slack = np.array(view.image.shape[1::-1]) * zoom - size  # negative where the crop is larger
    if jitter.shift is not None:
        return np.round(slack / 2) + random.integers(-jitter.shift, jitter.shift + 1, 2)
    if weights.any() and random.random() < jitter.on_object:
        box = view.boxes[random.choice(len(weights), p=weights / weights.sum())]
        room = np.abs(size - geometry.sizes(box) * zoom)
        corner = geometry.centres(box) * zoom - size / 2 + random.uniform(-0.5, 0.5, 2) * room
    else:
        # Overshooting and then clipping shows the image's edges about as often as its middle.
        corner = slack / 2 + random.uniform(-0.5, 0.5, 2) * (np.abs(slack) + (slack > 0) * size / 2)
    return np.round(np.clip(corner, np.minimum(slack, 0), np.maximum(slack, 0)))


def _colour_matrix(strength: float, random: np.random.Generator) -> np.ndarray:
    brightness, contrast, saturation = 1 + random.uniform(-strength, strength, 3)
    tint = 1 + random.uniform(-strength, strength, 3) / 4
    mix = saturation * np.eye(3) + (1 - saturation) * _LUMA
    about_grey = np.column_stack([contrast * mix, np.full(3, 128 * (1 - contrast))])
    return (brightness * tint)[:, None] * about_grey  # [3, 4]


def _exposure_curves(random: np.random.Generator) -> np.ndarray:
    """What each channel's 256 levels become at another time of day, [256, 1, 3]."""
    gain, gamma = np.exp(random.uniform(*np.log([[0.45, 0.7], [1.2, 1.45]])))
    warmth = np.exp(random.uniform(-0.15, 0.15) * np.array([1, 0, -1]))
    levels = np.linspace(0, 1, 256)[:, None, None]
    curves = 255 * gain * warmth * levels**gamma + random.uniform(0, 15)
    return curves.clip(0, 255).astype(np.uint8)


def _roughened(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As from a poorer camera: blurred, then noisy, then compressed."""
    blurred = cv2.GaussianBlur(image, (0, 0), random.uniform(0.2, 1.4))
    noise = random.uniform(0, 10) * random.standard_normal(image.shape, np.float32)
    noisy = cv2.add(blurred, noise, dtype=cv2.CV_8U)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(20, 80))]
    return cv2.imdecode(cv2.imencode(".jpg", noisy, quality)[1], cv2.IMREAD_COLOR)
