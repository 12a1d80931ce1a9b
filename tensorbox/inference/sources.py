"""From what the user names to the files to look at, and a name for each one's picture."""

import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tensorbox.errors import TensorBoxError
from tensorbox.media.images import IMAGE_SUFFIXES
from tensorbox.media.streams import is_stream, without_passwords
from tensorbox.media.video import VIDEO_SUFFIXES, is_video
from tensorbox.system.folders import expanded, report_passed_over, walk_files
from tensorbox.system.outputs import DRAWN, FRAMES, has_predictions, is_from_count


def find_sources(
    sources: Sequence[str], outputs: Sequence[Path] = ()
) -> tuple[list[Path], list[TensorBoxError]]:
    """The images and videos in files, folders and globs, each once, and what gave none.

    Files in the folders `outputs` are about to be written, and are passed over. So are the
    pictures in earlier results, unless a source names their folder.
    """
    files: list[Path] = []
    errors = []
    ours = [folder.resolve() for folder in outputs]
    for source in sources:
        named = _files_in(source)
        found = [file for file in named if not any(map(file.resolve().is_relative_to, ours))]
        files += found
        if named and not found:
            cause = "lies where the results are written. Choose another --out"
        elif expanded(source).is_dir():
            cause = "holds no images or videos. Name a folder that does"
        elif is_stream(source):
            cause = "a camera or a stream must be the only source. Give it a command of its own"
        else:
            cause = "no such image, video or folder. Check the path or the pattern"
        if not found:
            errors.append(TensorBoxError(f"{without_passwords(source)}: {cause}."))
    return list(dict.fromkeys(files)), errors


def _files_in(source: str) -> list[Path]:
    if not source:
        return []
    path = expanded(source)
    if os.path.lexists(path):  # a real name may hold a glob's characters
        matches = [path]
    else:
        matches = list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = [file for each in matches for file in (walk_files(each) if each.is_dir() else [each])]
    if files != [path]:  # a file that is named outright is tried, whatever its ending
        known = IMAGE_SUFFIXES | VIDEO_SUFFIXES
        others = [file for file in files if file.suffix.lower() not in known]
        report_passed_over(source, others, "an image or a video")
        files = [file for file in files if file.suffix.lower() in known and not is_from_count(file)]
        earlier = {folder for folder in _result_pictures(files) if not path.is_relative_to(folder)}
        files = [file for file in files if earlier.isdisjoint(file.parents)]
    return sorted(file.parent.resolve() / file.name for file in files)


def _result_pictures(files: Iterable[Path]) -> Iterable[Path]:
    """The folders above `files` that `predict` has filled with pictures."""
    return (
        folder
        for folder in {folder for file in files for folder in file.parents}
        if folder.name in (DRAWN, FRAMES) and has_predictions(folder.parent)
    )


def picture_names(files: Sequence[Path]) -> list[Path]:
    """For each file's drawing, a relative path that keeps the folders in which the files differ."""
    names, taken = [], set()
    for name in _below_common_folder(files):
        endings = (".mp4",) if is_video(name) else (".jpg", ".jpeg", ".png")
        if name.suffix.lower() not in endings:
            name = name.with_name(name.name + endings[0])
        while str(name).casefold() in taken:
            name = name.with_stem(f"{name.stem}_")
        taken.add(str(name).casefold())
        names.append(name)
    return names


def _below_common_folder(files: Sequence[Path]) -> Iterable[Path]:
    try:
        root = os.path.commonpath([file.parent for file in files])
    except ValueError:  # they are on several drives
        return (file.relative_to(file.anchor) for file in files)
    return (file.relative_to(root) for file in files)
