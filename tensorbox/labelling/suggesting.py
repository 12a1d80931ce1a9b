"""Where suggestions come from: a model in a child process, or a file of predictions.

Both give an image's boxes as rows [n, 6]: x1, y1, x2, y2, an index into `classes`, and the score.
"""

import json
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.annotations import Annotation, Dataset
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.errors import TensorBoxError
from tensorbox.labelling import worker
from tensorbox.labelling.listing import id_of
from tensorbox.media.images import Size
from tensorbox.system.files import replacing

_NO_ROWS = np.zeros((0, 6), np.float32)
_USUAL_THRESHOLD = 0.3  # for a file that was cut at none, as `evaluate` writes it


class Saved:
    """The boxes of a file, for the images whose `paths` in the folder are given."""

    def __init__(self, predictions: Dataset, paths: dict[Annotation, Path]) -> None:
        found = {path: _rows_of(each) for each, path in paths.items()}
        lowest = min((rows[:, 5].min(initial=1) for rows in found.values()), default=1)
        self._rows = {path: rows[rows[:, 5] >= worker.LOWEST_SCORE] for path, rows in found.items()}
        self.classes = list(predictions.classes)
        self.threshold = float(lowest) if lowest >= worker.LOWEST_SCORE else _USUAL_THRESHOLD
        self.thresholds = [self.threshold] * len(self.classes)

    def known(self, image: Path) -> np.ndarray:
        return self._rows.get(image, _NO_ROWS)

    def detect(self, image: Path, size: Size | None) -> np.ndarray:
        return self.known(image)

    def close(self) -> None:
        pass


class Running:
    """One loaded model. Threads may share it, and it answers them in turn.

    `model` is a path, or the names to find. Its answers are kept below `cache`, in the place of
    any other model's. Raises TensorBoxError where it cannot be loaded, or its process has ended.
    """

    def __init__(self, model: Path | list[str], cache: Path) -> None:
        self._lock = threading.Lock()
        words = ["load", model] if isinstance(model, Path) else ["find", *model]
        self._process = worker.start(*words, stdout=subprocess.PIPE, stderr=None)
        try:
            greeting = self._answer()
        except BaseException:
            self.close()
            raise
        self.classes, self.threshold = greeting["classes"], greeting["threshold"]
        self.thresholds = greeting["thresholds"]
        self._cache = cache / id_of(json.dumps(greeting))
        for other in set(cache.glob("*")) - {self._cache}:
            shutil.rmtree(other, ignore_errors=True)

    def known(self, image: Path) -> np.ndarray | None:
        """An image's rows, if they are to be had without waiting."""
        try:
            return np.load(self._file(image))
        except (OSError, ValueError, EOFError):
            return None

    def detect(self, image: Path, size: Size | None) -> np.ndarray:
        """An image's rows. `size` is that of its labels, which may ignore its EXIF rotation."""
        if (rows := self.known(image)) is None:
            with self._lock:
                rows = np.array(self._answer([str(image), size])["rows"], np.float32).reshape(-1, 6)
            with (
                suppress(OSError),
                replacing(self._file(image), durable=False) as partial,
                partial.open("wb") as file,
            ):
                np.save(file, rows)
        return rows

    def close(self) -> None:
        self._process.kill()
        with self._lock, suppress(OSError), self._process:
            pass  # leaving a process's block closes its pipes and waits for it

    def _file(self, image: Path) -> Path:
        return self._cache / f"{id_of(f'{image} {image.stat().st_mtime_ns}')}.npy"

    def _answer(self, question: object = None) -> dict[str, Any]:
        questions, answers = self._process.stdin, self._process.stdout
        assert questions and answers
        try:
            if question:
                questions.write(json.dumps(question).encode() + b"\n")
                questions.flush()
            answer = json.loads(answers.readline())
        except (OSError, ValueError):
            raise TensorBoxError(
                "the process that runs the model has ended, perhaps for lack of memory. Start "
                "`tensorbox label` again, or see what `tensorbox predict` says."
            ) from None
        if "error" in answer:
            raise TensorBoxError(answer["error"])
        return answer


Suggester = Saved | Running


def _rows_of(found: Annotation) -> np.ndarray:
    scores = np.ones(len(found.boxes)) if found.scores is None else found.scores.copy()
    scores[scores == NO_SCORE] = 1
    return np.column_stack([found.boxes, found.labels, scores])[~found.ignore]
