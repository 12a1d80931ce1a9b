"""The one image reader. An image is a uint8 RGB array, [height, width, 3]."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tensorbox.errors import TensorBoxError

Size = tuple[int, int]  # width, height


def read_image(path: Path, labelled_size: Size | None = None) -> np.ndarray:
    """Decode a file, upright by its EXIF tag unless `labelled_size` is the unrotated size."""
    try:
        with Image.open(path) as image:
            return to_rgb(image if image.size == labelled_size else ImageOps.exif_transpose(image))
    except OSError as error:
        raise TensorBoxError(f"{path}: cannot read the image ({error}).") from error


def read_size(path: Path, labelled_size: Size | None = None) -> Size:
    """The size of what `read_image` would return, from the header alone."""
    try:
        with Image.open(path) as image:
            return image.size
    except OSError as error:
        raise TensorBoxError(f"{path}: cannot read the image ({error}).") from error


def to_rgb(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("RGB"))
