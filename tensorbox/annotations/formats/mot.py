"""MOTChallenge: `frame, track, x, y, width, height, flag, ...` in `gt/gt.txt`, beside `img1/`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tensorbox.annotations.builder import Builder, Entry, LabelFile
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.files import child, is_comment, read_lines, read_settings
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.locating import images_by_frame
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.rows import Row, read_rows, rows_in_blocks
from tensorbox.annotations.values import (
    Corners,
    corners_of_xywh,
    is_number,
    loose_number,
    number,
    stated_size,
    whole_number,
)
from tensorbox.media.images import Size


class TrackRow(NamedTuple):
    line: int
    frame: int
    track: int
    corners: Corners
    seventh: float  # a score, or 0 for a true box that is to be ignored
    eighth: float  # the class, where there is one


class SequenceInfo(NamedTuple):
    """What `seqinfo.ini` says."""

    rate: float | None = None
    size: Size | None = None
    length: int = 0
    folder: str = "img1"
    suffix: str = ".jpg"
    file: Path | None = None


def evidence(head: Head) -> Evidence:
    lines = "\n".join(head.lines[:30])
    if re.search(r"(?m)^\W*frame\w*\W+(id|track\w*)\b", lines):
        return Evidence.clear_if(not re.search(r"\.(jpe?g|png)", lines))
    is_named = re.fullmatch(r"(gt|det)([-_].*)?", head.path.stem.lower()) and not _is_of_image(head)
    if is_named and head.most_rows(_starts_as_a_box):
        return Evidence.CLEAR
    if not head.most_rows(_is_row) or _is_of_image(head):
        return Evidence.NONE
    return Evidence.CLEAR if head.path.parent.name.lower() in ("gt", "det") else Evidence.FITS


def _holds_predictions(head: Head) -> bool:
    """Whether it has a detector's or a tracker's scores."""
    scores = (loose_number(cells[6]) for cells in head.rows if len(cells) > 6)
    return not head.path.name.lower().startswith("gt") and any(score % 1 > 0 for score in scores)


def _starts_as_a_box(cells: list[str]) -> bool:
    """Whether a frame and a track come first, and then a box in pixels."""
    if len(cells) < 6 or not all(map(is_number, cells[:7])):
        return False
    frame, track, _, _, width, height = map(loose_number, cells[:6])
    return frame.is_integer() and track.is_integer() and min(width, height) > 1


def _is_row(cells: list[str]) -> bool:
    if len(cells) > 10 or not (_starts_as_a_box(cells) and all(map(is_number, cells))):
        return False
    values = list(map(loose_number, cells))
    # The seventh is a flag or a score. Only detections and results have larger scores, and a -1.
    return len(values) == 6 or values[6] <= 1 or -1 in (values[1], values[-1])


def _is_of_image(head: Head) -> bool:
    """Whether an image has the file's name, which a file about a whole sequence would not."""
    folder, stem = head.path.parent, head.path.stem.removeprefix("gt_")
    homes = folder, folder.parent / "images", folder.parent / "JPEGImages"
    return any((home / f"{stem}{end}").is_file() for home in homes for end in (".jpg", ".png"))


def read(file: LabelFile) -> None:
    rows, mark = read_rows(file.path)
    rows = _data(rows)
    by_frame: dict[int, list[Row]] = defaultdict(list)
    for line, cells in rows:
        with file.at(f"line {line}"):
            by_frame[_frame_of(cells, mark)].append((line, cells))
    if not by_frame:
        raise BadValue("it has no rows of frame, track, x, y, width, height.")
    # The seventh column of detections is a score; that of the truth is 0 for boxes to ignore.
    scored = any(_value(cells, 6, mark) not in (0, 1, -1) for _, cells in rows)
    # Ten columns end in world coordinates; eight or nine in class and visibility.
    classed = all(len(cells) < 10 and _value(cells, 7, mark).is_integer() for _, cells in rows)
    names = _class_names(file)
    for frame, entry in _frames(file, set(by_frame)):
        entry.ignore_rule = "mot"
        for line, cells in by_frame[frame]:
            with entry.at(line):
                corners, seventh = _box_of(cells, mark)
                class_id = whole_number(cells[7], "the class", mark) if classed and cells[7:] else 0
                name = _class_name(class_id, names, file.builder)
                entry.box(corners, name, not (scored or seventh), seventh if scored else NO_SCORE)


def _frames(file: LabelFile, labelled: set[int]) -> Iterator[tuple[int, Entry]]:
    """gt.txt covers its whole sequence; a part such as gt_val_half.txt only its own frames."""
    home, first, last = file.path.parent, min(labelled), max(labelled)
    sequence = home.parent if home.name.lower() in ("gt", "det") else home
    info = sequence_info(sequence)
    if info.file:
        file.builder.files[info.file] = None
    folder = next(filter(None, (child(sequence, n) for n in (info.folder, "img", "images"))), None)
    images = images_by_frame(folder or sequence)
    if 0 in images and first > 0:  # the frames count from 1, and the files from 0
        images = {frame + 1: path for frame, path in images.items()}
    is_whole = file.path.name.lower() == "gt.txt"
    for frame in sorted(labelled | {f for f in images if is_whole or first <= f <= last}):
        path = images.get(frame) or (folder or sequence / "img1") / f"{frame:06d}{info.suffix}"
        yield frame, file.frame(frame, path, "line", info.size)


def track_rows(file: Path) -> Iterator[TrackRow]:
    """The rows one at a time, for counting, which needs their tracks and none of the images."""
    for rows, mark in rows_in_blocks(file):
        for line, cells in _data(rows):
            try:
                frame, track = _frame_of(cells, mark), whole_number(cells[1], "the track", mark)
                yield TrackRow(line, frame, track, *_box_of(cells, mark), _value(cells, 7, mark))
            except BadValue as error:
                raise Unreadable(f"{file}, line {line}", str(error)) from None


def _frame_of(cells: list[str], mark: str) -> int:
    if len(cells) < 6:
        raise BadValue("expected frame, track, x, y, width, height. Complete the row.")
    return whole_number(cells[0], "the frame", mark)


def _box_of(cells: list[str], mark: str) -> tuple[Corners, float]:
    corners = corners_of_xywh(cells[2:6], "x, y, width or height", mark)
    return corners, number(cells[6], "the seventh value", mark) if len(cells) > 6 else 1.0


def _class_name(class_id: int, names: list[str], builder: Builder) -> str:
    if class_id <= 0:
        return ""
    if names and class_id > len(names):
        raise BadValue(f"the class is {class_id}, but labels.txt names only {len(names)}.")
    return names[class_id - 1] if names else builder.classes.numbered(class_id, first=1)


def _value(cells: list[str], column: int, mark: str) -> float:
    try:
        return number(cells[column], "", mark)
    except (BadValue, IndexError):  # reading the row will tell
        return 1.0


def _data(rows: list[Row]) -> list[Row]:
    """Without titles, headers and comments, and without empty cells at either end."""
    rows = [row for row in rows if any(map(is_number, row[1][:4])) and not is_comment(row[1][0])]
    margin = min((next(i for i, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    for _, cells in rows:
        del cells[:margin]
        while not cells[-1]:
            cells.pop()
    return rows


def sequence_info(folder: Path) -> SequenceInfo:
    """From the `seqinfo.ini` in a folder, or beside it if it is a sequence's `det` or `img1`."""
    homes = [folder, folder.parent] if folder.name.lower() in ("det", "gt", "img1") else [folder]
    if not (file := next(filter(None, (child(home, "seqinfo.ini") for home in homes)), None)):
        return SequenceInfo()
    said = read_settings(file)
    rate, length = (loose_number(said.get(key, "")) for key in ("framerate", "seqlength"))
    size = stated_size(said.get("imwidth"), said.get("imheight"))
    names = said.get("imdir", "img1"), said.get("imext", ".jpg")
    return SequenceInfo(rate if rate > 0 else None, size, int(max(0, length)), *names, file)


def _class_names(file: LabelFile) -> list[str]:
    """CVAT lists them beside the boxes."""
    if not (listing := child(file.path.parent, "labels.txt")) or listing == file.path:
        return []
    file.builder.files[listing] = None
    names = [line for _, line in read_lines(listing)]
    file.builder.classes.declare(names)
    return names


FORMAT = Format(
    name="mot",
    title="MOT",
    suffixes=(".txt",),
    evidence=evidence,
    read=each_file(read),
    holds_predictions=_holds_predictions,
    preferred=(r"^gt\.txt$", r"^(?!det\.txt)"),
)
