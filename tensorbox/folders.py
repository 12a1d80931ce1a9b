"""Paths as users write them, and the files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

_LITTER = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "$recycle.bin", "@eadir", "icon\r"}
)


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. `Path.expanduser` would refuse a file named `~a.jpg`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_folder() -> Path:
    """For downloads and unpacked images: this user's, and outside the installation."""
    return platformdirs.user_cache_path("tensorbox", appauthor=False)


def walk_files(folder: Path, max_depth: int = 64) -> Iterator[Path]:
    """The files below a folder, without an operating system's litter. Links are followed once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        real = here.resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        deeper = len(here.parts) - len(folder.parts) < max_depth
        folders[:] = sorted(name for name in folders if deeper and not is_litter(name))
        yield from (here / name for name in sorted(names) if not is_litter(name))


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith("~") or name.lower() in _LITTER
