"""Starting the loop's steps, on this process's devices or on a parameter-server cluster's workers.

Both kinds are context managers. `start` returns a function that waits for the step's figures, and
`lag` is how many steps the loop may leave running while it starts the next.
"""

import itertools
import time
import uuid
from collections.abc import Callable, Mapping
from typing import Self

from tensorbox.feed.producers import choose_producers
from tensorbox.feed.queues import Batch, Feed, shared_queue
from tensorbox.feed.samples import Samples
from tensorbox.hypes.settings import Sampling
from tensorbox.system.runtime import tf
from tensorbox.training.cluster.control import Assignment
from tensorbox.training.cluster.coordinator import Coordinator
from tensorbox.training.signals import StopRequest
from tensorbox.training.step import Learner, step_arguments

Figures = dict[str, float]


class LocalSteps:
    """A step takes the next `step_size` samples, and each worker its own part of those."""

    def __init__(
        self, learner: Learner, samples: Samples, sampling: Sampling, first: int, step_size: int
    ) -> None:
        cluster = learner.cluster
        self._learner, self._share = learner, step_size // cluster.workers
        firsts = itertools.count(first + cluster.index * self._share, step_size)
        numbers = (each + offset for each in firsts for offset in range(self._share))
        producers = sampling.producers or choose_producers(cluster.accelerators, cluster.cores)
        capacity = max(sampling.queue_capacity, 2 * self._share if producers > 1 else 0)
        self._feed = Feed(samples, numbers, capacity, producers)
        # A compiled step runs while the host starts the next. Several workers keep in step.
        self.lag = int(learner.settings.solver.xla and cluster.workers == 1)
        self.waited = 0.0  # seconds, for the latest step's batch

    def __enter__(self) -> Self:
        self._feed.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._feed.__exit__(None, None, None)

    @property
    def queue_fill(self) -> float:
        return self._feed.fill

    def start(self, step: int, rate: float, loss_scale: float) -> Callable[[], Figures]:
        began = time.perf_counter()
        batch = self._feed.take(self._share)
        self.waited = time.perf_counter() - began
        figures = self._learner.step(batch, step, rate, loss_scale)
        return lambda: _floats(figures)


class RemoteSteps:
    """A step takes `step_size` samples from the queue of whichever worker is free to run it."""

    def __init__(
        self,
        learner: Learner,
        coordinator: Coordinator,
        samples: Samples,
        sampling: Sampling,
        first: int,
        step_size: int,
        stop: StopRequest,
    ) -> None:
        self._coordinator, self._stop = coordinator, stop
        name, capacity = f"train_{uuid.uuid4().hex}", max(sampling.queue_capacity, 2 * step_size)
        coordinator.control.assign(Assignment(name, samples, capacity, sampling.producers), first)

        blank = Batch(*samples.blank())

        def on_worker(*arguments: tf.Tensor) -> dict[str, tf.Tensor]:
            queue = shared_queue(name, blank, capacity)
            own = {"queue_fill": tf.cast(queue.size(), tf.float32) / capacity}
            began = tf.timestamp()
            with tf.control_dependencies([began]):
                arrays = queue.dequeue_many(step_size)
            with tf.control_dependencies(arrays):
                own["waited"] = tf.timestamp() - began
            batch = tf.nest.pack_sequence_as(blank, arrays)
            return learner.step_graph(batch, *arguments) | own

        self._learner = learner
        self._traces = {each: tf.function(on_worker, autograph=False) for each in (False, True)}
        self.lag = 2 * coordinator.remote_workers  # so that one is ready whenever a worker is
        self.queue_fill = self.waited = 0.0  # as the latest step found them

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The workers close their queues when they get other orders."""

    def start(self, step: int, rate: float, loss_scale: float) -> Callable[[], Figures]:
        on_worker = self._traces[self._learner.is_quantised]
        arguments = step_arguments(step, rate, loss_scale)
        result = self._coordinator.schedule(on_worker, arguments, self._stop)

        def wait() -> Figures:
            figures = _floats(result())
            self.queue_fill = figures.pop("queue_fill")
            self.waited = figures.pop("waited") / self._coordinator.remote_workers
            return figures

        return wait


def open_steps(
    learner: Learner,
    samples: Samples,
    sampling: Sampling,
    first: int,
    step_size: int,
    stop: StopRequest,
) -> LocalSteps | RemoteSteps:
    """The kind that suits the learner's cluster. `first` is the number of the first sample."""
    if isinstance(learner.cluster, Coordinator):
        return RemoteSteps(learner, learner.cluster, samples, sampling, first, step_size, stop)
    return LocalSteps(learner, samples, sampling, first, step_size)


def _floats(figures: Mapping[str, tf.Tensor]) -> Figures:
    return {name: float(value) for name, value in figures.items()}
