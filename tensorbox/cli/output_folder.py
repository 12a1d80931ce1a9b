"""Keeps two commands from writing their results into one folder at the same time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorbox.errors import TensorBoxError
from tensorbox.system.files import locked

_LOCK_FILE = ".writing"


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Hold the folder `out` for this process. The system lets go if the process is killed.

    The folder is made if need be, and removed again if nothing was written into it.
    """
    if out.exists() and not out.is_dir():
        raise TensorBoxError(f"{out} is a file. --out names a folder.")
    made = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    refusal = (
        f"{out}: another command is writing its results there. "
        "Wait for it, or choose another --out."
    )
    try:
        with locked(out / _LOCK_FILE, refusal):
            try:
                yield
            finally:
                # It goes while it is held, so that no newcomer locks a file that is about to go.
                with suppress(OSError):  # Windows refuses, and removes it with the lock
                    (out / _LOCK_FILE).unlink()
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
