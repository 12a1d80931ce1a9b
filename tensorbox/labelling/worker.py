"""The labelling server's child processes, which are the only ones to import TensorFlow.

    python -m tensorbox.labelling.worker train FLAGS...   runs `tensorbox train`
    python -m tensorbox.labelling.worker load WEIGHTS     answers a line of JSON for each it reads
    python -m tensorbox.labelling.worker find NAMES...    the same with the ready-made detector

All end when their standard input closes, so none outlives a server that was killed.
"""

import json
import os
import runpy
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensorbox import __version__
from tensorbox.errors import TensorBoxError

LOWEST_SCORE = 0.02  # that counts in a review, unless the model's threshold is near it


def start(*words: object, stdout: IO[bytes] | int, stderr: int | None) -> subprocess.Popen:
    """Start a worker. It gets no Ctrl-C from the terminal, because the server ends it."""
    command = [sys.executable, "-m", __name__, *map(str, words)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, start_new_session=True
    )


def _train() -> None:
    """Run `python -m tensorbox` with this process's arguments."""

    def exit_with_the_server() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=exit_with_the_server, daemon=True).start()
    runpy.run_module("tensorbox", run_name="__main__")


def _detect(way: str, *model: str) -> int:
    from tensorbox.inference.detector import Detector, read_for

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not be taken for an answer

    def answer(**values: Any) -> None:
        print(json.dumps(values), file=answers, flush=True)

    try:
        detector = Detector.load(model[0]) if way == "load" else Detector.find(*model)
    except TensorBoxError as error:
        answer(error=str(error))
        return 1
    thresholds = [float(detector.thresholds[name]) for name in detector.classes]
    answer(
        classes=detector.classes,
        threshold=float(detector.threshold),
        thresholds=thresholds,
        identity=[__version__, *model, way == "load" and _changed_at(Path(model[0]))],
    )
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115 (loading may speak)
    for line in sys.stdin:
        path, size = json.loads(line)
        try:
            image = read_for(detector, Path(path), size) if size else path
            found = detector(image, min_conf=min(LOWEST_SCORE, min(thresholds) / 2))
            answer(rows=np.column_stack([found.boxes, found.labels, found.scores]).tolist())
        except TensorBoxError:  # the page says what is wrong with an image when it opens it
            answer(rows=[])
    return 0


def _changed_at(weights: Path) -> int:
    """A checkpoint's prefix is no file, so its folder stands for it."""
    return (weights if weights.exists() else weights.parent).stat().st_mtime_ns


if __name__ == "__main__":
    if sys.argv[1] == "train":
        _train()
    else:
        sys.exit(_detect(*sys.argv[1:]))
