"""A ready-made model as a `Detector`'s engine. It looks closer where objects are small or many."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.hypes.sections import Stitch
from tensorbox.inference.description import Description, Preprocessing
from tensorbox.inference.engines import Found
from tensorbox.inference.tiling import tiled
from tensorbox.media.images import Size

_LEAST_SCORE = 0.001
_ZOOMS = (1.75, 3.25, 6.25)  # at which 2, 4 and 8 tiles span an image, overlapping by a quarter
_MOST_ENLARGEMENT = 3  # of a tile. Beyond it the model sees only blur
_FEWEST_FAINT = 5
_SAME_IN_TILES = 0.5  # the IoU above which two tiles' boxes are one object


class Model(Protocol):
    """A network that gives a fixed number of boxes for an image."""

    file: Path
    threshold: float  # the lowest score that is counted
    doubt: float  # below the threshold, a box down to this score may still be an object
    tau: float  # the IoU above which two of its boxes are one object
    crowd: int  # with more such boxes than this in view, it starts to miss objects
    least_side: int  # and so it does with objects of fewer pixels, as it sees them

    def seen(self, size: Size) -> Size:
        """The size to which an image is resized."""

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [n, 4] as centre and size in shares of the image, and their scores [n, names]."""


class ReadyMadeEngine:
    """Looks at the whole image, and then at ever smaller tiles for as long as that should help."""

    def __init__(
        self, model: Model, classes: tuple[str, ...], tau: float | None, max_boxes: int | None
    ) -> None:
        self.model, self.source = model, model.file
        self.description = Description(
            classes=classes,
            threshold=model.threshold,
            preprocessing=Preprocessing(max_side=2**30),  # no image is too large
            stitch=Stitch(tau=model.tau, average=False, votes=1, clip=True, max_boxes=3000),
        ).stitched_with(tau, max_boxes)

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        size = tile = image.shape[1], image.shape[0]
        found = self.one_look(image)
        tiles = _Tiles(self, size, found)
        for zoom in _ZOOMS:
            closer = math.ceil(size[0] / zoom), math.ceil(size[1] / zoom)
            if self._enlargement(closer) > _MOST_ENLARGEMENT or not self._misses(found, size, tile):
                break
            (found, _), tile = tiled(tiles, image, closer), closer
        limit = self.description.stitch.max_boxes
        return found.take(slice(limit)), float(found.scores[limit:].max(initial=0))

    def one_look(self, image: np.ndarray) -> Found:
        """The boxes of one pass over an image, with one class each and no duplicates."""
        shares, scores = self.model(image)
        middles, halves = shares[:, :2], shares[:, 2:] / 2
        corners = np.hstack([middles - halves, middles + halves]).clip(0, 1)
        boxes = geometry.scaled(corners, image.shape[1], image.shape[0])
        found = Found(boxes, scores.max(axis=1), scores.argmax(axis=1)).best_first()
        found = found.take(found.scores >= _LEAST_SCORE)
        alike = geometry.ious(found.boxes, found.boxes) > self.description.stitch.tau
        keep = np.ones(len(alike), bool)
        for index, row in enumerate(alike):
            if keep[index]:
                keep[index + 1 :] &= ~row[index + 1 :]
        return found.take(keep)

    def _enlargement(self, tile: Size) -> float:
        return math.sqrt(math.prod(self.model.seen(tile)) / math.prod(tile))

    def _misses(self, found: Found, size: Size, tile: Size) -> bool:
        """Whether tiles of this size, which gave `found`, are too large for the objects."""
        model, enlargement = self.model, self._enlargement(tile)
        likely = found.boxes[found.scores >= model.doubt]
        if not len(likely):  # objects that are far too small leave faint boxes, or no trace
            likely = found.boxes[found.scores >= model.doubt / 2]
            if len(likely) < _FEWEST_FAINT:
                return enlargement < 0.5
        in_view = len(likely) * math.prod(tile) / math.prod(size)
        side = np.median(np.sqrt(geometry.areas(likely))) * enlargement
        return in_view > model.crowd or side < model.least_side


@dataclass
class _Tiles:
    """The engine that `tiled` calls. The last of its tiles is the whole image, which is known."""

    engine: ReadyMadeEngine
    size: Size
    whole: Found

    def __post_init__(self) -> None:
        self.source = self.engine.source
        tau = min(self.engine.description.stitch.tau, _SAME_IN_TILES)
        self.description = self.engine.description.stitched_with(tau, None)

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        return self.whole if image.shape[1::-1] == self.size else self.engine.one_look(image), 0
