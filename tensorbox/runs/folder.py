"""Creating, locking and writing a run folder, so that a kill never leaves a file half written."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

from tensorbox.errors import TensorBoxError
from tensorbox.runs.checkpoints import BEST_FILE, Checkpoint, list_checkpoints
from tensorbox.system.files import flush_to_disk, is_locked, locked, replacing

_LOCK_FILE = ".lock"
_STAGING = ".saving"


def create(logdir: Path, name: str) -> Path:
    """A new folder named after the experiment and the minute, numbered if that is taken."""
    stem = f"{Path(name).name or 'run'}_{datetime.now():%Y_%m_%d_%H.%M}"
    with write_errors_explained(logdir):
        logdir.mkdir(parents=True, exist_ok=True)
        folder, number = logdir / stem, 1
        while True:
            with suppress(FileExistsError):
                folder.mkdir()
                return folder.absolute()
            number += 1
            folder = logdir / f"{stem}_{number}"


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other processes from writing the folder. The system lets go if this one is killed."""
    refusal = f"{folder}: another process is training in this folder. Wait for it or stop it."
    with ExitStack() as stack:
        with write_errors_explained(folder):
            stack.enter_context(locked(folder / _LOCK_FILE, refusal))
        yield


def is_running(folder: Path) -> bool:
    """Whether a process is training in this run folder."""
    return is_locked(Path(folder) / _LOCK_FILE)


@contextmanager
def write_errors_explained(folder: Path) -> Iterator[None]:
    """Turn an OSError inside the block into a message that names `folder` and the cure."""
    try:
        yield
    except OSError as error:
        raise TensorBoxError(
            f"{folder}: cannot write there ({error.strerror or error}). Free some space or correct "
            "the permissions. Checkpoints that were saved before are whole."
        ) from error


def write_best(folder: Path, step: int, ap: float | None, images: int | None = None) -> None:
    """Point at the best checkpoint, whose AP on that many test images is `ap`, where known."""
    write_text(folder / BEST_FILE, json.dumps({"step": step, "AP": ap, "images": images}))


def add_checkpoint(checkpoint: Checkpoint, write: Callable[[Path], None]) -> None:
    """Let `write` make a checkpoint at a prefix, so that it appears whole or not at all."""
    folder = checkpoint.folder
    staged = Checkpoint(folder / _STAGING / checkpoint.prefix.name)
    with write_errors_explained(folder):
        shutil.rmtree(staged.folder, ignore_errors=True)
        staged.folder.mkdir()
        try:
            write(staged.prefix)
            for path in staged.files:
                flush_to_disk(path)
            for path in reversed(staged.files):
                path.replace(folder / path.name)
        finally:
            shutil.rmtree(staged.folder, ignore_errors=True)
    # TensorFlow's own pointer, which `tf.train.latest_checkpoint` reads.
    write_text(folder / "checkpoint", f'model_checkpoint_path: "{checkpoint.prefix.name}"')


def prune(folder: Path, keep: int | None, best_step: int | None) -> None:
    """Delete all checkpoints but the last `keep` and the best."""
    for checkpoint in list_checkpoints(folder)[:-keep] if keep else []:
        if checkpoint.step != best_step:
            # Windows refuses while another process reads it. The index goes last, so that the
            # next call finds what is left.
            with write_errors_explained(folder), suppress(PermissionError):
                for path in reversed(checkpoint.files):
                    path.unlink(missing_ok=True)


def set_aside(checkpoint: Checkpoint) -> None:
    """Rename a damaged checkpoint's files, so that it is no longer listed."""
    with write_errors_explained(checkpoint.folder):
        for path in checkpoint.files:
            path.replace(f"{path}.damaged")


def write_text(path: Path, text: str) -> None:
    """Replace a file of the run folder, so that it is never seen half written."""
    with write_errors_explained(path.parent), replacing(path) as partial:
        partial.write_text(text + "\n", encoding="utf-8")
