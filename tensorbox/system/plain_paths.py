"""Stand-ins for the paths that TensorFlow's file functions cannot take.

TensorFlow reads `[`, `*` and `?` in a checkpoint's path as a pattern. On Windows it also fails with
"is not a directory" when it tests or makes a folder whose path is not ASCII.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NEEDS_ASCII = os.name == "nt"


def is_plain(path: Path) -> bool:
    """Whether every TensorFlow function can take this path."""
    text = str(path.absolute())
    return not set(text) & set("[*?") and (text.isascii() or not _NEEDS_ASCII)


@contextmanager
def plain_scratch() -> Iterator[Path]:
    """Yield a temporary folder with a plain path. The usual place holds the user's name."""
    places = [tempfile.gettempdir(), os.environ.get("PUBLIC"), os.environ.get("PROGRAMDATA")]
    place = next((place for place in places if place and is_plain(Path(place))), None)
    with tempfile.TemporaryDirectory(dir=place, ignore_cleanup_errors=True) as scratch:
        yield Path(scratch)


@contextmanager
def plain_for_reading(folder: Path) -> Iterator[Path]:
    """Yield `folder`, or a temporary copy of it where its path is not plain."""
    if is_plain(folder):
        yield folder
        return
    with plain_scratch() as scratch:
        yield shutil.copytree(folder, scratch / "copy")


@contextmanager
def plain_for_writing(folder: Path) -> Iterator[Path]:
    """Yield `folder`, or a temporary one whose content is copied into `folder` afterwards."""
    if is_plain(folder):
        yield folder
        return
    with plain_scratch() as scratch:
        (scratch / "copy").mkdir()
        yield scratch / "copy"
        shutil.copytree(scratch / "copy", folder, dirs_exist_ok=True)
