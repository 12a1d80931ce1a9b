"""The serving graph: from an image of any size to the TF Object Detection API's outputs."""

from tensorbox.hypes.sections import Stitch
from tensorbox.inference.description import Preprocessing
from tensorbox.inference.export.graph_stitching import stitch
from tensorbox.model.network import Network
from tensorbox.system.runtime import tf

IMAGE = tf.TensorSpec([1, None, None, 3], tf.uint8, name="input_tensor")


def serve(
    network: Network, how: Preprocessing, rule: Stitch, images: tf.Tensor
) -> dict[str, tf.Tensor]:
    """The outputs for one image, padded to `rule.max_boxes`. Boxes are y1, x1, y2, x2 in 0..1."""
    seen = network_shape(how, tf.shape(images)[1:3])
    cells = [tf.reshape(x, [-1, *x.shape[2:]]) for x in network.candidates(resize(images, seen))]
    boxes, scores, labels = stitch(cells[0], cells[1], rule, spare=1)
    limit = rule.max_boxes
    dropped = tf.concat([scores[limit:], [0.0]], 0)[:1]

    boxes = tf.gather(boxes[:limit], [1, 0, 3, 2], axis=1) / tf.tile(tf.cast(seen, tf.float32), [2])
    if rule.clip:
        boxes = tf.clip_by_value(boxes, 0, 1)
    inside = tf.reshape(tf.where((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])), [-1])

    def padded(values: tf.Tensor, *shape: int) -> tf.Tensor:
        values = tf.concat([tf.gather(values, inside), tf.zeros([limit, *shape])], 0)
        return tf.reshape(values[:limit], [1, limit, *shape])

    return {
        "detection_boxes": padded(boxes, 4),
        "detection_scores": padded(scores),
        "detection_classes": padded(tf.cast(labels, tf.float32)) + 1,
        "num_detections": tf.reshape(tf.cast(tf.size(inside), tf.float32), [1]),
        # Two axes, because that API's clients slice every output with [0, :num_detections].
        "best_dropped_score": tf.reshape(dropped, [1, 1]),
    }


def network_shape(how: Preprocessing, shape: tf.Tensor) -> tf.Tensor:
    """`how.seen` in the graph, as height and width."""
    if how.stretch_to:
        return tf.constant(how.stretch_to[::-1])
    sides = tf.cast(shape, tf.float64)
    scale = tf.constant(how.scale, tf.float64)
    scale = tf.minimum(scale, how.max_side / tf.reduce_max(sides))
    return tf.maximum(tf.cast(sides * scale + 0.5, tf.int32), 1)


def resize(images: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """`sizing.resized` in the graph. Like Pillow: across, then down, each time to 8 bits."""
    for step in (tf.stack([tf.shape(images)[1], shape[1]]), shape):
        scale = tf.cast(step, tf.float32) / tf.cast(tf.shape(images)[1:3], tf.float32)
        exact = tf.raw_ops.ScaleAndTranslate(
            images=images, size=step, scale=scale, translation=[0.0, 0.0], kernel_type="keyscubic"
        )
        images = tf.cast(tf.clip_by_value(exact + 0.5, 0, 255), tf.uint8)
    return tf.ensure_shape(images, [1, None, None, 3])
