"""Ends a worker that would otherwise wait for ever for another one."""

import os
import socket
import sys
import threading
import time
from typing import Self

from tensorbox.training.launch import Task

_SILENCE_SECONDS = 15  # a port that has been closed or unreachable this long is dead


class Watchdog:
    """The chief watches every worker's port, and the others watch the chief's.

    A collective operation cannot be interrupted, so this exits the process from its own thread.
    """

    def __init__(self, task: Task, arrival_seconds: float) -> None:
        self._task, self._arrival_seconds = task, arrival_seconds
        self._watched = range(1, len(task.addresses)) if task.is_chief else range(1)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self.cure = "Start all workers again."

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def lost(self) -> str:
        """The message for a connection that has failed."""
        silent = (n for n in range(len(self._task.addresses)) if not self._answers(n))
        return self._message(next(silent, None), "has stopped or cannot be reached")

    def _watch(self) -> None:
        start, last_heard = time.monotonic(), dict[int, float]()
        while not self._done.wait(1):
            for worker in self._watched:
                if self._answers(worker):
                    last_heard[worker] = time.monotonic()
                elif worker in last_heard:
                    if time.monotonic() - last_heard[worker] > _SILENCE_SECONDS:
                        self._exit(self._message(worker, "has stopped or cannot be reached"))
                elif time.monotonic() - start > self._arrival_seconds:
                    late = f"did not arrive within {self._arrival_seconds:g} s (solver.worker_wait)"
                    self._exit(self._message(worker, late))

    def _answers(self, worker: int) -> bool:
        host, _, port = self._task.addresses[worker].rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
        except OSError:
            return False
        return True

    def _message(self, worker: int | None, what: str) -> str:
        who = "a worker" if worker is None else f"worker {worker} ({self._task.addresses[worker]})"
        return f"{who} {what}. Look at its output for the cause. {self.cure}"

    def _exit(self, message: str) -> None:
        print(f"Error: {message}", file=sys.stderr, flush=True)
        os._exit(1)
