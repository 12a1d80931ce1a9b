"""A detector's predictions for a test set."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorbox.annotations import (
    UNNAMED,
    Dataset,
    read_dataset,
    renamed,
    split_of,
    used_classes,
    with_classes,
)
from tensorbox.console import count, progress_bar, say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.feed.holdout import is_held_out
from tensorbox.hypes.settings import Data
from tensorbox.images import read_image, read_size
from tensorbox.inference import Detector

_IMAGES_PER_LINE = 25  # in a log, where there is no progress bar


def read_truth(path: str | Path) -> Dataset:
    """The labels at `path`; of a data set with its own splits, the validation split."""
    dataset = read_dataset(path)
    truth = split_of(dataset, "test") or dataset
    if not truth.annotations:
        raise TensorBoxError(f"{truth.source}: the test set has no images. Give another.")
    if lost := next((each for each in truth.annotations if each.boxes_lost), None):
        raise TensorBoxError(
            f"{lost.origin}: its boxes are fractions of {lost.path}, which cannot be read. "
            "Restore the image, or remove it from the labels."
        )
    return truth


def truth_for(detector: Detector, truth: Dataset | None) -> Dataset:
    """`truth`, or else the run's own test set, with the detector's classes and readable images."""
    data = detector.hypes.data
    truth = truth or _own_test_set(data, detector.source)
    if not is_held_out(truth):  # which was recorded under the new names
        truth = renamed(truth, {k: v for k, v in data.rename.items() if k in truth.classes})
    classes, used = detector.classes, used_classes(truth)
    truth = with_classes(truth, used if classes == (UNNAMED,) and len(used) == 1 else classes)
    return _with_readable_images(truth, data.skip_bad_images)


def detect(detector: Detector, truth: Dataset, tile: bool, quiet: bool = False) -> Dataset:
    """Every box down to the lowest score, for each image of what `truth_for` gave."""
    predicted = []
    with progress_bar("Detecting", len(truth.annotations)) as advance:
        for done, image in enumerate(truth.annotations, start=1):
            found = detector(read_image(image.path, image.size), min_conf=0, tile=tile)
            boxes, scores = found.boxes.astype(np.float64).round(3), found.scores.astype(np.float64)
            ignore = np.zeros(len(boxes), bool)
            predicted.append(
                replace(image, boxes=boxes, labels=found.labels, ignore=ignore, scores=scores)
            )
            advance(done)
            if done % _IMAGES_PER_LINE == 0 and not quiet and not sys.stdout.isatty():
                say(f"Image {done:,} of {len(truth.annotations):,}")
    return Dataset(tuple(predicted), truth.classes, detector.source.absolute())


def _own_test_set(data: Data, model: Path) -> Dataset:
    cure = "Name the labelled images to score with --test_boxes."
    named = data.test_idl or data.train_idl
    if named and not Path(named).expanduser().exists():
        raise TensorBoxError(f"{model}: its test set, {named}, is not there. {cure}")
    truth = read_truth(named) if named else None
    if truth is None or not (data.test_idl or split_of(truth, "test")):
        raise TensorBoxError(f"{model} does not record a test set. {cure}")
    return truth


def _with_readable_images(truth: Dataset, skip_bad_images: bool) -> Dataset:
    """Look at every image first, so that a bad one does not end a long evaluation late."""
    readable, errors = [], []
    for image in truth.annotations:
        try:
            # Only decoding finds every damage, which matters where the image is to be left out.
            (read_image if skip_bad_images else read_size)(image.path, image.size)
            readable.append(image)
        except TensorBoxError as error:
            errors.append(error)
    if errors and not (skip_bad_images and readable):
        others = f" {count(len(errors), 'test image')} cannot be read." if errors[1:] else ""
        raise TensorBoxError(f"{errors[0]}{others}")
    if errors:
        warn(f"leaving out {count(len(errors), 'unreadable test image')}. The first: {errors[0]}")
    return replace(truth, annotations=tuple(readable))
