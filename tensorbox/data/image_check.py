"""What is wrong with a data set's image files."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tensorbox.annotations import Annotation, Dataset, Problem
from tensorbox.console import progress_bar
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_image, read_size

# A sample is bounded by work, never by the clock, so that a run can be repeated.
_SAMPLE_HEADERS = 5000
_SAMPLE_WORK = 80_000_000  # in pixels; about half a second
_WORK_PER_BYTE, _WORK_PER_FILE = 3, 50_000
_END_MARKERS = (b"\xff\xd9", b"IEND")  # of JPEG and PNG


@dataclass(frozen=True)
class CheckedImages:
    """What `check_images` found."""

    dataset: Dataset  # with the true size wherever a header was read
    problems: list[Problem]
    unreadable: set[Path]
    digests: dict[Path, bytes]  # of the files that were decoded


def without(dataset: Dataset, paths: set[Path]) -> Dataset:
    """The data set less the images at `paths`."""
    kept = (annotation for annotation in dataset.annotations if annotation.path not in paths)
    return replace(dataset, annotations=tuple(kept)) if paths else dataset


def check_images(dataset: Dataset, skip_bad: bool, sample_seed: int | None = None) -> CheckedImages:
    """Decode every image or, given a seed, look for every file and open a sample of them."""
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
    digests = {}
    for index, outcome in zip(chosen, _decoded([annotations[i] for i in chosen]), strict=True):
        if isinstance(outcome, bytes):
            digests[annotations[index].path] = outcome
        else:
            failures[index] = outcome

    cure = "" if skip_bad else " To leave such images out, use --set data.skip_bad_images=true."
    problems = [
        Problem(
            "missing image" if index in missing else "unreadable image",
            annotations[index].origin or str(dataset.source),
            message + (" It is left out." if skip_bad else cure),
            not skip_bad,
        )
        for index, message in sorted(failures.items())
    ]
    problems += _wrong_sizes(dataset.annotations, annotations)
    unreadable = {annotations[index].path for index in failures}
    checked = replace(dataset, annotations=tuple(annotations))
    return CheckedImages(checked, problems, unreadable, digests)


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


def _decoded(annotations: Sequence[Annotation]) -> Iterator[bytes | str]:
    """For each image, the digest of its file or the reason why it cannot be decoded."""

    def decode(annotation: Annotation) -> bytes | str:
        try:
            read_image(annotation.path, annotation.size)
        except TensorBoxError as error:
            return str(error)
        with annotation.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    batch = 64  # so that an interrupt does not wait for the whole set
    with (
        ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool,
        progress_bar("Checking images", len(annotations)) as advance,
    ):
        for start in range(0, len(annotations), batch):
            advance(start)
            yield from pool.map(decode, annotations[start : start + batch])


def _wrong_sizes(stated: Sequence[Annotation], true: Sequence[Annotation]) -> Iterator[Problem]:
    for labelled, found in zip(stated, true, strict=True):
        if labelled.size and found.size and labelled.size != found.size:
            yield Problem(
                "wrong image size",
                labelled.origin or str(labelled.path),
                f"the labels say {labelled.size[0]}x{labelled.size[1]}, but {labelled.path.name} "
                f"is {found.size[0]}x{found.size[1]}. If it was resized after labelling, its "
                "boxes are in the wrong place: use the original image.",
                False,
            )
