"""The devices and workers that train together, as one `tf.distribute` strategy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorbox.console import count
from tensorbox.errors import TensorBoxError
from tensorbox.system.hardware import cores
from tensorbox.system.runtime import tf
from tensorbox.training.cluster.launch import Task

CONNECTION_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.UnavailableError,
    tf.errors.UnknownError,
)
_ALONE = Task()


class Cluster:
    """By default, one device."""

    holds_weights = True  # and not parameter servers, on which XLA cannot reach them

    def __init__(self, strategy: tf.distribute.Strategy | None = None, task: Task = _ALONE) -> None:
        self.strategy = strategy or tf.distribute.get_strategy()
        self.is_chief, self.index = task.is_chief, task.index
        self.workers = max(len(task.addresses), 1)
        self.replicas = self.strategy.num_replicas_in_sync
        self.local_replicas = self.replicas // self.workers
        self._largest = tf.function(self._gather_largest, autograph=False)
        self._options = tf.distribute.experimental.CommunicationOptions()
        self.cores = task.cores
        self.is_tpu = isinstance(self.strategy, tf.distribute.TPUStrategy)

    @property
    def accelerators(self) -> int:
        """How many GPUs or TPU cores each worker has to feed."""
        return self.local_replicas if self.is_tpu or tf.config.get_visible_devices("GPU") else 0

    def prefer_nccl(self, possible: bool) -> None:
        """Send gradients by NCCL if that is `possible` for every worker. All must call this.

        Unlike `MirroredStrategy`, the strategy for several workers never chooses NCCL by itself.
        """
        if not self.largest(not possible)[0]:
            nccl = tf.distribute.experimental.CommunicationImplementation.NCCL
            self._options = tf.distribute.experimental.CommunicationOptions(implementation=nccl)

    def summed(self, tensor: tf.Tensor) -> tf.Tensor:
        """Inside a replica's step, the sum of `tensor` over all replicas."""
        if self.replicas == 1:
            return tensor
        return tf.distribute.get_replica_context().all_reduce("SUM", tensor, self._options)

    def describe(self) -> str:
        if self.is_tpu:
            return f"Devices: TPU ({count(self.replicas, 'core')})."
        gpus = tf.config.get_visible_devices("GPU")[: self.local_replicas]
        names = [tf.config.experimental.get_device_details(gpu).get("device_name") for gpu in gpus]
        devices = ", ".join(f"{gpu.name[17:]} ({n})" for gpu, n in zip(gpus, names, strict=True))
        devices = devices or f"CPU ({count(cores(), 'core')})"
        if self.local_replicas > 1:
            devices += f", as {self.local_replicas} replicas"
        return f"Devices: {devices}" + (
            f", with {self.workers} workers." if self.workers > 1 else "."
        )

    def largest(self, *values: float) -> list[float]:
        """The largest of each value over all workers. They must all call this at the same point."""
        if self.workers == 1:
            return list(values)
        return self._largest(tf.constant(list(map(float, values)), tf.float64)).numpy().tolist()

    def copy_from_chief(self, variables: Sequence[tf.Variable]) -> None:
        """Give every worker's `variables` the chief's values. All must call this."""
        if self.workers == 1:
            return

        def on_replica(own: tf.Tensor) -> tf.Tensor:
            replica = tf.distribute.get_replica_context()
            return replica.all_reduce(
                "SUM", tf.where(replica.replica_id_in_sync_group == 0, own, 0.0)
            )

        packed = tf.concat([tf.reshape(tf.cast(each, tf.float32), [-1]) for each in variables], 0)
        exchange = tf.function(lambda own: self.strategy.run(on_replica, (own,)), autograph=False)
        chiefs = self.strategy.experimental_local_results(exchange(packed))[0]
        pieces = tf.split(chiefs, [each.shape.num_elements() for each in variables])
        for variable, piece in zip(variables, pieces, strict=True):
            variable.assign(tf.cast(tf.reshape(piece, variable.shape), variable.dtype))

    def require_same(self, facts: dict[str, int]) -> None:
        most = self.largest(*facts.values(), *(-value for value in facts.values()))
        for name, high, low in zip(facts, most, most[len(facts) :], strict=False):
            if high != -low:
                raise TensorBoxError(
                    f"the workers differ in {name} ({-low:.0f} and {high:.0f}). Give each the same "
                    "command, the same data and, to resume, a view of the same run folder."
                )

    def _gather_largest(self, values: tf.Tensor) -> tf.Tensor:
        def on_replica() -> tf.Tensor:
            return tf.reduce_max(tf.distribute.get_replica_context().all_gather(values[None], 0), 0)

        return self.strategy.experimental_local_results(self.strategy.run(on_replica))[0]


@contextmanager
def sums_in_pairs() -> Iterator[None]:
    """Keep the graph optimizer from merging a chain of additions into one sum of varying order."""
    key, optimizer = "arithmetic_optimization", tf.config.optimizer
    before = optimizer.get_experimental_options().get(key)
    optimizer.set_experimental_options({key: False})
    try:
        yield
    finally:
        optimizer.set_experimental_options({key: before})
