"""Pairing saved predictions with the truth, whose names for images and classes may differ."""

import filecmp
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from tensorbox.annotations import (
    UNNAMED,
    Annotation,
    Dataset,
    Problem,
    read_dataset,
    renamed_where_present,
    used_classes,
    with_classes,
)
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.problems import warn_once_per_kind
from tensorbox.console import count, warn
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.aligned import scores_of
from tensorbox.media.images import IMAGE_SUFFIXES


def read_predictions(path: str | Path, truth: Dataset | None = None) -> Dataset:
    """Read predictions in any label format. A box without a score gets a warning."""
    problems: list[Problem] = []
    try:
        saved = read_dataset(path, problems, truth=truth)
    except TensorBoxError as error:
        raise _refusal(str(error)) from error
    # Which file a name stands for is for the truth to say, not for the folders near these.
    problems = [problem for problem in problems if problem.kind != "ambiguous image"]
    if fatal := next((problem for problem in problems if problem.fatal), None):
        raise _refusal(str(fatal))
    warn_once_per_kind(problems)
    scored = [image for image in saved.annotations if image.scores is not None]
    lacking = [a.origin for a in scored for _ in a.labels[(a.scores == NO_SCORE) & ~a.ignore]]
    if used_classes(saved) and not scored:
        warn(f"{saved.source} has no scores, so every box is taken as certain.")
    elif lacking:
        warn(
            f"{count(len(lacking), 'box')} without a score, the first at {lacking[0]}: "
            "taken as certain. Give every box a score."
        )
    return saved


def _refusal(message: str) -> TensorBoxError:
    """A reader may ask for `--label_format`, but in `evaluate` that flag describes the truth."""
    if "--label_format" in message:
        message += " Give that flag to `tensorbox convert`, and score the file that it writes."
    return TensorBoxError(message)


def with_same_classes(truth: Dataset, predictions: Dataset) -> tuple[Dataset, Dataset]:
    """Return the truth and the predictions, renamed so that each class has one name in both.

    A class that only one side has is kept. Raises if they share none.
    """
    spelling = {name.casefold(): name for name in truth.classes}
    unknown = (name for name in predictions.classes if name not in truth.classes)
    respelled = {name: spelling.get(name.casefold(), name) for name in unknown}
    predictions = renamed_where_present(predictions, respelled)
    ours, theirs = used_classes(truth), used_classes(predictions)
    if ours and theirs and not set(theirs) & set(truth.classes):
        is_single = len(ours) == len(theirs) == 1
        if is_single and (theirs == (UNNAMED,) or predictions.numbered):
            predictions = renamed_where_present(predictions, {theirs[0]: ours[0]})
        elif is_single and (ours == (UNNAMED,) or truth.numbered):
            truth = renamed_where_present(truth, {ours[0]: theirs[0]})
        else:
            raise TensorBoxError(
                f"{predictions.source}: none of its classes ({', '.join(theirs[:8])}) is in "
                f"{truth.source} ({', '.join(ours[:8])}). Classes go by name: give each "
                "prediction a label that the truth uses."
            )
        ours, theirs = used_classes(truth), used_classes(predictions)
    if strangers := [name for name in theirs if name not in truth.classes]:
        warn(
            f"{truth.source} has no class named {', '.join(strangers[:8])}. Such predictions are "
            "false alarms, but do not lower AP."
        )
    return with_classes(truth, tuple(dict.fromkeys([*ours, *theirs])), scoring=True), predictions


def paired_with(truth: Dataset, predictions: Dataset) -> Dataset:
    """The predictions under the truth's paths and in its order, with an entry for every image."""
    entries: dict[tuple[Path | None, int | None], list[Annotation]] = defaultdict(list)
    for annotation in predictions.annotations:
        entries[annotation.path, annotation.frame].append(annotation)
    predicted = list(dict.fromkeys(annotation.path for annotation in predictions.annotations))
    labelled = list(dict.fromkeys(annotation.path for annotation in truth.annotations))
    partners = partners_of(labelled, predicted, predictions.source)
    unseen = [path for path in labelled if path not in partners]
    used = set(partners.values())
    unused = [path for path in predicted if path not in used]
    if unused and not partners:
        raise TensorBoxError(
            f"{predictions.source}: none of its images, such as {unused[0]}, is in "
            f"{truth.source}, which has {unseen[0]}. Give the labels of the predicted images."
        )
    if unseen:
        warn(
            f"{predictions.source} has no entry for {count(len(unseen), 'test image')}, such as "
            f"{unseen[0].name}. Their objects count as missed."
        )
    if unused:
        warn(
            f"leaving out the predictions for {count(len(unused), 'image')} that {truth.source} "
            f"does not list, such as {unused[0].name}."
        )
    paired = []
    for image in truth.annotations:
        partner = partners.get(image.path)
        found = entries[partner, image.frame]
        if not found and image.path.suffix.lower() in IMAGE_SUFFIXES:  # a still needs no frame
            found = entries[partner, None]
        paired.append(_merged(image, found))
    return replace(predictions, annotations=tuple(paired))


def partners_of(labelled: list[Path], predicted: list[Path], source: Path) -> dict[Path, Path]:
    """The predicted image that each labelled one is, where there is one. Messages name `source`."""
    partners = _pair_paths(labelled, predicted, source, _may_be_same)
    if not partners:  # tools save drawn copies beside their predictions, under the same names
        partners = _pair_paths(labelled, predicted, source, lambda *_: True)
        for ours, theirs in list(partners.items())[:1]:
            warn(f"{source}: pairing images by name, though {theirs} is not {ours}.")
    return partners


def _pair_paths(
    labelled: list[Path], predicted: list[Path], source: Path, fits: Callable[[Path, Path], bool]
) -> dict[Path, Path]:
    """Pair equal paths, then those that share the most whole folder and file names at the end."""
    partners = {path: path for path in set(labelled) & set(predicted)}
    labelled = [path for path in labelled if path not in partners]
    predicted = [path for path in predicted if path not in partners]
    for key in _path_keys([*labelled, *predicted] if labelled and predicted else []):
        groups: dict[Hashable, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for side, paths in enumerate([labelled, predicted]):
            for path in paths:
                groups[key(path)][side].append(path)
        for ours, theirs in groups.values():
            pairs = [(one, other) for one in ours for other in theirs if fits(one, other)]
            seen: dict[Path, Path] = {}
            for one, other in [*pairs, *(pair[::-1] for pair in pairs)]:
                if seen.setdefault(one, other) != other:
                    raise TensorBoxError(
                        f"{source}: cannot tell whether {one} is {seen[one]} or {other}. "
                        "Name the images with their folders in both files."
                    )
            partners.update(pairs)
        used = set(partners.values())
        labelled = [path for path in labelled if path not in partners]
        predicted = [path for path in predicted if path not in used]
    return partners


def _path_keys(paths: list[Path]) -> Iterator[Callable[[Path], Hashable]]:
    """Ever looser ways to name an image: shorter ends of its path, then any case and extension."""
    exact = {path: PureWindowsPath(unicodedata.normalize("NFC", str(path))) for path in paths}
    loose = {
        path: tuple(part.casefold() for part in (*name.parts[:-1], name.stem))
        for path, name in exact.items()
    }
    for parts in ({path: name.parts for path, name in exact.items()}, loose):
        for length in range(max(map(len, parts.values()), default=0), 0, -1):
            yield {path: names[-length:] for path, names in parts.items()}.__getitem__


def _may_be_same(first: Path, second: Path) -> bool:
    """Two files that are both here and differ, as train/1.jpg and val/1.jpg do, are two images."""
    return not (first.is_file() and second.is_file()) or filecmp.cmp(first, second, shallow=False)


def _merged(image: Annotation, entries: list[Annotation]) -> Annotation:
    """Join the predictions of several entries for one image, under that image's path."""
    return replace(
        image,
        boxes=np.concatenate([image.boxes[:0], *(each.boxes for each in entries)]),
        labels=np.concatenate([image.labels[:0], *(each.labels for each in entries)]),
        ignore=np.concatenate([image.ignore[:0], *(each.ignore for each in entries)]),
        scores=np.concatenate([np.zeros(0), *map(scores_of, entries)]),
    )
