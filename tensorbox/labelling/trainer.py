"""Runs `tensorbox train` in a child process, and follows its progress."""

import json
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorbox.console import count
from tensorbox.errors import TensorBoxError
from tensorbox.labelling import worker

_ENOUGH_STEPS = 200
_ENOUGH_TEST_IMAGES = 10


class Training:
    """One run of `train` on a store's confirmed images. `flags` are more of that command's."""

    def __init__(self, store: Path, logdir: Path, flags: Sequence[object]) -> None:
        self._logdir, self._started, self._stopped = logdir, time.monotonic(), False
        self._earlier = set(logdir.glob("*"))
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`wait` closes it)
        words = ["train", "--train_boxes", store, "--logdir", logdir, *flags]
        self._process = worker.start(*words, stdout=self._log, stderr=subprocess.STDOUT)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def step(self) -> int | None:
        """The last that was logged."""
        run = self._run_folder()
        return max(_figures(run), default=None) if run else None

    def stop(self) -> None:
        self._stopped = True
        self._process.kill()

    def wait(self) -> Path | None:
        """The finished run's folder, or None if it was stopped. Raises with the cause if it failed.

        The folder of a run that did not finish is deleted.
        """
        self._process.wait()
        with self._process, self._log:
            self._log.seek(0)
            output = self._log.read().decode(errors="replace").strip()
        run = self._run_folder()
        if self._process.returncode == 0 and run:
            return run
        if run:
            shutil.rmtree(run, ignore_errors=True)
        if self._stopped:
            return None
        if error := re.search(r"^Error: (.*?)(?: Then go on with:.*)?$", output, re.MULTILINE):
            raise TensorBoxError(error[1])
        last_line = output.rpartition("\n")[2]
        raise TensorBoxError(
            f"its process ended with status {self._process.returncode}. {last_line}"
        )

    def _run_folder(self) -> Path | None:
        return max(set(self._logdir.glob("*")) - self._earlier, default=None)


def verdict(run: Path) -> str:
    """A finished run's score, or why it has none worth showing."""
    figures = _figures(run)
    with suppress(OSError, ValueError, KeyError):
        if (steps := max(figures)) < _ENOUGH_STEPS:
            return f"The run was too short to learn much: {count(steps, 'step')}. Train for longer."
        best = json.loads((run / "best.json").read_bytes())
        images = count(best["images"], "test image")
        if best["images"] < _ENOUGH_TEST_IMAGES:
            return f"A score from {images} would mean nothing, so judge it by the corrections."
        return f"AP50 {figures[best['step']]['test/AP50']:.2f} on {images}."
    return ""


def _figures(run: Path) -> dict[int, dict[str, Any]]:
    """What the run has logged, by step."""
    figures: dict[int, dict[str, Any]] = {}
    with suppress(OSError, ValueError):  # the last line may be half written
        for line in map(json.loads, (run / "metrics.jsonl").read_bytes().splitlines()):
            figures.setdefault(line["step"], {}).update(line)
    return figures
