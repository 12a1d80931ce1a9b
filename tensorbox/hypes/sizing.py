"""The size at which the network sees an image, the same in training and prediction."""

import math

import numpy as np
from PIL import Image

from tensorbox.hypes.groups import InputSettings
from tensorbox.media.images import Size, strips

FRAME = "frame"  # the feature that says where the corners of the whole image lie in a crop of it
PYRAMID_STEP = 4  # each level of the pyramid is this many times smaller than the one before
_HAND_OVER_PX = 128  # a level leaves longer boxes to the next


def network_size(settings: InputSettings, size: Size) -> Size:
    """The width and height to which an image of `size` is resized for the network."""
    if not settings.keep_shape:
        return settings.image_width, settings.image_height
    scale = min(settings.image_scale, settings.max_image_side / max(size))
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def pyramid_range(level: int, levels: int) -> tuple[float, float]:
    """The longer sides, in network pixels, of the boxes that a level of the pyramid finds."""
    most = _HAND_OVER_PX * PYRAMID_STEP**level
    return most / PYRAMID_STEP if level else 0, most if level < levels - 1 else math.inf


def pyramid_level(sizes: np.ndarray, levels: int) -> np.ndarray:
    """The level that finds each box of `sizes` [n, 2]."""
    limits = [pyramid_range(level, levels)[1] for level in range(levels)]
    return np.searchsorted(limits, sizes.max(axis=1))


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize with Pillow's bicubic filter, which the original's checkpoints were trained on."""
    if image.shape[1::-1] == size:
        return image
    # Pillow resizes across and then down, so doing the first in strips gives the same pixels.
    narrowed = Image.new("RGB", (size[0], len(image)))
    for top, bottom in strips((image.shape[1], image.shape[0])):
        strip = Image.fromarray(image[top:bottom])
        narrowed.paste(strip.resize((size[0], bottom - top), Image.Resampling.BICUBIC), (0, top))
    return np.asarray(narrowed.resize(size, Image.Resampling.BICUBIC))
