"""Running the network on an image pyramid, so that it finds objects that fill the image."""

from collections.abc import Callable

from tensorbox.hypes.sizing import PYRAMID_STEP, pyramid_range
from tensorbox.media.images import PADDING
from tensorbox.model.parts import Candidates
from tensorbox.system.runtime import tf

_OVERLAP = 1.25  # within this factor of a hand-over, both levels report a box


def on_every_level(
    predict: Callable[[tf.Tensor], Candidates], images: tf.Tensor, levels: int
) -> Candidates:
    """Call `predict` on each level of `images` [batch, height, width, 3], and join the candidates.

    Boxes come back in the pixels of `images`. Those outside their level's range of sizes score 0.
    """
    if levels == 1:
        return predict(images)
    found = []
    for level in range(levels):
        images = _shrunk(images) if level else images
        boxes, scores = predict(images)
        boxes *= PYRAMID_STEP**level
        longer = tf.reduce_max(boxes[..., 2:] - boxes[..., :2], axis=-1, keepdims=True)
        least, most = pyramid_range(level, levels)
        own = (longer > least / _OVERLAP) & (longer < most * _OVERLAP)
        found.append((boxes, scores * tf.cast(own, tf.float32)))
    return Candidates(*(tf.concat(parts, axis=1) for parts in zip(*found, strict=True)))


def _shrunk(images: tf.Tensor) -> tf.Tensor:
    """`feed.pyramid.shrunk` in the graph."""
    after = [0, PYRAMID_STEP - 1]
    padded = tf.pad(images - PADDING, [[0, 0], after, after, [0, 0]])
    return tf.nn.avg_pool2d(padded, PYRAMID_STEP, PYRAMID_STEP, "VALID") + PADDING
