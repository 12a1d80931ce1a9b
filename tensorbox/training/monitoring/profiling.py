"""`--profile`: a TensorFlow trace of a few steps, and a table of where their time goes."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from tensorbox.console import say, warn
from tensorbox.system.plain_paths import plain_for_writing
from tensorbox.system.runtime import native_stderr_hidden, tf
from tensorbox.training.step import Learner

_SETTLING_STEPS, _TRACED_STEPS, _ROWS = 3, 10, 15


class Profiler:
    """Traces a few steps into `folder` and prints their profile. Does nothing without a folder."""

    def __init__(self, folder: Path | None, learner: Learner) -> None:
        self._folder, self._learner = folder, learner
        self._step_seconds: list[float] = []
        self._tracing = ExitStack()  # closing it ends a trace that is under way, and reports it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._tracing.close()
        if self._folder and kind is None and len(self._step_seconds) < _SETTLING_STEPS:
            warn(f"nothing was profiled: the trace starts after {_SETTLING_STEPS} steps.")

    def after_step(self, seconds: float) -> None:
        """Note how long a step took, and start or end the trace when its turn has come."""
        if self._folder is None or len(self._step_seconds) == _SETTLING_STEPS + _TRACED_STEPS:
            return
        self._step_seconds.append(seconds)
        if len(self._step_seconds) == _SETTLING_STEPS:
            self._tracing.enter_context(self._traced(self._folder))
        elif len(self._step_seconds) == _SETTLING_STEPS + _TRACED_STEPS:
            self._tracing.close()

    @contextmanager
    def _traced(self, folder: Path) -> Iterator[None]:
        with plain_for_writing(folder) as traces:
            tf.profiler.experimental.start(str(traces))
            yield
            with native_stderr_hidden():
                tf.profiler.experimental.stop()
        self._report(max(folder.glob("plugins/profile/*/*.xplane.pb")))

    def _report(self, trace: Path) -> None:
        steps = max(len(self._step_seconds) - _SETTLING_STEPS, 1)
        seconds, calls = _time_by_operation(trace)
        say(f"Profile of {steps} steps ({trace}). Operations that overlap each count in full.")
        say(f"  {'operation':<28}{'calls/step':>11}{'ms/step':>9}{'share':>7}")
        for name, spent in seconds.most_common(_ROWS):
            figures = f"{calls[name] / steps:>11.0f}{spent / 1e9 / steps:>9.1f}"
            say(f"  {name:<28}{figures}{spent / seconds.total():>7.0%}")

        solver, step = self._learner.settings.solver, statistics.median(self._step_seconds)
        if not solver.xla:  # which hides its operations from the graph
            rate = solver.accumulate * _arithmetic(self._learner.graph) / step
            best = _matrix_product_rate() * self._learner.cluster.local_replicas
            say(
                f"A step takes {1000 * step:.0f} ms at {rate / 1e9:.1f} GFLOP/s: {rate / best:.0%} "
                f"of the {best / 1e9:.0f} that a large matrix product reaches here."
            )


def _arithmetic(graph: tf.Graph) -> float:
    """Multiplications and additions in the convolutions and matrix products of known size."""
    total = 0.0
    for operation in graph.get_operations():
        shapes = [tensor.shape for tensor in (*operation.inputs, *operation.outputs)]
        if not all(shape.is_fully_defined() for shape in shapes):
            continue
        match operation.type, shapes:
            case "MatMul", _:  # of [m, k] and [k, n], giving [m, n]
                total += 2 * math.sqrt(math.prod(shape.num_elements() for shape in shapes))
            case (
                ("Conv2D", [_, filters, maps])
                | ("Conv2DBackpropInput", [_, filters, maps, _])
                | ("Conv2DBackpropFilter", [_, _, maps, filters])
            ):
                total += 2 * maps.num_elements() * math.prod(filters[:3])
    return total


def _matrix_product_rate(side: int = 2048) -> float:
    matrix, seconds = tf.ones([side, side]), []
    for _ in range(5):
        start = time.perf_counter()
        float((matrix @ matrix)[0, 0])  # waits for a GPU too
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / statistics.median(seconds)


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
