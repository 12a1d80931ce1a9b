"""The rule of `inference.stitching` in TensorFlow operations, for the exports that stitch.

A graph loop with one turn for each box is slow. Here the overlapping pairs are listed first, and
all decisions are then revised together until none changes, which takes a few turns.
"""

import math

from tensorbox.hypes.sections import Stitch
from tensorbox.inference.stitching import (
    FAINT,
    LEAST_SCORE,
    RUNNER_UP,
    SCORE_WEIGHT,
    VOTE_POWER,
    candidate_limit,
)
from tensorbox.system.runtime import tf


def stitch(
    boxes: tf.Tensor,  # [cells, rnn_len, 4]
    scores: tf.Tensor,  # [cells, rnn_len, classes]
    rule: Stitch,
    spare: int = 0,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Boxes [n, 4], scores [n] and int32 labels [n], best first. n ≤ `rule.max_boxes + spare`."""
    tau, votes, max_boxes = rule.tau, rule.votes, rule.max_boxes + spare
    _, rnn_len, classes = scores.shape
    sides = boxes[..., 2:] - boxes[..., :2]
    sound = tf.reduce_all((sides > 0) & (sides < 1e9), axis=-1, keepdims=True)  # NaN is neither
    flat_scores = tf.reshape(scores, [-1])
    index = _true_at(tf.reshape(sound & (scores >= LEAST_SCORE), [-1]))
    count = tf.minimum(tf.size(index), candidate_limit(max_boxes))
    scores, order = tf.math.top_k(tf.gather(flat_scores, index), count)
    index = tf.gather(index, order)
    slot = index // classes
    cell, labels = slot // rnn_len, index - slot * classes
    boxes = tf.gather(tf.reshape(boxes, [-1, 4]), slot)

    worthy = _true_at((scores >= FAINT) | _leads_its_patch(boxes, labels))
    index, cell, labels, boxes, scores = (
        tf.gather(x, worthy) for x in (index, cell, labels, boxes, scores)
    )
    count = tf.size(worthy)  # from here on, a candidate is known by its rank

    # The candidates of each one's cell and class; `count` stands for a slot that has none.
    rank = tf.range(count)
    rank_at = count + tf.math.unsorted_segment_sum(rank - count, index, tf.size(flat_scores))
    slots = cell[:, None] * rnn_len + tf.range(rnn_len)
    cell_mates = tf.gather(rank_at, slots * classes + labels[:, None])  # [candidates, rnn_len]

    strong, weak = _near_pairs(boxes, labels, tau)
    overlap = _iou(tf.gather(boxes, strong), tf.gather(boxes, weak))
    apart = tf.not_equal(tf.gather(cell, strong), tf.gather(cell, weak))
    pairs = _true_at((overlap > tau) & apart)
    strong, rivals = tf.gather(strong, pairs), tf.gather(cell_mates, tf.gather(weak, pairs))
    owner = _settle(boxes, scores, strong, rivals, tau)

    kept = _true_at(tf.equal(owner, rank))
    own_boxes, kept_boxes = boxes, tf.gather(boxes, owner)
    if rule.average:
        share = scores / tf.gather(tf.math.unsorted_segment_sum(scores, owner, count), owner)
        boxes += tf.math.unsorted_segment_sum((boxes - kept_boxes) * share[:, None], owner, count)
    if votes > 1:
        vote = scores * _iou(own_boxes, kept_boxes) ** VOTE_POWER
        support = tf.math.unsorted_segment_sum(vote, owner, count)
        scores = tf.minimum(tf.maximum(tf.sqrt(scores * support / votes), LEAST_SCORE), scores)
    scores = tf.gather(scores, kept)
    if rule.across_classes or rule.overlap < 1:
        scores, best = tf.math.top_k(scores, tf.size(kept))
        kept = tf.gather(kept, best)
        scores = _demoted(tf.gather(boxes, kept), scores, tf.gather(labels, kept), rule)
    scores, best = tf.math.top_k(scores, tf.minimum(tf.size(kept), max_boxes))
    kept = tf.gather(kept, best)
    return tf.gather(boxes, kept), scores, tf.gather(labels, kept)


def _demoted(boxes: tf.Tensor, scores: tf.Tensor, labels: tf.Tensor, rule: Stitch) -> tf.Tensor:
    """Sorted `scores`, lowered where a box overlaps a better one."""

    def is_beaten(pairs: tuple[tf.Tensor, tf.Tensor], iou: float, same_class: bool) -> tf.Tensor:
        same = tf.equal(*(tf.gather(labels, each) for each in pairs))
        beaten = _iou(*(tf.gather(boxes, each) for each in pairs)) > iou
        beaten = tf.cast(beaten & (same if same_class else ~same), tf.int32)
        return tf.math.unsorted_segment_sum(beaten, pairs[1], tf.size(scores)) > 0

    lowered = scores
    if rule.overlap < 1:
        beaten = is_beaten(_near_pairs(boxes, labels, rule.overlap), rule.overlap, True)
        lowered = tf.where(beaten, tf.maximum(scores / 2, LEAST_SCORE), scores)
    if rule.across_classes:
        high = tf.gather(boxes, _true_at(scores > RUNNER_UP))
        pairs = _near_pairs(high, tf.zeros(tf.shape(high)[:1], tf.int32), rule.tau)
        beaten = is_beaten(pairs, rule.tau, False)
        lowered = tf.where(beaten, tf.minimum(lowered, RUNNER_UP), lowered)
    return lowered


def _leads_its_patch(boxes: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Whether a box is the first of its class and octave of size in a patch about half as wide."""
    x1, y1, x2, y2 = tf.unstack(boxes, 4, axis=1)
    octave = tf.floor(tf.math.log(x2 - x1 + y2 - y1 + 1) / math.log(2))
    side = 2**octave / 4
    key = tf.cast(labels, tf.int64)
    for part in (octave, tf.floor((x1 + x2) / 2 / side), tf.floor((y1 + y2) / 2 / side)):
        key = key * 2**14 + tf.cast(part, tf.int64)
    patch, rank = tf.unique(key).idx, tf.range(tf.size(key))
    return tf.equal(tf.gather(tf.math.unsorted_segment_min(rank, patch, tf.size(key)), patch), rank)


def _settle(
    boxes: tf.Tensor, scores: tf.Tensor, strong: tf.Tensor, rivals: tf.Tensor, tau: float
) -> tf.Tensor:
    """For each candidate, the kept one that cancels it, or itself.

    `strong` [pairs], if kept, cancels one of `rivals` [pairs, rnn_len]. A decision depends only on
    those about stronger candidates, so the revisions end, and at the one answer.
    """
    count = tf.shape(boxes)[0]
    rank = tf.range(count)
    boxes = tf.concat([boxes, tf.zeros([1, 4])], 0)  # an empty slot overlaps nothing
    weights = tf.concat([scores**SCORE_WEIGHT, [0.0]], 0)

    def revise(owner: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        active = _true_at(tf.gather(tf.equal(owner, rank), strong))
        keeper, choices = tf.gather(strong, active), tf.gather(rivals, active)
        if rivals.shape[1] > 1:
            overlap = _iou(tf.gather(boxes, keeper)[:, None], tf.gather(boxes, choices))
            undecided = tf.gather(tf.concat([owner, [-1]], 0), choices) >= keeper[:, None]
            likeness = overlap * tf.gather(weights, choices)
            likeness *= tf.cast(undecided & (overlap > tau), tf.float32)
            best = tf.argmax(likeness, axis=1, output_type=tf.int32)
            found = _true_at(tf.reduce_max(likeness, axis=1) > 0)
            chosen = found * rivals.shape[1] + tf.gather(best, found)
            keeper, choices = tf.gather(keeper, found), tf.gather(tf.reshape(choices, [-1]), chosen)
        first = tf.math.unsorted_segment_min(keeper, tf.reshape(choices, [-1]), count)
        revised = tf.minimum(first, rank)
        return revised, tf.reduce_any(tf.not_equal(revised, owner))

    # Any start ends at the same answer. This one keeps only those that nothing can cancel.
    threatened = tf.math.unsorted_segment_min(
        tf.reshape(strong[:, None] + tf.zeros_like(rivals), [-1]),
        tf.reshape(rivals, [-1]),
        count + 1,
    )
    owner, _ = tf.while_loop(
        lambda _, changed: changed,
        revise,
        (tf.minimum(threatened[:-1], rank), count > 0),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([])),
    )
    return owner


def _near_pairs(boxes: tf.Tensor, labels: tf.Tensor, tau: float) -> tuple[tf.Tensor, tf.Tensor]:
    """`stitching.near_pairs` in the graph."""
    x1, y1, x2, y2 = tf.unstack(tf.cast(boxes, tf.float64), 4, axis=1)
    width, height = (x2 - x1) * (1 - tau + 1e-4), (y2 - y1) * (1 - tau + 1e-4)
    zero = tf.zeros([1], tf.float64)  # keeps the reductions finite when there are no boxes
    band_height = 2 * tf.reduce_mean(tf.concat([height, zero + 1], 0))
    top, bottom = tf.floor(y1 / band_height), tf.floor((y1 + height) / band_height)
    box, step = _expand(tf.cast(bottom - top, tf.int32) + 1)  # one entry for each box and band

    band_length = 2 * tf.reduce_max(tf.concat([tf.abs(x1) + width, zero], 0)) + 1
    bands = 2 * tf.reduce_max(tf.concat([tf.abs(top), tf.abs(bottom), zero], 0)) + 1
    start = x1 + (top + tf.cast(labels, tf.float64) * bands) * band_length
    start = tf.gather(start, box) + tf.cast(step, tf.float64) * band_length
    entries = tf.size(box)
    _, events = tf.math.top_k(-tf.concat([start, start + tf.gather(width, box)], 0), 2 * entries)
    opens = events < entries
    opened = tf.math.unsorted_segment_sum(tf.cumsum(tf.cast(opens, tf.int32)), events, 2 * entries)
    swept = tf.gather(box, tf.gather(events, _true_at(opens)))  # the boxes, as the sweep meets them

    entry, later = _expand(opened[entries:] - opened[:entries])  # those that open while it is open
    first, second = tf.gather(box, entry), tf.gather(swept, tf.gather(opened, entry) + later)
    return tf.minimum(first, second), tf.maximum(first, second)


def _expand(counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every `i` and `k < counts[i]`: [2, 0, 1] gives [0, 0, 2] and [0, 1, 0]."""
    ends, total = tf.cumsum(counts), tf.reduce_sum(counts)
    group = tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(ends), ends, total + 1))[:-1]
    return group, tf.range(total) - tf.gather(ends - counts, group)


def _iou(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    ax1, ay1, ax2, ay2 = tf.unstack(first, 4, axis=-1)
    bx1, by1, bx2, by2 = tf.unstack(second, 4, axis=-1)
    width = tf.nn.relu(tf.minimum(ax2, bx2) - tf.maximum(ax1, bx1))
    shared = width * tf.nn.relu(tf.minimum(ay2, by2) - tf.maximum(ay1, by1))
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared)


def _true_at(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)
