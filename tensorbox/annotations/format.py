"""What a module in `formats/` provides, and the start of a file by which it knows its own."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Literal

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.files import decode, opened
from tensorbox.annotations.rows import cells_of, column_name, split_row
from tensorbox.annotations.values import is_number

Reader = Callable[[Iterable[LabelFile]], None]
# "rotation" is the fact that an image's boxes ignore its EXIF rotation, which "sizes" implies.
# The rules are those by which ignored boxes are scored.
Carried = Literal[
    "names", "ignore", "sizes", "rotation", "splits", "frames", "coco rule", "voc rule", "mot rule"
]

_HEAD_BYTES = 2**16


class Evidence(IntEnum):
    """How strongly a file's start shows that it is in one format."""

    NONE = 0
    HINT = 1  # a loose resemblance, worth having the format's reader say what is wrong
    FITS = 2  # it is laid out as the format demands, but another format may look the same
    CLEAR = 3  # it has something that only this format has

    @classmethod
    def clear_if(cls, found: object) -> "Evidence":
        return cls.CLEAR if found else cls.NONE

    @classmethod
    def fits_if(cls, found: object) -> "Evidence":
        return cls.FITS if found else cls.NONE

    @classmethod
    def hint_if(cls, found: object) -> "Evidence":
        return cls.HINT if found else cls.NONE


class Head:
    """The first 64 KB of a file, unpacked, in the forms that the formats look at."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.suffix = Path(re.sub(r"\.(gz|bz2)$", "", path.name.lower())).suffix
        with opened(path) as stream:
            self.data = stream.read(_HEAD_BYTES)
        self.is_whole = len(self.data) < _HEAD_BYTES

    @cached_property
    def text(self) -> str:
        """In lower case, and empty for a binary file."""
        text = decode(self.data)[0].replace("\r", "\n").strip().lower()
        return "" if "\0" in text.rstrip("\0") else text

    @cached_property
    def xml_root(self) -> str:
        """The tag of the root element; empty if it is not XML."""
        text = re.sub(r"(?s)<!--.*?(-->|$)", "", self.text) if self.text[:1] == "<" else ""
        return root[1] if (root := re.search(r"<(?:\w+:)?(\w+)", text)) else ""

    @cached_property
    def is_json(self) -> bool:
        """True also inside a code fence or after comments, which the reader will then refuse."""
        return bool(re.match(r'(```.*\n|//.*\n|\s)*+[\[{][\s\[{]*+"', self.text))

    def has_keys(self, *keys: str) -> bool:
        """Whether it is JSON in which all these keys occur, at any depth. A key may be 'a|b'."""
        return self.is_json and all(re.search(rf'"\s*({key})\s*"\s*:', self.text) for key in keys)

    @cached_property
    def lines(self) -> list[str]:
        """The lines that are neither blank nor a # comment; none for JSON and XML."""
        lines = [] if self.is_json or self.xml_root else self.text.split("\n", 2000)[:2000]
        return [line[:1000] for line in map(str.strip, lines) if line and line[0] != "#"]

    @cached_property
    def rows(self) -> list[list[str]]:
        """The cells of the first 30 lines that hold at least four numbers, however separated."""
        rows = map(split_row, self.lines[:30])
        return [cells for cells in rows if sum(map(is_number, cells)) >= 4]

    def most_rows(self, fits: Callable[[list[str]], object]) -> bool:
        """Whether more than half of the `rows` fit."""
        return 2 * sum(bool(fits(cells)) for cells in self.rows) > len(self.rows)

    def has_columns(self, *names: str) -> bool:
        """Whether one of the first lines is a header with all these `column_name`s."""
        return any(set(names) <= header for header in self._headers)

    @cached_property
    def _headers(self) -> list[set[str]]:
        return [set(map(column_name, cells_of(line))) for line in self.lines[:10]]


@dataclass(frozen=True)
class Writer:
    """How a format is written, and what it can hold."""

    write: Callable[[Dataset, Path], None]
    carries: tuple[Carried, ...]  # the user is warned about whatever else the data set has
    is_folder: bool = False


@dataclass(frozen=True)
class Format:
    """One kind of label file. Several may share a `name`, like YOLO's lists and label files."""

    name: str  # as users type it in a flag
    title: str  # as messages print it
    suffixes: tuple[str, ...]  # of the files that are looked at when a folder is searched
    evidence: Callable[[Head], Evidence]
    read: Reader
    writer: Writer | None = None
    per_image: bool = False  # each image has a file of its own, which is named after it
    preferred: tuple[str, ...] = ()  # patterns of file names; if any file matches, only those count
    holds_predictions: Callable[[Head], bool] | None = None  # such files give way to other labels
    variants: tuple[str, ...] = ()  # readings that a user can ask for, as in 'yolo:pose'


def each_file(
    read: Callable[[LabelFile], None],
    arranged: Callable[[Iterable[LabelFile]], Iterable[LabelFile]] = list,
) -> Reader:
    """Make a `Format.read` from the reader of one file. `arranged` may add files or splits."""

    def read_files(files: Iterable[LabelFile]) -> None:
        for file in arranged(files):
            file.builder.files[file.path] = None
            with file.builder.at(file.path):
                read(file)

    return read_files
