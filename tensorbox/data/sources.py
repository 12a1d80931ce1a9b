"""Reading the labels that the `data` keys name: one set or several, less doubtful predictions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorbox.annotations import (
    UNNAMED,
    Annotation,
    Dataset,
    Problem,
    absolute_path,
    read_dataset,
    renamed_where_present,
    used_classes,
)
from tensorbox.annotations.classes import with_class_list
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.problems import report
from tensorbox.console import count
from tensorbox.hypes.sections import Data


def read_sources(
    data: Data, problems: list[Problem] | None = None
) -> tuple[Dataset, Dataset | None]:
    """The training labels and the test labels, if any. If they are the same, so are the results.

    `problems` is as for `read_dataset`.
    """
    source = read_training_labels(data, problems)
    if not data.test_idl:
        return source, None
    return source, source if tests_on_source(data) else read_labels(data.test_idl, data, problems)


def tests_on_source(data: Data) -> bool:
    """Whether the test labels are the training labels, which then usually have their own splits."""
    return not data.test_idl or absolute_path(data.train_idl) == absolute_path(data.test_idl)


def read_training_labels(data: Data, problems: list[Problem] | None = None) -> Dataset:
    """`data.train_idl` and `data.more_train_idl` as one data set, with all its splits."""
    paths = dict.fromkeys(map(absolute_path, [data.train_idl, *data.more_train_idl]))
    sets = [read_labels(path, data, problems) for path in paths]
    return sets[0] if len(sets) == 1 else _merged(sets, problems)


def read_labels(path: str | Path, data: Data, problems: list[Problem] | None = None) -> Dataset:
    """Read one file or folder as the truth, in the way that the `data` keys say."""
    dataset = read_dataset(
        path, problems, label_format=data.label_format, skip_unlabelled=data.skip_unlabelled_images
    )
    scored = [each.scores for each in dataset.annotations if each.scores is not None]
    scores = np.concatenate([np.zeros(0), *scored])
    doubtful = int(((scores < data.min_score) & (scores != NO_SCORE)).sum())
    if not doubtful or np.isin(scores, (0, NO_SCORE)).all():  # some tools write 0 for no score
        return dataset
    message = (
        f"it holds a model's predictions. Left out {count(doubtful, 'box')} with a score below "
        f"{data.min_score:g}, and took the rest for the truth. Correct them first if you can. "
        "To change the limit, train with --set data.min_score=SCORE."
    )
    report([Problem("predicted set", str(dataset.source), message, False)], problems)
    kept = tuple(_from_score(each, data.min_score) for each in dataset.annotations)
    return replace(dataset, annotations=kept)


def _from_score(image: Annotation, least: float) -> Annotation:
    if image.scores is None:
        return image
    keep = (image.scores >= least) | (image.scores == NO_SCORE)
    columns = {name: getattr(image, name)[keep] for name in ("boxes", "labels", "ignore", "scores")}
    return replace(image, **columns)


def _merged(sets: Sequence[Dataset], problems: list[Problem] | None) -> Dataset:
    """Classes go by name. Beside a set with splits, one without them is for training."""
    named = {name for each in sets for name in used_classes(each)} - {UNNAMED}
    if len(named) == 1:
        sets = [renamed_where_present(each, {UNNAMED: min(named)}) for each in sets]
    classes = tuple(dict.fromkeys(name for each in sets for name in each.classes))
    has_splits = [any(image.split for image in each.annotations) for each in sets]
    merged: list[Annotation] = []
    earlier: dict[tuple[Path, int | None], Annotation] = {}
    found = []
    for dataset, has_own in zip(sets, has_splits, strict=True):
        images = with_class_list(dataset, classes).annotations
        for image in images:
            if (twin := earlier.get((image.path, image.frame))) is None:
                is_for_training = any(has_splits) and not has_own
                merged.append(replace(image, split="train") if is_for_training else image)
            elif _contents(twin) != _contents(image):
                message = f"{image.path.name} is also at {twin.origin}, with other boxes. Keep one."
                found.append(Problem("ambiguous image", image.origin, message, True))
        earlier = {(image.path, image.frame): image for image in images} | earlier
    if len({each.numbered for each in sets}) > 1:
        numbered = next(each for each in sets if each.numbered)
        message = "it only numbers its classes, unlike the others. Name them with data.rename."
        found.append(Problem("numbered set", str(numbered.source), message, False))
    report(found, problems)
    return Dataset(
        tuple(merged),
        classes,
        sets[0].source,
        numbered=all(each.numbered and each.classes[0] == classes[0] for each in sets),
        format=" and ".join(dict.fromkeys(each.format for each in sets)),
        files=tuple(file for each in sets for file in each.files),
    )


def _contents(image: Annotation) -> list[list[float]]:
    return sorted(np.column_stack([image.boxes.round(1), image.labels, image.ignore]).tolist())
