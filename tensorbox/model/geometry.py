"""Box arithmetic and sampling inside the graph."""

from collections.abc import Sequence

from tensorbox.model.layers import dimensions
from tensorbox.system.runtime import tf


def corners(boxes: tf.Tensor) -> tf.Tensor:
    """Convert boxes [..., 4] from centre `x, y, width, height` to corners `x1, y1, x2, y2`."""
    centre, size = tf.split(boxes, 2, axis=-1)
    return tf.concat([centre - size / 2, centre + size / 2], axis=-1)


def iou_and_giou(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """IoU and generalised IoU of cell boxes, [..., 4] each and broadcast against each other."""
    ax1, ay1, ax2, ay2 = tf.unstack(corners(first), axis=-1)
    bx1, by1, bx2, by2 = tf.unstack(corners(second), axis=-1)
    width = tf.nn.relu(tf.minimum(ax2, bx2) - tf.maximum(ax1, bx1))
    height = tf.nn.relu(tf.minimum(ay2, by2) - tf.maximum(ay1, by1))
    shared = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared + 1e-7
    hull_width = tf.maximum(ax2, bx2) - tf.minimum(ax1, bx1)
    hull_height = tf.maximum(ay2, by2) - tf.minimum(ay1, by1)
    iou = shared / union
    return iou, iou - 1 + union / (hull_width * hull_height + 1e-7)


def sample_boxes(
    features: tf.Tensor,  # [batch, rows, columns, channels]
    stride: int,
    boxes: tf.Tensor,  # [batch, boxes, 4] centre and size in network pixels
    across: Sequence[float],
    down: Sequence[float],
) -> tf.Tensor:  # [batch, boxes, len(across) * len(down) * channels]
    """Bilinear samples at fractions of each box's size from its centre, `across` outermost."""
    batch, rows, columns, channels = dimensions(features)
    x, y, width, height = tf.split(boxes / stride, 4, axis=-1)
    x += width * [p for p in across for _ in down]  # [batch, boxes, samples]
    y += height * [q for _ in across for q in down]

    def neighbours(position: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        position = tf.clip_by_value(position, 0.0, tf.cast(size - 1, tf.float32))
        # A diverged network's NaN has to reach the loss, and not end as a wild index.
        low = tf.clip_by_value(tf.cast(position, tf.int32), 0, size - 1)
        share = tf.cast(position - tf.cast(low, tf.float32), features.dtype)
        return low, tf.minimum(low + 1, size - 1), share[..., None]

    left, right, x_share = neighbours(x, columns)
    top, bottom, y_share = neighbours(y, rows)
    first_row = tf.reshape(tf.range(batch) * rows, [-1, 1, 1])
    top, bottom = (first_row + top) * columns, (first_row + bottom) * columns
    index = tf.stack([top + left, top + right, bottom + left, bottom + right])
    a, b, c, d = tf.unstack(tf.gather(tf.reshape(features, [-1, channels]), index), 4)
    upper, lower = a + (b - a) * x_share, c + (d - c) * x_share
    samples = upper + (lower - upper) * y_share  # [batch, boxes, samples, channels]
    return tf.reshape(samples, [batch, dimensions(boxes)[1], len(across) * len(down) * channels])


def whole_frame(images: tf.Tensor) -> tf.Tensor:
    """The corners [1, 4] of `images` [batch, height, width, channels]."""
    _, height, width, _ = dimensions(images)
    return tf.cast([[0, 0, width, height]], tf.float32)


def resampled(
    grid: tf.Tensor,  # [batch, grid rows, grid columns, channels]
    frame: tf.Tensor,  # [batch or 1, 4] x, y of its first and last corners, in the result's cells
    rows: int | tf.Tensor,
    columns: int | tf.Tensor,
) -> tf.Tensor:  # [batch, rows, columns, channels]
    """Lay `grid` over `frame`, which may be mirrored, and sample it bilinearly at every cell.

    Cells outside the frame take the nearest edge's values.
    """
    x1, y1, x2, y2 = tf.unstack(frame[..., None, None], axis=1)
    for cells, first, last in (rows, y1, y2), (columns, x1, x2):
        batch, count, other, channels = dimensions(grid)
        centres = tf.cast(tf.range(cells), tf.float32)[:, None] + 0.5
        place = tf.clip_by_value((centres - first) / (last - first) * count - 0.5, 0, count - 1)
        weights = tf.nn.relu(1 - tf.abs(place - tf.range(count, dtype=tf.float32)))
        grid = tf.cast(weights, grid.dtype) @ tf.reshape(grid, [batch, count, other * channels])
        grid = tf.transpose(tf.reshape(grid, [batch, cells, other, channels]), [0, 2, 1, 3])
    return grid
