"""Boxes and class logits from the decoder's states, and rezoom's second look at them.

Every step of the decoder has matrices of its own, and none has a bias. The fixed factors are part
of what a checkpoint's weights mean.
"""

from tensorbox.hypes.groups import NetworkSettings
from tensorbox.model.geometry import sample_boxes
from tensorbox.model.layers import Mode, Scope, dimensions, project, uniform
from tensorbox.model.parts import CellPredictions, Features
from tensorbox.system.runtime import tf

START = uniform(0.1)  # of every matrix after the backbone

_REZOOM_WIDTH = 128
_STATES, _SAMPLES, _REZOOM_STATES = range(3)  # the places with dropout, each with its own mask


class PerStep(tf.Module):
    """`x[:, :, k] · <name><k>` for each step k."""

    def __init__(self, scope: Scope, name: str, steps: int, inputs: int, outputs: int) -> None:
        self.matrices = [
            scope.variable(f"{name}{k}", [inputs, outputs], START) for k in range(steps)
        ]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        steps = zip(tf.unstack(x, len(self.matrices), axis=2), self.matrices, strict=True)
        return tf.stack([project(step, matrix) for step, matrix in steps], axis=2)


class Head(tf.Module):
    """Cell boxes and softmax logits, from separate matrices for each of the decoder's steps."""

    def __init__(self, scope: Scope, settings: NetworkSettings) -> None:
        self.boxes = PerStep(scope, "box_ip", settings.rnn_len, settings.lstm_size, 4)
        self.logits = PerStep(
            scope, "conf_ip", settings.rnn_len, settings.lstm_size, settings.num_classes
        )

    def __call__(self, hidden: tf.Tensor, features: Features, mode: Mode) -> CellPredictions:
        x = _dropout(hidden, mode, _STATES)
        return CellPredictions(
            50 * tf.cast(self.boxes(x), tf.float32), tf.cast(self.logits(x), tf.float32)
        )

    def scores(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits)[..., 1:]


class Rezoom(tf.Module):
    """Its logits replace the first stage's, and its corrections are added to the boxes."""

    def __init__(self, scope: Scope, settings: NetworkSettings) -> None:
        self.across, self.down = settings.rezoom_w_coords, settings.rezoom_h_coords
        self.logit_scale = settings.rezoom_conf_scale
        steps = settings.rnn_len
        inputs = (
            settings.lstm_size + len(self.across) * len(self.down) * settings.early_feat_channels
        )
        self.hidden = PerStep(scope, "delta_ip1", steps, inputs, _REZOOM_WIDTH)
        self.logits = PerStep(scope, "delta_ip2", steps, _REZOOM_WIDTH, settings.num_classes)
        self.boxes = None
        if settings.reregress:
            self.boxes = PerStep(scope, "delta_ip_boxes", steps, _REZOOM_WIDTH, 4)

    def __call__(
        self, first: CellPredictions, hidden: tf.Tensor, features: Features, mode: Mode
    ) -> CellPredictions:
        samples = _dropout(self.samples(first.boxes, features), mode, _SAMPLES)
        x = tf.nn.relu(self.hidden(tf.concat([hidden, samples * 0.001], axis=3)))
        x = _dropout(x, mode, _REZOOM_STATES)
        logits = self.logit_scale * tf.cast(self.logits(x), tf.float32)
        if self.boxes is None:
            return CellPredictions(first.boxes, logits)
        return CellPredictions(first.boxes + 5 * tf.cast(self.boxes(x), tf.float32), logits)

    def samples(self, boxes: tf.Tensor, features: Features) -> tf.Tensor:
        """The attention map inside each cell box, [batch, cells, rnn_len, samples * channels]."""
        batch, cells, rnn_len, _ = dimensions(boxes)
        placed = boxes + tf.expand_dims(tf.pad(features.centres, [[0, 0], [0, 2]]), 1)
        placed = tf.reshape(placed, [batch, cells * rnn_len, 4])
        stride = features.attention_stride
        samples = sample_boxes(features.attention, stride, placed, self.across, self.down)
        return tf.reshape(samples, [batch, cells, rnn_len, samples.shape[-1]])


def _dropout(x: tf.Tensor, mode: Mode, place: int) -> tf.Tensor:
    if mode.dropout_seed is None:
        return x
    seed = tf.random.fold_in(mode.dropout_seed, tf.constant(place, tf.int64))
    return tf.nn.experimental.stateless_dropout(x, 0.5, seed)
