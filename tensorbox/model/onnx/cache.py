"""Converted models, kept in the user's cache folder under a hash of all that they depend on."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tensorbox import __version__
from tensorbox.system.files import replacing
from tensorbox.system.folders import cache_folder

_MOST_BYTES = 2_000_000_000


def cached(make: Callable[[], bytes], *depends_on: Path | bytes | str) -> bytes:
    """What `make` returns, which is called only if the cache has no sound entry for it.

    A path in `depends_on` stands for its file's content. So does all the code in `model/`.
    """
    key = key_of(*depends_on)
    if (content := read(key)) is None:
        write(key, content := make())
    return content


def key_of(*depends_on: Path | bytes | str) -> str:
    digest = hashlib.sha256(__version__.encode())
    for part in (*depends_on, *sorted(Path(__file__).parents[1].rglob("*.py"))):
        if isinstance(part, Path):
            with part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            digest.update(_checksum(part.encode() if isinstance(part, str) else part))
    return digest.hexdigest()


def read(key: str) -> bytes | None:
    """An entry's content. None if it is missing, or if any byte of it has changed."""
    try:
        with _path(key).open("rb") as file:
            checksum, content = file.read(hashlib.sha256().digest_size), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(_path(key))  # the least recently used entries are deleted first
    return content if checksum == _checksum(content) else None


def write(key: str, content: bytes) -> None:
    """Add an entry, if the cache can be written, and delete the oldest that exceed its limit."""
    entry, total = _path(key), 0
    with suppress(OSError):
        with replacing(entry, durable=False) as partial, partial.open("wb") as file:
            file.writelines([_checksum(content), content])
        for path in sorted(entry.parent.iterdir(), key=lambda each: -each.stat().st_mtime):
            total += path.stat().st_size
            if total > _MOST_BYTES and path != entry:
                path.unlink(missing_ok=True)


def _path(key: str) -> Path:
    return cache_folder() / "onnx" / key


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
