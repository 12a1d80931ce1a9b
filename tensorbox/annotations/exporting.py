"""What the formats' writers share."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from tensorbox.annotations.dataset import ANY_CLASS, NO_SCORE, Annotation, Dataset
from tensorbox.annotations.locating import fold
from tensorbox.annotations.values import plain
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import IMAGE_SUFFIXES, Size, read_size, read_sizes
from tensorbox.system.folders import cache_folder

# Readers find a label file by replacing one of these names with another, so each may occur once.
_LAYOUT_FOLDERS = ("images", "labels", "jpegimages", "annotations")
_MOST_FOLDERS = 3


class Box(NamedTuple):
    """One box of an `Annotation`, in plain numbers."""

    corners: list[float]
    label: int
    ignore: bool
    score: float | None


def boxes_of(annotation: Annotation) -> Iterator[Box]:
    """An image's boxes as plain numbers."""
    scores = annotation.scores
    columns = (
        np.asarray(annotation.boxes, np.float64).tolist(),
        annotation.labels.tolist(),
        annotation.ignore.tolist(),
        [NO_SCORE] * len(annotation.boxes) if scores is None else scores.tolist(),
    )
    for corners, label, ignore, score in zip(*columns, strict=True):
        yield Box(list(map(plain, corners)), label, ignore, None if score == NO_SCORE else score)


def classes_with_ignore(dataset: Dataset) -> list[str]:
    """Names for formats in which every box needs a class. ANY_CLASS finds its own at the end."""
    classes = list(dataset.classes)
    if len(classes) != 1 and any((each.labels == ANY_CLASS).any() for each in dataset.annotations):
        classes.append("ignore" if "ignore" not in classes else "ignore region")
    return classes


def size_of(annotation: Annotation) -> Size | None:
    """The size that the labels state, else the image's, else None."""
    try:
        return annotation.size or read_size(annotation.path)
    except TensorBoxError:
        return None


def is_labelled_unrotated(annotation: Annotation) -> bool:
    """Whether only the stated size shows that the boxes ignore the image's EXIF rotation."""
    try:
        upright, stored = read_sizes(annotation.path) if annotation.size else (None, None)
        return upright != stored == annotation.size
    except TensorBoxError:
        return False


def safe_name(name: str) -> str:
    """A file name that is legal on every system and cannot lead out of its folder."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", name).strip(". ") or "image"
    name = name.encode()[-200:].decode(errors="ignore")
    return (
        f"_{name}" if re.match(r"(?i)#|(con|prn|aux|nul|com\d|lpt\d|classes)(\.|$)", name) else name
    )


def file_names(annotations: Sequence[Annotation], with_folders: bool = False) -> list[Path]:
    """A relative path for each image. No two differ only in extension or letter case.

    `with_folders` keeps the folders in which the images of a split differ. Otherwise all are flat.
    """
    names: list[Path] = []
    taken = set()
    folders = _own_folders(annotations) if with_folders else [Path()] * len(annotations)
    for annotation, folder in zip(annotations, folders, strict=True):
        name = safe_name(annotation.path.name)
        path = Path(name if Path(name).suffix.lower() in IMAGE_SUFFIXES else f"{name}.jpg")
        stem = path.stem
        if fold(str(folder / stem)) in taken:
            stem = f"{stem}-{len(names) + 1}"
        while fold(str(folder / stem)) in taken:
            stem += "_"
        taken.add(fold(str(folder / stem)))
        names.append(folder / (stem + path.suffix))
    return names


def _own_folders(annotations: Sequence[Annotation]) -> Iterator[Path]:
    """Each image's folder, from where those of its split part ways."""
    # An image out of a label file is unpacked into a folder of its own, which means nothing.
    cache = cache_folder()
    folders = [
        each.path.parent.parts
        if os.path.isfile(each.path) and each.path.parent.parent.parent != cache  # noqa: PTH113
        else ()
        for each in annotations
    ]
    homes = defaultdict(set)
    for annotation, parts in zip(annotations, folders, strict=True):
        homes[annotation.split].update([parts] if parts else [])
    shared = {
        split: len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))
        for split, paths in homes.items()
    }
    for annotation, parts in zip(annotations, folders, strict=True):
        kept = [
            part for part in parts[shared[annotation.split] :] if fold(part) not in _LAYOUT_FOLDERS
        ]
        yield Path(*map(safe_name, kept[-_MOST_FOLDERS:]))


def copy_image(annotation: Annotation, to: Path) -> None:
    """Copy the image if there is one. Labels can name any file, so no other kind is copied."""
    try:
        read_size(annotation.path)
    except TensorBoxError:
        return
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(annotation.path, to)


def add_children(parent: Element, **texts: object) -> None:
    """Add an element for each keyword whose value is not None."""
    for tag, text in texts.items():
        if text is not None:
            SubElement(parent, tag).text = str(text)


def xml_text(element: Element) -> str:
    """XML has no way to write most control characters."""
    text = tostring(element, encoding="unicode")
    return re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", "\ufffd", text)
