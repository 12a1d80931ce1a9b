"""The whole check of a data set: what `load_splits` checks, on every image, without stopping."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tensorbox.annotations import UNNAMED, Dataset, Problem, renamed_where_present, split_of
from tensorbox.console import count
from tensorbox.data.check import box_problems, class_counts
from tensorbox.data.holdout import hold_out_again, is_held_out
from tensorbox.data.image_check import check_images, without
from tensorbox.data.leaks import without_test_images
from tensorbox.data.sources import read_sources
from tensorbox.data.splits import select_sets
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Data


@dataclass(frozen=True)
class Review:
    """What `review` found."""

    problems: list[Problem]
    sets: dict[str, Dataset]  # every image and class, by split
    train: Dataset  # the readable images and the classes that training would use
    test: Dataset | None


def review(data: Data) -> Review:
    """Read the labels that the `data` keys name, decode every image, and list every problem."""
    problems: list[Problem] = []
    unreadable: set[Path] = set()

    def checked(dataset: Dataset) -> Dataset:
        dataset, bad = check_images(dataset, data.skip_bad_images, problems)
        problems.extend(box_problems(dataset))
        unreadable.update(bad)
        return dataset

    given, given_test = read_sources(data, problems)
    source = checked(given)
    test_source = source if given_test is given else given_test and checked(given_test)

    sets = _by_split(source, "all" if test_source is None else "train")
    if test_source is not None and test_source is not source:
        parts = _by_split(test_source, "test")
        sets |= {f"{name} (test file)" if name in sets else name: parts[name] for name in parts}
    sets = {name: renamed_where_present(dataset, data.rename) for name, dataset in sets.items()}

    try:
        train, test = select_sets(data, source, test_source, problems)
    except TensorBoxError as error:
        problems.append(Problem("class mismatch", "hypes", str(error), fatal=True))
        plain = data.model_copy(update={"classes": [], "rename": {}})
        train, test = select_sets(plain, split_of(source, "train") or source, None, [])
    if test is not None and is_held_out(test):
        train, test = hold_out_again(train, test)
    elif test is not None:
        train = without_test_images(train, test, problems)
    if not any(problem.fatal for problem in problems):  # or else boxes may only be unread
        problems += _untrained(train, data, sets.values())

    if any(problem.kind == "missing image" for problem in problems):  # which says it all
        problems = [problem for problem in problems if problem.kind != "unsized image"]
    train, test = without(train, unreadable), test and without(test, unreadable)
    return Review(problems, sets, train, test)


def _untrained(train: Dataset, data: Data, sets: Iterable[Dataset]) -> Iterator[Problem]:
    """A training set with no boxes at all, or with none of a class that another split has."""
    learned = {name.casefold() for name in class_counts(train)}
    if not learned:
        message = "the training set has no boxes, so `train` will refuse it. Label some objects."
        yield Problem("empty training set", str(train.source), message)
    elif not data.classes and not data.truncate_data and learned != {UNNAMED}:
        known = {*learned, UNNAMED}
        for dataset in sets:
            for name, boxes in class_counts(dataset).items():
                if name.casefold() not in known:
                    known.add(name.casefold())
                    message = (
                        f"'{name}' ({count(boxes, 'box')}) is in no training image, so it is "
                        "neither learned nor scored. Move some of its images to the training set."
                    )
                    yield Problem("test-only class", str(dataset.source), message)


def _by_split(dataset: Dataset, otherwise: str) -> dict[str, Dataset]:
    parts: dict[str, Dataset] = {}
    for split in ("train", "val", "test", None):
        if annotations := tuple(a for a in dataset.annotations if a.split == split):
            name = split or ("no split" if parts else otherwise)
            parts[name] = replace(dataset, annotations=annotations)
    return parts or {otherwise: dataset}
