"""The chief of a parameter-server cluster, which holds no weights and sends out the steps."""

import atexit
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress

from tensorbox.console import count
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Solver
from tensorbox.system.runtime import native_stderr_hidden, tf
from tensorbox.training.cluster.background import in_background
from tensorbox.training.cluster.control import CALL_SECONDS, Control
from tensorbox.training.cluster.launch import Task
from tensorbox.training.cluster.ports import bypass_proxy, confine, free_port
from tensorbox.training.cluster.strategy import CONNECTION_ERRORS, Cluster
from tensorbox.training.cluster.watchdog import Watchdog, never_arrived
from tensorbox.training.signals import Interrupted, StopRequest

_PARTING_SECONDS = 3  # after a signal, for steps whose workers may have had the signal too


class Coordinator(Cluster):
    """To the loop this is one worker with one replica: each step is one worker's own batch."""

    holds_weights = False

    def __init__(self, task: Task, control: Control, patience: float) -> None:
        # `control` has the chief's own port, so its TensorFlow server takes another.
        own = f"{task.addresses[0].rpartition(':')[0]}:{free_port()}"
        jobs = {"chief": [own], "worker": task.addresses[1:], "ps": task.servers}
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec(jobs), task_type="chief", task_id=0, rpc_layer="grpc"
        )
        with native_stderr_hidden():
            super().__init__(tf.distribute.ParameterServerStrategy(resolver))
        confine(own, task.everyone)
        self.control, self.remote_workers = control, len(task.addresses) - 1
        self._scheduler = tf.distribute.coordinator.ClusterCoordinator(self.strategy)
        self._servers, self._patience = len(task.servers), patience

    @property
    def accelerators(self) -> int:
        return int(any("/job:worker" in gpu.name for gpu in tf.config.list_logical_devices("GPU")))

    def describe(self) -> str:
        workers = count(self.remote_workers, "GPU worker" if self.accelerators else "CPU worker")
        return f"Devices: {workers}, with {count(self._servers, 'parameter server')}."

    def schedule(
        self, function: Callable, arguments: Sequence[tf.Tensor], stop: StopRequest
    ) -> Callable[[], dict]:
        """Give a `tf.function` to the next free worker. Call the result to wait for its outputs.

        If that worker dies, another one runs the function.
        """
        outputs = in_background(self._scheduler.schedule(function, arguments).fetch)

        def result() -> dict:
            began = all_seen = time.monotonic()
            while wait([outputs], CALL_SECONDS).not_done or self.control.failure:
                now = time.monotonic()
                if stop.number and (now > began + _PARTING_SECONDS or self.control.failure):
                    raise Interrupted(stop.number)
                if self.control.failure:
                    raise TensorBoxError(self.control.failure)
                # TensorFlow takes a worker back only once all of them are running again.
                if not (absent := self.control.absent("worker")):
                    all_seen = now
                elif now > all_seen + self._patience:
                    raise TensorBoxError(
                        f"{absent[0]} has stopped, and no step has been done for "
                        f"{self._patience:g} s. Look at its output for the cause."
                    )
            try:
                return outputs.result()
            except tf.errors.UnavailableError as error:
                if "/job:ps" in error.message or "/job:worker" not in error.message:
                    raise
            return self.schedule(function, arguments, stop)()  # its outputs died with the worker

        return result


@contextmanager
def coordinating(task: Task, solver: Solver) -> Iterator[Coordinator]:
    """Wait for the other tasks and connect to them. They exit when the context is left."""
    bypass_proxy(task.everyone)
    os.environ.setdefault("GRPC_FAIL_FAST", "use_caller")  # so that a dead worker is noticed
    if tf.get_logger().level == logging.ERROR:  # it would repeat a worker's failure
        tf.get_logger().setLevel(logging.CRITICAL)
    with _exiting_without_goodbyes(), Control(task) as control:
        deadline = time.monotonic() + solver.wait_seconds
        while missing := control.absent("ps") + control.absent("worker"):
            if time.monotonic() > deadline:
                raise never_arrived(missing[0], solver.wait_seconds)
            time.sleep(0.1)
        servers = dict(zip(task.names("ps"), task.servers, strict=True))
        with Watchdog(servers, servers, "a parameter server") as watchdog:
            try:
                yield Coordinator(task, control, solver.wait_seconds)
            except (*CONNECTION_ERRORS, tf.errors.InvalidArgumentError) as error:
                raise TensorBoxError(watchdog.explain()) from error


@contextmanager
def _exiting_without_goodbyes() -> Iterator[None]:
    """When Python exits, skip TensorFlow's teardown, which waits for tasks that have gone."""

    def leave(status: int) -> None:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status or int(hasattr(sys, "last_value")))  # set by an uncaught exception

    try:
        yield
    except BaseException as error:
        atexit.register(leave, error.exit_status if isinstance(error, Interrupted) else 1)
        raise
    atexit.register(leave, 0)
