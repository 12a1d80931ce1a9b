"""Keeps a worker from waiting for ever for another that never arrives, or dies."""

import os
import socket
import threading
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from typing import Self

from tensorbox import console
from tensorbox.errors import TensorBoxError
from tensorbox.training.cluster.launch import Task
from tensorbox.training.cluster.ports import host_and_port, listen

_GO = b"go"
_MOST_FAILURES = 12  # in a row, of one to three seconds each, before a worker counts as dead


def meet(task: Task, patience: float) -> None:
    """Return once every worker is here. TensorFlow would wait an hour, deaf to Ctrl-C.

    The others report on the chief's port, which is free again before TensorFlow takes it.
    """
    deadline = time.monotonic() + patience
    with listen(task.addresses[task.index], task.everyone) as server:
        missing = (
            _await_workers(server, task, deadline) if task.is_chief else _report(task, deadline)
        )
    if missing is not None:
        raise never_arrived(f"worker {missing} ({task.addresses[missing]})", patience)


def never_arrived(name: str, patience: float) -> TensorBoxError:
    """The error for a task that was awaited in vain for `patience` seconds."""
    return TensorBoxError(
        f"{name} did not arrive within {patience:g} s. Check that all tasks started and can reach "
        "each other, or raise solver.wait_seconds."
    )


def _await_workers(server: socket.socket, task: Task, deadline: float) -> int | None:
    missing, arrived = set(range(1, len(task.addresses))), []
    server.settimeout(0.5)
    with ExitStack() as connections:
        while missing and time.monotonic() < deadline:
            with suppress(OSError, ValueError, KeyError):  # nobody yet, or a stranger
                connection = connections.enter_context(server.accept()[0])
                connection.settimeout(2)
                missing.remove(int(connection.recv(16)))
                arrived.append(connection)
        server.close()
        for connection in [] if missing else arrived:
            with suppress(OSError):
                connection.sendall(_GO)
    return min(missing, default=None)


def _report(task: Task, deadline: float) -> int | None:
    address = host_and_port(task.addresses[0])
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(address, 2) as chief:
            chief.sendall(str(task.index).encode())
            chief.settimeout(max(deadline - time.monotonic(), 1))
            return None if chief.recv(len(_GO)) == _GO else 0
        time.sleep(0.2)
    return 0


class Watchdog:
    """Ends the process if the port of a `watched` task stays closed.

    `tasks` gives each task's address by its name, and `anyone` names one that cannot be told.
    TensorFlow's waits cannot be interrupted, so this exits from its own thread.
    """

    def __init__(self, tasks: Mapping[str, str], watched: Collection[str], anyone: str) -> None:
        self._tasks, self._watched, self._anyone = tasks, watched, anyone
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def explain(self) -> str:
        """What to say when the connection to some worker has failed."""
        who = next((name for name in self._tasks if not self._answers(name)), self._anyone)
        return (
            f"{who} has stopped or cannot be reached. Look at its output for the cause. Then start "
            "all tasks again with --resume and the run folder."
        )

    def _watch(self) -> None:
        failures = 0
        while not self._done.wait(1):
            failures = 0 if all(map(self._answers, self._watched)) else failures + 1
            if failures > _MOST_FAILURES:
                console.error(self.explain())
                os._exit(1)

    def _answers(self, name: str) -> bool:
        try:
            socket.create_connection(host_and_port(self._tasks[name]), timeout=2).close()
        except OSError:
            return False
        return True
