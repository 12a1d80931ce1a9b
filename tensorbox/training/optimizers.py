"""RMS, Adam and SGD on TensorFlow's fused kernels, and the moving average of the weights.

The arithmetic and the slots' names are TensorFlow 1's, so that the original's checkpoints go on
exactly where they stopped. Keras's RMSprop, for one, starts its accumulator at 0 and not at 1.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tensorbox.hypes.settings import Solver
from tensorbox.runs.tensors import AVERAGE
from tensorbox.runtime import tf

_SLOTS = {"RMS": {"RMSProp": 1, "RMSProp_1": 0}, "Adam": {"Adam": 0, "Adam_1": 0}, "SGD": {}}
_RMS_DECAY, _ADAM_BETA1, _ADAM_BETA2 = 0.9, 0.9, 0.999


class Optimizer:
    def __init__(self, solver: Solver, variables: Mapping[str, tf.Variable]) -> None:
        self._solver, self._variables = solver, variables
        self._starts = _SLOTS[solver.opt] or ({"Momentum": 0} if solver.momentum else {})
        self.slots = {
            f"{name}/{slot}": tf.Variable(tf.fill(variable.shape, float(start)), trainable=False)
            for name, variable in variables.items()
            for slot, start in self._starts.items()
        }

    def apply(
        self, gradients: Mapping[str, tf.Tensor], rates: Mapping[str, tf.Tensor], step: tf.Tensor
    ) -> None:
        """Update this replica's copy of each variable. `step` counts from 0."""
        solver, ops = self._solver, tf.raw_ops
        momentum = solver.momentum or 0.0
        beta1 = _ADAM_BETA1 if solver.momentum is None else momentum
        power1, power2 = (beta ** tf.cast(step + 1, tf.float32) for beta in (beta1, _ADAM_BETA2))
        for name, gradient in gradients.items():
            variable, rate = self._variables[name], rates[name]
            slots = [self.slots[f"{name}/{slot}"].handle for slot in self._starts]
            if solver.weight_decay and variable.shape.rank > 1:
                decay = rate * solver.weight_decay
                ops.ResourceApplyGradientDescent(var=variable.handle, alpha=decay, delta=variable)
            if solver.larc:
                gradient *= self._larc_factor(variable, gradient, rate)
            common = {"var": variable.handle, "lr": rate, "grad": gradient}
            if solver.opt == "Adam":
                ops.ResourceApplyAdam(
                    **common, m=slots[0], v=slots[1], beta1=beta1, beta2=_ADAM_BETA2,
                    beta1_power=power1, beta2_power=power2, epsilon=solver.epsilon,
                )  # fmt: skip
            elif solver.opt == "RMS":
                ops.ResourceApplyRMSProp(
                    **common, ms=slots[0], mom=slots[1], rho=_RMS_DECAY, momentum=momentum,
                    epsilon=solver.epsilon,
                )  # fmt: skip
            elif slots:
                ops.ResourceApplyMomentum(**common, accum=slots[0], momentum=momentum)
            else:
                ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=gradient)

    def _larc_factor(self, weights: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        """Layer-wise adaptive rate control: a step in proportion to the weights that it moves."""
        size, slope = tf.norm(weights), tf.norm(gradient)
        local_rate = tf.math.divide_no_nan(self._solver.larc_trust * size, slope)
        factor = tf.minimum(local_rate / rate, 1) if self._solver.larc == "clip" else local_rate
        return tf.where(local_rate > 0, factor, 1)  # weights that start at zero have to leave it


class Averages:
    """A moving average of each variable that learns. It is steadier than the weights themselves."""

    EVERY = 4  # steps between updates; more often only costs time

    def __init__(self, decay: float, variables: Mapping[str, tf.Variable]) -> None:
        self._decay = decay
        self._variables = dict(variables) if decay else {}
        self.slots = {
            name + AVERAGE: tf.Variable(tf.zeros(variable.shape), trainable=False)
            for name, variable in self._variables.items()
        }
        self._blend = tf.function(self._blend_in, autograph=False)

    def restart(self) -> None:
        for name, variable in self._variables.items():
            self.slots[name + AVERAGE].assign(variable.read_value())

    def update(self, step: int) -> None:
        """Call it every `EVERY` steps. The average is short at first, and so forgets its start."""
        self._blend(tf.constant(1 - min(self._decay, step / (step + 10)) ** self.EVERY))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the averages in the weights' place for a while."""
        weights = {name: variable.read_value() for name, variable in self._variables.items()}
        for name, variable in self._variables.items():
            variable.assign(self.slots[name + AVERAGE])
        try:
            yield
        finally:
            for name, variable in self._variables.items():
                variable.assign(weights[name])

    def _blend_in(self, share: tf.Tensor) -> None:
        for name, variable in self._variables.items():
            average = self.slots[name + AVERAGE]
            average.assign_add(share * (variable - average))
