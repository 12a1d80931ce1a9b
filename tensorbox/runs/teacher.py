"""Where a run of `train --find` keeps its teacher's labels, and how it makes up for their gaps."""

from pathlib import Path

from tensorbox.annotations import Dataset
from tensorbox.data.holdout import is_held_out

IMAGES = Path("teacher/images")
LABELS = Path("teacher/model-labelled.json")
SHEET = Path("teacher/sheet.jpg")

# A teacher merges or misses half-hidden objects, and its student finds more of them.
STUDENT_OVERLAP = 0.6  # the least `stitch.overlap`
STUDENT_THRESHOLD = 0.8  # as a share of the threshold that agrees with the teacher


def is_model_labelled(labels: Dataset) -> bool:
    """Whether these are a teacher's boxes, so that a score on them is only agreement with it."""
    if is_held_out(labels):
        return any(IMAGES.as_posix() in each.path.as_posix() for each in labels.annotations)
    return labels.source.name == LABELS.name


def is_student(train: Dataset, test: Dataset) -> bool:
    """Whether a run both learns from a teacher's boxes and fits its thresholds to them."""
    return is_model_labelled(train) and is_model_labelled(test)
