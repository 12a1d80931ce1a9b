"""The moving average of the weights, which validation and prediction use."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tensorbox.runs.tensors import AVERAGE
from tensorbox.system.runtime import tf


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
        """Set each average to its variable's present value."""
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
