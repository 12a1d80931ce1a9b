"""Writing one TensorBoard event file."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

EVENTS_PREFIX = "events.out.tfevents."


class EventFile:
    """A new event file in `folder`. Each event is on disk when its call returns, or OSError rises.

    A TensorBoard that is open forgets what it has read of `first_step` and later steps. This stands
    in for `tf.summary.create_file_writer`, which writes from another thread.
    """

    def __init__(self, folder: Path, suffix: str, first_step: int = 0) -> None:
        path = folder / f"{EVENTS_PREFIX}{int(time.time())}{suffix}"
        self._records = RecordWriter(path.open("wb"))
        self._write(file_version="brain.Event:2")
        for _ in range(2):  # TensorBoard takes the first START that it ever sees for no restart
            self._write(step=first_step, session_log={"status": "START"})

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self._write(step=step, summary={"value": entries})

    def value(self, step: int, tag: str, **content: Any) -> None:
        """Write a `Summary.Value` with the field `image` or `histo`, given as a dictionary."""
        self._write(step=step, summary={"value": [{"tag": tag, **content}]})

    def close(self) -> None:
        with suppress(OSError):  # all was flushed before, or has failed with a message
            self._records.close()

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()
