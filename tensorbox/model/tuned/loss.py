"""The tuned losses: an IoU-aware focal loss and generalised IoU, the same for both stages."""

from tensorbox.hypes.settings import LossSettings
from tensorbox.model.geometry import iou_and_giou
from tensorbox.model.matching import match
from tensorbox.model.parts import CellPredictions, Outputs, Targets
from tensorbox.system.runtime import tf

_STEP_COST = 0.5  # of each later step, so that a cell emits its objects first and then stops


class Criterion:
    """The tuned recipe's `parts.Criterion`. Its losses are averaged over the weighted targets."""

    def __init__(self, settings: LossSettings) -> None:
        self.confidence_weight, self.box_weight = settings.confidence_weight, settings.box_weight
        self.class_weights, self.fixed_shapes = settings.class_weights, settings.fixed_shapes
        self.is_varifocal = settings.confidence_loss == "varifocal"

    def __call__(self, outputs: Outputs, targets: Targets) -> dict[str, tf.Tensor]:
        matched = match(outputs.first.boxes, targets, _cost, self.fixed_shapes)
        losses = self._stage(outputs.first, matched)
        if outputs.rezoomed:
            second = self._stage(outputs.rezoomed, matched)
            losses |= {f"rezoom_{name}": loss for name, loss in second.items()}
        return losses

    def normaliser(self, targets: Targets) -> tf.Tensor:
        return tf.reduce_sum(self._weights(targets) * tf.cast(targets.confidences > 0, tf.float32))

    def _weights(self, targets: Targets) -> tf.Tensor:
        """Of each slot: nothing if it is ignored, 1 if it is background, or else its class's."""
        return tf.gather([0.0, 1.0, *self.class_weights], targets.confidences + 1)

    def _stage(self, predicted: CellPredictions, matched: Targets) -> dict[str, tf.Tensor]:
        weights = self._weights(matched)
        # A match should report its own IoU, so that better boxes outrank worse ones.
        quality, box_loss = self._overlaps(predicted.boxes, matched, weights)
        is_class = tf.one_hot(matched.confidences - 1, predicted.logits.shape[-1])
        goal, scores = is_class * quality[..., None], tf.sigmoid(predicted.logits)
        entropy = tf.nn.sigmoid_cross_entropy_with_logits(goal, predicted.logits)
        if self.is_varifocal:  # only the background is discounted as it gets easy
            background = tf.stop_gradient(scores * tf.sqrt(scores))
            focal = entropy * (0.5 * is_class + (1 - is_class) * background)
        else:
            focal = entropy * tf.square(scores - goal)
        return {
            "confidence": self.confidence_weight * tf.reduce_sum(focal * weights[..., None]),
            "box": self.box_weight * box_loss,
        }

    def _overlaps(
        self, boxes: tf.Tensor, matched: Targets, weights: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each slot's IoU, which is 0 without a match, and the weighted sum of 1 less the GIoU."""
        if self.fixed_shapes:
            found = tf.cast(matched.confidences > 0, tf.float32)
            iou, giou = iou_and_giou(boxes, matched.boxes)
            return tf.stop_gradient(iou) * found, tf.reduce_sum((1 - giou) * weights * found)
        positives = tf.where(matched.confidences > 0)  # [matches, 3]
        iou, giou = iou_and_giou(
            *(tf.gather_nd(each, positives) for each in (boxes, matched.boxes))
        )
        shape = tf.shape(matched.confidences, out_type=tf.int64)
        quality = tf.scatter_nd(positives, tf.stop_gradient(iou), shape)
        return quality, tf.reduce_sum((1 - giou) * tf.gather_nd(weights, positives))


def _cost(boxes: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
    steps = tf.range(boxes.shape[1], dtype=tf.float32)[:, None]
    return _STEP_COST * steps - iou_and_giou(boxes, truth)[1]
