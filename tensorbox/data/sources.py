"""Reading the labels that the `data` keys name: one set or several, less doubtful predictions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorbox.annotations import Dataset, Problem, absolute_path, read_dataset
from tensorbox.annotations.classes import renamed_where_present
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.merging import merged
from tensorbox.annotations.problems import report
from tensorbox.console import count, warn
from tensorbox.data.blocks import in_blocks
from tensorbox.data.holdout import HELD_OUT_FILE, hold_out_again
from tensorbox.hypes.sections import Data


def read_sources(
    data: Data, problems: list[Problem] | None = None, earlier: Sequence[Path] = ()
) -> tuple[Dataset, Dataset | None]:
    """The training labels and the test labels, if any. If they are the same, so are the results.

    `problems` is as for `read_dataset`. `earlier` are images that other runs have used.
    """
    if Path(data.test_idl).name == HELD_OUT_FILE and not tests_on_source(data):
        recorded = read_dataset(data.test_idl, problems)  # the caller finds its images again
        return read_training_labels(data, problems, _paths(recorded)), recorded
    source = read_training_labels(data, problems, earlier)
    if tests_on_source(data):
        return source, source if data.test_idl else None
    keys = data.model_copy(update={"ground_resolution": source.ground_resolution})
    return source, _read(data.test_idl, keys, problems, earlier)


def tests_on_source(data: Data) -> bool:
    """Whether the test labels are the training labels, which then usually have their own splits."""
    return not data.test_idl or absolute_path(data.train_idl) == absolute_path(data.test_idl)


def read_training_labels(
    data: Data, problems: list[Problem] | None = None, earlier: Sequence[Path] = ()
) -> Dataset:
    """`data.train_idl` and `data.more_train_idl` as one data set, with all its splits."""
    paths = dict.fromkeys(map(absolute_path, [data.train_idl, *data.more_train_idl]))
    sets: list[Dataset] = []
    for path in paths:
        sets.append(_read(path, data, problems, earlier))
        data = data.model_copy(update={"ground_resolution": sets[0].ground_resolution})
    return sets[0] if len(sets) == 1 else merged(sets, problems)


def read_labels(path: str | Path, data: Data) -> Dataset:
    """The labels to score a model against, read as its training read its own.

    A run's `held_out.json` only names the images. Their boxes are those in the training labels,
    under the class names that `data.rename` gives.
    """
    if Path(path).name != HELD_OUT_FILE:
        return _read(path, data, None, ())
    recorded = read_dataset(path)
    if not (data.train_idl and absolute_path(data.train_idl).exists()):
        warn(f"the run's labels are not there, so {path} is scored with the boxes they had then.")
        return recorded
    labels = renamed_where_present(read_training_labels(data, None, _paths(recorded)), data.rename)
    return hold_out_again(labels, recorded)[1]


def _paths(dataset: Dataset) -> list[Path]:
    return [image.path for image in dataset.annotations]


def _read(
    path: str | Path, data: Data, problems: list[Problem] | None, earlier: Sequence[Path]
) -> Dataset:
    """Read one file or folder as the truth, in the way that the `data` keys say."""
    is_apart = not tests_on_source(data) and absolute_path(path) == absolute_path(data.test_idl)
    dataset = read_dataset(
        path,
        problems,
        label_format=data.label_format,
        point_size=data.point_size,
        raster=data.raster,
        plots="" if is_apart else data.plots,  # in which only the training labels are complete
        skip_unlabelled=data.skip_unlabelled_images,
        skip_bad_images=data.skip_bad_images,
    )
    found: list[Problem] = []
    dataset = _without_doubtful_boxes(dataset, data, found)
    dataset = in_blocks(dataset, data, earlier, found)
    report(found, problems)
    return dataset


def _without_doubtful_boxes(dataset: Dataset, data: Data, problems: list[Problem]) -> Dataset:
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
    problems.append(Problem("predicted set", str(dataset.source), message))
    kept = (
        a if a.scores is None else a.only((a.scores >= data.min_score) | (a.scores == NO_SCORE))
        for a in dataset.annotations
    )
    return replace(dataset, annotations=tuple(kept))
