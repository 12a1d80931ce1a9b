"""Turning each kind of image that `Detector` accepts into an RGB array."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from tensorbox.errors import TensorBoxError
from tensorbox.media.images import EncodedImage, read_image, to_rgb
from tensorbox.media.images.contrast import DEFAULT_CONTRAST, Contrast
from tensorbox.media.video import is_video
from tensorbox.system.folders import expanded

Encoded = bytes | bytearray | memoryview
ImageLike = str | os.PathLike[str] | Encoded | BinaryIO | np.ndarray | Image.Image


def pixels_of(
    image: ImageLike, bgr: bool = False, contrast: Contrast = DEFAULT_CONTRAST
) -> np.ndarray:
    """`image` as uint8 RGB, [height, width, 3]. `bgr` says that an array has OpenCV's order."""
    if isinstance(image, str | os.PathLike):
        return read_image(_checked_path(image), contrast=contrast)
    if isinstance(image, Encoded):
        return read_image(EncodedImage(image, f"The {len(image):,} bytes given"), contrast=contrast)
    if isinstance(image, Image.Image):
        return _from_array(_from_pil(image, contrast), bgr=False)
    if isinstance(image, np.ndarray):
        return _from_array(image, bgr)
    if hasattr(image, "read"):
        return read_image(_content_of(image), contrast=contrast)
    raise TensorBoxError(
        "An image is a path, encoded bytes, an open file, a NumPy array or a PIL image, but this "
        f"is a {type(image).__name__}. "
        + (
            "If it came from cv2.imread, check that file's path."
            if image is None
            else "Give several images as a list, and convert a tensor with numpy.asarray."
        )
    )


def is_several(images: object) -> bool:
    """Whether iterating over `images` would give images, rather than rows, lines or letters."""
    if isinstance(images, np.ndarray):
        return images.ndim == 4
    is_one = isinstance(images, str | Encoded) or hasattr(images, "read")
    return isinstance(images, Iterable) and not is_one


def _checked_path(name: str | os.PathLike[str]) -> Path:
    path = expanded(name)
    if "://" in os.fspath(name):
        raise TensorBoxError(f"{name} is not a file on this machine. Give the image's bytes.")
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path's, it accepts an overlong name
        raise TensorBoxError(
            f"{path} is a folder. Give a list of its images, or run `tensorbox predict` on it."
        )
    if is_video(path):
        raise TensorBoxError(
            f"{path} is a video. Give its frames as arrays, or run `tensorbox predict` on it."
        )
    return path


def _content_of(file: BinaryIO) -> EncodedImage:
    """Reads from the current position to the end, and leaves the file open."""
    name = str(getattr(file, "name", None) or "The open file")
    cure = 'Open it with mode "rb", and give it before anything else has read it.'
    try:
        content = file.read()
    except (OSError, ValueError) as error:
        raise TensorBoxError(f"{name}: cannot read the image: {error}. {cure}") from error
    if not content or not isinstance(content, Encoded):
        raise TensorBoxError(f"{name}: it gave no bytes. {cure}")
    return EncodedImage(content, name)


def _from_pil(image: Image.Image, contrast: Contrast) -> np.ndarray:
    try:  # Pillow reads an opened file's pixels only now
        return to_rgb(ImageOps.exif_transpose(image), contrast)
    except Exception as error:  # on damaged data, decoders raise errors of nearly every type
        raise TensorBoxError(
            f"{getattr(image, 'filename', None) or 'A PIL image'}: cannot read the image: {error}. "
            "Check that its file is whole and still open."
        ) from error


def _from_array(image: np.ndarray, bgr: bool) -> np.ndarray:
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in (1, 3, 4) or not image.size:
        cure = "Put the channels last, and give several images as a list."
        raise TensorBoxError(
            f"An image array is [height, width, 3], but this one is {list(image.shape)}. "
            + ("Give an encoded image as bytes, with .tobytes()." if image.ndim == 1 else cure)
        )
    if image.dtype != np.uint8:
        raise TensorBoxError(
            f"An image array holds uint8, but this one holds {image.dtype}. "
            "Scale it to 0..255 and call .astype('uint8')."
        )
    if channels == 1:
        return np.dstack([image] * 3)
    return np.ascontiguousarray(image[..., 2::-1] if bgr else image[..., :3])
