"""The SQLite file in which `tensorbox label` keeps a folder's labels, and its reader.

The reader gives the confirmed images and no others. `labelling.store` writes the file.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.shapes import around
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size, read_size

STORE_NAME = "tensorbox-labels.sqlite"
STORE_VERSION = 2

_UNUSED = {
    "imported": "its imported labels are not used until you confirm them.",
    "started": "it is still in progress, and is not used until you confirm it.",
}


@contextmanager
def transaction(file: Path) -> Iterator[sqlite3.Connection]:
    """Open an existing store. What the block writes is on the disk at its end, or none of it is."""
    path = quote(bytes(file), safe="")  # or SQLite would take the server in //nas/share for a host
    with closing(sqlite3.connect(f"file:{path}?mode=rw", uri=True, timeout=20)) as database:
        # A file's name need not be valid UTF-8.
        database.text_factory = lambda text: text.decode("utf-8", "surrogateescape")
        with database:
            database.execute("BEGIN")
            yield database


@contextmanager
def reading(file: Path) -> Iterator[sqlite3.Connection]:
    """A transaction on a store that this release understands. Raises Unreadable for any other."""
    try:
        with transaction(file) as database:
            (version,) = database.execute("SELECT format_version FROM tensorbox").fetchone()
            if version > STORE_VERSION:
                raise Unreadable(
                    file,
                    f"it has format version {version}, and this TensorBox reads up to "
                    f"{STORE_VERSION}. Upgrade TensorBox.",
                )
            yield database
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise Unreadable(
            file,
            f"cannot read it as the labels of `tensorbox label` ({error}). Check its permissions, "
            "restore it from a backup, or move it away to start afresh.",
        ) from None


def has_confirmed_images(file: Path) -> bool:
    """False also where there is no such file."""
    if not (file.is_file() and file.stat().st_size):  # it is empty until its first transaction
        return False
    with reading(file) as database:
        return bool(database.execute("SELECT 1 FROM images WHERE status = 'done'").fetchone())


def follows_resizing(boxes: Sequence[Sequence[Any]], labelled: Size | None, now: Size) -> bool:
    """Whether a photo that had the `labelled` size can be taken to show the same scene `now`.

    It must have kept its shape, to the pixel. Format 1 did not store the size, so there the
    boxes must still touch the photo.
    """
    if labelled is None:
        return all(x1 < now[0] and y1 < now[1] for x1, y1, *_ in boxes)
    return abs(labelled[0] * now[1] - labelled[1] * now[0]) <= max(*labelled, *now)


def resized(boxes: Sequence[Sequence[Any]], labelled: Size, now: Size) -> list[list[Any]]:
    x, y = now[0] / labelled[0], now[1] / labelled[1]
    return [[x1 * x, y1 * y, x2 * x, y2 * y, *rest] for x1, y1, x2, y2, *rest in boxes]


def read(file: LabelFile) -> None:
    if not has_confirmed_images(file.path):
        raise BadValue("no image is confirmed yet. Mark some as done in `tensorbox label`.")
    with reading(file.path) as database:
        _, *settings = database.execute("SELECT * FROM tensorbox").fetchone()
        point_size = settings[0] if settings else None  # format 1 has none
        classes = dict(database.execute("SELECT id, name FROM classes ORDER BY id"))
        file.builder.classes.declare(classes.values())
        rows = database.execute("SELECT name, status, size, boxes FROM images ORDER BY name")
        images = rows.fetchall()  # at once, because the page cannot save while the file is read
    for name, status, *texts in images:
        with file.at(f"image {name}"):
            if status in _UNUSED:
                file.warn("unconfirmed image", _UNUSED[status])
            elif status == "done":
                size, boxes = map(json.loads, texts)
                boxes = [[*box[:4], classes.get(box[4], ""), box[5]] for box in boxes]
                _read_image(file, name, tuple(size) if size else None, boxes, point_size)


def _read_image(
    file: LabelFile, name: str, labelled: Size | None, boxes: list[Any], point_size: float | None
) -> None:
    size, path, builder = labelled, file.path.parent / name, file.builder
    if not path.is_file():
        return file.warn("removed image", "it has left the folder, and is not used.")
    with suppress(TensorBoxError):  # whatever reads the pixels says what is wrong with them
        size = read_size(path, labelled)
    if size and not follows_resizing(boxes, labelled, size):
        message = "its shape has changed since it was labelled. Confirm it again to use it."
        return file.warn("changed image", message)
    if labelled and size and size != labelled:
        file.warn("resized image", "it was resized, and its boxes follow.")
        boxes = resized(boxes, labelled, size)
    entry = file.image(name, "box", size, path)
    for position, (x1, y1, x2, y2, kind, ignore) in enumerate(boxes, start=1):
        box = x1, y1, x2, y2
        if point_size and not ignore:
            side = builder.point_size.pixels_in(path) if builder.point_size else point_size
            builder.has_dots, box = True, around((x1 + x2) / 2, (y1 + y2) / 2, side, side)
        entry.at(position).box(box, kind, ignore)


def _evidence(head: Head) -> Evidence:
    return Evidence.clear_if(head.path.name == STORE_NAME or b"CREATE TABLE tensorbox" in head.data)


FORMAT = Format("label", "tensorbox label", (".sqlite",), _evidence, each_file(read))
