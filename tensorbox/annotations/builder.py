"""Collects what a format's reader finds, and applies the rules that hold for every format."""

import struct
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.annotations.dataset import (
    ANY_CLASS,
    NO_SCORE,
    UNNAMED,
    Annotation,
    Dataset,
)
from tensorbox.annotations.entry import Entry
from tensorbox.annotations.locating import (
    ImageFinder,
    as_written,
    fold,
    parts_of,
    shared_tail,
    stem_of,
)
from tensorbox.annotations.points import NO_SIZE, PointSize
from tensorbox.annotations.problems import BadValue, Problem, Unreadable
from tensorbox.annotations.shapes import around
from tensorbox.annotations.splits import split_named, with_settled_splits
from tensorbox.annotations.unlabelled import never_labelled
from tensorbox.annotations.values import Corners
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import IMAGE_SUFFIXES, Size, read_size

MAX_BOXES_PER_IMAGE = 100_000
MAX_CLASS_NUMBER = 100_000
MAX_COORDINATE = 1e7

_DOT, _LINE, _TAG = "unsized point", "boxless shape", "boxless object"
_BOXLESS = {  # what to say where there is nothing else
    _DOT: f"it has only points, and no box. {NO_SIZE}",
    _LINE: "it has only lines or the like, and no box. Draw boxes, polygons or points.",
    _TAG: "it says what the images show, but not where. Draw boxes, polygons or points.",
}
_LABEL, _IGNORE, _SCORE, _NUMBER, _COLUMNS = range(4, 9)  # a row starts with the four corners
_ROW = struct.Struct(f"{_COLUMNS}d")  # packed, a million boxes take 64 MB


class Builder:
    """A reader calls `image` and `box` for what it finds, and `build` then makes the `Dataset`.

    With `read_on`, errors are collected in `problems` instead of being raised.
    """

    def __init__(self, source: Path, read_on: bool) -> None:
        self.source = source  # for an archive, the folder that it was unpacked to
        self.variant = ""  # the reading that the user asked for: 'pose' of 'yolo:pose'
        self.skip_unlabelled: bool | None = None  # see `read_dataset`
        self.point_size: PointSize | None = None
        self.raster: Path | None = None  # the image that a layer of shapes is said to lie on
        self.plots_file: Path | None = None  # the layer that says which ground is labelled
        self.outlined: dict[Path, list[Any]] = {}  # the same from the labels, in a raster's pixels
        self.drawn_upright = False  # whatever sizes the labels state
        self.truth: Dataset | None = None  # the labels that predictions refer to by id
        self.category_ids: dict[str, int | str] = {}
        self.problems: list[Problem] = []
        self.files: dict[Path, None] = {}
        self.finder = ImageFinder(source)
        self._read_on = read_on
        self._entries: list[Entry] = []
        self._labels: dict[str, int] = {}  # by the name as written
        self._declared: list[str] = []
        self._first_unnamed = ""  # the place of a box without a class
        self._numbers: range | None = None
        self._has_dots = False

    def warn(self, kind: str, place: object, message: str) -> None:
        self.problems.append(Problem(kind, str(place), message, fatal=False))

    def fail(self, place: object, message: object, kind: str = "malformed label") -> None:
        problem = Problem(kind, str(place), str(message), fatal=True)
        if not self._read_on:
            raise TensorBoxError(str(problem)) from None
        self.problems.append(problem)

    @contextmanager
    def at(self, place: object) -> Iterator[None]:
        """Report a fault of the block at `place`, and leave the block."""
        try:
            yield
        except BadValue as error:
            self.fail(place, error)
        except Unreadable as error:
            self.fail(error.problem.place, error.problem.message, error.problem.kind)

    def skip_shape(self, place: object, kind: str) -> None:
        """Report a line or another shape that gives no box."""
        self.warn(_LINE, place, f"it is a {kind}, which gives no box, and is skipped.")

    def leave_out(self, entry: Entry, kind: str, reason: str) -> None:
        """Drop an image whose labels are known to be incomplete."""
        if not entry.is_left_out:
            self.warn(kind, entry.origin, f"{entry.path.name} {reason}, so it is left out.")
        entry.is_left_out = True

    def declare(self, names: Iterable[str]) -> None:
        """The file's own list of classes, used or not. It sets their order."""
        self._declared += filter(None, map(_tidy, names))

    def numbered_class(self, number: int, first: int) -> str:
        """The name of a class that the labels only number, counting from `first`."""
        if not first <= number <= MAX_CLASS_NUMBER:
            raise BadValue(f"the class is {number}. It must be {first} to {MAX_CLASS_NUMBER:,}.")
        self._numbers = range(first, max(number + 1, self._numbers.stop if self._numbers else 0))
        return str(number)

    def find(self, name: str, file: Path, origin: str, split: str | None) -> Path | None:
        """The image that `file` calls `name`, if there is one."""
        try:
            folder, hint = _surroundings(file)
            return self.finder.find(name, folder, split or hint)
        except BadValue as error:
            self.fail(origin, error, "ambiguous image")
            return None

    def find_own_image(self, file: Path, written: list[str], split: str | None) -> Path | None:
        """The image of a label file that is about one image, and calls it by the `written` names.

        An image of the file's own name comes first, because renaming both leaves the others stale.
        """
        last = (parts_of(written[0]) or [""])[-1]
        suffix = Path(last).suffix if Path(last).suffix.lower() in IMAGE_SUFFIXES else ""
        own = [] if stem_of(last) == stem_of(file.stem) else [file.stem + suffix]
        names = filter(None, dict.fromkeys([*own, *written, file.stem + suffix]))
        return next(filter(None, (self.find(name, file, str(file), split) for name in names)), None)

    def size_of(self, entry: Entry) -> Size | None:
        """The size of an image whose boxes are fractions of it; None if it cannot be read."""
        try:
            return None if entry.boxes_lost else read_size(entry.path)
        except TensorBoxError as error:
            entry.boxes_lost = True
            self.warn("unsized image", entry.origin, f"its boxes need the image's size. {error}")
            return None

    def image(
        self,
        name: str,
        file: Path,
        origin: str,
        box_place: str,
        split: str | None,
        size: Size | None = None,
        path: Path | None = None,
    ) -> Entry:
        """Start an image that `file` calls `name`. It is looked for unless `path` is given."""
        if not name:
            raise BadValue("the image has no name. Add it, or remove the entry.")
        path = path or self.find(name, file, origin, split) or as_written(name, file.parent)
        self.files[file] = None
        self._entries.append(Entry(name, path, file, origin, box_place, split, size))
        return self._entries[-1]

    def box(
        self,
        entry: Entry,
        number: int,
        corners: Corners,
        name: str = "",
        ignore: bool = False,
        score: float = NO_SCORE,
    ) -> None:
        """Add a box. An ignore region without a class name holds for every class."""
        if ignore and not name:
            label = ANY_CLASS
        else:
            label = self._labels.setdefault(name or UNNAMED, len(self._labels))
            if not name and not self._first_unnamed:
                self._first_unnamed = f"{entry.box_place} {number}"
        x1, y1, x2, y2 = corners
        entry.rows += _ROW.pack(x1, y1, x2, y2, label, ignore, score, number)
        if len(entry.rows) > MAX_BOXES_PER_IMAGE * _ROW.size:
            self._entries.remove(entry)  # so that `check` does not go on to examine them all
            limit = f"{MAX_BOXES_PER_IMAGE:,}"
            raise Unreadable(entry.origin, f"more than {limit} boxes in one image. Cut it up.")

    def point(
        self, entry: Entry, number: int, x: float, y: float, name: str = "", size: float = 0
    ) -> None:
        """Add a dot, as a square of the user's `point_size`, or else of `size` pixels."""
        if size := self.point_size.pixels_in(entry.path) if self.point_size else size:
            self._has_dots = True
            self.box(entry, number, around(x, y, size, size), name)
        else:
            self.warn(
                _DOT, f"{entry.box_place} {number}", f"it is a point, and is skipped. {NO_SIZE}"
            )

    def build(self, source: Path, format: str) -> Dataset:
        """The data set of all that was added, read from the user's `source` as `format`."""
        skipped = {
            each.kind: each.place for each in reversed(self.problems) if each.kind in _BOXLESS
        }
        if skipped and not any(entry.rows for entry in self._entries):
            kind = min(skipped, key=list(_BOXLESS).index)
            self.problems = [each for each in self.problems if each.kind != kind]
            self.fail(skipped[kind], _BOXLESS[kind])
        numbers = [str(number) for number in self._numbers or ()]
        if self._first_unnamed and len(self._labels) > 1 and not numbers:
            message = f"it has no class, unlike other boxes. All such are of the class '{UNNAMED}'."
            self.warn("partly named set", self._first_unnamed, message)
        # Among numbered classes, a box without a number is of the first.
        names = [numbers[0] if numbers and n == UNNAMED else _tidy(n) for n in self._labels]
        classes = tuple(dict.fromkeys([*self._declared, *numbers, *sorted(names)]))
        position = {name: index for index, name in enumerate(classes)}
        relabel = np.array([*(position[name] for name in names), ANY_CLASS], np.int32)

        for entry in self._entries:
            entry.path = self.finder.confirmed(entry.path)
        entries = self._entries = self._labelled_entries()
        if len({entry.path for entry in entries}) < len(entries):
            self._release_contested_images()
            entries = self._merged_entries()
        rows, ends = self._sound_rows(entries)
        boxes, ignore = rows[:, :4].copy(), rows[:, _IGNORE] > 0
        labels = relabel[rows[:, _LABEL].astype(np.intp)]
        scores = rows[:, _SCORE].copy() if (rows[:, _SCORE] != NO_SCORE).any() else None
        box_numbers = rows[:, _NUMBER].astype(np.int32)
        annotations = [
            Annotation(
                path=entry.path,
                boxes=boxes[start:end],
                labels=labels[start:end],
                ignore=ignore[start:end],
                scores=None if scores is None else scores[start:end],
                size=entry.size,
                split=entry.split,
                origin=entry.origin,
                frame=entry.frame,
                boxes_lost=entry.boxes_lost,
                ignore_rule=entry.ignore_rule,
                image_id=entry.image_id,
                box_place=entry.box_place,
                box_numbers=box_numbers[start:end],
                is_ground=entry.is_ground,
            )
            for entry, start, end in zip(entries, [0, *ends], ends, strict=False)
        ]
        numbered = bool(numbers) and list(classes) == numbers
        settled = with_settled_splits(annotations, self.source, self.warn)
        ids = {_tidy(name): key for name, key in self.category_ids.items()}
        files = tuple(self.files)
        return Dataset(settled, classes, source, numbered, format, files, ids, self._has_dots)

    def _labelled_entries(self) -> list[Entry]:
        """Without the images that were never labelled, which would be learned as background."""
        entries = [entry for entry in self._entries if not entry.is_left_out]
        skipped, problems = never_labelled(entries, self.skip_unlabelled)
        self.problems += problems
        return [entry for entry in entries if entry not in skipped]

    def _release_contested_images(self) -> None:
        """Where different names led to one file, it belongs to the name that fits it best."""
        claims = defaultdict(list)
        for entry in self._entries:
            claims[entry.path].append(entry)
        for path, entries in claims.items():
            if len(entries) == 1 or len({fold(entry.name) for entry in entries}) == 1:
                continue
            fits = {entry.name: _fit(entry.name, path) for entry in entries}
            best = max(fits.values())
            rivals = [name for name, fit in fits.items() if fit == best]
            if not best[1] and len({fold("/".join(parts_of(name))) for name in rivals}) > 1:
                message = f"'{rivals[0]}' and '{rivals[1]}' may both be {path}. Mend their paths."
                self.fail(entries[0].origin, message, "ambiguous image")
            for entry in entries:
                if fits[entry.name][:2] < best[:2]:
                    entry.path = as_written(entry.name, entry.file.parent)

    def _merged_entries(self) -> list[Entry]:
        """Each image once in each split."""
        merged: dict[tuple[Path, int | None, str | None], Entry] = {}
        for entry in self._entries:
            first = merged.setdefault((entry.path, entry.frame, entry.split), entry)
            if first is entry:
                continue
            also = f"{entry.path.name} is also at {first.origin}"
            if _contents(first) == _contents(entry):
                self.warn("repeated image", entry.origin, f"{also}. It is read once.")
            elif first.file == entry.file and len(first.rows) < MAX_BOXES_PER_IMAGE * _ROW.size:
                self.warn("repeated image", entry.origin, f"{also}. Their boxes are joined.")
                first.rows.extend(entry.rows)
            else:
                message = f"{also}, with other boxes. Name one label file, or remove the other."
                self.fail(entry.origin, message, "ambiguous image")
        return list(merged.values())

    def _sound_rows(self, entries: list[Entry]) -> tuple[np.ndarray, list[int]]:
        """All boxes in one array, ordered and without the empty ones, and each entry's end."""
        joined = bytearray().join(entry.rows for entry in entries)
        rows = np.frombuffer(joined, np.float64).reshape(-1, _COLUMNS)
        lengths = np.array([len(entry.rows) // _ROW.size for entry in entries], np.intp)
        owners = np.repeat(np.arange(len(entries)), lengths)  # [boxes]

        def places(chosen: np.ndarray) -> Iterator[tuple[str, str]]:
            for index in np.flatnonzero(chosen):
                box = ", ".join(f"{value:g}" for value in rows[index, :4])
                yield f"{entries[owners[index]].box_place} {rows[index, _NUMBER]:.0f}", f"({box})"

        boxes = rows[:, :4]
        reach = np.abs(boxes).max(axis=1)
        wild = ~(reach <= MAX_COORDINATE)  # NaN too
        for place, box in places(wild):
            self.fail(place, f"the box {box} is in no image. Mend its numbers or remove it.")
        empty = ~wild & (boxes[:, :2] == boxes[:, 2:]).any(axis=1)
        for place, box in places(empty):
            self.warn("empty box", place, f"{box} has no area, and is skipped.")
        sound = ~wild & ~empty
        swapped = sound & (boxes[:, :2] > boxes[:, 2:]).any(axis=1)
        for place, box in places(swapped):
            self.warn("inside-out box", place, f"{box} has swapped corners, now put in order.")
        boxes[swapped] = np.sort(boxes[swapped].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        if sound.any() and reach[sound].max() < 1.5 and (boxes[sound] % 1).any():
            place, box = next(places(sound))
            message = (
                f"every box lies within about one pixel, like {box}, so these look like fractions "
                "of the image where pixels are expected. Multiply them by its width and height."
            )
            self.fail(place, message, "ambiguous unit")
        return rows[sound], np.bincount(owners[sound], minlength=len(entries)).cumsum().tolist()


@lru_cache(maxsize=1)
def _surroundings(file: Path) -> tuple[Path, str | None]:
    """A label file's folder, and the split that its name hints at."""
    return file.parent, split_named(file.parts[-2:])


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _contents(entry: Entry) -> list[tuple[float, ...]]:
    return sorted(row[:_NUMBER] for row in _ROW.iter_unpack(entry.rows))


def _fit(name: str, path: Path) -> tuple[bool, bool, int]:
    """Whether the file name agrees, whether all folders do, and how many do."""
    parts = parts_of(name) or [""]
    shared = shared_tail(parts, path)
    return fold(parts[-1]) == fold(path.name), shared == len(parts) - 1, shared
