"""Reading the labelled images that a model or saved predictions are scored against."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tensorbox.annotations import (
    UNNAMED,
    Dataset,
    read_dataset,
    renamed_where_present,
    split_of,
    used_classes,
    with_classes,
)
from tensorbox.annotations.problems import refuse_lost_boxes
from tensorbox.console import count, muted, say, warn
from tensorbox.data.history import History
from tensorbox.data.holdout import HELD_OUT_FILE, is_held_out
from tensorbox.data.identity import identify
from tensorbox.data.sources import read_labels, read_training_labels, tests_on_source
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Data
from tensorbox.inference.detector import Detector, description_of
from tensorbox.inference.engines import format_of
from tensorbox.inference.provenance import hypes_of
from tensorbox.media.images import read_image, read_size
from tensorbox.runs import Checkpoint
from tensorbox.runs.checkpoints import HYPES_FILE
from tensorbox.runs.history import read_history
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.runs.teacher import is_model_labelled
from tensorbox.system.folders import expanded

Reading = dict[str, Any]  # how labels are read: keywords of `read_dataset` that are hypes keys too


@dataclass(frozen=True)
class GivenLabels:
    """Test labels that the user names. Each model reads them as its training read its own.

    A fault in them is raised at once, so that its message does not wait for a model to load.
    """

    path: str | Path
    reading: Reading = field(default_factory=dict)

    def __post_init__(self) -> None:
        with muted():  # which warnings apply depends on the model
            read_truth(self.path, self.reading)

    def read(self, data: Data) -> Dataset:
        own = dict.fromkeys(("label_format", "point_size", "raster", "plots", "test_idl"), "")
        is_own = Path(self.path).name == HELD_OUT_FILE  # which refers to the training labels
        keys = data if is_own else data.model_copy(update=own | self.reading)
        return _test_split(read_labels(self.path, keys))


def read_truth(path: str | Path, reading: Reading | None = None) -> Dataset:
    """Read the labels at `path`. Of a data set with its own splits, return the validation split."""
    run = expanded(path).parent
    if expanded(path).name == HELD_OUT_FILE and (run / HYPES_FILE).is_file():
        return _test_split(read_labels(path, read_run_hypes(run).data))  # with any corrections
    return _test_split(read_dataset(path, **reading or {}))


def _test_split(dataset: Dataset) -> Dataset:
    truth = split_of(dataset, "test") or dataset
    if not truth.annotations:
        raise TensorBoxError(f"{truth.source}: the test set has no images. Give another.")
    refuse_lost_boxes(truth)
    return truth


def truth_for(detector: Detector, given: GivenLabels | None) -> Dataset:
    """Prepare the `given` labels, or else the run's own test set, for scoring this detector.

    The result has the detector's classes, in its order, and only images that can be read.
    """
    hypes = hypes_of(detector)
    data = hypes.data if hypes else Data()
    truth = given.read(data) if given else _own_test_set(data, detector.source)
    if not is_held_out(truth):  # which was recorded under the new names
        truth = renamed_where_present(truth, data.rename)
    classes, used = detector.classes, used_classes(truth)
    names = used if classes == (UNNAMED,) and len(used) == 1 else classes
    if not hypes and len(classes) == len(truth.classes) == 1 and classes != truth.classes:
        say(f"Scoring '{classes[0]}' against the labels' class '{truth.classes[0]}'.")
        truth = replace(truth, classes=classes)
    truth = with_classes(truth, names, scoring=True)
    return _with_readable_images(truth, data.skip_bad_images)


def checkpoint_of(detector: Detector) -> Checkpoint | None:
    """The checkpoint that a detector runs. None for an export or a ready-made model."""
    is_trained_here = description_of(detector).hypes and not format_of(detector.source)
    return Checkpoint(detector.source) if is_trained_here else None


def history_of(detector: Detector) -> History:
    """The images that a model has been trained and tested on. Only a run records them."""
    checkpoint = checkpoint_of(detector)
    return read_history(checkpoint.folder) if checkpoint else History(is_complete=False)


def leak_cautions(detector: Detector, truth: Dataset) -> list[str]:
    """A sentence if the model, or one that it was fine-tuned from, trained on any test image.

    So it does if the labels are a model's own.
    """
    cautions = []
    if is_model_labelled(truth):
        cautions.append("The labels are a teacher's, so these scores are only agreement with it.")
    history = history_of(detector)
    paths = [image.path for image in truth.annotations] if history.trained else []
    if seen := history.trained_among(identify(paths)):
        cautions.append(
            f"The model was trained on {len(seen):,} of the {count(len(paths), 'test image')}, "
            f"such as {seen[0].name}, so its scores are too good."
        )
    return cautions


def _own_test_set(data: Data, model: Path) -> Dataset:
    """Read the test set that a run recorded in its hypes. `model` is named in messages."""
    cure = "Name the labelled images to score with --test_boxes."
    named = data.test_idl or data.train_idl
    if named and not expanded(named).exists():
        raise TensorBoxError(f"{model}: its test set, {named}, is not there. {cure}")
    truth = None
    if named:
        labels = read_training_labels(data) if tests_on_source(data) else read_labels(named, data)
        truth = _test_split(labels)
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
