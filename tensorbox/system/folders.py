"""Paths as users write them, and the files in a folder."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import platformdirs

from tensorbox.console import count, say, warn

_LITTER = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "$recycle.bin", "@eadir", "icon\r"}
)
_COMPANIONS = frozenset(
    {".txt", ".xml", ".json", ".jsonl", ".csv", ".yaml", ".ini", ".md", ".sqlite"}
)

_reported: set[object] = set()  # a server searches its folder again and again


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


def report_passed_over(searched: object, files: Sequence[Path], wanted: str) -> None:
    """Say how many `files` a search left out because their extension is not that of `wanted`.

    It is a warning unless they are all labels and notes.
    """
    suffixes = Counter(file.suffix.lower() or "without one" for file in files)
    kinds = ", ".join(f"{number:,} {suffix}" for suffix, number in suffixes.most_common(6))
    if files and searched not in _reported:
        _reported.add(searched)
        (say if suffixes.keys() <= _COMPANIONS else warn)(
            f"{searched}: passed over {count(len(files), 'file')} whose extension is not that of "
            f"{wanted} ({kinds}{', ...' if len(suffixes) > 6 else ''})."
        )


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith("~") or name.lower() in _LITTER
