"""From the `data` keys to a checked training set and test set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tensorbox.annotations import Dataset, Problem, split_of
from tensorbox.annotations.classes import renamed_where_present, used_classes, with_classes
from tensorbox.annotations.problems import warn_once_per_kind
from tensorbox.console import command_line, count, say, warn
from tensorbox.data.check import box_problems, slip_problems
from tensorbox.data.history import History
from tensorbox.data.holdout import hold_out, hold_out_again, is_held_out
from tensorbox.data.identity import identify
from tensorbox.data.image_check import check_images, without
from tensorbox.data.leaks import without_test_images
from tensorbox.data.sources import read_sources
from tensorbox.errors import TensorBoxError, did_you_mean
from tensorbox.hypes.sections import Data

_TRUNCATED = 10  # images that `data.truncate_data` keeps


@dataclass(frozen=True)
class Splits:
    """The images that a run trains and tests on."""

    train: Dataset
    test: Dataset
    held_out: bool  # the test images were drawn from the training set just now
    history: History  # of the starting weights, with these two sets added


def load_splits(data: Data, seed: int, history: History | None = None) -> Splits:
    """Read and check the data. Prints the warnings, and raises on the first error.

    `history` has the images that the starting weights have been trained and tested on.
    """
    history = history or History()
    problems: list[Problem] = []
    earlier = [Path(image.path) for image in (*history.trained, *history.tested)]
    sources = read_sources(data, earlier=earlier)
    train, test = select_sets(data, *sources, problems, warn_test_only=True)

    # The whole training set is checked before any of it is held out, so that a resumed run
    # opens the same sample and skips the same images.
    train = without(*check_images(train, data.skip_bad_images, problems, seed))
    problems += box_problems(train)
    if test is not None:
        if is_held_out(test):
            train, test = hold_out_again(train, test)
        test = without(*check_images(test, data.skip_bad_images, problems, seed))
        if not is_held_out(test):
            problems += box_problems(test)
            train = without_test_images(train, test, problems)
    problems = list(dict.fromkeys(problems))  # an image in both sets is checked twice
    _raise_first_error(problems, data)
    warn_once_per_kind(problems)
    _require_boxes(train, data)

    held_out = False
    if test is None:
        train, test = _held_out_or_same(train, data.holdout, seed, history)
        held_out = test is not train
    elif not test.annotations:
        raise TensorBoxError(
            f"{test.source}: the test set has no usable images. Give another, or none."
        )
    trained, tested = (identify(a.path for a in each.annotations) for each in (train, test))
    # Images that are in both of this run's own sets have had their warning.
    if seen := history.trained_among(History().extended(trained, tested).tested):
        warn(
            f"the starting weights have been trained on {len(seen):,} of the "
            f"{count(len(tested), 'test image')}, such as {seen[0].name}: scores will look too "
            "good."
        )
    return Splits(train, test, held_out, history.extended(trained, tested))


def _held_out_or_same(
    images: Dataset, share: float, seed: int, history: History
) -> tuple[Dataset, Dataset]:
    """The training and the test part of `images`. Both are `images` if none can be held out."""
    parts = hold_out(images, share, seed, history)
    if parts is None:
        why = "only one image has boxes"
        if share == 0:
            why = "data.holdout is 0"
        elif history.trained and hold_out(images, share, seed):
            why = "the starting weights have been trained on all that could be held out"
        warn(f"testing on the training images, because {why}: scores will look too good.")
        return images, images
    new = ", which the starting weights have not been trained on" if history.trained else ""
    say(
        f"No test set: holding out {len(parts[1].annotations):,} of "
        f"{count(len(images.annotations), 'image')}{new}."
    )
    return parts


def select_sets(
    data: Data,
    source: Dataset,
    test_source: Dataset | None,
    problems: list[Problem],
    warn_test_only: bool = False,
) -> tuple[Dataset, Dataset | None]:
    """The images and classes that the hypes choose. Appends what is wrong with the classes.

    Classes that only the test set has are left to the caller to report, unless `warn_test_only`.
    """
    train, test = split_of(source, "train"), None
    if test_source is not None:
        test = split_of(test_source, "test") or test_source
    elif train is not None:
        test = split_of(source, "test")
    sets = [train or source] if test is None else [train or source, test]
    if data.truncate_data:
        sets = [replace(each, annotations=each.annotations[:_TRUNCATED]) for each in sets]
    fresh = 1 if test is not None and is_held_out(test) else 2  # that was written after renaming
    sets[:fresh] = _renamed(sets[:fresh], data.rename)
    problems += slip_problems(*sets[:fresh])

    if classes := data.classes or used_classes(sets[0]):
        quiet = not (warn_test_only or data.classes or data.truncate_data)
        given, sets = sets[0], [with_classes(dataset, classes, quiet=quiet) for dataset in sets]
        problems += _unlearnable_classes(given, sets[0])
    return sets[0], None if test is None else sets[1]


def _renamed(sets: list[Dataset], mapping: Mapping[str, str]) -> list[Dataset]:
    """A name need be in only one of the sets."""
    known = list(dict.fromkeys(name for dataset in sets for name in dataset.classes))
    for name in mapping:
        if name not in known:
            hint = did_you_mean(name, known) or f" They have: {', '.join(known[:20]) or 'none'}."
            raise TensorBoxError(
                f"{sets[0].source}: data.rename names the class '{name}', but the labels do not "
                f"have it.{hint}"
            )
    return [renamed_where_present(dataset, mapping) for dataset in sets]


def _unlearnable_classes(given: Dataset, chosen: Dataset) -> Iterator[Problem]:
    learned = used_classes(chosen)
    for name in chosen.classes:
        if name not in learned:
            hint = did_you_mean(name, used_classes(given)) or " Label some, or do not list it."
            message = f"no training box is a '{name}', which data.classes lists.{hint}"
            yield Problem("unlearnable class", str(given.source), message)


def _raise_first_error(problems: list[Problem], data: Data) -> None:
    errors = [problem for problem in problems if problem.fatal]
    if len(errors) > 1:
        raise TensorBoxError(f"{errors[0]} There are {len(errors):,} errors. {_see_check(data)}")
    if errors:
        raise TensorBoxError(str(errors[0]))


def _require_boxes(train: Dataset, data: Data) -> None:
    if all(annotation.ignore.all() for annotation in train.annotations):
        which = f" of the classes {', '.join(data.classes)}" if data.classes else ""
        raise TensorBoxError(
            f"{train.source}: the training set has no boxes{which} in its "
            f"{count(len(train.annotations), 'usable image')}, so there is nothing to learn. "
            f"{_see_check(data)}"
        )


def _see_check(data: Data) -> str:
    test = ["--test_boxes", data.test_idl] if data.test_idl not in ("", data.train_idl) else []
    return f"For every problem, run: {command_line('tensorbox', 'check', data.train_idl, *test)}"
