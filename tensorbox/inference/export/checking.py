"""Comparing an export's final boxes with its checkpoint's, and the images that this takes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from tensorbox import boxes as geometry
from tensorbox.annotations import Problem, read_dataset, split_of
from tensorbox.console import count, muted
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Data
from tensorbox.hypes.sizing import resized
from tensorbox.inference.description import Preprocessing
from tensorbox.inference.engines import Engine, Found
from tensorbox.inference.engines.probe import dead_leaves
from tensorbox.media.images import find_images, read_image

_CALIBRATION_IMAGES, _CHECKED_IMAGES = 32, 8
_LEAST_COMPARED = 20  # a young model has no box above its threshold
_LEAST_AGREEMENT = 0.8  # not all: stitching picks between near ties by the last digit

_Split = Literal["train", "test"]


class Samples(NamedTuple):
    """Typical images. Each is read when it is needed, as they can be large."""

    calibration: list[Path]
    checked: list[Path]  # none of them is in the calibration


def choose_samples(data: Data, given: Path | None, int8: bool) -> Samples:
    """Images from `given`, or else from the run's own sets if they are still there.

    The check prefers the run's own images, on which the checkpoint is known to find something.
    """

    def own(labels: str, split: _Split) -> list[Path]:
        with suppress(TensorBoxError), muted():
            return _image_paths(Path(labels), data.label_format, split) if labels else []
        return []

    source, training = given or data.train_idl, own(data.train_idl, "train")
    typical = _image_paths(given, data.label_format, "train") if given else training
    if given and not typical:
        raise TensorBoxError(f"{given} has no images. Name typical ones with --calibration.")
    if not int8:
        return Samples([], list(islice(_readable(typical), _CHECKED_IMAGES)))

    usable = list(islice(_readable(typical), _CALIBRATION_IMAGES + _CHECKED_IMAGES))
    calibration = usable[:_CALIBRATION_IMAGES]
    taken = {path.resolve() for path in calibration}
    others = (p for p in own(data.test_idl, "test") + training if p.resolve() not in taken)
    checked = list(islice(_readable(others), _CHECKED_IMAGES))
    if not checked:
        held = -(-len(usable) // 5)
        calibration, checked = usable[held:], usable[:held]
    if not calibration:
        found = f"{source} gives {len(usable)}" if source else "the run records none"
        raise TensorBoxError(
            f"8 bits need images to calibrate on and others to check on, but {found}. "
            "Name a folder of typical images with --calibration."
        )
    return Samples(calibration, checked)


def _image_paths(source: Path, label_format: str, split: _Split) -> list[Path]:
    """That split of a data set, or else all the images in a folder, in a fixed random order."""
    problems: list[Problem] = []
    dataset = read_dataset(source, problems, label_format=label_format)
    paths = [each.path for each in (split_of(dataset, split) or dataset).annotations]
    if not paths and source.is_dir():
        paths = find_images(source)
    if not paths and problems:
        raise TensorBoxError(f"{problems[0]} Name typical images with --calibration.")
    return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))]


def _readable(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        with suppress(TensorBoxError):
            read_image(path)
            yield path


def check_exact(export: Engine, checkpoint: Engine, images: Iterable[np.ndarray]) -> str:
    """Run both on a mosaic of `images`. Return a line on how well they agree, or raise it."""
    image = _large_image(checkpoint.description.preprocessing, images)
    ours, theirs = export(image)[0], checkpoint(image)[0]
    agree = []
    for first, second in (ours, theirs), (theirs, ours):
        best = first.take(slice(max(_LEAST_COMPARED, len(_counted(first, checkpoint).scores))))
        agree += _found_in(best, second, 0.95, 0.01)
    where = f"on a {image.shape[1]}x{image.shape[0]} image"
    if not agree:
        return f"Neither it nor the checkpoint finds a box {where}, so no boxes were compared."
    line = (
        f"It and the checkpoint agree on {np.mean(agree):.0%} of their {len(agree):,} best boxes "
        f"{where} (IoU 0.95 or more, scores within 0.01)."
    )
    if np.mean(agree) < _LEAST_AGREEMENT:
        raise TensorBoxError(
            f"The export was not written. {line} That is too few. "
            "Upgrade the converter and its runtime, or try another --format."
        )
    return line


def check_8_bits(export: Engine, checkpoint: Engine, images: Iterable[np.ndarray]) -> str:
    """Run both on `images`. Return a line on how well their counted boxes agree, or raise it."""
    results = [(export(image)[0], checkpoint(image)[0]) for image in images]
    agree, our_count, their_count = [], 0, 0
    for ours, theirs in results:
        our_count += len((counted := _counted(ours, checkpoint)).scores)
        agree += _found_in(counted, theirs, 0.5, 0.2)
        their_count += len((counted := _counted(theirs, checkpoint)).scores)
        agree += _found_in(counted, ours, 0.5, 0.2)
    where = f"in {count(len(results), 'image')} that it was not calibrated on"
    if not their_count:
        raise TensorBoxError(
            f"The export was not written, because it cannot be checked: the checkpoint counts "
            f"nothing {where}. Name images with objects with --calibration, or lower --min_conf."
        )
    line = (
        f"It counts {our_count:,} and the checkpoint {their_count:,} {where}. They agree on "
        f"{np.mean(agree):.0%} of those boxes (IoU 0.5 or more, scores within 0.2)."
    )
    allowed = max(1, (1 - _LEAST_AGREEMENT) * their_count)
    if not our_count or abs(our_count - their_count) > allowed or np.mean(agree) < _LEAST_AGREEMENT:
        raise TensorBoxError(
            f"The export was not written. {line} 8 bits change this model too much. "
            "Name more typical images with --calibration, or leave out --int8."
        )
    return line


def _counted(found: Found, model: Engine) -> Found:
    return found.take(found.scores >= model.description.by_label[found.labels])


def _found_in(first: Found, second: Found, least_iou: float, score_gap: float) -> list[bool]:
    """For each box of `first`, whether `second` has it."""
    # An untrained classic network gives specks, whose IoU and very existence hang on rounding.
    first = first.take(geometry.sizes(first.boxes).min(axis=1) > 0.001)
    same = geometry.ious(first.boxes, second.boxes) >= least_iou
    same |= np.abs(first.boxes[:, None] - second.boxes).max(axis=2) < 0.25
    same &= np.abs(first.scores[:, None] - second.scores) <= score_gap
    return (same & (first.labels[:, None] == second.labels)).any(axis=1).tolist()


def _large_image(how: Preprocessing, images: Iterable[np.ndarray]) -> np.ndarray:
    """A mosaic with odd sides, so large that it has to be shrunk for the network."""
    width = min(max(1601, int(1.3 * max(how.tile)) | 1), 6001)
    size = width, int(width * 0.6) | 1
    seen = how.seen(size)
    parts = [resized(each, how.seen((each.shape[1], len(each)))) for each in images]
    parts = parts or [dead_leaves(seed) for seed in range(2)]
    canvas, step = Image.new("RGB", seen), np.min([each.shape[:2] for each in parts], axis=0)
    for index, (y, x) in enumerate(product(range(0, seen[1], step[0]), range(0, seen[0], step[1]))):
        canvas.paste(Image.fromarray(parts[index % len(parts)]), (x, y))
    # Noise keeps flat or repeated regions from giving cells exactly equal scores.
    noise = np.random.default_rng(0).integers(-3, 4, (seen[1], seen[0], 3), np.int16)
    return resized((np.asarray(canvas) + noise).clip(0, 255).astype(np.uint8), size)
