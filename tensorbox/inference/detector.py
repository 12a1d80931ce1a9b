"""`Detector`, the public class that loads a trained model and finds boxes with it."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import overload

import numpy as np

from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.inference import tiling
from tensorbox.inference.batching import find_in_each
from tensorbox.inference.detections import Detections, checked_score
from tensorbox.inference.engines import Engine, format_of, load_engine, stitch_changes
from tensorbox.inference.inputs import Encoded, ImageLike, is_several, pixels_of
from tensorbox.inference.merging import Found
from tensorbox.inference.metadata import Metadata
from tensorbox.media.images import Size, read_image
from tensorbox.system.folders import expanded

_FAR_SMALLER = 0.5  # objects at less than this share of their size in training are mostly missed


class Detector:
    """Finds boxes in images. `Detector.load` is the only way to make one. Threads may share it.

    >>> detector = Detector.load("output/my_run")
    >>> found = detector("photo.jpg")
    >>> found.boxes, found.scores, found.names
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._warned: set[str] = set()
        self.classes: tuple[str, ...] = engine.metadata.classes
        self.threshold: float = engine.metadata.threshold  # the one with the best F1 in validation
        self.source: Path = engine.source  # the checkpoint's prefix, or the export

    @classmethod
    def load(
        cls,
        weights: str | os.PathLike[str],
        *,
        tau: float | None = None,
        max_boxes: int | None = None,
        hypes: str | os.PathLike[str] | None = None,
    ) -> "Detector":
        """Load a run folder's best checkpoint, a checkpoint, or an export.

        `tau` and `max_boxes` replace the model's `stitch` keys. `hypes` is the file that describes
        a checkpoint of the original TensorBox; newer runs and exports carry their own.
        """
        given = None if hypes is None else expanded(hypes)
        return cls(load_engine(expanded(weights), stitch_changes(tau, max_boxes), given))

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self,
        images: ImageLike,
        *,
        min_conf: float | None = None,
        tile: bool = False,
        bgr: bool = False,
    ) -> Detections: ...

    @overload
    def __call__(
        self,
        images: Sequence[ImageLike],
        *,
        min_conf: float | None = None,
        tile: bool = False,
        bgr: bool = False,
    ) -> list[Detections]: ...

    def __call__(
        self,
        images: ImageLike | Sequence[ImageLike],
        *,
        min_conf: float | None = None,
        tile: bool = False,
        bgr: bool = False,
    ) -> Detections | list[Detections]:
        """The boxes in an image, or in each of a list of images.

        An image is a path, encoded bytes, an open file, a PIL image or a uint8 array. Arrays are
        RGB; give `bgr=True` for those from OpenCV. `min_conf` defaults to `threshold`, and 0 gives
        all boxes down to a score of 0.001. `tile` looks at a large image piece by piece, at the
        scale of training.
        """
        if isinstance(images, Sequence) and not isinstance(images, str | Encoded):
            return list(self.stream(images, min_conf=min_conf, tile=tile, bgr=bgr))
        return next(self.stream([images], min_conf=min_conf, tile=tile, bgr=bgr))

    def stream(
        self,
        images: Iterable[ImageLike],
        *,
        min_conf: float | None = None,
        tile: bool = False,
        bgr: bool = False,
    ) -> Generator[Detections, None, None]:
        """The boxes in each of any number of images, in order. The arguments are those of a call.

        It takes a few images ahead and works on them together, which is faster than a call for
        each. So `images` must not overwrite an array that it has given.
        """
        least = self.threshold if min_conf is None else checked_score(min_conf)
        if not is_several(images):
            raise TensorBoxError(
                f"stream takes several images, but this is one {type(images).__name__}. "
                "Call the detector itself on one image, or give a list of a folder's images."
            )
        return self._stream(images, least, tile, bgr)

    def candidates(self, image: ImageLike, *, bgr: bool = False) -> Detections:
        """Every cell's boxes before stitching, down to a score of 0.001. Checkpoints only."""
        if not hasattr(self._engine, "candidates") or format_of(self.source):
            raise TensorBoxError(
                f"{self.source} is an export, which keeps no suppressed boxes. "
                "Give the run folder instead, or leave out --show_suppressed."
            )
        return self._detections(self._engine.candidates(self._pixels(image, bgr)))

    def __repr__(self) -> str:
        return (
            f"<Detector {self.source}: {', '.join(self.classes)}; threshold {self.threshold:.3g}>"
        )

    def _pixels(self, image: ImageLike, bgr: bool) -> np.ndarray:
        return pixels_of(image, bgr, self._engine.metadata.contrast)

    def _stream(
        self, images: Iterable[ImageLike], min_conf: float, tile: bool, bgr: bool
    ) -> Generator[Detections, None, None]:
        def read(image: ImageLike) -> np.ndarray:
            return self._pixels(image, bgr)

        if tile:  # one image at a time: its tiles keep the cores busy
            for image in images:
                yield self._reported(*tiling.tiled(self._engine, read(image)), min_conf)
            return
        with closing(find_in_each(self._engine, images, read)) as results:
            for found, dropped, size in results:
                self._warn_if_shrunk(size)
                yield self._reported(found, dropped, min_conf)

    def _warn_if_shrunk(self, size: Size) -> None:
        zoom = tiling.zoom_against_training(self._engine.metadata.sizing, size)
        if zoom < _FAR_SMALLER:
            self._warn_once(
                "zoom",
                f"a {size[0]}x{size[1]} image is seen at {zoom:.0%} of the scale of training. If "
                "its objects span as many pixels as those in training, use --tile to find them.",
            )

    def _reported(self, found: Found, dropped: float, min_conf: float) -> Detections:
        if dropped and dropped >= max(min_conf, self.threshold):
            self._warn_once(
                "limit",
                f"the limit of {self._engine.metadata.stitch.max_boxes:,} on boxes dropped one "
                f"with a score of {dropped:.2f}, so counts are too low. Raise --max_boxes.",
            )
        return self._detections(found).above(min_conf)

    def _detections(self, found: Found) -> Detections:
        boxes, scores = found.boxes.astype(np.float32), found.scores.astype(np.float32)
        return Detections(boxes, scores, found.labels.astype(np.int32), self.classes)

    def _warn_once(self, topic: str, line: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(line)


def read_for(detector: Detector, path: Path, labelled_size: Size | None = None) -> np.ndarray:
    """`read_image` with the contrast that the detector's model was trained on."""
    return read_image(path, labelled_size, metadata_of(detector).contrast)


def metadata_of(detector: Detector) -> Metadata:
    """A detector's settings. This is not a member, because `Metadata` is private."""
    return detector._engine.metadata
