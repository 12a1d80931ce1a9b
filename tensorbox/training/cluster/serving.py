"""A worker or `ps` task of a parameter-server cluster, which runs what its chief sends."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext, suppress
from typing import Any

from tensorbox import console
from tensorbox.errors import TensorBoxError
from tensorbox.feed.producers import blocks_of_samples, choose_producers
from tensorbox.feed.queues import shared_queue
from tensorbox.hypes.sections import Solver
from tensorbox.system.runtime import native_stderr_hidden, tf
from tensorbox.training.cluster.control import CALL_SECONDS, MOST_SILENCE, Status, call_chief
from tensorbox.training.cluster.joining import claim_gpus
from tensorbox.training.cluster.launch import Task
from tensorbox.training.cluster.ports import bypass_proxy, confine
from tensorbox.training.cluster.watchdog import never_arrived
from tensorbox.training.signals import StopRequest


def serve(task: Task, solver: Solver) -> None:
    """Return when training has ended. The chief gets `solver.wait_seconds` to appear."""
    claim_gpus(task, solver)
    server, stop = _start_server(task), StopRequest()
    console.say(f"This is {task.name}. The chief prints the progress.")
    status = _first_status(task, solver.wait_seconds)
    feed, missed = _WorkerFeed(task, server, None), 0
    # A signal simply ends a worker. A `ps` stays until the chief has saved what it holds.
    with stop if task.is_server else nullcontext():
        while status.exit_status is None and missed <= MOST_SILENCE:
            if status.queue != feed.name and not task.is_server:
                feed.close()
                feed = _WorkerFeed(task, server, status.queue)
            time.sleep(CALL_SECONDS)
            failure = f"{task.name} was told to stop." if stop.number else None
            try:
                status, missed = call_chief(task, "status", failure), 0
            except OSError:
                missed += 1
    feed.close()
    if status.exit_status != 0:
        raise TensorBoxError(
            f"the chief ({task.addresses[0]}) has failed or cannot be reached. Look at its output "
            "for the cause. Then start all tasks again with --resume and the run folder."
        )


def _start_server(task: Task) -> tf.distribute.Server:
    bypass_proxy(task.everyone)
    job, index = ("ps", task.index) if task.is_server else ("worker", task.index - 1)
    own = (task.servers if task.is_server else task.addresses)[task.index]
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=task.cores)
    # A call from the chief blocks one of these threads until others have run its operations.
    config.inter_op_parallelism_threads = max(task.cores, len(task.addresses) + 2)
    if task.is_server:
        config.device_count["GPU"] = 0
    elif gpus := tf.config.get_visible_devices("GPU"):
        config.gpu_options.visible_device_list = gpus[0].name.rpartition(":")[2]
    try:
        with native_stderr_hidden():  # the chief tells it of the other tasks when it connects
            server = tf.distribute.Server({job: {index: own}}, job, index, "grpc", config)
    except tf.errors.OpError as error:
        raise TensorBoxError(
            f"{task.name} cannot listen at its port. Choose a free one, and start each task once."
        ) from error
    confine(own, task.everyone)
    return server


def _first_status(task: Task, patience: float) -> Status:
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(OSError):
            return call_chief(task, "status")
        time.sleep(CALL_SECONDS)
    raise never_arrived(f"the chief ({task.addresses[0]})", patience)


class _WorkerFeed:
    """A thread that keeps the queue `name` full, inside this worker's `server`. None: no thread."""

    def __init__(self, task: Task, server: tf.distribute.Server, name: str | None) -> None:
        self.name, self._task, self._target = name, task, server.target
        self._close_queue: Callable[[], object] = lambda: None
        if name:
            threading.Thread(target=self._fill, name="train feed", daemon=True).start()

    def close(self) -> None:
        self._close_queue()

    def _fill(self) -> None:
        name, samples, capacity, producers = self._ask("assignment")
        gpus = len(tf.config.get_visible_devices("GPU"))
        producers = producers or choose_producers(gpus, self._task.cores)
        # Only a session can reach a server's resources from the server's own process.
        with tf.Graph().as_default() as graph:
            queue = shared_queue(name, samples.blank(), capacity)
            kinds = zip(queue.dtypes, queue.shapes, strict=True)
            arrays = [tf.compat.v1.placeholder(dtype, [None, *shape]) for dtype, shape in kinds]
            enqueue, close = queue.enqueue_many(arrays), queue.close(cancel_pending_enqueues=True)
        session = tf.compat.v1.Session(self._target, graph)
        self._close_queue = lambda: session.run(close)
        try:
            with closing(blocks_of_samples(samples, self._numbers(), producers)) as blocks:
                queued = 0
                for block in blocks:
                    session.run(enqueue, dict(zip(arrays, tf.nest.flatten(block), strict=True)))
                    if queued <= capacity < (queued := queued + len(block.image)):
                        console.say("This worker is taking steps.")
        except tf.errors.CancelledError:
            return
        except Exception as error:  # or the chief would wait for this worker's step for ever
            self._ask("status", failure=f"{self._task.name}: {error}")

    def _numbers(self) -> Iterator[int]:
        """The chief hands out each number once, so a fast worker takes more of an epoch."""
        while True:
            yield from self._ask("numbers")

    def _ask(self, wants: str, failure: str | None = None) -> Any:
        while True:  # `serve` ends the process if the chief stays away
            with suppress(OSError):
                return call_chief(self._task, wants, failure)
            time.sleep(CALL_SECONDS)
