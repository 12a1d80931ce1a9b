"""One compiled training step: losses, gradients and the update."""

from tensorbox.feed.queues import Batch
from tensorbox.hypes import Hypes
from tensorbox.model.layers import Mode, name_of
from tensorbox.model.network import Network
from tensorbox.model.parts import Outputs, Targets
from tensorbox.runtime import tf
from tensorbox.training.optimizers import Averages, Optimizer

Figures = dict[str, tf.Tensor]


def measure(network: Network, outputs: Outputs, targets: Targets, normaliser: tf.Tensor) -> Figures:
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


class Learner:
    """A network with all that training keeps beside it."""

    def __init__(self, hypes: Hypes) -> None:
        self.hypes, self.network = hypes, Network(hypes)
        backbone, frozen = self.network.backbone, set()
        if hypes.freeze_through:
            last = backbone.architecture.end_point(hypes.freeze_through, "freeze_through")
            frozen = {name_of(variable) for variable in backbone.variables_through(last.name)}
        self._in_backbone = {name_of(variable) for variable in backbone.variables}
        self.learned = {
            name: variable
            for name, variable in self.network.named_variables().items()
            if variable.trainable and name not in frozen
        }
        self.optimizer = Optimizer(hypes.solver, self.learned)
        self.averages = Averages(hypes.solver.average_decay, self.learned)
        self.compiled = tf.function(self._step, autograph=False)

    def variables(self) -> dict[str, tf.Variable]:
        """All that a checkpoint holds, by name."""
        return self.network.named_variables() | self.optimizer.slots | self.averages.slots

    def step(self, batch: Batch, step: int, rate: float) -> dict[str, float]:
        """Learn from `batch`, unless its loss or its gradient is not finite."""
        figures = self.compiled(batch, tf.constant(step, tf.int64), tf.constant(rate, tf.float32))
        return {name: float(value) for name, value in figures.items()}

    def _step(self, batch: Batch, step: tf.Tensor, rate: tf.Tensor) -> Figures:
        normaliser = self.network.criterion.normaliser(Targets(batch.confidences, batch.boxes))
        figures, gradients = self._accumulated(batch, step, normaliser)
        norm = tf.linalg.global_norm(list(gradients.values()))

        def update() -> None:
            clipped = gradients
            if self.hypes.clip_norm > 0:
                factor = self.hypes.clip_norm / tf.maximum(norm, self.hypes.clip_norm)
                clipped = {name: gradient * factor for name, gradient in gradients.items()}
            backbone_rate = rate * self.hypes.solver.backbone_rate
            rates = {name: backbone_rate if name in self._in_backbone else rate for name in clipped}
            self.optimizer.apply(clipped, rates, step)

        tf.cond(tf.math.is_finite(figures["loss"] + norm), update, lambda: None)
        return figures | {"gradient_norm": norm}

    def _accumulated(
        self, batch: Batch, step: tf.Tensor, normaliser: tf.Tensor
    ) -> tuple[Figures, Figures]:
        """Sum over the parts of `batch`, one at a time, so that memory holds only one."""
        parts = self.hypes.solver.accumulate
        if parts == 1:
            return self._gradients(batch, step, normaliser)
        stacked = [tf.reshape(tensor, [parts, -1, *tensor.shape[1:]]) for tensor in batch]

        def part(index: tf.Tensor) -> tuple[Figures, Figures]:
            own = Batch(*(tensor[index] for tensor in stacked))
            return self._gradients(own, step * parts + index, normaliser)

        def add(index: tf.Tensor, total: tuple) -> tuple:
            return index + 1, tf.nest.map_structure(tf.add, total, part(index))

        first = tf.constant(0, tf.int64)
        _, (figures, gradients) = tf.while_loop(
            lambda index, _: index < parts, add, (first + 1, part(first)), parallel_iterations=1
        )
        return figures | {"accuracy": figures["accuracy"] / parts}, gradients

    def _gradients(
        self, batch: Batch, number: tf.Tensor, normaliser: tf.Tensor
    ) -> tuple[Figures, Figures]:
        seed = tf.stack([tf.constant(self.hypes.solver.rnd_seed, tf.int64), number])
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.learned)
            outputs = self.network(tf.cast(batch.images, tf.float32), Mode(True, seed))
            targets = Targets(batch.confidences, batch.boxes)
            figures = measure(self.network, outputs, targets, normaliser)
        gradients = tape.gradient(figures["loss"], self.learned)
        return figures, {
            name: tf.convert_to_tensor(gradient)
            for name, gradient in gradients.items()
            if gradient is not None
        }
