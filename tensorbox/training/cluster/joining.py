"""Setting up this process's devices, and meeting the other tasks if there are any."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorbox.console import count, warn
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Solver
from tensorbox.system.runtime import native_stderr_hidden, tf
from tensorbox.training.cluster.coordinator import coordinating
from tensorbox.training.cluster.launch import Task
from tensorbox.training.cluster.ports import bypass_proxy, confine
from tensorbox.training.cluster.strategy import CONNECTION_ERRORS, Cluster, sums_in_pairs
from tensorbox.training.cluster.tpu import tpu_strategy
from tensorbox.training.cluster.watchdog import Watchdog, meet


@contextmanager
def joined(
    task: Task, solver: Solver, tpu: str | None = None, replicas: int = 1
) -> Iterator[Cluster]:
    """The cluster that `task` trains in. A process on its own can ask for several `replicas`."""
    claim_gpus(task, solver)
    with sums_in_pairs():
        if tpu:
            yield Cluster(tpu_strategy(tpu, solver.wait_seconds))
        elif task.servers:
            with coordinating(task, solver) as coordinator:
                yield coordinator
        elif task.addresses:
            with _with_workers(task, solver) as cluster:
                yield cluster
        else:
            devices = _devices(replicas, every="," in str(solver.gpu))
            yield Cluster(tf.distribute.MirroredStrategy(devices) if devices[1:] else None)


def _devices(replicas: int, every: bool) -> list[tf.config.LogicalDevice]:
    """A GPU for each replica, or else equal parts of the CPU. One process needs no open port."""
    gpus = tf.config.get_visible_devices("GPU")
    if replicas > len(gpus) > 0:
        warn(f"--workers is {replicas}, but TensorFlow finds only {count(len(gpus), 'GPU')}.")
    elif replicas > 1 and not gpus:
        parts = [tf.config.LogicalDeviceConfiguration()] * replicas
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    return tf.config.list_logical_devices("GPU" if gpus else "CPU")[: None if every else replicas]


@contextmanager
def _with_workers(task: Task, solver: Solver) -> Iterator[Cluster]:
    bypass_proxy(task.addresses)
    meet(task, solver.wait_seconds)
    strategy = _multi_worker_strategy(task)
    confine(task.addresses[task.index], task.everyone)
    workers = {f"worker {n} ({address})": address for n, address in enumerate(task.addresses)}
    chief, *others = workers
    with Watchdog(workers, others if task.is_chief else [chief], "a worker") as watchdog:
        try:
            cluster = Cluster(strategy, task)
            # NCCL is for Linux, and refuses two workers on one GPU.
            gpus = tf.config.list_physical_devices("GPU")
            cluster.prefer_nccl(sys.platform == "linux" and len(gpus) >= len(task.neighbours))
            yield cluster
        except CONNECTION_ERRORS as error:
            raise TensorBoxError(watchdog.explain()) from error


def _multi_worker_strategy(task: Task) -> tf.distribute.Strategy:
    os.environ["TF_CONFIG"] = task.tf_config
    try:
        tf.config.threading.set_intra_op_parallelism_threads(task.cores)
        with native_stderr_hidden():
            return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise TensorBoxError(
            "several workers need a process in which TensorFlow has not run yet. "
            "Start them with `tensorbox train`."
        ) from error
    except tf.errors.OpError as error:
        raise TensorBoxError(
            f"worker {task.index} could not join the others at {task.addresses[task.index]}. "
            "Check that the port is free, and that each task is started once."
        ) from error
    finally:
        del os.environ["TF_CONFIG"]


def claim_gpus(task: Task, solver: Solver) -> None:
    """Hide the GPUs that belong to the other workers on this machine."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus and str(solver.gpu) not in ("", "-1"):
        warn(
            f"--gpu is {solver.gpu}, but TensorFlow finds no GPU. On Linux, it needs NVIDIA's "
            'driver and: pip install "tensorflow[and-cuda]"'
        )
    if gpus and task.addresses and ("," not in str(solver.gpu) or len(task.neighbours) > 1):
        with suppress(RuntimeError):  # TensorFlow is already running, which is reported later
            tf.config.set_visible_devices(
                gpus[task.neighbours.index(task.index) % len(gpus)], "GPU"
            )
