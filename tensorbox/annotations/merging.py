"""Several data sets as one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorbox.annotations.classes import renamed_where_present, used_classes, with_class_list
from tensorbox.annotations.dataset import UNNAMED, Annotation, Dataset
from tensorbox.annotations.problems import Problem, report


def overridden(files: Dataset, confirmed: Dataset, problems: list[Problem]) -> Dataset:
    """A folder's label files, with the images `confirmed` in `tensorbox label` in their place."""
    names = {each.path.name for each in files.annotations}  # which are used, confirmed or not
    problems[:] = [
        each
        for each in problems
        if each.kind != "unconfirmed image"
        or Path(each.place.rpartition(", image ")[2]).name not in names
    ]
    splits = {each.path: each.split for each in files.annotations}
    otherwise = "train" if any(splits.values()) else None
    own = [
        replace(a, split=splits.get(a.path) or a.split or otherwise) for a in confirmed.annotations
    ]
    paths = {each.path for each in own}
    others = tuple(each for each in files.annotations if each.path not in paths)
    if not others and not otherwise:
        return confirmed
    parts = [replace(confirmed, annotations=tuple(own)), replace(files, annotations=others)]
    if files.numbered and set(confirmed.classes) <= set(files.classes):  # as they were imported
        parts[0] = replace(with_class_list(parts[0], files.classes), numbered=True)
    return merged(parts, problems)


def merged(sets: Sequence[Dataset], problems: list[Problem] | None) -> Dataset:
    """Classes go by name. Beside a set with splits, one without them is for training."""
    named = {name for each in sets for name in used_classes(each)} - {UNNAMED}
    if len(named) == 1:
        sets = [renamed_where_present(each, {UNNAMED: min(named)}) for each in sets]
    classes = tuple(dict.fromkeys(name for each in sets for name in each.classes))
    has_splits = [any(image.split for image in each.annotations) for each in sets]
    kept: list[Annotation] = []
    earlier: dict[tuple[Path, int | None], Annotation] = {}
    found = []
    for dataset, has_own in zip(sets, has_splits, strict=True):
        images = with_class_list(dataset, classes).annotations
        for image in images:
            if (twin := earlier.get((image.path, image.frame))) is None:
                is_for_training = any(has_splits) and not has_own
                kept.append(replace(image, split="train") if is_for_training else image)
            elif _contents(twin) != _contents(image):
                message = f"{image.path.name} is also at {twin.origin}, with other boxes. Keep one."
                found.append(Problem("ambiguous image", image.origin, message, fatal=True))
        earlier = {(image.path, image.frame): image for image in images} | earlier
    if len({each.numbered for each in sets}) > 1:
        numbered = next(each for each in sets if each.numbered)
        message = "it only numbers its classes, unlike the others. Name them with data.rename."
        found.append(Problem("numbered set", str(numbered.source), message))
    report(found, problems)
    return Dataset(
        tuple(kept),
        classes,
        sets[0].source,
        numbered=all(each.numbered and each.classes[0] == classes[0] for each in sets),
        format=" and ".join(dict.fromkeys(each.format for each in sets)),
        files=tuple(file for each in sets for file in each.files),
        ground_resolution=sets[0].ground_resolution,
        dots=any(each.dots for each in sets),
    )


def _contents(image: Annotation) -> list[list[float]]:
    return sorted(np.column_stack([image.boxes.round(1), image.labels, image.ignore]).tolist())
