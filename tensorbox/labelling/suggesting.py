"""Gets a model's boxes from a child process, and remembers them."""

import json
import math
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.errors import TensorBoxError
from tensorbox.labelling import worker
from tensorbox.media.images import Size


class Suggester:
    """One loaded model. Threads may share it, and it answers them in turn.

    Raises TensorBoxError where the model cannot be loaded, or its process has ended.
    """

    def __init__(self, weights: Path) -> None:
        self._weights = weights
        self._lock = threading.Lock()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = worker.start("detect", weights, **pipes)
        self.found: dict[Path, np.ndarray] = {}
        try:
            greeting = self._answer()
        except BaseException:
            self.close()
            raise
        self.classes: list[str] = greeting["classes"]
        # In the slider's steps, so that the page and the server count the same boxes.
        self.threshold = min(max(math.floor(100 * greeting["threshold"]), 1), 95) / 100

    def detect(self, image: Path, size: Size | None) -> np.ndarray:
        """The boxes [n, 6] of an image: x1, y1, x2, y2, an index into `classes`, and the score.

        `size` is given only where the image's labels ignore its EXIF rotation.
        """
        if image not in self.found:
            with self._lock:
                if image not in self.found:
                    rows = self._answer([str(image), size])["rows"]
                    self.found[image] = np.array(rows, np.float32).reshape(-1, 6)
        return self.found[image]

    def close(self) -> None:
        self._process.kill()
        with self._lock, suppress(OSError), self._process:
            pass  # leaving a process's block closes its pipes and waits for it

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
                f"{self._weights}: the process that runs this model has ended, perhaps for lack "
                "of memory. Start `tensorbox label` again, or see what `tensorbox predict` says."
            ) from None
        if "error" in answer:
            raise TensorBoxError(answer["error"])
        return answer
