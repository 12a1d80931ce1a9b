"""Boxes and class logits from the decoder's states, and rezoom's second look at them."""

from tensorbox.hypes.groups import NetworkSettings
from tensorbox.model.geometry import sample_boxes
from tensorbox.model.layers import Dense, Mode, Scope, dimensions
from tensorbox.model.parts import CellPredictions, Features
from tensorbox.system.runtime import tf

_BACKGROUND_LOGIT = -4.0  # nearly all outputs are background, so that is where they start
_LATER_LOGIT = -3.0  # without it, a young LSTM repeats its first box with the same confidence
_LARGEST_LOG_SIZE = 5.0


class Head(tf.Module):
    """Shared by all steps and grids. A box is an offset in cells, and a log size over the prior."""

    def __init__(self, scope: Scope, settings: NetworkSettings) -> None:
        inputs, width = settings.later_feat_channels, settings.lstm_size
        self.prior_in_cells = [side / settings.region_size for side in settings.box_prior]
        self.from_state = Dense(scope / "from_state", width, width)
        self.from_cell = Dense(scope / "from_cell", inputs, width, gain=0.3)
        self.boxes = Dense(scope / "boxes", width, 4, gain=0.05)
        self.logits = Dense(
            scope / "logits", width, settings.num_classes - 1, 0.05, _BACKGROUND_LOGIT
        )

    def __call__(self, hidden: tf.Tensor, features: Features, mode: Mode) -> CellPredictions:
        x = tf.nn.relu(self.from_state(hidden) + tf.expand_dims(self.from_cell(features.cells), 2))
        offset, log_size = tf.split(tf.cast(self.boxes(x), tf.float32), 2, axis=-1)
        in_cells = tf.concat([offset, _bounded_exp(log_size) * self.prior_in_cells], axis=-1)
        strides = tf.reshape(features.strides, [-1, 1, 1])
        head_start = [[0.0]] + [[_LATER_LOGIT]] * (hidden.shape[2] - 1)  # [rnn_len, 1]
        return CellPredictions(in_cells * strides, tf.cast(self.logits(x), tf.float32) + head_start)

    def scores(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits)


class Rezoom(tf.Module):
    """Corrects the most confident outputs of each image. The other outputs pass unchanged."""

    def __init__(self, scope: Scope, settings: NetworkSettings) -> None:
        self.across, self.down = settings.rezoom_w_coords, settings.rezoom_h_coords
        samples = len(self.across) * len(self.down) * settings.early_feat_channels
        width = 2 * settings.lstm_size
        self.hidden = Dense(scope / "hidden", settings.lstm_size + samples, width, gain=0.7)
        self.boxes = Dense(scope / "boxes", width, 4, gain=0.01) if settings.reregress else None
        self.logits = Dense(scope / "logits", width, settings.num_classes - 1, gain=0.01)

    def __call__(
        self, first: CellPredictions, hidden: tf.Tensor, features: Features, mode: Mode
    ) -> CellPredictions:
        batch, cells, rnn_len, _ = dimensions(hidden)
        confidence = tf.reshape(tf.reduce_max(first.logits, -1), [batch, cells * rnn_len])
        count = tf.minimum(cells * rnn_len, tf.maximum(cells // 4, 32))
        chosen = tf.math.top_k(confidence, count).indices  # [batch, count]
        rows = chosen + tf.range(batch)[:, None] * (cells * rnn_len)

        def take(grid: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.reshape(grid, [-1, grid.shape[-1]]), rows)

        def put(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
            size = [batch * cells * rnn_len, like.shape[-1]]
            return tf.reshape(tf.scatter_nd(rows[..., None], values, size), dimensions(like))

        offset, size = tf.split(tf.stop_gradient(take(first.boxes)), 2, axis=-1)
        placed = tf.concat([offset + tf.gather(features.centres, chosen // rnn_len), size], -1)
        stride = features.attention_stride
        samples = sample_boxes(features.attention, stride, placed, self.across, self.down)
        x = tf.nn.relu(self.hidden(tf.concat([take(hidden), samples], axis=-1)))

        logits = first.logits + put(tf.cast(self.logits(x), tf.float32), like=first.logits)
        if self.boxes is None:
            return CellPredictions(first.boxes, logits)
        shift, growth = tf.split(0.25 * tf.cast(self.boxes(x), tf.float32), 2, axis=-1)
        change = tf.concat([shift * size, (_bounded_exp(growth) - 1) * size], axis=-1)
        return CellPredictions(first.boxes + put(change, like=first.boxes), logits)


def _bounded_exp(x: tf.Tensor) -> tf.Tensor:
    # Not `tf.minimum`, whose input LiteRT's quantiser rounds to 8 bits even when told not to.
    return tf.exp(x - tf.nn.relu(x - _LARGEST_LOG_SIZE))
