import math

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from tensorbox.feed.grids import Grid
from tensorbox.hypes import load_hypes
from tensorbox.model.geometry import iou_and_giou, sample_boxes
from tensorbox.model.network import Network
from tensorbox.model.parts import CellPredictions, Outputs, Targets
from tensorbox.model.tuned.loss import Criterion
from tensorbox.system.runtime import tf

SMALL = {"slim_top_lname": "layer2.0", "region_size": 8, "num_classes": 3, "rnn_len": 2}


def test_iou_and_giou_by_hand():
    iou, giou = iou_and_giou(
        tf.constant([0.0, 0, 2, 2]), tf.constant([[1.0, 1, 2, 2], [4, 0, 2, 2]])
    )
    np.testing.assert_allclose(iou, [1 / 7, 0], atol=1e-6)
    np.testing.assert_allclose(giou, [1 / 7 - 2 / 9, -4 / 12], atol=1e-6)


def test_samples_equal_scipys_interpolation():
    random = np.random.default_rng(0)
    features = random.normal(size=(2, 5, 7, 1)).astype(np.float32)
    boxes = random.uniform(-8, 64, (2, 20, 4)).astype(np.float32)
    across, down = [-0.5, 0.25], [-0.3, 0, 0.4]
    samples = sample_boxes(tf.constant(features), 8, tf.constant(boxes), across, down)
    for image, own, found in zip(features, boxes / 8, samples, strict=True):
        x, y, w, h = own.T
        places = [[y + q * h, x + p * w] for p in across for q in down]
        expected = [map_coordinates(image[..., 0], at, order=1, mode="nearest") for at in places]
        np.testing.assert_allclose(found, np.transpose(expected), atol=1e-5)


@pytest.mark.parametrize("weight", [1, 2.5])
@pytest.mark.parametrize(
    ("loss", "of_match", "of_background"),
    [("quality_focal", (3 / 4 - 1 / 2) ** 2, (3 / 4) ** 2), ("varifocal", 1 / 2, (3 / 4) ** 1.5)],
)
def test_the_loss_by_hand(weight, loss, of_match, of_background):
    """One match with IoU 1/2, one output taught as background, and an ignored cell."""
    keys = {"data.classes": ["cat"], "solver.class_weights": {"cat": weight}}
    keys |= {"solver.head_weights": [1, 3], "solver.confidence_loss": loss}
    criterion = Criterion(load_hypes("lstm", keys).loss)
    boxes = tf.constant([[[[0.0, 0, 4, 2], [50, 0, 1, 1]], [[0, 0, 1, 1]] * 2]])
    truth = tf.constant([[[[0.0, 0, 4, 4], [0] * 4], [[0] * 4] * 2]])
    targets = Targets(tf.constant([[[1, 0], [-1, -1]]]), truth)
    logits = tf.fill([1, 2, 2, 1], math.log(3))  # a probability of 3/4
    losses = criterion(Outputs(CellPredictions(boxes, logits), None, tf.zeros([2, 2])), targets)
    matched = -(math.log(3 / 4) + math.log(1 / 4)) / 2 * of_match
    background = -math.log(1 / 4) * of_background
    assert float(losses["confidence"]) == pytest.approx(weight * matched + background, rel=1e-5)
    assert float(losses["box"]) == pytest.approx(weight * 3 * (1 - 1 / 2), rel=1e-5)
    assert float(criterion.normaliser(targets)) == weight


@pytest.mark.parametrize(
    ("size", "keys"),
    [
        ((45, 33), {}),
        ((1, 1), {}),
        ((70, 17), {"grid_levels": 4}),
        ((50, 37), {"region_size": 32}),
        ((21, 30), {"region_size": 4}),
    ],
)
def test_any_size_has_the_feeds_cells_and_a_batch_equals_its_images(size, keys):
    hypes = load_hypes("lstm_rezoom", SMALL | keys)
    network = Network(hypes.model)
    images = np.random.default_rng(0).uniform(0, 255, (2, size[1], size[0], 3)).astype(np.float32)
    together, alone = network(tf.constant(images)), network(tf.constant(images[1:]))
    np.testing.assert_array_equal(together.centres, Grid.of(hypes, size).centres)
    np.testing.assert_allclose(together.final.boxes[1:], alone.final.boxes, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(together.final.logits[1:], alone.final.logits, atol=1e-3)


def test_an_empty_image_teaches_only_background():
    network = Network(load_hypes("lstm_rezoom", SMALL).model)
    targets = Targets(tf.zeros([1, 16, 2], tf.int32), tf.zeros([1, 16, 2, 4]))
    with tf.GradientTape() as tape:
        losses = network.criterion(network(tf.fill([1, 32, 32, 3], 90.0)), targets)
        total = sum(losses.values())
    gradients = tape.gradient(total, network.named_variables())
    assert float(losses["box"]) == float(losses["rezoom_box"]) == 0
    assert np.all(gradients["decoder/head/logits/biases"] > 0)
    assert all(np.isfinite(tf.convert_to_tensor(each)).all() for each in gradients.values())
