"""Classes go by name, never by position, between train, test and model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tensorbox.annotations.dataset import ANY_CLASS, UNNAMED, Annotation, Dataset
from tensorbox.console import count, warn
from tensorbox.errors import TensorBoxError, did_you_mean

_DROPPED = -2
_NO_CLASS = re.compile(rf"(?i)mask|crowd|ignored?([ _-]?regions?)?|don'?t[ _-]?care|{UNNAMED}")
# MOT16 to MOT20 list cars, bicycles, motorbikes, occluders and crowds, but count a box on one of
# them as a false alarm. Only their distractors, such as a reflection of a person, excuse one.
_MOT_BACKGROUND = {"3", "4", "5", "9", "10", "11", "13"}


def used_classes(dataset: Dataset) -> tuple[str, ...]:
    """The classes that have at least one box that is not an ignore region."""
    return tuple(name for name, boxes in _box_counts(dataset).items() if boxes)


def renamed_where_present(dataset: Dataset, mapping: Mapping[str, str]) -> Dataset:
    """Give the classes that it has new names. Classes that get the same name are merged."""
    new_names = [mapping.get(name, name) for name in dataset.classes]
    position = {name: index for index, name in enumerate(dict.fromkeys(new_names))}
    return _relabelled(dataset, tuple(position), [position[name] for name in new_names])


def with_class_list(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The same boxes, with labels that index `names`, which has all of the data set's classes."""
    return _relabelled(dataset, tuple(names), [names.index(name) for name in dataset.classes])


def with_classes(
    dataset: Dataset, names: Sequence[str], *, scoring: bool = False, quiet: bool = False
) -> Dataset:
    """The same images with exactly the classes `names`. Boxes of other classes are dropped.

    Another class that has only ignore regions, such as CrowdHuman's 'mask', marks them for all.
    For `scoring`, that must be no kind of object: a difficult cat does not excuse a dog.
    """
    counts = _box_counts(dataset)
    used = [name for name, boxes in counts.items() if boxes]
    target = _matches(dataset, used, list(names))
    if not quiet and (dropped := [name for name in used if name not in target]):
        boxes = count(sum(counts[name] for name in dropped), "box")
        warn(f"{dataset.source}: left out {boxes} of other classes: {_listed(dropped)}.")
    shared = {name for name, boxes in counts.items() if not boxes}
    if dataset.format == "MOT" or any(each.ignore_rule == "mot" for each in dataset.annotations):
        shared -= _MOT_BACKGROUND
    elif scoring:
        shared = set(filter(_NO_CLASS.fullmatch, shared))
    labels = [target.get(n, ANY_CLASS if n in shared else _DROPPED) for n in dataset.classes]
    return _relabelled(dataset, tuple(names), labels)


def _matches(dataset: Dataset, used: list[str], names: list[str]) -> dict[str, int]:
    """For each of the data set's classes that is kept, its position in `names`."""
    position = {name: index for index, name in enumerate(names)}
    own = set(dataset.classes)
    any_case = {name.casefold(): index for name, index in position.items() if name not in own}
    by_name = {name: position.get(name, any_case.get(name.casefold())) for name in dataset.classes}
    matches = {name: index for name, index in by_name.items() if index is not None}
    if not used or any(name in matches for name in used):
        return matches

    def refuse(cure: str) -> TensorBoxError:
        found = f"its boxes have {_listed(used)}, but {_listed(names)} are wanted"
        return TensorBoxError(f"{dataset.source}: of classes, {found}. {cure}")

    if len(used) == len(names) == 1 and (
        UNNAMED in (used[0], names[0])
        or (not matches and (dataset.numbered or names[0].isdecimal()))
    ):
        return {used[0]: 0}
    if matches:  # it knows the wanted classes, and has no box of them
        return matches
    if dataset.numbered and names != [UNNAMED] and not all(map(str.isdecimal, names)):
        if dataset.classes.index(used[-1]) >= len(names):
            first = dataset.classes[0]
            raise refuse(f"List a name for each number from {first} on in data.classes.")
        return {name: index for index, name in enumerate(dataset.classes[: len(names)])}
    if used == [UNNAMED]:
        example = f'{{"{UNNAMED}": "{names[0] if names else "person"}"}}'
        raise refuse(f"Its boxes carry no class: say which they are with data.rename = {example}.")
    if names == [UNNAMED]:
        raise refuse("Name the wanted class in data.classes, or merge them all with data.rename.")
    hint = did_you_mean(names[0], used) if names else ""
    raise refuse(f"Correct data.classes, or map the names with data.rename.{hint}")


def _box_counts(dataset: Dataset) -> dict[str, int]:
    return dict(zip(dataset.classes, dataset.objects_per_class().tolist(), strict=True))


def _relabelled(dataset: Dataset, classes: tuple[str, ...], labels: list[int]) -> Dataset:
    table = np.array([*labels, ANY_CLASS], np.int32)  # ANY_CLASS, -1, finds itself at the end

    def relabel(annotation: Annotation) -> Annotation:
        new = table[annotation.labels]
        return replace(annotation, labels=new).only(new != _DROPPED)

    if classes == dataset.classes and labels == list(range(len(classes))):
        return dataset
    annotations = tuple(map(relabel, dataset.annotations))
    ids = {
        classes[label]: dataset.category_ids[name]
        for name, label in reversed(list(zip(dataset.classes, labels, strict=True)))
        if label >= 0 and name in dataset.category_ids
    }
    return replace(
        dataset, annotations=annotations, classes=classes, numbered=False, category_ids=ids
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:8]) or "none"
    return shown + (f" and {len(names) - 8} more" if len(names) > 8 else "")
