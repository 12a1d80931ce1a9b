"""What a detector takes and what it returns."""

import os
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from PIL import Image, ImageOps

from tensorbox.drawing import draw_boxes
from tensorbox.errors import TensorBoxError
from tensorbox.folders import expanded
from tensorbox.images import read_image, to_rgb

ImageLike = str | os.PathLike[str] | np.ndarray | Image.Image


@dataclass(frozen=True, eq=False)
class Detections:
    """The boxes of one image, best first."""

    boxes: np.ndarray  # [n, 4] float32 x1, y1, x2, y2 in the image's own pixels
    scores: np.ndarray  # [n] float32
    labels: np.ndarray  # [n] int32 indices into `classes`
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def names(self) -> list[str]:
        """Each box's class."""
        return [self.classes[label] for label in self.labels]

    @property
    def counts(self) -> dict[str, int]:
        """The number of boxes of each class."""
        counts = np.bincount(self.labels, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def above(self, min_conf: float) -> "Detections":
        """Those with a score of `min_conf` or more."""
        keep = self.scores >= checked_score(min_conf)
        return replace(
            self, boxes=self.boxes[keep], scores=self.scores[keep], labels=self.labels[keep]
        )

    def draw(self, image: ImageLike) -> np.ndarray:
        """An RGB copy of `image` with the boxes drawn on it."""
        return draw_boxes(pixels_of(image), self.boxes, self.labels, self.classes, self.scores)


def checked_score(min_conf: float) -> float:
    if not (isinstance(min_conf, Real) and 0 <= min_conf <= 1):
        raise TensorBoxError(f"min_conf is {min_conf!r}, but it must be a number from 0 to 1.")
    return min_conf


def pixels_of(image: ImageLike) -> np.ndarray:
    """Any accepted kind of image as uint8 RGB, [height, width, 3]."""
    if isinstance(image, str | os.PathLike):
        return read_image(expanded(image))
    if isinstance(image, Image.Image):
        image = _decoded(image)
    if not isinstance(image, np.ndarray):
        raise TensorBoxError(
            f"An image is a path, a NumPy array or a PIL image, but this is a "
            f"{type(image).__name__}. Convert it with numpy.asarray."
        )
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in (1, 3, 4) or not image.size:
        raise TensorBoxError(
            f"An image array is [height, width, 3], but this one is {list(image.shape)}. "
            "Put the channels last, and give several images as a list."
        )
    if image.dtype != np.uint8:
        raise TensorBoxError(
            f"An image array holds uint8, but this one holds {image.dtype}. "
            "Scale it to 0..255 and call .astype('uint8')."
        )
    return np.ascontiguousarray(image[..., :3] if channels > 1 else np.dstack([image] * 3))


def _decoded(image: Image.Image) -> np.ndarray:
    """Pillow reads an opened file's pixels only now."""
    try:
        return to_rgb(ImageOps.exif_transpose(image))
    except Exception as error:  # on damaged data, decoders raise errors of nearly every type
        raise TensorBoxError(
            f"{getattr(image, 'filename', None) or 'A PIL image'}: cannot read the image: {error}. "
            "Check that its file is whole and still open."
        ) from error
