"""Turning a detector's results into annotations, and writing them as `predictions.json`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from tensorbox.annotations import Annotation, tensorbox_json_writer
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detections import Detections
from tensorbox.system.files import flush_to_disk


def as_annotation(found: Detections, path: Path, frame: int | None = None) -> Annotation:
    """The boxes of an image or a video's frame, rounded to 0.01 pixels and scores of six digits."""
    boxes, scores = found.boxes.astype(float).round(2), found.scores.astype(float).round(6)
    return Annotation(path, boxes, found.labels, np.zeros(len(found), bool), scores, frame=frame)


@contextmanager
def predictions_writer(
    file: Path, classes: Sequence[str], growing: bool = False
) -> Iterator[Callable[..., None]]:
    """Yield `write(source, frame, found, **keys)`, which adds an image or a frame.

    `source` is a path, or a string that names a stream. `frame` is None for an image, and `keys`
    are added to the entry. `file` appears, complete, when the block ends; if the block raises, an
    earlier file stays. A `growing` file is instead written in place, and is whole after each entry.
    """

    def write(source: Path | str, frame: int | None, found: Detections, **keys: object) -> None:
        name = {"image_path": source} if isinstance(source, str) else {}
        add(as_annotation(found, Path(source).absolute(), frame), **name, **keys)

    with tensorbox_json_writer(file, classes, growing) as add:
        yield write


@contextmanager
def never_lost(
    path: Path, has_results: Callable[[], bool], report: Callable[[TensorBoxError], None]
) -> Iterator[Path]:
    """Yield a hidden file, which replaces `path` however the block ends, if it has any results.

    If `path` cannot be replaced, as on Windows while Excel has it open, it gets another name.
    """
    hidden = path.with_name(f".{path.name}")
    try:
        yield hidden
    finally:
        try:
            if has_results():
                flush_to_disk(hidden)
                hidden.replace(path)
        except OSError as error:
            names = (path.with_stem(f"{path.stem}_{number}") for number in count(2))
            other = hidden.rename(next(name for name in names if not name.exists()))
            cause = f"{path} cannot be replaced ({error.strerror})"
            report(TensorBoxError(f"{cause}, so the new one is {other.name}. Close it next time."))
        hidden.unlink(missing_ok=True)
