"""A data set's own splits."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tensorbox.annotations.dataset import Dataset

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
