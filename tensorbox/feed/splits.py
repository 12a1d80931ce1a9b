"""From the `data` keys to a checked training set and test set."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tensorbox.annotations import (
    Dataset,
    Problem,
    read_dataset,
    renamed,
    split_of,
    used_classes,
    with_classes,
)
from tensorbox.console import command_line, count, say, warn
from tensorbox.errors import TensorBoxError, did_you_mean
from tensorbox.feed.check import box_problems, class_counts, leak_problems, slip_problems
from tensorbox.feed.holdout import HELD_OUT_FILE, hold_out, hold_out_again
from tensorbox.feed.image_check import check_images
from tensorbox.hypes import Hypes
from tensorbox.hypes.settings import Data

_TRUNCATED = 10  # images that `data.truncate_data` keeps


@dataclass(frozen=True)
class Splits:
    train: Dataset
    test: Dataset
    held_out: bool  # the test images were drawn from the training set just now


def load_splits(hypes: Hypes) -> Splits:
    """Read and check the data. Prints the warnings, and raises on the first error."""
    data, seed = hypes.data, hypes.solver.rnd_seed
    problems: list[Problem] = []
    train, test = select_sets(data, *read_sources(data), problems)
    _require_boxes(train, data)

    # The whole training set is checked before any of it is held out, so that a resumed run
    # opens the same sample and skips the same images.
    images = check_images(train, data.skip_bad_images, seed)
    train, digests = images.readable(), images.digests
    problems += [*images.problems, *box_problems(train)]
    if test is not None:
        if _is_held_out(test):
            train, test = hold_out_again(train, test)
        images = check_images(test, data.skip_bad_images, seed)
        test, digests = images.readable(), digests | images.digests
        problems += images.problems
        if not _is_held_out(test):
            problems += [*box_problems(test), *leak_problems(train, test, digests)]
    _report(problems, data)
    _require_boxes(train, data)

    if test is not None:
        if not test.annotations:
            raise TensorBoxError(
                f"{test.source}: the test set has no usable images. Give another, or none."
            )
        return Splits(train, test, held_out=False)
    parts = hold_out(train, data.holdout, seed)
    if parts is None:
        why = "data.holdout is 0" if data.holdout == 0 else "only one image has boxes"
        warn(f"testing on the training images, because {why}: scores will look too good.")
        return Splits(train, train, held_out=False)
    say(
        f"No test set: holding out {len(parts[1].annotations):,} of "
        f"{count(len(train.annotations), 'image')}."
    )
    return Splits(*parts, held_out=True)


def read_sources(
    data: Data, problems: list[Problem] | None = None
) -> tuple[Dataset, Dataset | None]:
    """What the two keys name. Where they name the same, it is read once and returned twice."""
    train_path, test_path = Path(data.train_idl).expanduser(), Path(data.test_idl).expanduser()
    source = read_dataset(train_path, problems)
    if not data.test_idl:
        return source, None
    same = train_path.resolve() == test_path.resolve()
    return source, source if same else read_dataset(test_path, problems)


def select_sets(
    data: Data, source: Dataset, test_source: Dataset | None, problems: list[Problem]
) -> tuple[Dataset, Dataset | None]:
    """The images and classes that the hypes choose. Appends what is wrong with the classes."""
    train, test = split_of(source, "train"), None
    if test_source is not None:
        test = split_of(test_source, "test") or test_source
    elif train is not None:
        test = split_of(source, "test")
    train = _prepared(train or source, data)
    if test is not None and not _is_held_out(test):
        test = _prepared(test, data)

    sets = [train] if test is None else [train, test]
    problems += slip_problems(*sets)
    classes = tuple(data.classes or used_classes(train))
    if not classes:
        return train, test
    chosen = [with_classes(dataset, classes) for dataset in sets]
    problems += _unlearned_classes(data, sets, chosen)
    return chosen[0], None if test is None else chosen[1]


def by_kind(problems: Iterable[Problem]) -> list[list[Problem]]:
    """Problems in groups of one kind, errors first."""
    groups = defaultdict(list)
    for problem in dict.fromkeys(problems):  # an image in both sets is checked twice
        groups[problem.fatal, problem.kind].append(problem)
    return sorted(groups.values(), key=lambda group: not group[0].fatal)


def _is_held_out(dataset: Dataset) -> bool:
    return dataset.source.name == HELD_OUT_FILE


def _prepared(dataset: Dataset, data: Data) -> Dataset:
    if data.truncate_data:
        dataset = replace(dataset, annotations=dataset.annotations[:_TRUNCATED])
    return renamed(dataset, data.rename) if data.rename else dataset


def _unlearned_classes(
    data: Data, given: list[Dataset], chosen: list[Dataset]
) -> Iterator[Problem]:
    learned = class_counts(chosen[0])
    for name in data.classes:
        if name not in learned:
            hint = did_you_mean(name, used_classes(given[0])) or " It cannot be learned."
            message = f"no training box is a '{name}', which data.classes lists.{hint}"
            yield Problem("classes without training boxes", str(given[0].source), message, False)
    if len(given) > 1 and not data.classes:
        tested = class_counts(given[1])
        if tested.total() > class_counts(chosen[1]).total():
            for name in [name for name in tested if name not in learned]:
                message = (
                    f"'{name}' ({count(tested[name], 'box')}) is in no training image, and is "
                    f"not scored.{did_you_mean(name, learned)} data.rename can merge classes."
                )
                yield Problem("classes in the test set only", str(given[1].source), message, False)


def _require_boxes(train: Dataset, data: Data) -> None:
    if all(annotation.ignore.all() for annotation in train.annotations):
        which = f" of the classes {', '.join(data.classes)}" if data.classes else ""
        raise TensorBoxError(
            f"{train.source}: the training set has no boxes{which} in its "
            f"{count(len(train.annotations), 'usable image')}, so there is nothing to learn. "
            f"{_see_check(data)}"
        )


def _report(problems: list[Problem], data: Data) -> None:
    for first, *others in by_kind(problems):
        if first.fatal:
            more = sum(problem.fatal for problem in set(problems)) - 1
            rest = f" There {'is' if more == 1 else 'are'} {more:,} more. {_see_check(data)}"
            raise TensorBoxError(f"{first.place}: {first.message}{rest if more else ''}")
        lead = "The first is in " if others else ""
        warn(f"{first.kind}: {len(others) + 1:,}. {lead}{first.place}: {first.message}")


def _see_check(data: Data) -> str:
    test = ["--test_boxes", data.test_idl] if data.test_idl not in ("", data.train_idl) else []
    return f"For every problem, run: {command_line('tensorbox', 'check', data.train_idl, *test)}"
