"""The one way from an image to its boxes: resize, run the network, stitch, and scale back.

Validation, evaluation, prediction and the export check all go through `Pipeline`. Only the exports
that stitch in their own graph do not: `export.serving` builds the same steps into them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.hypes.sections import Stitch
from tensorbox.hypes.sizing import resized
from tensorbox.inference.description import Preprocessing
from tensorbox.inference.stitching import LEAST_SCORE, Found, stitch
from tensorbox.media.images import PADDING, Size

# Images [batch, height, width, 3] in uint8, to every cell's boxes [batch, cells, rnn_len, 4] in
# the pixels of those images, and scores [batch, cells, rnn_len, classes].
RunNetwork = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Input(NamedTuple):
    """An image that is ready for the network."""

    pixels: np.ndarray  # [height, width, 3]
    seen: Size  # of the resized image, which lies at the top left of any padding
    size: Size  # of the original


class Pipeline:
    """Finds boxes with a network of cells, in any runtime."""

    def __init__(self, network: RunNetwork, how: Preprocessing, rule: Stitch) -> None:
        self._network, self._how, self._rule = network, how, rule

    @property
    def is_on_gpu(self) -> bool:
        """Whether the network runs on a GPU, where larger batches pay."""
        return False

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        """The boxes in the image's pixels, and the best score that the limit on boxes dropped."""
        return self.on_batch([self.prepare(image)])[0]

    def on_resized(self, pixels: np.ndarray, size: Size) -> tuple[Found, float]:
        """The same for an image of `size` that has been resized for the network already."""
        return self.on_batch([Input(pixels, (pixels.shape[1], pixels.shape[0]), size)])[0]

    def prepare(self, image: np.ndarray) -> Input:
        """Resize an RGB image [height, width, 3] for `on_batch`."""
        return network_input(self._how, image)

    def on_batch(self, batch: Sequence[Input]) -> list[tuple[Found, float]]:
        """What a call gives, for each of several inputs whose pixels have one shape."""
        images = np.stack([each.pixels for each in batch])
        all_boxes, all_scores = map(np.asarray, self._network(images))
        results = []
        for (pixels, seen, size), boxes, scores in zip(batch, all_boxes, all_scores, strict=True):
            if seen != pixels.shape[1::-1]:  # nothing is found in the padding
                scores = scores * (geometry.centres(boxes) < seen).all(axis=-1, keepdims=True)
            found = stitch(boxes, scores, self._rule, spare=1)
            results.append(in_image_pixels(found, seen, size, self._rule))
        return results

    def candidates(self, image: np.ndarray) -> Found:
        """Every cell's boxes before stitching, in the image's pixels, best first."""
        pixels, seen, size = self.prepare(image)
        boxes, scores = (np.asarray(part)[0] for part in self._network(pixels[None]))
        sound = geometry.areas(boxes)[..., None] > 0
        cell, step, label = np.nonzero(sound & (scores >= LEAST_SCORE))
        boxes = geometry.scaled(boxes[cell, step], size[0] / seen[0], size[1] / seen[1])
        return Found(boxes, scores[cell, step, label], label).best_first()


def network_input(how: Preprocessing, image: np.ndarray) -> Input:
    """`image` resized as in training, and padded to the `fixed_size` of a file that has one."""
    size = image.shape[1], image.shape[0]
    seen = how.seen(size)
    pixels = resized(image, seen)
    return Input(padded(pixels, how.fixed_size) if how.fixed_size else pixels, seen, size)


def padded(pixels: np.ndarray, size: Size) -> np.ndarray:
    """An image filled out to `size` with grey, on the right and at the bottom."""
    height, width, _ = pixels.shape
    margins = [(0, size[1] - height), (0, size[0] - width), (0, 0)]
    return np.pad(pixels, margins, constant_values=PADDING)


def in_image_pixels(found: Found, seen: Size, size: Size, rule: Stitch) -> tuple[Found, float]:
    """Bring boxes that were stitched at the size `seen` to an image of `size`, up to the limit.

    It also returns the best score that the limit dropped, or 0.
    """
    limit = rule.max_boxes
    dropped, found = float(found.scores[limit:].max(initial=0)), found.take(slice(limit))
    boxes = geometry.scaled(found.boxes, size[0] / seen[0], size[1] / seen[1])
    if rule.clip:
        boxes = geometry.clipped(boxes, *size)
    return found._replace(boxes=boxes).take(geometry.areas(boxes) > 0), dropped
