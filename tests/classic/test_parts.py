"""The classic parts on cases worked by hand, the original's faults in them corrected."""

import math

import numpy as np
import pytest

from tensorbox.feed.grids import Grid
from tensorbox.feed.jitter import View, jittered
from tensorbox.hypes import load_hypes
from tensorbox.model.classic.heads import Head, Rezoom
from tensorbox.model.classic.loss import Criterion
from tensorbox.model.classic.neck import LearnedContext
from tensorbox.model.layers import Mode, Scope
from tensorbox.model.matching import match
from tensorbox.model.network import Network
from tensorbox.model.parts import CellPredictions, Features, Outputs, Targets
from tensorbox.system.runtime import tf
from tests.classic.small import SMALL

EMPTY = [0, 0, 0, 0]


def cell(values, dtype=tf.float32):
    """One image of one cell."""
    return tf.constant([[values]], dtype)


def criterion(**values):
    return Criterion(load_hypes(values).loss)


def images(*shape):
    return tf.constant(np.random.default_rng(0).uniform(0, 255, (*shape, 3)), tf.float32)


def test_the_four_losses_with_several_classes():
    """The second output fits the one target, which is of class 2."""
    boxes = cell([[90, 90, 5, 5], [1, 0, 20, 22]])
    logits = tf.math.log(cell([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]))
    second = CellPredictions(
        boxes + np.float32([2, 0, 30, -2]), tf.math.log(cell([[0.9, 0.05, 0.05], [0.3, 0.3, 0.4]]))
    )
    targets = Targets(cell([2, 0], tf.int32), cell([[0, 0, 20, 20], EMPTY]))
    losses = criterion(solver={"head_weights": [2, 3]})(
        Outputs(CellPredictions(boxes, logits), second, None), targets
    )
    assert {name: float(loss) for name, loss in losses.items()} == pytest.approx(
        {
            "confidence": -2 * math.log(0.5 * 0.8),
            "box": 3 * (1 + 2),
            "rezoom_confidence": -0.1 * 2 * math.log(0.9 * 0.4),
            "rezoom_box": 0.03 * 3 * (3**2 + 100),
        }
    )


def test_an_ignored_slot_is_not_taught():
    predicted = CellPredictions(cell([[0, 0, 20, 20], [5, 5, 9, 9]]), cell([[0, 0], [-3, 3]]))
    targets = Targets(cell([1, -1], tf.int32), cell([[0, 0, 20, 20], EMPTY]))
    losses = criterion()(Outputs(predicted, predicted, None), targets)
    assert float(sum(losses.values())) == pytest.approx(1.1 * math.log(2))


@pytest.mark.parametrize(
    ("rule", "expected"), [("center", [3, 0, 3, 0]), ("iou", [3, 3, 0, 0]), (False, [3, 3, 3, 0])]
)
def test_rezoom_labels_always_need_a_match(rule, expected):
    """The outputs: exact, off centre, too small, and unmatched with no size."""
    boxes = cell([[0, 0, 20, 20], [5, 0, 20, 20], [0, 0, 10, 10], [0, 0, 0.5, 0.5]])
    matched = Targets(cell([3, 3, 3, 0], tf.int32), cell([[0, 0, 20, 20]] * 3 + [EMPTY]))
    labels = criterion(rezoom_change_loss=rule).rezoom_labels(boxes, matched)
    assert labels[0, 0].numpy().tolist() == expected


def test_matching_keeps_fractions_of_a_pixel():
    """The second output's IoU is 0.26. Truncated it would be 0.2, and the first would win."""
    targets = Targets(cell([1, 0], tf.int32), cell([[0, 0, 10, 10], EMPTY]))
    matched = match(cell([[50, 50, 10, 10], [0, 0, 2.6, 10]]), targets, criterion().cost)
    assert matched.confidences[0, 0].numpy().tolist() == [0, 1]


def test_matching_has_no_limit_on_steps_distance_or_nan():
    boxes = np.full((25, 4), 5000.0)
    boxes[0], boxes[24] = np.nan, [0, 0, 10, 10]
    targets = Targets(
        cell([1, 1, 1] + [0] * 22, tf.int32), cell([[0, 0, 10, 10]] * 3 + [EMPTY] * 22)
    )
    matched = match(cell(boxes), targets, criterion().cost)
    assert np.flatnonzero(matched.confidences).tolist() == [0, 1, 24]


def test_a_cell_learns_the_nearest_box_in_focus_with_its_own_class():
    out_of_focus, farther, nearest = [0, 0, 400, 400], [0, 0, 60, 60], [10, 10, 24, 24]
    boxes, labels = np.array([out_of_focus, farther, nearest], float), np.array([0, 1, 2])
    for rnn_len in (1, 2):
        encoded = Grid(64, 64, 32, rnn_len, 1.8).encode(boxes, labels, np.zeros(3, bool))
        assert encoded.confidences[0].tolist() == [3, 2][:rnn_len]
        assert encoded.boxes[0].tolist() == [[1, 1, 14, 14], [14, 14, 60, 60]][:rnn_len]


@pytest.mark.parametrize("size", [(7, 7), (4, 6), (1, 3)])
def test_deconv_is_a_transposed_convolution_cropped_to_the_grid(size):
    context = LearnedContext(Scope("deconv", 0), 260)
    x = np.random.default_rng(0).normal(size=(1, *size, 260)).astype(np.float32)
    coarse = tf.nn.conv2d(x, context.down, 2, "SAME").numpy()
    coarse[..., :256] = tf.nn.avg_pool2d(coarse[..., :256], 5, 1, "SAME")
    shape = [1, 2 * coarse.shape[1], 2 * coarse.shape[2], 256]
    expected = x.copy()
    expected[..., :256] = tf.nn.conv2d_transpose(coarse, context.up, shape, 2)[
        :, : size[0], : size[1]
    ]
    np.testing.assert_allclose(context(tf.constant(x)), expected, atol=1e-5)


def test_rezoom_samples_at_the_attention_maps_own_stride():
    network = Network(load_hypes(SMALL).model)
    stride = network.neck(network.backbone(images(1, 16, 16), Mode()), Mode()).attention_stride
    column_and_row = tf.constant(np.indices((20, 20))[::-1].transpose(1, 2, 0)[None], tf.float32)
    features = Features(None, tf.constant([[20.0, 36.0]]), None, column_and_row, stride)
    rezoom = Rezoom(Scope("", 0), load_hypes({"rezoom_h_coords": [0.5]}))
    samples = rezoom.samples(cell([[2, 0, 16, 10]]), features)
    assert samples[0, 0, 0].numpy().tolist() == [18 / 4, 41 / 4, 26 / 4, 41 / 4]


def test_dropout_halves_and_doubles_by_its_seed():
    head = Head(Scope("", 0), load_hypes({"lstm_size": 2}))
    head.logits.matrices[0].assign(np.eye(2))

    def kept(seed):
        mode = Mode(True, seed and tf.constant(seed, tf.int64))
        return head(tf.ones([1, 2000, 1, 2]), None, mode).logits.numpy()

    assert set(kept(None).flat) == {1}
    assert set(kept([1, 0]).flat) == {0, 2}
    assert kept([1, 0]).mean() == pytest.approx(1, abs=0.05)
    np.testing.assert_array_equal(kept([1, 0]), kept([1, 0]))
    assert (kept([1, 0]) == kept([1, 1])).mean() == pytest.approx(0.5, abs=0.05)


def test_a_batch_of_small_images_predicts_as_each_does_alone():
    values = {"use_rezoom": True, "batch_size": 4, "num_classes": 3, "lstm_size": 16}
    network, batch = Network(load_hypes(values).model), images(2, 96, 130)
    together, alone = network.candidates(batch), network.candidates(batch[1:])
    assert together.scores.shape == (2, 3 * 5, 1, 2)
    np.testing.assert_allclose(together.boxes[1:], alone.boxes, atol=1e-2)
    np.testing.assert_allclose(together.scores[1:], alone.scores, atol=1e-3)


def test_the_attention_map_may_come_after_the_top_map():
    network = Network(load_hypes(SMALL | {"slim_attention_lname": "MaxPool_4a_3x3"}).model)
    assert list(network.backbone.layers)[-1] == "MaxPool_4a_3x3"
    assert network.candidates(images(1, 32, 32)).boxes.shape == (1, 16, 2, 4)


@pytest.mark.parametrize(("width", "least_zoom"), [(40, 0.9), (21, 20 / 21), (10, 1)])
def test_the_originals_jitter_but_about_the_centre(width, least_zoom):
    box = np.array([[60.0, 40, 60 + width, 80]])
    image = np.zeros((120, 160, 3), np.uint8)
    image[40:80, 60 : 60 + width] = 255
    view, jitter = View(image, box, np.array([0]), np.array([False])), load_hypes({}).jitter
    zooms, shifts, mirrored = [], [], []
    for seed in range(300):
        seen = jittered(view, (160, 120), jitter, np.ones(1), np.random.default_rng(seed))
        x1, y1, x2, y2 = seen.boxes[0]
        rows, columns = np.nonzero(seen.image[..., 0] > 127)
        drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(drawn, seen.boxes[0], atol=0.6)
        zooms.append((y2 - y1) / 40)
        shifts.append((y1 + y2) / 2 - 60)
        mirrored.append((x1 + x2) / 2 > 80)
    assert [min(zooms), max(zooms)] == pytest.approx([least_zoom, 1.1], abs=0.005)
    assert [min(shifts), np.mean(shifts), max(shifts)] == pytest.approx([-16, 0, 16], abs=1.5)
    assert np.mean(mirrored) == pytest.approx(0.5, abs=0.1)
