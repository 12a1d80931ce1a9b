"""The images that a folder holds at one moment."""

import hashlib
import os
from collections.abc import Collection
from functools import cache
from pathlib import Path

from tensorbox.annotations.formats.label_store import STORE_NAME
from tensorbox.media.images import IMAGE_SUFFIXES
from tensorbox.system.folders import report_passed_over, walk_files
from tensorbox.system.outputs import holds_drawings


class Listing:
    """The page knows an image only by an id, so no request can name a file that is not listed."""

    def __init__(self, folder: Path, only: Collection[str] | None = None) -> None:
        self._folder = folder
        start = len(os.path.join(folder, ""))  # noqa: PTH118 (text is faster than Path objects)
        names = (str(path)[start:].replace(os.sep, "/") for path in _images_in(folder))
        names = (name for name in names if only is None or name in only)
        is_drawn = cache(lambda parent: parent and holds_drawings(folder / parent))
        self.ids = {name: id_of(name) for name in names if not is_drawn(name.rpartition("/")[0])}
        self.names = {id: name for name, id in self.ids.items()}
        self.shuffled = [self.names[id] for id in sorted(self.names)]
        self.version = id_of("".join(self.names))

    def names_of(self, paths: Collection[Path]) -> dict[Path, str]:
        """For those of the paths that lead to a listed image. Either side may be a link."""
        known = {self._folder / name: name for name in self.ids}
        if not known.keys() >= set(paths):
            known = {path.resolve(): name for path, name in known.items()} | known
        return {p: name for p in paths if (name := known.get(p) or known.get(p.resolve()))}


def _images_in(folder: Path) -> list[Path]:
    """Says how many other files there are, apart from the store and its journal."""
    images: list[Path] = []
    others: list[Path] = []
    for path in walk_files(folder):
        if not path.name.startswith(STORE_NAME):
            (images if path.suffix.lower() in IMAGE_SUFFIXES else others).append(path)
    report_passed_over(folder, others, "an image")
    return images


def id_of(name: str) -> str:
    """A short hash, which is the same in every start of the server."""
    return hashlib.blake2s(name.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
