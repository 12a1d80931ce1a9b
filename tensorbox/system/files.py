"""The one way to replace a file, and the one way to keep other processes out of a folder."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tensorbox.errors import TensorBoxError

_BUSY_TRIES = 10


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a hidden path beside `path`, and move what the block writes there into its place.

    So `path` appears whole or not at all. The block may write a file or, if `path` does not exist
    yet, a folder. A file that is `durable` also survives a power cut, which a cache need not.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        if durable and partial.is_file():
            flush_to_disk(partial)
        _move(partial, path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        shutil.rmtree(partial) if partial.is_dir() else partial.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def locked(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold a lock, or raise `refusal` if another process does. The system frees it on any exit."""
    lock = FileLock(lock_file, thread_local=False)
    try:
        lock.acquire(timeout=1)  # `is_locked` takes it for a moment
    except Timeout:
        raise TensorBoxError(refusal) from None
    try:
        yield
    finally:
        lock.release()


def is_locked(lock_file: Path) -> bool:
    try:
        lock_file.stat()  # taking a lock that is not there would create it
        with FileLock(lock_file, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # never held, read-only, or gone
        return False


def _move(source: Path, target: Path) -> None:
    for _ in range(_BUSY_TRIES):
        with suppress(PermissionError):  # as on Windows, while another process reads the target
            source.replace(target)
            return
        time.sleep(0.1)
    source.replace(target)
