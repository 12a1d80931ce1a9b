"""Reading a model's counts of a set of photos, and the true counts of those that were checked."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import ijson
import numpy as np

from tensorbox.annotations import Annotation, Dataset, absolute_path, read_dataset, used_classes
from tensorbox.annotations.formats.label_store import STORE_NAME
from tensorbox.annotations.problems import refuse_lost_boxes
from tensorbox.console import count, muted, say, warn
from tensorbox.data.history import History
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.aligned import scores_of
from tensorbox.evaluation.pairing import (
    paired_with,
    partners_of,
    read_predictions,
    with_same_classes,
)
from tensorbox.evaluation.truth import Reading
from tensorbox.runs.history import read_history

_FAINT = 0.05  # no model's usual box scores so little
_MOST_FALSE = 0.25  # the share of a model's boxes that may plausibly lie in empty photos


@dataclass(frozen=True)
class Survey:
    """The model's boxes in each photo. The photos are in the random order in which to check them.

    That order depends only on their names, so a larger sample holds every smaller one.
    """

    found: Dataset
    folder: Path  # that holds all the photos
    min_conf: float | None  # boxes below it are marked to ignore

    @classmethod
    def read(cls, path: str | Path, min_conf: float | None) -> Self:
        found = read_predictions(path)
        if not found.annotations or any(each.frame is not None for each in found.annotations):
            what = "frames of a video" if found.annotations else "no images"
            raise TensorBoxError(
                f"{found.source} lists {what}. Give the predictions.json that `tensorbox predict` "
                "wrote for photos. To count objects in a video, use `tensorbox count`."
            )
        photos = {each.path: each for each in found.annotations}
        folder = Path(os.path.commonpath([path.parent for path in photos]))

        def lot(photo: Annotation) -> bytes:
            return hashlib.sha256(os.fsencode(photo.path.relative_to(folder).as_posix())).digest()

        order = replace(found, annotations=tuple(sorted(photos.values(), key=lot)))
        found = paired_with(order, found)  # which joins a photo's entries
        scores = np.concatenate([scores_of(each) for each in found.annotations])
        if min_conf is not None:
            marked = (
                replace(each, ignore=each.ignore | (scores_of(each) < min_conf))
                for each in found.annotations
            )
            found = replace(found, annotations=tuple(marked))
        elif len(scores) and np.median(scores) < _FAINT:
            warn(
                f"most boxes in {found.source} score under {_FAINT}, and all are counted. Give "
                "--min_conf, or the file that `tensorbox predict` writes by default."
            )
        return cls(found, folder, min_conf)

    @property
    def paths(self) -> list[Path]:
        return [each.path for each in self.found.annotations]

    def history(self) -> History:
        """The images that the model was trained on, if `predict` has named its run."""
        source = self.found.source
        with suppress(OSError, ijson.JSONError), source.open("rb") as file:
            first = next(ijson.items(file, "item"), None)
            if isinstance(first, dict) and isinstance(first.get("model"), str):
                return read_history(absolute_path(source.parent / first["model"]).parent)
        return History(is_complete=False)


@dataclass(frozen=True)
class Counts:
    """What the model counted in all photos of a survey, and what is in the checked ones."""

    classes: tuple[str, ...]
    counted: np.ndarray  # [photos, classes]
    true: np.ndarray  # [photos, classes], 0 where a photo is not checked
    is_checked: np.ndarray  # [photos]

    @classmethod
    def of(cls, survey: Survey, labels: str | Path, reading: Reading, drawn: int) -> Self:
        """Read the checked photos' labels. The survey's first `drawn` were listed for checking."""
        checked, unvouched = _read_checked(absolute_path(labels), reading)
        if any(map(survey.found.source.samefile, checked.files)):
            raise TensorBoxError(
                f"{checked.source} holds the model's own boxes. Give --checked your corrections."
            )
        labelled = list(dict.fromkeys(each.path for each in checked.annotations))
        partners = partners_of(labelled, survey.paths, survey.found.source)
        if others := len(labelled) - len(partners):
            say(f"Leaving out {count(others, 'labelled image')} that the predictions do not list.")
        ours = [each for each in checked.annotations if each.path in partners]
        ours = [replace(each, path=partners[each.path]) for each in ours]
        checked = replace(checked, annotations=tuple(ours))
        with muted():  # a class that only one side has is no fault here
            checked, found = with_same_classes(checked, survey.found)
        predicted = used_classes(found)
        classes = tuple(dict.fromkeys([*predicted, *used_classes(checked)]))
        if own := classes[len(predicted) :]:
            warn(
                f"{checked.source} has classes that the model never found: {', '.join(own[:8])}. "
                "Each gets a total of its own, so correct any that is misspelled."
            )
        rows = {path: row for row, path in enumerate(survey.paths)}
        is_checked = np.isin(np.arange(len(rows)), [rows[path] for path in partners.values()])
        counted = _table(found, rows, classes)

        # Some formats cannot tell an empty photo from one that nobody opened. The model can.
        boxes = counted.sum(axis=1)
        doubtful = np.array([rows[partners[path]] for path in unvouched & partners.keys()], int)
        if boxes[doubtful].sum() > _MOST_FALSE * boxes[is_checked].sum():
            is_checked[doubtful] = (doubtful < drawn) & (boxes[doubtful] == 0)
            unopened = count(int((~is_checked[doubtful]).sum()), "photo")
            say(f"Taking {unopened} without labels as unchecked, not as empty.")
        return cls(classes, counted, _table(checked, rows, classes), is_checked)


def _read_checked(path: Path, reading: Reading) -> tuple[Dataset, set[Path]]:
    """The labels, and those of their images that have no boxes and may never have been opened."""
    if (path / STORE_NAME).is_file() and "label_format" not in reading:
        path /= STORE_NAME
    checked = read_dataset(path, **reading, skip_unlabelled=False)
    refuse_lost_boxes(checked)
    unvouched = {each.path for each in checked.annotations if not len(each.boxes)}
    with muted(), suppress(TensorBoxError):  # it may find nothing left
        vouched = read_dataset(path, **reading, skip_unlabelled=True)
        unvouched -= {each.path for each in vouched.annotations}
    return checked, unvouched


def _table(dataset: Dataset, rows: dict[Path, int], classes: tuple[str, ...]) -> np.ndarray:
    """The number of objects [photos, classes]."""
    table = np.zeros((len(rows), len(classes)), int)
    columns = np.array([classes.index(n) if n in classes else -1 for n in dataset.classes], int)
    for photo in dataset.annotations:
        np.add.at(table[rows[photo.path]], columns[photo.labels[~photo.ignore]], 1)
    return table
