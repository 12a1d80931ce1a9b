"""`--profile`: a TensorFlow trace of a few steps, and a table of where their time goes."""

from collections import Counter
from pathlib import Path
from typing import Self

from tensorbox.console import say, warn
from tensorbox.runtime import native_stderr_hidden, tf

_SETTLING_STEPS, _TRACED_STEPS, _ROWS = 3, 10, 15


class Profiler:
    """Does nothing without a folder."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._steps = 0
        self._tracing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self._tracing:
            self._finish()
        elif self._folder and kind is None and self._steps < _SETTLING_STEPS:
            warn(f"nothing was profiled: the trace starts after {_SETTLING_STEPS} steps.")

    def after_step(self) -> None:
        self._steps += 1
        if self._folder and self._steps == _SETTLING_STEPS:
            tf.profiler.experimental.start(str(self._folder))
            self._tracing = True
        elif self._tracing and self._steps == _SETTLING_STEPS + _TRACED_STEPS:
            self._finish()

    def _finish(self) -> None:
        self._tracing = False
        with native_stderr_hidden():
            tf.profiler.experimental.stop()
        trace = max(Path(str(self._folder)).glob("plugins/profile/*/*.xplane.pb"))
        steps = max(self._steps - _SETTLING_STEPS, 1)
        seconds, calls = _time_by_operation(trace)
        say(f"Profile of {steps} steps ({trace}). Operations that overlap each count in full.")
        say(f"  {'operation':<28}{'calls/step':>11}{'ms/step':>9}{'share':>7}")
        for name, spent in seconds.most_common(_ROWS):
            figures = f"{calls[name] / steps:>11.0f}{spent / 1e9 / steps:>9.1f}"
            say(f"  {name:<28}{figures}{spent / seconds.total():>7.0%}")


def _time_by_operation(trace: Path) -> tuple[Counter[str], Counter[str]]:
    """Picoseconds and calls for each type of operation. Their events are named `node:Type`."""
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    picoseconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    for plane in XSpace.FromString(trace.read_bytes()).planes:
        for event in (event for line in plane.lines for event in line.events):
            node, _, kind = plane.event_metadata[event.metadata_id].name.rpartition(":")
            waiting = kind.startswith("Queue")
            if node and ":" not in node and kind.isidentifier() and not waiting:
                picoseconds[kind] += event.duration_ps
                calls[kind] += 1
    return picoseconds, calls
