"""What is wrong with labels that could be read: their boxes, their classes and their splits."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorbox.annotations import Dataset, Problem
from tensorbox.boxes import areas, centres, sizes
from tensorbox.console import command_line, count
from tensorbox.data.box_table import BoxTable

_ROUNDING_PX = 0.5  # by which a box may leave its image unremarked
_MOST_ASTRAY = 0.2  # the share of boxes whose centre may lie outside the image
_TINY_PX = 2
_DUPLICATE_IOU = 0.95
_SLIP_RARITY = 5  # a slip has at most a fifth of the boxes of the class that was meant


def box_problems(dataset: Dataset) -> Iterator[Problem]:
    """A warning for each box that leaves its image, is tiny, or repeats another."""
    table = BoxTable.of(dataset)

    def problem(kind: str, row: np.integer, remark: str) -> Problem:
        annotation = dataset.annotations[table.images[row]]
        corners = ", ".join(f"{value:g}" for value in table.boxes[row].tolist())
        name = dataset.classes[table.labels[row]]
        message = f"the '{name}' box ({corners}) of {annotation.path.name} {remark}"
        return Problem(kind, table.place(dataset, row), message)

    image_sizes = np.array([a.size or (np.inf, np.inf) for a in dataset.annotations])
    limits = np.tile(image_sizes.reshape(-1, 2)[table.images], 2)  # [n, 4]
    inside = np.clip(table.boxes, 0, limits)
    gone = areas(inside) == 0
    is_sized = np.isfinite(limits[:, 0])
    middles = centres(table.boxes)
    astray = np.flatnonzero(((middles < 0) | (middles > limits[:, :2])).any(axis=1))
    if len(astray) > max(_MOST_ASTRAY * is_sized.sum(), min(2, len(middles) - 1), 0):
        remark = (
            f"lies mostly outside its image, like {len(astray):,} of {is_sized.sum():,} boxes. "
            "If the images were shrunk or cropped after labelling, use the originals. If these "
            "are map coordinates, save the labels as a layer, such as GeoJSON."
        )
        yield replace(problem("misplaced set", astray[0], remark), fatal=True)
        return
    if _keep_to_a_corner(table.boxes[is_sized, 2:] / limits[is_sized, 2:]):
        remark = (
            "lies in the top left part of its image, like every other. If the images were "
            "enlarged after labelling, the boxes are in the wrong place: use the originals."
        )
        yield problem("lopsided set", np.argmax(is_sized), remark)
    for row in np.flatnonzero(gone | (abs(inside - table.boxes) > _ROUNDING_PX).any(axis=1)):
        size = dataset.annotations[table.images[row]].size
        image = f"the {size[0]}x{size[1]} image" if size else "the image"
        if gone[row]:
            remark = f"lies wholly outside {image}. Check that these are this image's labels."
            yield problem("off-image box", row, remark)
        elif not dataset.dots:  # nobody drew the box of a dot near the edge
            remark = f"reaches outside {image}. It is clipped, for training only."
            yield problem("overhanging box", row, remark)

    for row in np.flatnonzero(sizes(table.boxes).max(axis=1) < _TINY_PX):
        remark = "is too small to see. Remove it if it is a stray click; coordinates are in pixels."
        yield problem("tiny box", row, remark)

    first, second = table.overlapping_pairs(_DUPLICATE_IOU).T
    same = table.labels[first] == table.labels[second]
    for row in np.unique(second[same]):
        yield problem("duplicate box", row, "repeats an earlier one. Remove one of the two.")
    for row in np.unique(second[~same]):
        remark = "repeats a box of another class. Remove one, unless the object is both."
        yield problem("doubly labelled box", row, remark)


def _keep_to_a_corner(ends: np.ndarray) -> bool:
    """Whether many boxes, whose `ends` [n, 2] are fractions of their images, all end early."""
    return len(np.unique(ends, axis=0)) >= 200 and ends.max() <= 0.7


def class_counts(*datasets: Dataset) -> Counter[str]:
    """Objects per class name, without the classes that have none."""
    counts: Counter[str] = Counter()
    for dataset in datasets:
        numbers = dataset.objects_per_class().tolist()
        counts += Counter(dict(zip(dataset.classes, numbers, strict=False)))
    return counts


def slip_problems(*datasets: Dataset) -> Iterator[Problem]:
    """Classes whose names look like a mistyped, more frequent one."""
    counts = class_counts(*datasets)
    names = [name for name, _ in counts.most_common()]
    plain = {name: re.sub(r"[\s_-]", "", name).casefold() for name in names}
    for rank, name in enumerate(names):
        for meant in names[:rank]:
            rare = counts[name] * _SLIP_RARITY <= counts[meant]
            pair = plain[name], plain[meant]
            if pair[0] == pair[1] or (rare and (_one_slip(*pair) or _stray_keys(*pair))):
                rename = f"data.rename={json.dumps({name: meant}, ensure_ascii=False)}"
                message = (
                    f"'{name}' ({count(counts[name], 'box')}) is very like '{meant}' "
                    f"({count(counts[meant], 'box')}). If they are one class, use "
                    f"{command_line('--set', rename)}."
                )
                yield Problem("suspected typing slip", _first_use(name, datasets), message)
                break


def _one_slip(name: str, meant: str) -> bool:
    """Whether one letter is missing, added, wrong or swapped with the next."""
    if abs(len(name) - len(meant)) > 1 or min(len(name), len(meant)) < 3:
        return False
    if re.sub(r"\d+", "0", name) == re.sub(r"\d+", "0", meant):
        return False  # numbered classes
    start = [*map(str.__eq__, name, meant), False].index(False)
    a, b = name[start:], meant[start:]
    # In short names, and at the start, another letter makes another word: cat and car, RBC and WBC.
    wrong = a[1:] == b[1:] and start > 0 and len(name) > 3
    return wrong or a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


def _stray_keys(name: str, meant: str) -> bool:
    """Whether a key was held down, or a labelling tool's shortcuts (w, a, d) went into the name."""
    if len(meant) < 3 or meant not in name:
        return False
    extra = name.replace(meant, "", 1)
    return set(extra) <= set("wad") or re.search(r"(\D)\1\1", extra) is not None


def _first_use(name: str, datasets: tuple[Dataset, ...]) -> str:
    dataset = next(dataset for dataset in datasets if name in class_counts(dataset))
    table = BoxTable.of(dataset)
    return table.place(dataset, np.argmax(table.labels == dataset.classes.index(name)))
