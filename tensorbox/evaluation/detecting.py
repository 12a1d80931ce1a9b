"""Running a detector on the images of a test set."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from tensorbox.annotations import Annotation, Dataset
from tensorbox.console import is_terminal, progress_bar, say
from tensorbox.inference import Detections
from tensorbox.inference.detector import Detector, read_for

_IMAGES_PER_LINE = 25  # in a log, where there is no progress bar


def detect(detector: Detector, truth: Dataset, tile: bool, quiet: bool = False) -> Dataset:
    """Predict every image of `truth`, in its order, keeping boxes down to the lowest score.

    `truth` must have the detector's classes, as `truth_for` gives them. `quiet` leaves out the
    lines of progress in a log.
    """
    predicted = []
    images = (read_for(detector, each.path, each.size) for each in truth.annotations)
    with (
        progress_bar("Detecting", len(truth.annotations)) as advance,
        closing(detector.stream(images, min_conf=0, tile=tile)) as results,
    ):
        for done, (image, found) in enumerate(zip(truth.annotations, results, strict=True), 1):
            predicted.append(_annotated(image, found))
            advance(done)
            if done % _IMAGES_PER_LINE == 0 and not quiet and not is_terminal():
                say(f"Image {done:,} of {len(truth.annotations):,}")
    return Dataset(tuple(predicted), truth.classes, detector.source.absolute())


def cuts_of(detector: Detector, min_conf: float | None = None) -> tuple[float, dict[str, float]]:
    """The `min_conf` and `thresholds` of `score`: the model's own, unless `min_conf` is given."""
    if min_conf is not None:
        return min_conf, {}
    if len(detector.classes) == 1:  # whose name the labels may spell otherwise
        return detector.thresholds[detector.classes[0]], {}
    return detector.threshold, detector.thresholds


def detect_one(detector: Detector, image: Annotation) -> Annotation:
    """What `detect` gives for one labelled image."""
    return _annotated(image, detector(read_for(detector, image.path, image.size), min_conf=0))


def _annotated(image: Annotation, found: Detections) -> Annotation:
    boxes, scores = found.boxes.astype(np.float64).round(3), found.scores.astype(np.float64)
    ignore = np.zeros(len(boxes), bool)
    return replace(
        image, boxes=boxes, labels=found.labels, ignore=ignore, scores=scores, box_numbers=None
    )
