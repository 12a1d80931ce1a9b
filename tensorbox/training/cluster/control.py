"""How the chief of a parameter-server cluster directs the other tasks.

TensorFlow's servers run what they are sent, but cannot be told what to load or when to exit. So
every task calls the chief twice a second. The calls also show the chief who is still there.
"""

import itertools
import json
import pickle
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

from tensorbox import console
from tensorbox.feed.samples import Samples
from tensorbox.training.cluster.launch import Task
from tensorbox.training.cluster.ports import host_and_port, listen

CALL_SECONDS = 0.5
MOST_SILENCE = 24  # calls' worth, after which a task counts as gone
_NUMBERS_PER_CLAIM = 16


class Assignment(NamedTuple):
    """What the workers are to put into their queues."""

    queue: str  # its name, which is new for each stage of a run
    samples: Samples
    capacity: int
    producers: int | None


class Status(NamedTuple):
    """The chief's answer to a regular call."""

    queue: str | None  # of the current assignment
    exit_status: int | None  # once training is over


class Control:
    """The chief's end, on its port in `TF_CONFIG`. Leaving the context tells the tasks to exit."""

    def __init__(self, task: Task) -> None:
        self.failure: str | None = None  # what a worker has reported
        self._task, self._status = task, Status(None, None)
        self._assignment = b""  # pickled once, for all workers
        self._claims: Iterator[int] = iter(())
        self._silence: dict[str, int] = {}  # of each task that is there, in calls missed
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        answer = self._answer

        class Call(socketserver.StreamRequestHandler):
            timeout = 30

            def handle(self) -> None:
                with suppress(OSError, ValueError, TypeError):  # a task that died, or a stranger
                    request = json.loads(self.rfile.readline(2**16))
                    self.wfile.write(answer(**request))

        listening = listen(self._task.addresses[0], self._task.everyone)
        self._server = socketserver.ThreadingTCPServer(("", 0), Call, bind_and_activate=False)
        self._server.socket.close()
        self._server.socket, self._server.daemon_threads = listening, True
        threading.Thread(target=self._server.serve_forever, name="control", daemon=True).start()
        threading.Thread(target=self._count_silence, name="silence", daemon=True).start()
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        failed = kind is not None and not issubclass(kind, KeyboardInterrupt)
        self._status = Status(None, int(failed))
        deadline = time.monotonic() + 6 * CALL_SECONDS
        while self._silence and time.monotonic() < deadline:
            time.sleep(0.05)
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def assign(self, assignment: Assignment, first_sample: int) -> None:
        """Have the workers fill a queue each, with the samples from `first_sample` on."""
        self._assignment = pickle.dumps(assignment)
        self._claims = itertools.count(first_sample, _NUMBERS_PER_CLAIM)
        self._status = Status(assignment.queue, None)

    def absent(self, job: str) -> list[str]:
        """The names of the tasks of `job`, `worker` or `ps`, that are not calling."""
        return [name for name in self._task.names(job) if name not in self._silence]

    def _answer(self, caller: str, wants: str, failure: str | None = None) -> bytes:
        self.failure = self.failure or failure
        if wants == "assignment":
            return self._assignment
        if wants == "numbers":
            first = next(self._claims)
            return pickle.dumps(range(first, first + _NUMBERS_PER_CLAIM))
        status = self._status
        if status.exit_status is not None:
            self._silence.pop(caller, None)
        else:
            if caller not in self._silence and status.queue:
                console.say(f"Started again: {caller}.")
            self._silence[caller] = 0
        return pickle.dumps(status)

    def _count_silence(self) -> None:
        """Counted and not timed, so that a machine that was suspended does not lose everyone."""
        while not self._closed.wait(CALL_SECONDS):
            for name, missed in list(self._silence.items()):
                self._silence[name] = missed + 1
                if missed >= MOST_SILENCE:
                    self._silence.pop(name, None)
                    if name in self._task.names("worker"):
                        console.warn(f"{name} has stopped. To have it rejoin, start it again.")


def call_chief(task: Task, wants: str, failure: str | None = None) -> Any:
    """Ask for the `status`, the `assignment` or the next sample `numbers`. Raises OSError."""
    request = {"caller": task.name, "wants": wants, "failure": failure}
    with socket.create_connection(host_and_port(task.addresses[0]), timeout=5) as connection:
        connection.settimeout(60 if wants == "assignment" else 5)
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile("rb") as answer:
            try:
                return pickle.load(answer)
            except (EOFError, pickle.UnpicklingError) as error:
                raise ConnectionError("the answer was cut short") from error
