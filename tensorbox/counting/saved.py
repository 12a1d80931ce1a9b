"""Saved boxes, from a `predictions.json` or MOTChallenge's `det/det.txt`, frame by frame.

A day's file does not fit in memory, and its clips or rows may come in any order. So it is read
once, into a temporary database on disk, which also finds a bad row before any work is done.
"""

import sqlite3
import statistics
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from tensorbox.annotations.dataset import NO_SCORE, UNNAMED
from tensorbox.annotations.files import child, text_blocks
from tensorbox.annotations.formats import mot, tensorbox_json
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.values import as_object, flag, number, stated_size, whole_number
from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size
from tensorbox.media.video import natural_order

MAX_FRAMES = 10_000_000  # of a MOT file, whose frames without boxes are counted through too

_Row = tuple[int, int, float | None, bool, str | None, bytes]
_NOTHING = np.zeros((0, 6))


class Facts(BaseModel):
    """What `count` saves about a clip, with its first frame."""

    place: int = Field(ge=0, lt=1_000_000)  # in the recording
    clips: int = Field(ge=1, le=1_000_000)  # how many that has
    duration: float | None = Field(None, ge=0, lt=1e10)
    times: dict[str, datetime] = {}
    classes: tuple[str, ...] = ()
    model: str | None = None  # changes with the weights and with their settings
    size: int | None = None  # of the file, in bytes
    modified: int | None = None  # in seconds since 1970

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Facts | None":
        try:
            return cls.model_validate(record["clip"]) if "clip" in record else None
        except ValidationError:
            raise BadValue('"clip" is not as count wrote it. Remove it.') from None


class SavedFrame(NamedTuple):
    number: int  # in its part, from 0
    rows: np.ndarray  # [n, 6] x1, y1, x2, y2, score, label
    time: float | None = None
    after_gap: bool = False
    image_name: str | None = None  # where the frames are image files


@dataclass(eq=False)
class Part:
    """What a file says about the boxes of one video, folder of frames or stream."""

    key: int
    name: str | None  # as the file gives it. A MOT file gives none
    first: int = 0  # the first and the last frame's numbers
    last: int = 0
    last_time: float | None = None
    size: Size | None = None
    rate: float | None = None
    facts: Facts | None = None
    is_finished: bool = False  # whether `count` marked its last frame
    images: dict[str, int] = field(default_factory=dict)  # each image file's row in the database


class Saved:
    """The boxes of a file, which `path` may name by its results folder or its sequence."""

    def __init__(self, path: Path) -> None:
        found = path.is_dir() and (child(path, "predictions.json") or child(path, "det", "det.txt"))
        self.file = found or path
        if not self.file.is_file():
            raise Unreadable(path, "no such file. Give a predictions.json or a MOT det/det.txt.")
        self.parts: list[Part] = []
        self.threshold: float | None = None
        self.thresholds: dict[str, float] = {}  # of the classes that have their own
        self.is_torn = False
        self._labels: dict[str, int] = {}
        self._database = sqlite3.connect("")
        try:
            self._load()
        except BaseException as error:
            self.close()
            if not isinstance(error, sqlite3.Error):
                raise
            cure = "Make room in the folder for temporary files."
            raise TensorBoxError(f"{self.file} cannot be sorted ({error}). {cure}") from None
        self.classes = tuple(self._labels) or (UNNAMED,)

    def close(self) -> None:
        self._database.close()

    def frames(self, part: Part) -> Iterator[SavedFrame]:
        """In order. A MOT file leaves out the frames without boxes, and they are put back."""
        query = "SELECT * FROM frames WHERE part = ? ORDER BY number"
        due = 0
        for place, group in groupby(self._database.execute(query, [part.key]), itemgetter(1)):
            rows = list(group)
            if self.is_mot:
                place -= part.first
                yield from (SavedFrame(each, _NOTHING) for each in range(due, place))
            boxes = np.frombuffer(b"".join(row[5] for row in rows)).reshape(-1, 6)
            yield SavedFrame(place, boxes, *rows[0][2:5])
            due = place + 1
        yield from (SavedFrame(each, _NOTHING) for each in range(due, part.last + 1))

    def number_images(self, part: Part, names: Sequence[str]) -> None:
        """Number the image files of a part by their places in `names`."""
        pairs = [(place, part.images[n]) for place, n in enumerate(names) if n in part.images]
        self._database.executemany("UPDATE frames SET number = ? WHERE rowid = ?", pairs)
        part.first, part.last = pairs[0][0], pairs[-1][0]

    def extent(self) -> Size:
        """How far the boxes reach, for a frame of unknown size."""
        far = np.ones(2)
        for (boxes,) in self._database.execute("SELECT boxes FROM frames LIMIT 50000"):
            far = np.maximum(far, np.frombuffer(boxes).reshape(-1, 6)[:, 2:4].max(0, initial=1))
        width, height = np.ceil(far.clip(max=1e6)).astype(int).tolist()
        return width, height

    def _load(self) -> None:
        start = next(filter(None, map(str.strip, text_blocks(self.file))), "")
        self.is_mot = not start.startswith(("[", "{"))
        database = self._database
        database.execute("CREATE TABLE frames (part, number, time, after_gap, image, boxes)")
        rows = self._mot_rows() if self.is_mot else self._json_rows()
        database.executemany("INSERT INTO frames VALUES (?, ?, ?, ?, ?, ?)", rows)
        database.execute("CREATE INDEX in_order ON frames (part, number, time)")
        if not self.parts:
            raise Unreadable(self.file, "it has no frames. Give a file as predict writes it.")
        for part in () if self.is_mot else self.parts:
            if part.images:
                self.number_images(part, sorted(part.images, key=lambda n: natural_order(Path(n))))
            self._check_times(part)

    def _mot_rows(self) -> Iterator[_Row]:
        info = mot.sequence_info(self.file.absolute().parent)
        lowest, highest = 1, 0
        for frame, group in groupby(mot.track_rows(self.file), attrgetter("frame")):
            rows = list(group)
            if not 0 <= frame <= MAX_FRAMES:
                problem = f"the frame is {frame:,}. It must be from 1 to {MAX_FRAMES:,}."
                raise Unreadable(f"{self.file}, line {rows[0].line}", problem)
            lowest, highest = min(lowest, frame), max(highest, frame)
            values = array("d", [n for row in rows for n in (*row.corners, row.seventh, 0)])
            yield 0, frame, None, False, None, values.tobytes()
        if info.length > MAX_FRAMES:
            raise Unreadable(info.file, f"seqLength is above the limit of {MAX_FRAMES:,}.")
        if highest < lowest and (self.file.stat().st_size > 4 or not info.length):
            raise Unreadable(self.file, "it has no rows of frame, id, left, top, width, height.")
        last = max(highest - lowest, info.length - 1)
        self.parts.append(Part(0, None, lowest, last, size=info.size, rate=info.rate))

    def _json_rows(self) -> Iterator[_Row]:
        parts: dict[str, Part] = {}
        labels, place = self._labels, 0
        try:
            for place, (name, rects, record) in enumerate(tensorbox_json.entries(self.file), 1):
                frame, time, image = record.get("frame"), record.get("time"), None
                if frame is None:
                    folder, _, image = name.replace("\\", "/").rpartition("/")
                    name = folder or "."
                elif not 0 <= (frame := whole_number(frame, "frame")) < 2**53:
                    raise BadValue(f"the frame is {frame}. Frames are counted from 0.")
                if not (part := parts.get(name)):
                    part = parts[name] = self._new_part(name, record)
                if image is not None:
                    part.images[image] = place
                part.is_finished |= "last" in record
                values = array("d")
                for corners, label, _, score in rects:
                    index = labels.setdefault(label or UNNAMED, len(labels))
                    values.extend((*corners, 1 if score is NO_SCORE else score, index))
                time = None if time is None else number(time, "time")
                after_gap = flag(record.get("after_gap"), "after_gap")
                yield part.key, frame or 0, time, after_gap, image, values.tobytes()
        except BadValue as error:
            raise Unreadable(f"{self.file}, entry {place}", str(error)) from None
        except EOFError:
            self.is_torn = True
            warn(f"{self.file} breaks off after entry {place:,}.")

    def _new_part(self, name: str, record: dict[str, Any]) -> Part:
        part = Part(len(self.parts), name, facts=Facts.of(record))
        self.parts.append(part)
        for each in part.facts.classes if part.facts else ():
            self._labels.setdefault(each, len(self._labels))
        if isinstance(size := record.get("frame_size"), list) and len(size) == 2:
            part.size = stated_size(*size)
        if self.threshold is None and record.get("threshold") is not None:
            self.threshold = number(record["threshold"], "threshold")
            own = as_object(record.get("thresholds", {}), "thresholds")
            self.thresholds = {each: number(score, "a threshold") for each, score in own.items()}
        return part

    def _check_times(self, part: Part) -> None:
        query = "SELECT number, time FROM frames WHERE part = ? ORDER BY number"
        part.first, part.last_time = self._database.execute(query, [part.key]).fetchone()
        part.last, rates = part.first, list[float]()
        disorder = Unreadable(self.file, 'each frame must have a "time", later than the last.')
        if (part.last_time or 0) < 0:
            raise disorder
        for (before, then), (frame, time) in pairwise(self._database.execute(query, [part.key])):
            if frame == before:
                problem = f"frame {frame} of {part.name} comes twice. Remove one."
                raise Unreadable(self.file, problem)
            if (then, time) != (None, None):
                if None in (then, time) or not then < time < 1e10:
                    raise disorder
                if len(rates) < 1000:
                    rates.append((frame - before) / (time - then))
            part.last, part.last_time = frame, time
        part.rate = statistics.median(rates) if rates else None
