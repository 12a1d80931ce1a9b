"""The classic losses: softmax cross-entropy and box distances, over Hungarian matches."""

from tensorbox.hypes.settings import LossSettings
from tensorbox.model.geometry import iou_and_giou
from tensorbox.model.matching import match
from tensorbox.model.parts import Outputs, Targets
from tensorbox.system.runtime import tf

_NEAR_CENTRE = 0.2  # of the target's size
_LARGEST_SQUARED_ERROR = 100.0


class Criterion:
    """The classic recipe's `parts.Criterion`. Its losses are averaged over the cells."""

    def __init__(self, settings: LossSettings) -> None:
        self.confidence_weight, self.box_weight = settings.confidence_weight, settings.box_weight
        self.least_iou, self.fixed_shapes = settings.hungarian_iou, settings.fixed_shapes
        self.label_rule, self.reregress = settings.rezoom_change_loss, settings.reregress

    def __call__(self, outputs: Outputs, targets: Targets) -> dict[str, tf.Tensor]:
        return self.losses(
            outputs, match(outputs.first.boxes, targets, self.cost, self.fixed_shapes)
        )

    def normaliser(self, targets: Targets) -> tf.Tensor:
        return tf.cast(tf.size(targets.confidences[..., 0]), tf.float32)

    def cost(self, boxes: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
        """Overlap counts first, then an early step, then distance."""
        apart = tf.cast(_iou(boxes, truth) < self.least_iou, tf.float32)
        steps = tf.range(boxes.shape[1], dtype=tf.float32)[:, None]
        return 100 * apart + steps + tf.reduce_sum(tf.abs(boxes - truth), axis=-1) / 2000

    def losses(self, outputs: Outputs, matched: Targets) -> dict[str, tf.Tensor]:
        """The weighted sums by name, given targets whose slot k belongs to output k."""
        first, second = outputs.first, outputs.rezoomed
        found = tf.cast(matched.confidences > 0, tf.float32)[..., None]
        losses = {
            "confidence": self.confidence_weight * _entropy(first.logits, matched.confidences),
            "box": self.box_weight * tf.reduce_sum(found * tf.abs(matched.boxes - first.boxes)),
        }
        if second:
            entropy = _entropy(second.logits, self.rezoom_labels(first.boxes, matched))
            losses["rezoom_confidence"] = 0.1 * self.confidence_weight * entropy
        if second and self.reregress:
            error = tf.minimum(tf.square(matched.boxes - second.boxes), _LARGEST_SQUARED_ERROR)
            losses["rezoom_box"] = 0.03 * self.box_weight * tf.reduce_sum(found * error)
        return losses

    def rezoom_labels(self, boxes: tf.Tensor, matched: Targets) -> tf.Tensor:
        """The matched classes, with background where the first stage's box is too far off."""
        if self.label_rule == "center":
            offset = (matched.boxes - boxes)[..., :2] / tf.maximum(matched.boxes[..., 2:], 1)
            near = tf.reduce_sum(tf.square(offset), axis=-1) < _NEAR_CENTRE**2
        elif self.label_rule == "iou":
            near = _iou(boxes, matched.boxes) > 0.5
        else:
            return matched.confidences
        return tf.where(near, matched.confidences, tf.minimum(matched.confidences, 0))


def _entropy(logits: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """Summed cross-entropy. An ignored slot's -1 has a one-hot row of zeros, and adds nothing."""
    return -tf.reduce_sum(tf.one_hot(classes, logits.shape[-1]) * tf.nn.log_softmax(logits))


def _iou(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """With sizes raised to one pixel, since nothing keeps a predicted size positive."""
    least = [float("-inf"), float("-inf"), 1.0, 1.0]
    return iou_and_giou(tf.maximum(first, least), tf.maximum(second, least))[0]
