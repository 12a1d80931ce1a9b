"""The size at which the network sees an image, the same in training and prediction."""

import numpy as np
from PIL import Image

from tensorbox.hypes.settings import Hypes
from tensorbox.images import Size


def network_size(hypes: Hypes, size: Size) -> Size:
    if not hypes.keep_shape:
        return hypes.image_width, hypes.image_height
    scale = min(hypes.image_scale, hypes.max_image_side / max(size))
    return max(1, int(size[0] * scale + 0.5)), max(1, int(size[1] * scale + 0.5))


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize with Pillow's bicubic filter, which the original's checkpoints were trained on."""
    if image.shape[1::-1] == size:
        return image
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))
