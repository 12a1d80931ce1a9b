"""Reads saved boxes to count from: a `predictions.json`, or MOTChallenge's `det/det.txt`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorbox.annotations.dataset import UNNAMED
from tensorbox.annotations.files import child, parse_json, read_lines, read_text
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.rows import read_rows
from tensorbox.annotations.values import (
    corners,
    corners_of_xywh,
    flag,
    is_number,
    number,
    stated_size,
    text_of,
    whole_number,
)
from tensorbox.inference.detections import Detections
from tensorbox.media.images import Size
from tensorbox.media.video import natural_order

MAX_FRAMES = 10_000_000  # of a MOT file, whose frames without boxes are counted through too

_CORNERS = ("x1", "y1", "x2", "y2")


class SavedFrame(NamedTuple):
    rows: np.ndarray  # [n, 6] x1, y1, x2, y2, score, label
    time: float | None = None
    after_gap: bool = False
    image_name: str | None = None  # where the frames are image files


@dataclass
class Saved:
    """The boxes of one video, and what their file says about it."""

    file: Path
    frames: dict[int, SavedFrame] = field(default_factory=dict)  # by their numbers from 0
    classes: list[str] = field(default_factory=list)
    length: int | None = None  # where frames without boxes are left out: how many there are
    source: str | None = None  # the video, folder or stream, as the file names it
    size: Size | None = None
    rate: float | None = None
    threshold: float | None = None

    def __iter__(self) -> Iterator[tuple[int, SavedFrame]]:
        nothing = SavedFrame(np.zeros((0, 6)))
        for place in sorted(self.frames) if self.length is None else range(self.length):
            yield place, self.frames.get(place, nothing)

    def detections(self, frame: SavedFrame) -> Detections:
        boxes, scores, labels = frame.rows[:, :4], frame.rows[:, 4], frame.rows[:, 5]
        return Detections(boxes, scores, labels.astype(np.int32), tuple(self.classes))


class SequenceInfo(NamedTuple):
    """What MOTChallenge's `seqinfo.ini` says."""

    rate: float | None = None
    size: Size | None = None
    length: int = 0


def sequence_info(folder: Path) -> SequenceInfo:
    """From the `seqinfo.ini` in a folder, or beside it if it is a sequence's `det` or `img1`."""
    is_part = folder.name.lower() in ("det", "gt", "img1")
    if not (
        file := child(folder, "seqinfo.ini") or (is_part and child(folder.parent, "seqinfo.ini"))
    ):
        return SequenceInfo()
    pairs = (line.replace(":", "=").partition("=") for _, line in read_lines(file))
    said = {key.strip().lower(): value.strip(" \t\"'") for key, _, value in pairs}
    with _at(file):
        rate = number(said["framerate"], "frameRate") if said.get("framerate") else 0
        length = whole_number(said.get("seqlength") or 0, "seqLength")
        if length > MAX_FRAMES:
            raise BadValue(f"seqLength is {length:,}, and the limit is {MAX_FRAMES:,}.")
    size = stated_size(said.get("imwidth"), said.get("imheight"))
    return SequenceInfo(rate if rate > 0 else None, size, length)


def read_saved(path: Path, source: Path | None = None) -> Saved:
    """Read a file, or find it in a results folder or a sequence.

    `source` is the video or folder to take, where the file has the boxes of several.
    """
    file = path
    if path.is_dir():
        file = child(path, "predictions.json") or child(path, "det", "det.txt") or path
    if not file.is_file():
        raise Unreadable(path, "no such file. Give a predictions.json or a MOT det/det.txt.")
    text = read_text(file).lstrip()
    return _read_json(file, text, source) if text.startswith(("[", "{")) else _read_mot(file)


def _read_mot(file: Path) -> Saved:
    rows, mark = read_rows(file)
    by_frame = defaultdict(list)
    for line, cells in rows:
        cells = cells[next(place for place, cell in enumerate(cells) if cell) :]
        if cells[0].startswith("#") or not any(map(is_number, cells[:4])):  # a title or a header
            continue
        with _at(f"{file}, line {line}"):
            if len(cells) < 7:
                raise BadValue("expected frame, id, left, top, width, height, score.")
            frame = whole_number(cells[0], "the frame", mark)
            whole_number(cells[1], "the id, which is the second value,", mark)
            if not 0 <= frame <= MAX_FRAMES:
                raise BadValue(f"the frame is {frame:,}. It must be from 1 to {MAX_FRAMES:,}.")
            box = corners_of_xywh(cells[2:6], "left, top, width or height", mark)
            by_frame[frame].append([*box, number(cells[6], "the score", mark), 0])
    info = sequence_info(file.absolute().parent)
    if not by_frame and (rows or not info.length):
        raise Unreadable(file, "it has no rows of frame, id, left, top, width, height, score.")
    first = 0 if 0 in by_frame else 1
    frames = {frame - first: SavedFrame(np.array(boxes)) for frame, boxes in by_frame.items()}
    length = max(info.length, max(frames, default=0) + 1)
    return Saved(file, frames, [UNNAMED], length, size=info.size, rate=info.rate)


def _read_json(file: Path, text: str, source: Path | None) -> Saved:
    records = parse_json(text, file)
    if not isinstance(records, list) or not all(
        isinstance(record, dict) and "image_path" in record for record in records
    ):
        raise Unreadable(file, 'expected [{"image_path", "rects"}, ...], as predict writes it.')
    by_source = defaultdict(list)
    for place, record in enumerate(records, start=1):
        with _at(f"{file}, entry {place}"):
            name = text_of(record["image_path"], "image_path")
        is_still = record.get("frame") is None
        by_source[Path(name).parent.as_posix() if is_still else name].append((place, name, record))

    chosen = _chosen_source(file, list(by_source), source)
    saved = Saved(file, source=chosen)
    entries = sorted(by_source[chosen], key=lambda entry: natural_order(Path(entry[1])))
    for order, (place, name, record) in enumerate(entries):
        with _at(f"{file}, entry {place}"):
            is_still = record.get("frame") is None
            frame = order if is_still else whole_number(record["frame"], "frame")
            if frame < 0 or frame in saved.frames:
                raise BadValue(f"frame {frame} is negative or comes twice. Remove the entry.")
            time = None if record.get("time") is None else number(record["time"], "time")
            after_gap = flag(record.get("after_gap"), "after_gap")
            rows = _rows_of(record.get("rects") or [], saved.classes)
            image_name = Path(name).name if is_still else None
            saved.frames[frame] = SavedFrame(rows, time, after_gap, image_name)
            if saved.threshold is None and record.get("threshold") is not None:
                saved.threshold = number(record["threshold"], "threshold")
            if isinstance(size := record.get("frame_size"), list) and len(size) == 2:
                saved.size = saved.size or stated_size(*size)
    saved.classes = saved.classes or [UNNAMED]
    _take_rate_from_times(saved)
    return saved


def _rows_of(rects: Any, classes: list[str]) -> np.ndarray:
    """[n, 6] as in `SavedFrame`. New classes are added to `classes`."""
    if not isinstance(rects, list) or not all(isinstance(rect, dict) for rect in rects):
        raise BadValue('"rects" must be a list of {"x1", "y1", "x2", "y2", "score"}.')
    rows = []
    for rect in rects:
        if (name := text_of(rect.get("label"), "label") or UNNAMED) not in classes:
            classes.append(name)
        score = 1.0 if rect.get("score") is None else number(rect["score"], "score")
        rows.append([*corners(list(map(rect.get, _CORNERS)), _CORNERS), score, classes.index(name)])
    return np.reshape(rows, (-1, 6))


def _chosen_source(file: Path, names: list[str], source: Path | None) -> str:
    if not names:
        raise Unreadable(file, "it has no frames. Give the results of a video.")
    fitting = names
    if len(names) > 1 and source:
        fitting = [name for name in names if (file.parent / name).resolve() == source.resolve()]
        fitting = fitting or [name for name in names if Path(name).name == source.name]
    if len(fitting) != 1:
        raise Unreadable(
            file,
            f"it has the boxes of {len(names)} videos or folders, such as {names[0]} and "
            f"{names[1]}. Name the one to count as SOURCE.",
        )
    return fitting[0]


def _take_rate_from_times(saved: Saved) -> None:
    numbers, times = zip(*((place, frame.time) for place, frame in saved), strict=True)
    if set(times) == {None}:
        return
    if None in times or times[0] < 0 or (np.diff(times) <= 0).any():
        raise Unreadable(saved.file, 'each frame must have a "time", later than the one before.')
    if len(times) > 1:
        saved.rate = float(np.median(np.diff(numbers) / np.diff(times)))


@contextmanager
def _at(place: object) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        raise Unreadable(place, str(error)) from None
