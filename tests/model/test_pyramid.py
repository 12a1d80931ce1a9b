"""The image pyramid, in the feed and in the graph."""

import numpy as np
import pytest
from PIL import Image

from tensorbox.feed.jitter import View
from tensorbox.feed.pyramid import on_some_level, shrunk
from tensorbox.model.parts import Candidates
from tensorbox.model.pyramid import on_every_level
from tensorbox.system.runtime import tf


def nothing(images):
    return Candidates(tf.zeros([1, 1, 1, 4]), tf.zeros([1, 1, 1, 1]))


@pytest.mark.parametrize("shape", [(1, 1), (8, 12), (37, 50), (43, 21)])
def test_training_and_prediction_see_the_same_shrunken_image(shape):
    image, seen = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8), []
    on_every_level(lambda x: nothing(seen.append(x[0])), tf.cast(image[None], tf.float32), 2)
    np.testing.assert_allclose(shrunk(image), seen[1], atol=0.51)

    rows, columns = (side // 4 for side in shape)
    expected = np.asarray(Image.fromarray(image).reduce(4))[:rows, :columns]
    np.testing.assert_allclose(shrunk(image)[:rows, :columns], expected, atol=1)


def test_each_level_reports_its_own_sizes_in_the_whole_images_pixels():
    sides = np.array([10, 30, 150, 170], np.float32)
    boxes = tf.constant(
        np.stack([0 * sides + 1, 0 * sides, sides + 1, sides / 2], 1)[None, :, None]
    )
    look = Candidates(boxes, tf.ones([1, 4, 1, 1]))
    boxes, scores = on_every_level(lambda _: look, tf.zeros([1, 64, 64, 3]), 3)
    kept = boxes[scores[..., 0] > 0].numpy()
    assert (kept[:, 2] - kept[:, 0]).tolist() == [10, 30, 150, 120, 600, 480, 2400, 2720]
    assert kept[:, 0].tolist() == [1, 1, 1, 4, 4, 16, 16, 16]


def test_a_level_learns_the_boxes_near_its_range_and_seeks_those_in_it():
    boxes = np.array([[0, 0, side, side] for side in (12, 100, 200, 400)], float)
    view = View(np.zeros((400, 400, 3), np.uint8), boxes, np.arange(4), np.zeros(4, bool))
    drawn = [on_some_level(view, 2, np.random.default_rng(seed)) for seed in range(20)]
    assert {
        (len(view.image), tuple(view.boxes[:, 2]), tuple(view.labels[sought]))
        for view, sought in drawn
    } == {(400, (12, 100, 200), (0, 1)), (100, (25, 50, 100), (2, 3))}


def test_a_level_without_boxes_is_seen_now_and_then():
    view = View(np.zeros((8, 8, 3), np.uint8), np.array([[0.0, 0, 4, 4]]), *np.zeros((2, 1), bool))
    random = np.random.default_rng(0)
    small = [len(on_some_level(view, 2, random)[0].image) == 2 for _ in range(500)]
    assert np.mean(small) == pytest.approx(1 / 11, abs=0.04)
