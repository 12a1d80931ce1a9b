"""Ctrl-C and SIGTERM, which both raise `KeyboardInterrupt` so that a command can save its work."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

_SECONDS_TO_SAVE = 30


class Terminated(KeyboardInterrupt):
    """The process was sent SIGTERM, as by `kill`, `timeout` or `docker stop`."""


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Within the block, SIGTERM raises `Terminated`."""
    last = -math.inf

    def interrupt(number: int, _: FrameType | None) -> None:
        nonlocal last
        # `timeout` sends it twice, and the second must not cut the saving short. A later one
        # counts, because Python discards an exception that is raised in a finalizer.
        if time.monotonic() - last > _SECONDS_TO_SAVE:
            last = time.monotonic()
            raise Terminated

    with _handling([signal.SIGTERM], interrupt):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block ends, so that it leaves no file half written.

    A second Ctrl-C is not put off.
    """
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    with _handling([signal.SIGINT, signal.SIGTERM], note):
        yield
    if received:
        signal.raise_signal(received[0])


@contextmanager
def _handling(
    numbers: Sequence[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)
