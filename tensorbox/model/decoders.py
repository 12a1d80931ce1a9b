"""From each cell's features to one hidden state for each box that the cell can emit."""

from tensorbox.model.layers import Initializer, Scope, constant, dimensions, project
from tensorbox.system.runtime import tf


class OverFeat(tf.Module):
    """One box a cell, through one matrix."""

    def __init__(self, scope: Scope, inputs: int, width: int, start: Initializer) -> None:
        self.matrix = (scope / "Overfeat").variable("ip", [inputs, width], start)

    def __call__(self, cells: tf.Tensor) -> tf.Tensor:
        return tf.expand_dims(project(cells, self.matrix), 2)  # [batch, cells, 1, width]


class LSTM(tf.Module):
    """`rnn_len` boxes a cell. Every step sees the same features, and remembers what it found."""

    def __init__(
        self, scope: Scope, inputs: int, width: int, layers: int, rnn_len: int, start: Initializer
    ) -> None:
        self.width, self.rnn_len = width, rnn_len
        self.kernels, self.biases = [], []
        for layer in range(layers):
            stacked = f"multi_rnn_cell/cell_{layer}/" if layers > 1 else ""
            cell = scope / f"RNN/{stacked}basic_lstm_cell"
            rows = (width if layer else inputs) + width  # the input's rows, then the recurrent ones
            self.kernels.append(cell.variable("kernel", [rows, 4 * width], start))
            self.biases.append(cell.variable("bias", [4 * width], constant(0)))

    def __call__(self, cells: tf.Tensor) -> tf.Tensor:
        batch, count, channels = dimensions(cells)
        x = tf.reshape(cells, [-1, channels])  # one row a cell, and then one a step and cell
        for layer, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            forward, recurrent = tf.split(tf.cast(kernel, x.dtype), [-1, self.width])
            drive = tf.nn.bias_add(x @ forward, tf.cast(bias, x.dtype))
            drives = tf.split(drive, self.rnn_len) if layer else [drive] * self.rnn_len
            x = tf.concat(_unroll(drives, recurrent), axis=0)
        steps = tf.reshape(x, [self.rnn_len, batch, count, self.width])
        return tf.transpose(steps, [1, 2, 0, 3])  # [batch, cells, rnn_len, width]


def _unroll(drives: list[tf.Tensor], recurrent: tf.Tensor) -> list[tf.Tensor]:
    """The output at each step. The state starts at zero, so the first step has less to do."""
    outputs: list[tf.Tensor] = []
    memory = None
    for drive in drives:
        gates = drive + outputs[-1] @ recurrent if outputs else drive
        i, g, f, o = tf.split(gates, 4, axis=1)
        written = tf.sigmoid(i) * tf.tanh(g)
        memory = written if memory is None else memory * tf.sigmoid(f) + written
        outputs.append(tf.tanh(memory) * tf.sigmoid(o))
    return outputs
