"""What a format's reader works with: in a `LabelFile`, it starts an `Entry` for each image.

Both keep track of where the reader is. It says so with `at`, and whatever goes wrong in that
block is reported at that place.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tensorbox.annotations.class_names import ClassNames
from tensorbox.annotations.dataset import ANY_CLASS, NO_SCORE, Dataset, IgnoreRule
from tensorbox.annotations.locating import ImageFinder, as_written, parts_of, stem_of
from tensorbox.annotations.points import NO_SIZE, PointSize
from tensorbox.annotations.problems import BadValue, Log
from tensorbox.annotations.shapes import around
from tensorbox.annotations.splits import split_named
from tensorbox.annotations.values import Corners, Record, as_object
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import IMAGE_SUFFIXES, Size, read_size

LABEL, IGNORE, SCORE, NUMBER, COLUMNS = range(4, 9)  # a row starts with the four corners
ROW = struct.Struct(f"{COLUMNS}d")  # packed, a million boxes take 64 MB


class Builder(Log):
    """One reading of a data set: what the user asked for, and what the readers have found."""

    def __init__(self, source: Path, read_on: bool) -> None:
        super().__init__(read_on)
        self.source = source  # for an archive, the folder that it was unpacked to
        self.variant = ""  # the reading that the user asked for: 'pose' of 'yolo:pose'
        self.point_size: PointSize | None = None
        self.raster: Path | None = None  # the image that a layer of shapes is said to lie on
        self.plots_file: Path | None = None  # the layer that says which ground is labelled
        self.truth: Dataset | None = None  # the labels that predictions refer to by id

        self.finder = ImageFinder(source)
        self.classes = ClassNames()
        self.entries: list[Entry] = []
        self.files: dict[Path, None] = {}
        self.outlined: dict[Path, list[Any]] = {}  # plots among the labels, in a raster's pixels
        self.drawn_upright = False  # whatever sizes the labels state
        self.has_dots = False


class LabelFile:
    """A file that is being read, and the split that its path names."""

    def __init__(self, path: Path, split: str | None, builder: Builder) -> None:
        self.path, self.split, self.builder, self.place = path, split, builder, str(path)

    @contextmanager
    def at(self, part: str) -> Iterator[None]:
        """Read a part of the file, such as 'line 3'. A fault in it ends only this block."""
        self.place = f"{self.path}, {part}"
        with self.builder.at(self.place):
            yield
        self.place = str(self.path)

    def warn(self, kind: str, message: str) -> None:
        self.builder.warn(kind, self.place, message)

    def image(
        self,
        name: str,
        unit: str = "box",
        size: Size | None = None,
        path: Path | None = None,
        split: str | None = None,
    ) -> "Entry":
        """Start the image that is called `name` here. It is looked for unless `path` is given.

        `unit` is what the numbers of its boxes count. Only lines count through the whole file.
        """
        if not name:
            raise BadValue("the image has no name. Add it, or remove the entry.")
        path = path or self.find(name, split) or as_written(name, self.path.parent)
        box_place = f"{self.path if unit == 'line' else self.place}, {unit}"
        entry = Entry(name, path, self, self.place, box_place, split or self.split, size)
        self.builder.files[self.path] = None
        self.builder.entries.append(entry)
        return entry

    def frame(self, number: int, path: Path, unit: str, size: Size | None = None) -> "Entry":
        """Start a frame of a video. If it gets no box, nobody may have looked at it."""
        with self.at(f"frame {number}"):
            entry = self.image(path.name, unit, size, path)
        entry.is_vouched = False
        return entry

    def find(self, name: str, split: str | None = None) -> Path | None:
        """The image that this file calls `name`, if there is one."""
        folder, hint = self._surroundings
        try:
            return self.builder.finder.find(name, folder, split or self.split or hint)
        except BadValue as error:
            self.builder.fail(self.place, error, "ambiguous image")
            return None

    def find_own_image(self, *written: str) -> Path | None:
        """The image of a file that is about one image, and calls it by the `written` names.

        An image of the file's own name comes first, because renaming both leaves the others stale.
        """
        stem, last = self.path.stem, (parts_of(written[0]) or [""])[-1]
        own = stem + (Path(last).suffix if Path(last).suffix.lower() in IMAGE_SUFFIXES else "")
        names = [*written, own] if stem_of(last) == stem_of(stem) else [own, *written]
        return next(filter(None, map(self.find, filter(None, dict.fromkeys(names)))), None)

    @cached_property
    def _surroundings(self) -> tuple[Path, str | None]:
        return self.path.parent, split_named(self.path.parts[-2:])


@dataclass(slots=True, eq=False)
class Entry:
    """One mention of an image in a label file, and its boxes. Most fields are an `Annotation`'s."""

    name: str  # as written
    path: Path
    file: LabelFile
    origin: str
    box_place: str
    split: str | None
    size: Size | None = None
    frame: int | None = None
    boxes_lost: bool = False
    ignore_rule: IgnoreRule = "coco"
    image_id: int | str | None = None
    is_ground: bool = False
    is_vouched: bool = True  # if it has no box, the labels say that someone found it empty
    is_left_out: bool = False
    rows: bytearray = field(default_factory=bytearray)  # a `ROW` for each box
    _number: int = 0

    def at(self, number: int) -> Self:
        """Go to the box of this number. In a `with`, a bad value ends only that block."""
        self._number = number
        return self

    def __enter__(self) -> None:  # `contextmanager` is too slow for a million boxes
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if is_ours := isinstance(error, BadValue):
            self.file.builder.fail(self._place, error)
        return is_ours

    @property
    def _place(self) -> str:
        return f"{self.box_place} {self._number}"

    def read_objects(self, objects: Iterable[Any], read: Callable[[Record, Self], None]) -> None:
        """Have `read` add the box of each of these objects of JSON."""
        for number, value in enumerate(objects, start=1):
            with self.at(number):
                read(as_object(value, "it"), self)

    def box(
        self, corners: Corners, name: str = "", ignore: bool = False, score: float = NO_SCORE
    ) -> None:
        """Add a box. An ignore region without a class name holds for every class."""
        classes = self.file.builder.classes
        if not (name or ignore or classes.first_unnamed):
            classes.first_unnamed = self._place
        label = ANY_CLASS if ignore and not name else classes.label_of(name)
        self.rows += ROW.pack(*corners, label, ignore, score, self._number)

    def point(
        self, x: float, y: float, name: str = "", ignore: bool = False, score: float = NO_SCORE
    ) -> None:
        """Add a dot, as a square of the user's point size."""
        builder = self.file.builder
        if builder.point_size:
            builder.has_dots, side = True, builder.point_size.pixels_in(self.path)
            self.box(around(x, y, side, side), name, ignore, score)
        else:
            builder.warn("unsized point", self._place, f"it is a point, and is skipped. {NO_SIZE}")

    def skip(self, shape: str) -> None:
        """Report a line or another shape that gives no box."""
        message = f"it is a {shape}, which gives no box, and is skipped."
        self.file.builder.warn("boxless shape", self._place, message)

    def leave_out(self, kind: str, reason: str) -> None:
        """Drop the image, because its labels are known to be incomplete."""
        if not self.is_left_out:
            message = f"{self.path.name} {reason}, so it is left out."
            self.file.builder.warn(kind, self.origin, message)
        self.is_left_out = True

    def measured(self, otherwise: Size | None = None) -> Size | None:
        """The image's size, for boxes that are fractions of it. Without any, they are lost."""
        try:
            return None if self.boxes_lost else read_size(self.path, otherwise)
        except TensorBoxError as error:
            if not otherwise:
                self.boxes_lost, message = True, f"its boxes need the image's size. {error}"
                self.file.builder.warn("unsized image", self.origin, message)
            return otherwise
