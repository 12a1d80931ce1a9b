"""RMS, Adam, SGD and Muon, on TensorFlow's fused kernels.

The arithmetic and the slots' names are TensorFlow 1's, so that the original's checkpoints go on
exactly where they stopped. Keras's RMSprop, for one, starts its accumulator at 0 and not at 1.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from tensorbox.hypes.sections import Solver
from tensorbox.system.runtime import tf

_SLOTS = {  # for each rule, its slots' names and starting values
    "RMS": {"RMSProp": 1, "RMSProp_1": 0},
    "Adam": {"Adam": 0, "Adam_1": 0},
    "SGD": {},
    "Momentum": {"Momentum": 0},
    "Muon": {"Muon": 0},
}
_RMS_DECAY, _BETA1, _BETA2 = 0.9, 0.9, 0.999
_NARROWEST_MUON = 16  # the box layers are narrower, and each of their columns has its own scale


class Optimizer:
    """Updates `variables` by the rule that `solver.opt` names.

    `backbone` names those that learn at `solver.backbone_rate`, and `class_outputs` those that
    have a column for each class.
    """

    def __init__(
        self,
        solver: Solver,
        variables: Mapping[str, tf.Variable],
        backbone: Collection[str] = (),
        class_outputs: Collection[str] = (),
    ) -> None:
        self._not_for_muon = {*backbone, *class_outputs}
        self._solver, self._variables, self._backbone = solver, variables, backbone
        self.slots = {
            f"{name}/{slot}": tf.Variable(tf.fill(variable.shape, float(start)), trainable=False)
            for name, variable in variables.items()
            for slot, start in _SLOTS[self._rule(name)].items()
        }

    def apply(self, gradients: Mapping[str, tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> None:
        """Update this replica's copy of each variable. `step` counts from 0."""
        solver, ops = self._solver, tf.raw_ops
        momentum = solver.momentum or 0.0
        beta1 = _BETA1 if solver.momentum is None else momentum
        power1, power2 = (beta ** tf.cast(step + 1, tf.float32) for beta in (beta1, _BETA2))
        backbone_rate = rate * solver.backbone_rate
        for name, grad in gradients.items():
            variable, rule = self._variables[name], self._rule(name)
            var, lr = variable.handle, backbone_rate if name in self._backbone else rate
            slots = [self.slots[f"{name}/{slot}"] for slot in _SLOTS[rule]]
            if solver.weight_decay and variable.shape.rank > 1:
                decay = lr * solver.weight_decay
                ops.ResourceApplyGradientDescent(var=var, alpha=decay, delta=variable)
            if solver.larc:
                grad *= self._larc_factor(variable, grad, lr)
            match rule:
                case "RMS":
                    ops.ResourceApplyRMSProp(
                        var=var, ms=slots[0].handle, mom=slots[1].handle, lr=lr, grad=grad,
                        rho=_RMS_DECAY, momentum=momentum, epsilon=solver.epsilon,
                    )  # fmt: skip
                case "Adam":
                    ops.ResourceApplyAdam(
                        var=var, m=slots[0].handle, v=slots[1].handle, lr=lr, grad=grad,
                        beta1=beta1, beta2=_BETA2, beta1_power=power1, beta2_power=power2,
                        epsilon=solver.epsilon,
                    )  # fmt: skip
                case "Momentum":
                    ops.ResourceApplyMomentum(
                        var=var, accum=slots[0].handle, lr=lr, grad=grad, momentum=momentum
                    )
                case "SGD":
                    ops.ResourceApplyGradientDescent(var=var, alpha=lr, delta=grad)
                case "Muon":
                    velocity = beta1 * slots[0] + grad
                    ops.AssignVariableOp(resource=slots[0].handle, value=velocity)
                    direction = orthogonalised(grad + beta1 * velocity)
                    ops.ResourceApplyGradientDescent(var=var, alpha=lr, delta=direction)

    def _rule(self, name: str) -> str:
        """Muon is for hidden matrices. Adam takes the vectors, the output layers, and the
        backbone, whose large filters Muon would slow down."""
        opt, (*inputs, outputs) = self._solver.opt, self._variables[name].shape
        narrow = min(math.prod(inputs), outputs) < _NARROWEST_MUON
        if opt == "Muon" and (narrow or name in self._not_for_muon):
            return "Adam"
        return "Momentum" if opt == "SGD" and self._solver.momentum else opt

    def _larc_factor(self, weights: tf.Variable, gradient: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        """Layer-wise adaptive rate control: a step in proportion to the weights that it moves."""
        size, slope = tf.norm(weights), tf.norm(gradient)
        local_rate = tf.math.divide_no_nan(self._solver.larc_trust * size, slope)
        factor = tf.minimum(local_rate / rate, 1) if self._solver.larc == "clip" else local_rate
        return tf.where(local_rate > 0, factor, 1)  # weights that start at zero have to leave it


def orthogonalised(update: tf.Tensor) -> tf.Tensor:
    """The same singular vectors, with equal singular values that give entries an RMS of about 1.

    Muon (Jordan and others, 2024) steps equally far in every direction that the gradient has. Five
    Newton-Schulz iterations bring the singular values within a third of 1, which is near enough.
    """
    matrix = tf.reshape(update, [-1, update.shape[-1]])
    tall = matrix.shape[0] >= matrix.shape[1]
    matrix = tf.math.l2_normalize(matrix, epsilon=1e-24)
    identity = tf.constant(3.4445 * np.eye(min(matrix.shape)), tf.float32)
    for _ in range(5):
        gram = tf.matmul(matrix, matrix, transpose_a=tall, transpose_b=not tall)
        factor = identity - 4.7750 * gram + 2.0315 * (gram @ gram)
        matrix = matrix @ factor if tall else factor @ matrix
    return tf.reshape(matrix, update.shape) * math.sqrt(max(matrix.shape))
