"""Find the label files in a folder."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.format import Evidence, Format, Head
from tensorbox.annotations.formats import ALL_FORMATS, label_store
from tensorbox.annotations.locating import stem_of, twin_folder
from tensorbox.annotations.problems import Unreadable
from tensorbox.annotations.recognising import SUPPORTED, best_formats, by_suffix, refuse_doubt
from tensorbox.annotations.splits import split_named
from tensorbox.media.images import IMAGE_SUFFIXES, images_in
from tensorbox.system.folders import walk_files
from tensorbox.system.outputs import by_authorship

FOLDER_DEPTH = 5
_SUFFIXES = {"", ".gz", ".bz2", *(suffix for each in ALL_FORMATS for suffix in each.suffixes)}
_BOTH = "To use both, convert each with --label_format, and train on the two results."

SplitFile = tuple[Path, str | None]  # a label file, and the split that its path names
_Found = dict[Format, list[Path]]


class NoLabels(Unreadable):
    """A folder holds no label file of any format."""


def label_files_in(
    folder: Path, named: str, builder: Builder, only_users: bool = False
) -> tuple[Format, list[SplitFile]]:
    """The label files of one format in a folder, each with the split that its path names.

    The user's own labels come before those in TensorBox's output folders, and before predictions.
    With `only_users`, those are not looked at.
    """
    files = list(walk_files(folder, FOLDER_DEPTH))
    plots = (file for file in files if re.fullmatch(r"(?i)plots\.(geojson|gpkg|shp)", file.name))
    builder.plots_file = builder.plots_file or next(plots, None)
    files = [file for file in files if file != builder.plots_file]
    images = {file.with_suffix("") for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    users, drafts, results = by_authorship(folder, filter(_may_be_labels, files))
    found = _by_format(users, named)
    predictions = _take_predictions(found)
    if not found and (labels := twin_folder(folder, "images|jpegimages", "labels", "Annotations")):
        return label_files_in(labels, named, builder, only_users)
    if not found and not only_users:
        found = _by_format(drafts, named)
        predictions += _take_predictions(found)
        found = found or _by_format([*predictions, *results], named)
        found = found or _by_format(users, named, Evidence.HINT)
    if not found:
        such = f" {users[0].relative_to(folder)} is in no known format." if users else ""
        raise NoLabels(folder, f"found no labels in this folder.{such} {SUPPORTED}")
    format = min(found, key=lambda each: (each.name != named, ALL_FORMATS.index(each)))

    def split_of(file: Path) -> str | None:
        *folders, name = file.relative_to(folder).parts
        is_of_image = format.per_image or file.with_suffix("") in images
        return split_named(folders) or (None if is_of_image else split_named([name]))

    chosen = _chosen(format, [(file, split_of(file)) for file in sorted(found[format])])
    for file, _ in chosen if ".txt" in format.suffixes and not format.per_image else ():
        refuse_doubt(file, best_formats(Head(file), Evidence.FITS, named))
    homes = {(file.parent, file.suffix) for file, _ in chosen if format.holds_predictions}
    for file in predictions:
        if (file.parent, file.suffix) in homes and file not in found[format]:
            message = "it holds predictions, or no box. Name it to read it."
            builder.warn("unread file", file, message)
    if format.per_image and not named:
        read = {stem_of(file.stem) for file, _ in chosen}
        for other in (each for each in found if each.per_image and each is not format):
            message = f"it is {other.title}, and the folder is read as {format.title}. {_BOTH}"
            for file in found[other]:
                if stem_of(file.stem) not in read and file.with_suffix("") in images:
                    builder.warn("unread file", file, message)
    return format, chosen


def _may_be_labels(file: Path) -> bool:
    suffix = file.suffix.lower()
    is_record = "record" in suffix or re.search(r"(?i)\.tfrec|\d-of-\d", file.name)
    if file.name == label_store.STORE_NAME:  # which is read together with the other labels
        return False
    return suffix in _SUFFIXES or bool(is_record and suffix not in IMAGE_SUFFIXES)


def _take_predictions(found: _Found) -> list[Path]:
    """Remove a model's results from `found`, and return them.

    A split of a set is never one, and neither is val/a.json where train/a.json holds labels.
    """
    taken = []
    for format, files in list(found.items()):
        names = {file.name for file in files if not _holds_predictions(format, file)}
        taken += [file for file in files if file.name not in names]
        found[format] = [file for file in files if file.name in names]
        if not names:
            del found[format]
    return taken


def _holds_predictions(format: Format, file: Path) -> bool:
    if format.holds_predictions and not split_named([file.name]):
        with suppress(Unreadable):
            return format.holds_predictions(Head(file))
    return False


def _by_format(files: list[Path], named: str, least: Evidence = Evidence.FITS) -> _Found:
    groups = defaultdict(list)
    for file in files:
        groups[file.parent, file.suffix.lower()].append(file)
    found: _Found = defaultdict(list)
    for (_, suffix), group in groups.items():
        for format, members in _formats_of(group, suffix, named, least).items():
            if least > Evidence.HINT or suffix in format.suffixes:
                found[format] += members
    return found


def _formats_of(files: list[Path], suffix: str, named: str, least: Evidence) -> _Found:
    """Sort the files of one folder and extension by format."""
    formats: _Found = defaultdict(list)
    unknown: list[Path] = []
    for file in filter(Path.is_file, files):
        try:
            format = next(iter(best_formats(Head(file), least, named)), None)
        except Unreadable:
            format = by_suffix(suffix)
        if not file.stat().st_size and split_named([file.name]) and suffix != ".xml":
            format = by_suffix(suffix)  # a failed export must not pass for a missing split
        if format and format.per_image and suffix in format.suffixes and suffix != ".json":
            return {format: files}  # all of them, so that a damaged one does not go unnoticed
        (formats[format] if format else unknown).append(file)
    # JSON files of many kinds share a folder. One that has an image's name is a damaged label file.
    for format in (format for format in formats if format.per_image and unknown):
        stems = {image.stem for image in images_in(files[0].parent, 0)}
        formats[format] += [file for file in unknown if file.stem in stems]
    return formats


def _chosen(format: Format, files: list[SplitFile]) -> list[SplitFile]:
    """Leave out what data sets keep beside their labels: captions, detections, joined splits."""
    for pattern in format.preferred:
        files = [each for each in files if re.search(pattern, each[0].name.lower())] or files
    splits = {split for _, split in files}
    if not splits & {"val", "test"}:  # a folder called 'train' alone may as well hold trains
        return [(file, None) for file, _ in files]
    if "train" not in splits:
        return [(file, split or "train") for file, split in files]
    if format.per_image:
        return files
    parts = [(file, split) for file, split in files if "trainval" not in file.name.lower()]
    return parts if any(split == "train" for _, split in parts) else files
