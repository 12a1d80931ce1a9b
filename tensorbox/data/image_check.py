"""What is wrong with a data set's image files."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorbox.annotations import Annotation, Dataset, Problem
from tensorbox.annotations.fitting import fitted
from tensorbox.annotations.locating import has_images
from tensorbox.console import count, progress_bar
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_image, read_size

# A sample is bounded by work, never by the clock, so that a run can be repeated.
_SAMPLE_HEADERS = 5000
_SAMPLE_WORK = 80_000_000  # in pixels; about half a second
_WORK_PER_BYTE, _WORK_PER_FILE = 3, 50_000
_END_MARKERS = (b"\xff\xd9", b"IEND")  # of JPEG and PNG


def without(dataset: Dataset, paths: set[Path]) -> Dataset:
    """The data set less the images at `paths`."""
    kept = (annotation for annotation in dataset.annotations if annotation.path not in paths)
    return replace(dataset, annotations=tuple(kept)) if paths else dataset


def check_images(
    dataset: Dataset, skip_bad: bool, problems: list[Problem], sample_seed: int | None = None
) -> tuple[Dataset, set[Path]]:
    """Decode every image or, given a seed, look for every file and open a sample of them.

    Returns the set with the true size wherever a header was read, and the unreadable images.
    """
    if sample_seed is None and len(dataset.annotations) > _SAMPLE_HEADERS:
        dataset = fitted(dataset, problems, skip_bad, sample=None)  # reading looked at only some
    annotations = list(dataset.annotations)
    failures = {
        index: f"{annotation.path}: the image is missing. Check its path."
        for index, annotation in enumerate(annotations)
        if not os.path.isfile(annotation.path)  # noqa: PTH113 (unlike Path's, it never raises)
    }
    missing = set(failures)
    chosen = [index for index in range(len(annotations)) if index not in missing]
    if sample_seed is not None:
        chosen = np.random.default_rng(sample_seed).permutation(chosen)[:_SAMPLE_HEADERS].tolist()

    for index in chosen:
        annotation = annotations[index]
        try:
            size = read_size(annotation.path, annotation.size)
            annotations[index] = replace(annotation, size=size)
        except TensorBoxError as error:
            failures[index] = str(error)

    chosen = [index for index in chosen if index not in failures]
    if sample_seed is not None:
        chosen = _affordable(chosen, annotations)
    outcomes = _decoding_errors([annotations[index] for index in chosen])
    failures |= {index: error for index, error in zip(chosen, outcomes, strict=True) if error}
    unreadable = {annotations[index].path for index in failures}

    for folder, indices in _lost_folders({i: annotations[i].path for i in sorted(missing)}).items():
        first = annotations[indices[0]].path.relative_to(folder)
        for index in indices[1:]:
            del failures[index]
        failures[indices[0]] = (
            f"{count(len(indices), 'image')} that should be in {folder}, such as {first}, are "
            "missing. Put the folder there, or give a folder that holds both it and the labels."
        )
    cure = " To leave such images out, use --set data.skip_bad_images=true."
    for index, message in sorted(failures.items()):
        kind = "missing image" if index in missing else "unreadable image"
        message += " Such images are left out." if skip_bad else cure
        place = annotations[index].origin or str(dataset.source)
        problems.append(Problem(kind, place, message, not skip_bad))
    return replace(dataset, annotations=tuple(annotations)), unreadable


def _lost_folders(missing: dict[int, Path]) -> dict[Path, list[int]]:
    """Missing images by the folder that has none of its images, or is not there at all."""
    folders = defaultdict(list)
    for index, path in missing.items():
        gone = [folder for folder in path.parents if not os.path.isdir(folder)]  # noqa: PTH112
        folders[gone[-1] if gone else path.parent].append(index)
    return {f: each for f, each in folders.items() if len(each) > 1 and not has_images(f)}


def _affordable(indices: list[int], annotations: Sequence[Annotation]) -> list[int]:
    """As many images as the sample's work allows, with those that look cut short first."""
    endings = {index: _ending(annotations[index].path) for index in indices}
    chosen, work = [], 0
    for index in sorted(indices, key=lambda index: endings[index][1]):
        if work > _SAMPLE_WORK:
            break
        width, height = annotations[index].size or (0, 0)
        work += width * height + _WORK_PER_BYTE * endings[index][0] + _WORK_PER_FILE
        chosen.append(index)
    return chosen


def _ending(path: Path) -> tuple[int, bool]:
    """A file's length, and whether it ends as a whole JPEG or PNG does."""
    with path.open("rb", buffering=0) as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(max(length - 16, 0))
        tail = file.read()
    return length, any(marker in tail for marker in _END_MARKERS)


def _decoding_errors(annotations: Sequence[Annotation]) -> Iterator[str]:
    """For each image, the reason why it cannot be decoded, or nothing."""

    def decode(annotation: Annotation) -> str:
        try:
            read_image(annotation.path, annotation.size)
        except TensorBoxError as error:
            return str(error)
        return ""

    batch = 64  # so that an interrupt does not wait for the whole set
    with (
        ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
        progress_bar("Checking images", len(annotations)) as advance,
    ):
        for start in range(0, len(annotations), batch):
            advance(start)
            yield from pool.map(decode, annotations[start : start + batch])
