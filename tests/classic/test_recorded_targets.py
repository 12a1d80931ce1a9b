"""Grids and assignments against those recorded from the original."""

import json

import numpy as np
import pytest

from tensorbox.feed.grids import Grid
from tensorbox.hypes import load_hypes
from tensorbox.model.classic.loss import Criterion
from tensorbox.model.matching import match
from tensorbox.model.parts import Targets
from tensorbox.system.runtime import tf


@pytest.mark.parametrize("rnn_len", [1, 5])
def test_grids_differ_exactly_where_the_original_cut_before_it_sorted(shared, rnn_len):
    folder = shared / "tensorbox-reference/grid"
    recorded, cases = np.load(folder / "grids.npz"), json.loads((folder / "cases.json").read_text())
    assert len(cases) == 26
    for case in cases:
        rects = np.array(case["rects"], float).reshape(-1, 5)
        boxes = np.sort(rects[:, :4].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        labels = np.maximum(rects[:, 4].astype(int), 1) - 1
        size = case["image_width"], case["image_height"]
        grid = Grid(*size, case["region_size"], rnn_len, case["focus_size"], case["biggest_box_px"])
        ours = grid.encode(boxes, labels, np.zeros(len(boxes), bool))

        key = f"{case['name']}.len{rnn_len}"
        same = (ours.boxes == recorded[f"{key}.boxes"].astype(np.float32)).all(axis=(1, 2))
        same &= (ours.confidences == recorded[f"{key}.flags"]).all(axis=1)
        np.testing.assert_array_equal(~same, recorded[f"{key}.affected"], key)


@pytest.fixture(params=["len5", "len8", "len5_iou50"])
def cells(shared, request):
    return dict(np.load(shared / f"tensorbox-reference/hungarian/{request.param}.npz"))


def criterion_for(cells):
    return Criterion(load_hypes({"solver": {"hungarian_iou": float(cells["iou_threshold"])}}).loss)


def agrees(cells, cost):
    """Whether each cell gets the recorded classes and boxes."""
    classes = tf.constant(cells["true_classes"][None].astype(np.int32))
    targets = Targets(classes, tf.constant(cells["true_boxes"][None]))
    matched = match(tf.constant(cells["pred_boxes"][None]), targets, cost)
    same = (matched.boxes[0].numpy() == cells["permuted_boxes"]).all(axis=(1, 2))
    return same & (matched.confidences[0].numpy() == cells["permuted_classes"]).all(axis=1)


def test_assignments_differ_exactly_where_the_original_truncated(cells):
    same = agrees(cells, criterion_for(cells).cost)
    np.testing.assert_array_equal(same, cells["same_with_exact_iou"])


def test_with_the_originals_integer_iou_every_assignment_is_the_same(cells):
    def cost(boxes, truth):
        a, b = np.trunc(np.maximum(boxes, [-np.inf, -np.inf, 1, 1])), np.trunc(truth)
        high = np.trunc(np.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2))
        low = np.trunc(np.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2))
        shared = np.maximum(high - low, 0).prod(axis=-1)
        iou = shared / (a[..., 2:].prod(axis=-1) + b[..., 2:].prod(axis=-1) - shared)
        return criterion_for(cells).cost(boxes, truth) % 100 + 100 * (iou < cells["iou_threshold"])

    assert agrees(cells, cost).all()
