"""Comparing an export's final boxes with its checkpoint's, and the images that this takes."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from tensorbox import boxes as geometry
from tensorbox.annotations import Problem, read_dataset, split_of
from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Data
from tensorbox.hypes.sizing import resized
from tensorbox.inference.description import Preprocessing
from tensorbox.inference.engines import Engine
from tensorbox.inference.merging import Found
from tensorbox.media.images import find_images, read_image

_LEAST_COMPARED = 20  # a young model has no box above its threshold
_LEAST_AGREEMENT = 0.8  # not all: stitching picks between near ties by the last digit


class Samples(NamedTuple):
    """Typical images, to calibrate and check an export on."""

    resized: list[np.ndarray]  # to the size at which the network sees them
    originals: Iterator[np.ndarray]  # each is read again when it is needed, as they can be large


def sample_images(
    how: Preprocessing, data: Data, given: Path | None, most: int, needed: bool
) -> Samples:
    """Up to `most` images from `given`, or else from the training set if it is still there.

    Finding none is an error if they are `needed` or were `given`.
    """

    def read(path: Path) -> np.ndarray:
        return read_image(path, contrast=how.contrast)

    images: dict[Path, np.ndarray] = {}
    source = given or data.train_idl
    cause = f"{source} lists none." if source else "the run does not record its training images."
    try:
        paths = _image_paths(Path(source), data.label_format) if source else []
    except TensorBoxError as error:
        paths, cause = [], str(error)
    for index in np.random.default_rng(0).permutation(len(paths)):
        try:
            image = read(paths[index])
        except TensorBoxError as error:
            cause = str(error)
            continue
        seen = how.seen((image.shape[1], image.shape[0]))
        images[paths[index]] = resized(image, seen)
        if len(images) == most:
            break
    if not images and (needed or given):
        raise TensorBoxError(
            f"There are no images to calibrate on: {cause} "
            "Name a folder of typical images with --calibration."
        )
    return Samples(list(images.values()), map(read, images))


def _image_paths(source: Path, label_format: str) -> list[Path]:
    """The training split of a data set, or else all the images in a folder."""
    problems: list[Problem] = []
    dataset = read_dataset(source, problems, label_format=label_format)
    paths = [each.path for each in (split_of(dataset, "train") or dataset).annotations]
    if not paths and source.is_dir():
        paths = find_images(source)
    if not paths and problems:
        raise TensorBoxError(str(problems[0]))
    return paths


def check(export: Engine, checkpoint: Engine, images: Sequence[np.ndarray], lossy: bool) -> str:
    """Run both engines on a mosaic of `images`, and return a line on how well their boxes agree.

    Too little agreement is an error, or for a `lossy` export a warning.
    """
    image = _large_image(checkpoint.description.preprocessing, images)
    (ours, _), (theirs, _) = export(image), checkpoint(image)
    least_iou, score_gap = (0.5, 0.2) if lossy else (0.95, 0.01)
    agree = np.concatenate(
        [
            _found_in(first, second, checkpoint.description.threshold, least_iou, score_gap)
            for first, second in ((ours, theirs), (theirs, ours))
        ]
    )
    where = f"on a {image.shape[1]}x{image.shape[0]} image"
    if not len(agree):
        return f"Neither it nor the checkpoint finds a box {where}, so no boxes were compared."
    line = (
        f"It and the checkpoint agree on {agree.mean():.0%} of their {len(agree):,} best boxes "
        f"{where} (IoU {least_iou} or more, scores within {score_gap})."
    )
    if agree.mean() < _LEAST_AGREEMENT and not lossy:
        raise TensorBoxError(
            f"The export was not written. {line} That is too few. "
            "Upgrade the converter and its runtime, or try another --format."
        )
    if agree.mean() < _LEAST_AGREEMENT:
        warn("8 bits changed this model's boxes. Compare the two with `tensorbox evaluate`.")
    return line


def _found_in(
    first: Found, second: Found, threshold: float, least_iou: float, score_gap: float
) -> np.ndarray:
    """For each of the best boxes of `first`, whether `second` has it."""
    best = first.take(slice(max(_LEAST_COMPARED, (first.scores >= threshold).sum())))
    # An untrained classic network gives specks, whose IoU and very existence hang on rounding.
    best = best.take(geometry.sizes(best.boxes).min(axis=1) > 0.001)
    same = geometry.ious(best.boxes, second.boxes) >= least_iou
    same |= np.abs(best.boxes[:, None] - second.boxes).max(axis=2) < 0.25
    same &= np.abs(best.scores[:, None] - second.scores) <= score_gap
    return (same & (best.labels[:, None] == second.labels)).any(axis=1)


def _large_image(how: Preprocessing, images: Sequence[np.ndarray]) -> np.ndarray:
    """A mosaic with odd sides, so large that it has to be shrunk for the network."""
    width = min(max(1601, int(1.3 * max(how.tile)) | 1), 6001)
    size = width, int(width * 0.6) | 1
    seen = how.seen(size)
    random = np.random.default_rng(0)
    if not images:
        images = [resized(random.integers(256, size=(24, 32, 3), dtype=np.uint8), seen)]
    canvas, step = Image.new("RGB", seen), np.min([each.shape[:2] for each in images], axis=0)
    for index, (y, x) in enumerate(product(range(0, seen[1], step[0]), range(0, seen[0], step[1]))):
        canvas.paste(Image.fromarray(images[index % len(images)]), (x, y))
    # Noise keeps flat or repeated regions from giving cells exactly equal scores.
    noisy = np.asarray(canvas) + random.integers(-3, 4, (seen[1], seen[0], 3), np.int16)
    return resized(noisy.clip(0, 255).astype(np.uint8), size)
