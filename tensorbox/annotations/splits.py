"""A data set's own splits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tensorbox.annotations.dataset import Annotation, Dataset
from tensorbox.annotations.problems import Log

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "minival", "eval", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


def split_named(names: Sequence[str]) -> str | None:
    """The split that the last such folder or file name speaks of: 'instances_val2017.json'."""
    for name in reversed(names):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
        splits = {_SPLIT_WORDS.get(word.lower()) for word in words} - {None}
        if splits:
            return "train" if "train" in splits else splits.pop() if len(splits) == 1 else "val"
    return None


def split_of(dataset: Dataset, phase: Literal["train", "test"]) -> Dataset | None:
    """The set's own train split, or its validation (else test) split; None where it has none."""
    for split in ("train",) if phase == "train" else ("val", "test"):
        annotations = tuple(each for each in dataset.annotations if each.split == split)
        if annotations:
            return replace(dataset, annotations=annotations)
    return None


def with_settled_splits(images: list[Annotation], source: Path, log: Log) -> tuple[Annotation, ...]:
    """Drop a split that only repeats the training images. One split alone is no split.

    Images in no split are the training images, unless there is a train split.
    """
    if not any(each.split for each in images):
        return tuple(images)
    paths = defaultdict(set)
    for each in images:
        paths[each.split].add((each.path, each.frame))
    for split in ("val", "test"):
        if split in paths and paths[split] == paths.get("train"):
            message = f"its {split} split is its train split again, and is left out."
            log.warn("repeated split", source, message)
            images = [each for each in images if each.split != split]
            del paths[split]
    if len(paths) == 1:
        return tuple(replace(each, split=None) for each in images)
    if None in paths:
        assigned = set().union(*(own for split, own in paths.items() if split))
        images = [a for a in images if a.split or (a.path, a.frame) not in assigned]
        if "train" not in paths:
            return tuple(replace(each, split=each.split or "train") for each in images)
        for each in (each for each in images if each.split is None):
            message = "it is in none of the set's splits, so training does not use it."
            log.warn("unlisted image", each.origin, message)
    return tuple(images)
