"""Ctrl-C and SIGTERM: the first asks the loop to save and stop, the second exits at once."""

import os
import signal
import threading
from typing import Any, Self


class Interrupted(KeyboardInterrupt):
    """Training was stopped by a signal, and has been saved."""

    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


class StopRequest:
    """A context in which `number` is the first signal that came, or 0."""

    def __init__(self) -> None:
        self.number = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        if self.number and number == signal.SIGINT:
            os._exit(128 + number)
        self.number = number
