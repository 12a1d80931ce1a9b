"""Hungarian matching of each cell's outputs to its targets, in plain graph operations."""

from collections.abc import Callable
from itertools import permutations

import numpy as np

from tensorbox.model.parts import Targets
from tensorbox.system.runtime import tf

_MOST_TO_ENUMERATE = 5  # 120 permutations; past that, augmenting paths are quicker

Cost = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def match(boxes: tf.Tensor, targets: Targets, cost: Cost, fixed_shapes: bool = False) -> Targets:
    """Return `targets` with each cell's slots reordered, so that slot k is the target of output k.

    `boxes` [batch, cells, rnn_len, 4] are the predicted cell boxes.

    `cost(outputs [n, rnn_len, 1, 4], targets [n, 1, rnn_len, 4])` gives [n, output, target]. An
    output that is left with an empty slot costs nothing.

    Most cells are empty, and are skipped. With `fixed_shapes`, all are matched, so that no shape
    depends on the data.
    """
    if boxes.shape[2] == 1:
        return targets
    boxes = tf.stop_gradient(boxes)
    if fixed_shapes:
        cells = (tf.reshape(grid, [-1, *grid.shape[2:]]) for grid in (boxes, *targets))
    else:
        occupied = tf.where(targets.confidences[..., 0] > 0)  # [n, 2]
        cells = (tf.gather_nd(grid, occupied) for grid in (boxes, *targets))
    outputs, confidences, truth = cells
    costs = tf.where(confidences[:, None] > 0, cost(outputs[:, :, None], truth[:, None]), 0)
    slots = assign(costs, compiled=fixed_shapes)

    def put_back(grid: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        matched = tf.gather(values, slots, batch_dims=1)
        if fixed_shapes:
            return tf.reshape(matched, tf.shape(grid))
        return tf.tensor_scatter_nd_update(grid, occupied, matched)

    return Targets(put_back(targets.confidences, confidences), put_back(targets.boxes, truth))


def assign(costs: tf.Tensor, compiled: bool = False) -> tf.Tensor:
    """For square `costs` [n, size, size], each row's column [n, size] at the least total cost.

    `compiled` picks the arithmetic that suits XLA and accelerators, which are slow in float64.
    """
    costs = tf.where(tf.math.is_finite(costs), costs, 0)
    costs = tf.cast(costs, tf.float32 if compiled else tf.float64)
    return _enumerate(costs, compiled) if costs.shape[1] <= _MOST_TO_ENUMERATE else _augment(costs)


def _enumerate(costs: tf.Tensor, compiled: bool) -> tf.Tensor:
    """Add up the cost of every permutation, and take the least."""
    size = costs.shape[1]
    orders = np.array(list(permutations(range(size))), np.int32)  # [permutations, size]
    if compiled:  # accelerators round the inputs of a matrix product to 8 or 11 bits
        totals = sum(tf.gather(costs[:, row], orders[:, row], axis=1) for row in range(size))
    else:
        chosen = np.eye(size)[orders].reshape(len(orders), size * size)
        totals = tf.reshape(costs, [-1, size * size]) @ chosen.T
    return tf.gather(orders, tf.argmin(totals, axis=1, output_type=tf.int32))


def _augment(costs: tf.Tensor) -> tf.Tensor:
    """The Hungarian method by shortest augmenting paths, with all problems in step.

    Rows are added one by one. Each column has a price, such that every assigned row holds a column
    of least `cost - price` for it; that keeps the assignment optimal.
    """
    size = costs.shape[1]
    columns = tf.range(size)

    def add_row(row: tf.Tensor, owner: tf.Tensor, price: tf.Tensor) -> tuple[tf.Tensor, ...]:
        distance, previous, end = _shortest_path(costs - price[:, None], row, owner)
        price += tf.minimum(distance - _pick(distance, end)[:, None], 0)

        def shift(owner: tf.Tensor, column: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            """Walking back along the path, each column takes the row of the one before it."""
            before = tf.where(column >= 0, _pick(previous, tf.maximum(column, 0)), -1)
            taken = tf.where(before >= 0, _pick(owner, tf.maximum(before, 0)), row)
            return tf.where(tf.equal(columns, column[:, None]), taken[:, None], owner), before

        owner, _ = tf.while_loop(lambda _, column: tf.reduce_any(column >= 0), shift, (owner, end))
        return row + 1, owner, price

    price = tf.zeros_like(costs[:, 0])  # [n, columns]
    owner = tf.zeros_like(price, tf.int32) - 1  # [n, columns] the row that holds it, or -1
    _, owner, _ = tf.while_loop(lambda row, *_: row < size, add_row, (tf.constant(0), owner, price))
    return tf.argsort(owner, axis=1)


def _shortest_path(reduced: tf.Tensor, row: tf.Tensor, owner: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Dijkstra from `row` to a free column: distances, each column's predecessor, and that end."""
    columns, never = tf.range(reduced.shape[1]), tf.constant(np.inf, reduced.dtype)

    def nearest(distance: tf.Tensor, settled: tf.Tensor) -> tf.Tensor:
        return tf.argmin(tf.where(settled, never, distance), 1, output_type=tf.int32)

    def relax(
        distance: tf.Tensor, previous: tf.Tensor, settled: tf.Tensor, column: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        holder = _pick(owner, column)
        searching = (holder >= 0)[:, None]
        settled |= tf.equal(columns, column[:, None]) & searching
        onward = _pick(reduced, tf.maximum(holder, 0))  # [n, columns]
        onward += (_pick(distance, column) - _pick(onward, column))[:, None]
        shorter = (onward < distance) & ~settled & searching
        distance = tf.where(shorter, onward, distance)
        previous = tf.where(shorter, column[:, None], previous)
        return distance, previous, settled, nearest(distance, settled)

    distance, settled = reduced[:, row], tf.zeros_like(owner, tf.bool)
    start = (distance, tf.zeros_like(owner) - 1, settled, nearest(distance, settled))
    distance, previous, _, end = tf.while_loop(
        lambda *state: tf.reduce_any(_pick(owner, state[-1]) >= 0), relax, start
    )
    return distance, previous, end


def _pick(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, index, batch_dims=1)
