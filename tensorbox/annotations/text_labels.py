"""What the formats share that have a text file for each image or video, with a row for each box."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.entry import Entry
from tensorbox.annotations.files import child, read_lines
from tensorbox.annotations.format import Head, LabelFile, Reader
from tensorbox.annotations.image_sets import with_listed_splits
from tensorbox.annotations.locating import images_by_frame
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import Row, split_row
from tensorbox.annotations.values import is_number, whole_number

# Adds the box of one row to an image. It is given the row's line number and its cells.
RowReader = Callable[[Row, Entry, Builder], None]


def most_rows(head: Head, fits: Callable[[list[str]], object]) -> bool:
    """Whether more than half of the first rows of numbers fit."""
    return 2 * sum(bool(fits(cells)) for cells in head.rows) > len(head.rows)


def number_rows(file: Path) -> list[Row]:
    """A file's rows, without titles and headers."""
    rows = ((line, split_row(text)) for line, text in read_lines(file))
    return [(line, cells) for line, cells in rows if sum(map(is_number, cells[:6])) >= 2]


def file_per_image(read_row: RowReader, image_folder: Callable[[str], str]) -> Reader:
    """Make a `Format.read`. `image_folder` gives the name of the folder beside that of labels."""

    def read(files: Sequence[LabelFile], builder: Builder) -> None:
        for file, split in with_listed_splits(files, builder):
            with builder.at(file):
                rows = number_rows(file)
                home = file.parent.with_name(image_folder(file.parent.name))
                path = builder.finder.image_in(home, file.stem)
                path = path or builder.find(file.stem, file, str(file), split)
                if not (path or rows) and file.stat().st_size:
                    continue  # a list of classes, or notes
                path = path or home / f"{file.stem}.png"
                entry = builder.image(path.name, file, str(file), f"{file}, line", split, path=path)
                _read_rows(rows, entry, builder, read_row)

    return read


def file_per_video(read_row: RowReader, frames_folder: Callable[[str], str]) -> Reader:
    """Make a `Format.read` for rows that start with a frame and a track, which `read_row` lacks.

    The frames lie in a folder of the file's name, in the one that `frames_folder` names.
    """

    def read(files: Sequence[LabelFile], builder: Builder) -> None:
        for file, split in files:
            by_frame: dict[int, list[Row]] = defaultdict(list)
            with builder.at(file):
                for line, cells in number_rows(file):
                    with builder.at(f"{file}, line {line}"):
                        by_frame[whole_number(cells[0], "the frame")].append((line, cells[2:]))
                beside = frames_folder(file.parent.name)
                usual = file.parent.with_name(beside) / file.stem
                folder = child(usual.parents[1], beside, file.stem) or child(file.parent, file.stem)
                images = images_by_frame(folder or usual)
                for frame in sorted({*images, *by_frame}):
                    path = images.get(frame) or (folder or usual) / f"{frame:07d}.jpg"
                    places = f"{file}, frame {frame}", f"{file}, line"
                    entry = builder.image(path.name, file, *places, split, path=path)
                    entry.is_vouched = False
                    _read_rows(by_frame.get(frame, []), entry, builder, read_row)

    return read


def _read_rows(rows: list[Row], entry: Entry, builder: Builder, read_row: RowReader) -> None:
    for row in rows:
        try:
            read_row(row, entry, builder)
        except BadValue as error:
            builder.fail(f"{entry.box_place} {row[0]}", error)
