"""What the formats share that have a text file for each image or video, with a row for each box."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.files import child, read_lines
from tensorbox.annotations.format import Reader, each_file
from tensorbox.annotations.image_sets import with_listed_splits
from tensorbox.annotations.locating import images_by_frame
from tensorbox.annotations.rows import Row, split_row
from tensorbox.annotations.values import is_number, whole_number

RowReader = Callable[[list[str], Entry], None]  # adds the box in a row's cells to an image


def file_per_image(read_row: RowReader, image_folder: Callable[[str], str]) -> Reader:
    """Make a `Format.read`. `image_folder` gives the name of the folder beside that of labels."""

    def read(file: LabelFile) -> None:
        rows, folder, stem = _number_rows(file.path), file.path.parent, file.path.stem
        home = folder.with_name(image_folder(folder.name))
        path = file.builder.finder.image_in(home, stem) or file.find(stem)
        if path or rows or not file.path.stat().st_size:  # or it is a list of classes, or notes
            path = path or home / f"{stem}.png"
            _read_rows(rows, file.image(path.name, "line", path=path), read_row)

    return each_file(read, with_listed_splits)


def file_per_video(read_row: RowReader, frames_folder: Callable[[str], str]) -> Reader:
    """Make a `Format.read` for rows that start with a frame and a track, which `read_row` lacks.

    The frames lie in a folder of the file's name, in the one that `frames_folder` names.
    """

    def read(file: LabelFile) -> None:
        by_frame: dict[int, list[Row]] = defaultdict(list)
        for line, cells in _number_rows(file.path):
            with file.at(f"line {line}"):
                by_frame[whole_number(cells[0], "the frame")].append((line, cells[2:]))
        home, stem = file.path.parent, file.path.stem
        beside = frames_folder(home.name)
        folder = (
            child(home.parent, beside, stem) or child(home, stem) or home.parent / beside / stem
        )
        images = images_by_frame(folder)
        for frame in sorted({*images, *by_frame}):
            path = images.get(frame) or folder / f"{frame:07d}.jpg"
            _read_rows(by_frame[frame], file.frame(frame, path, "line"), read_row)

    return each_file(read)


def _number_rows(file: Path) -> list[Row]:
    """A file's rows, without titles and headers."""
    rows = ((line, split_row(text)) for line, text in read_lines(file))
    return [(line, cells) for line, cells in rows if sum(map(is_number, cells[:6])) >= 2]


def _read_rows(rows: list[Row], entry: Entry, read_row: RowReader) -> None:
    for line, cells in rows:
        with entry.at(line):
            read_row(cells, entry)
