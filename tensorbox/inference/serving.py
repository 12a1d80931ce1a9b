"""The serving graph: from an image of any size to the TF Object Detection API's outputs."""

from tensorbox.hypes import Hypes
from tensorbox.inference.stitching import stitch
from tensorbox.model.network import Network
from tensorbox.runtime import tf

IMAGE = tf.TensorSpec([1, None, None, 3], tf.uint8, name="input_tensor")


def serve(network: Network, hypes: Hypes, images: tf.Tensor) -> dict[str, tf.Tensor]:
    """Every list is padded to `stitch.max_boxes`. Boxes are y1, x1, y2, x2 in image sizes."""
    seen = network_shape(hypes, tf.shape(images)[1:3])
    boxes, scores, labels = detect(network, hypes, resize(images, seen))
    limit = hypes.stitch.max_boxes
    dropped = tf.concat([scores[limit:], [0.0]], 0)[:1]

    boxes = tf.gather(boxes[:limit], [1, 0, 3, 2], axis=1) / tf.tile(tf.cast(seen, tf.float32), [2])
    if hypes.stitch.clip:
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


def detect(network: Network, hypes: Hypes, images: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Boxes in network pixels, scores and labels; one past the limit, to show what it drops."""
    boxes, scores = network.candidates(images)
    boxes = tf.reshape(boxes, [-1, hypes.rnn_len, 4])
    scores = tf.reshape(scores, [-1, hypes.rnn_len, hypes.num_classes - 1])
    rule = hypes.stitch
    return stitch(boxes, scores, rule.tau, rule.average, rule.max_boxes + 1, rule.votes)


def network_shape(hypes: Hypes, shape: tf.Tensor) -> tf.Tensor:
    """`sizing.network_size` in the graph, as height and width."""
    if not hypes.keep_shape:
        return tf.constant([hypes.image_height, hypes.image_width])
    sides = tf.cast(shape, tf.float64)
    scale = tf.constant(hypes.image_scale, tf.float64)
    scale = tf.minimum(scale, hypes.max_image_side / tf.reduce_max(sides))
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
