"""One compiled training step: losses, gradients and the update, on every replica."""

from collections.abc import Callable

from tensorbox.errors import TensorBoxError
from tensorbox.feed.queues import Batch
from tensorbox.hypes.settings import StepSettings
from tensorbox.model.layers import BatchNorm, Mode, name_of
from tensorbox.model.network import Network
from tensorbox.model.parts import Outputs, Targets
from tensorbox.model.quantisation import Ranges, Rounding
from tensorbox.system.runtime import tf
from tensorbox.training.cluster.strategy import Cluster
from tensorbox.training.solver.averages import Averages
from tensorbox.training.solver.optimizers import Optimizer

Tensors = dict[str, tf.Tensor]

_TYPES = {"fp32": tf.float32, "fp16": tf.float16, "bf16": tf.bfloat16}
# TensorFlow starts a sum of three or more tensors from whichever buffer is free to reuse. That
# depends on the threads' timing, and changes the rounding. So a step only ever adds in pairs,
# and `cluster.strategy.sums_in_pairs` keeps it so.
_IN_PAIRS = tf.AggregationMethod.EXPERIMENTAL_TREE
_OWN_MESSAGE = 2**19  # numbers in a gradient


def measure(network: Network, outputs: Outputs, targets: Targets, normaliser: tf.Tensor) -> Tensors:
    """The loss, and the figures that the original logged beside it."""
    sums = network.criterion(outputs, targets)
    losses = {name: value / tf.maximum(normaliser, 1) for name, value in sums.items()}
    scores = network.head.scores(outputs.final.logits[:, :, 0])  # of each cell's first output
    background = 1 - tf.reduce_sum(scores, -1, keepdims=True)
    guessed = tf.argmax(tf.concat([background, scores], -1), -1, output_type=tf.int32)
    right = tf.equal(guessed, tf.maximum(targets.confidences[:, :, 0], 0))
    return {
        "loss": sum(losses.values()),
        "confidences_loss": losses["confidence"],
        "regression_loss": losses.get("rezoom_box", losses["box"]),
        "accuracy": tf.reduce_mean(tf.cast(right, tf.float32)),
    }


def step_arguments(step: int, rate: float, loss_scale: float) -> tuple[tf.Tensor, ...]:
    """As tensors, so that one trace serves every step."""
    return tf.constant(step, tf.int64), tf.constant(float(rate)), tf.constant(float(loss_scale))


class Learner:
    """A network with all that training keeps beside it."""

    def __init__(self, settings: StepSettings, cluster: Cluster) -> None:
        self.settings, self.cluster = settings, cluster
        with cluster.strategy.scope():
            self.network = Network(settings.model)
            self.learned = _learned_variables(self.network, settings.freeze_through)
            backbone = {name_of(variable) for variable in self.network.backbone.variables}
            self.optimizer = Optimizer(
                settings.solver, self.learned, backbone, self.network.class_outputs
            )
            self.averages = Averages(settings.solver.average_decay, self.learned)
            self.ranges = Ranges(self.network.convolutions() if settings.solver.quantize else ())
        self.is_quantised = False  # whether steps simulate 8 bits
        self._traced = tf.function(self.step_graph, autograph=False)
        self.graph: tf.Graph | None = None  # of a step, once one has run

        by_batch = any(isinstance(layer, BatchNorm) for layer in self.network.submodules)
        solver = settings.solver
        self._jit = solver.xla and not cluster.is_tpu  # whose strategy compiles the step itself
        if by_batch and cluster.replicas > 1 and (self._jit or solver.accumulate > 1):
            raise TensorBoxError(
                "hypes: this network shares batch statistics among replicas, which solver.xla and "
                "solver.accumulate do not allow. Turn them off, or train on one device."
            )
        if solver.xla and not cluster.holds_weights:
            raise TensorBoxError(
                "hypes: solver.xla cannot compile a step whose weights are on parameter servers. "
                "Turn it off, or list those machines under 'worker' in TF_CONFIG."
            )

    def variables(self) -> dict[str, tf.Variable]:
        """All that a checkpoint holds, by name."""
        slots = self.optimizer.slots | self.averages.slots | self.ranges.slots
        return self.network.named_variables() | slots

    def reach(self, progress: float) -> bool:
        """Get ready for that point of the run. Returns whether earlier checkpoints are now unfit.

        They are once steps first simulate 8 bits, since they lack the ranges for the exports.
        """
        if self.is_quantised or not self.settings.solver.quantises_at(progress):
            return False
        self.is_quantised = True
        self._traced = tf.function(self.step_graph, autograph=False)
        return self.ranges.are_unseen()

    def step(self, batch: Batch, step: int, rate: float, loss_scale: float = 1) -> Tensors:
        """Learn from this worker's `batch`, unless the loss or the gradient is not finite.

        Returns the step's figures, which stay on the device until they are read.
        """
        return self._traced(batch, *step_arguments(step, rate, loss_scale))

    def step_graph(self, batch: Batch, *numbers: tf.Tensor) -> Tensors:
        """Add a step to the graph that is being traced. `numbers` are from `step_arguments`."""
        self.graph = tf.compat.v1.get_default_graph()
        strategy, local = self.cluster.strategy, self.cluster.local_replicas
        parts = _split(batch, local)
        shares = strategy.experimental_distribute_values_from_function(
            lambda context: _part(parts, context.replica_id_in_sync_group % local)
        )
        on_replica = self._compiled_if(self.cluster.replicas == 1, self._replica_step)
        figures = strategy.run(on_replica, (shares, *numbers))
        return strategy.experimental_local_results(figures)[0]

    def _compiled_if(self, wanted: bool, function: Callable) -> Callable:
        """With `solver.xla`, one replica's step is one program.

        Several replicas exchange their gradients between two programs.
        """
        if wanted and self._jit:
            return tf.function(function, jit_compile=True, autograph=False)
        return function

    def _replica_step(
        self, batch: Batch, step: tf.Tensor, rate: tf.Tensor, loss_scale: tf.Tensor
    ) -> Tensors:
        cluster, parts = self.cluster, self.settings.solver.accumulate
        own = self.network.criterion.normaliser(Targets(batch.confidences, batch.boxes))
        # The losses are divided by the whole batch's normaliser. To save a round of messages, it
        # travels with the gradients, except in fp16, where undivided gradients would overflow.
        divides_later = cluster.replicas > 1 and self.settings.solver.precision != "fp16"
        normaliser = tf.ones_like(own) if divides_later else cluster.summed(own)
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        first_pass = (step * cluster.replicas + replica) * parts

        differentiate = self._compiled_if(cluster.replicas > 1, self._summed_gradients)
        figures, gradients = differentiate(batch, first_pass, normaliser, loss_scale)
        figures, gradients, total = _summed_over_replicas((figures, gradients, own), cluster)
        if divides_later:
            divisor = tf.maximum(total, 1)
            figures |= {name: figures[name] / divisor for name in figures if name.endswith("loss")}
            loss_scale *= divisor
        update = self._compiled_if(cluster.replicas > 1, self._update)
        norm = update(gradients, figures["loss"], step, rate, loss_scale)
        passes = cluster.replicas * parts
        means = {name: figures[name] / passes for name in ("accuracy", "logit_size")}
        return figures | means | {"gradient_norm": norm}

    def _summed_gradients(
        self, batch: Batch, first_pass: tf.Tensor, normaliser: tf.Tensor, loss_scale: tf.Tensor
    ) -> tuple[Tensors, Tensors]:
        """Over the `solver.accumulate` parts of `batch`, one at a time so that memory holds one."""
        solver = self.settings.solver
        parts, first = _split(batch, solver.accumulate), tf.constant(0, tf.int64)

        def differentiate(index: tf.Tensor) -> tuple[Tensors, Tensors]:
            seed = tf.stack([tf.constant(solver.rnd_seed, tf.int64), first_pass + index])
            return self._gradients(_part(parts, index), seed, normaliser, loss_scale)

        def add(index: tf.Tensor, total: tuple[Tensors, Tensors]) -> tuple:
            return index + 1, tf.nest.map_structure(tf.add, total, differentiate(index))

        total = differentiate(first)
        if solver.accumulate == 1:
            return total
        return tf.while_loop(
            lambda index, _: index < solver.accumulate,
            add,
            (first + 1, total),
            parallel_iterations=1,
        )[1]

    def _gradients(
        self, batch: Batch, seed: tf.Tensor, normaliser: tf.Tensor, loss_scale: tf.Tensor
    ) -> tuple[Tensors, Tensors]:
        """The figures of one pass, and by name the gradients of its loss times `loss_scale`.

        Any ranges that the pass saw go with the gradients, to be added up in the same way.
        """
        solver = self.settings.solver
        rounding = Rounding(self.ranges) if self.is_quantised else None
        mode = Mode(training=True, dropout_seed=seed, compiled=solver.xla, rounding=rounding)
        outputs = self.network(
            tf.cast(batch.images, _TYPES[solver.precision]), mode, batch.features
        )
        targets = Targets(batch.confidences, batch.boxes)
        figures = measure(self.network, outputs, targets, normaliser)
        figures["logit_size"] = tf.reduce_mean(tf.abs(outputs.first.logits))
        gradients = tf.gradients(
            figures["loss"], list(self.learned.values()), loss_scale, aggregation_method=_IN_PAIRS
        )
        named = zip(self.learned, gradients, strict=True)
        used = {name: gradient for name, gradient in named if gradient is not None}
        used = tf.nest.map_structure(tf.convert_to_tensor, used)
        return figures, used | (rounding.seen if rounding else {})

    def _update(
        self,
        sums: Tensors,
        loss: tf.Tensor,
        step: tf.Tensor,
        rate: tf.Tensor,
        loss_scale: tf.Tensor,
    ) -> tf.Tensor:
        """Unscale, clip and apply the gradients if all is finite. Returns their norm."""
        passes = self.cluster.replicas * self.settings.solver.accumulate
        seen = {name: sums[name] / passes for name in sums if name in self.ranges.slots}
        gradients = {name: sums[name] for name in sums if name not in seen}
        norm = tf.linalg.global_norm(list(gradients.values())) / loss_scale
        limit = self.settings.clip_norm

        def apply() -> None:
            factor = 1 / loss_scale
            if limit > 0:
                factor *= limit / tf.maximum(norm, limit)
            self.optimizer.apply({name: g * factor for name, g in gradients.items()}, rate, step)
            self.ranges.update(seen)

        tf.cond(tf.math.is_finite(loss + norm), apply, lambda: None)
        return norm


def _learned_variables(network: Network, freeze_through: str | None) -> dict[str, tf.Variable]:
    frozen = {name_of(v) for v in getattr(network.semantic_model, "variables", ())}
    if freeze_through:
        last = network.backbone.architecture.end_point(freeze_through, "freeze_through")
        frozen |= {name_of(variable) for variable in network.backbone.variables_through(last.name)}
    variables = network.named_variables().items()
    return {name: each for name, each in variables if each.trainable and name not in frozen}


def _split(batch: Batch, parts: int) -> Batch:
    """Every tensor of `batch` as [parts, samples in a part, ...]."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [parts, -1, *x.shape[1:]]), batch)


def _part(parts: Batch, index: int | tf.Tensor) -> Batch:
    return tf.nest.map_structure(lambda x: x[index], parts)


def _summed_over_replicas(values: tuple, cluster: Cluster) -> tuple:
    """Small tensors share a message, as each costs a round trip. Large ones are spared the copy."""
    if cluster.replicas == 1:
        return values
    tensors = tf.nest.flatten(values)
    sizes = [each.shape.num_elements() for each in tensors]
    small = [n for n, size in enumerate(sizes) if size < _OWN_MESSAGE]
    packed = tf.concat([tf.reshape(tensors[n], [-1]) for n in small], 0)
    pieces = tf.split(cluster.summed(packed), [sizes[n] for n in small])
    shared = dict(zip(small, pieces, strict=True))
    sums = [
        tf.reshape(shared[n], each.shape) if n in shared else cluster.summed(each)
        for n, each in enumerate(tensors)
    ]
    return tf.nest.pack_sequence_as(values, sums)
