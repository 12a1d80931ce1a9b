"""Tokens that are computed once for an image, and follow each crop of it."""

from functools import partial

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tensorbox.feed.jitter import View, jittered
from tensorbox.feed.precomputed import TokenCache
from tensorbox.feed.samples import epoch_order
from tensorbox.hypes.sections import Jitter
from tensorbox.model.geometry import resampled
from tensorbox.system.runtime import tf


def test_the_cache_forgets_the_longest_unused():
    seen, shape = [], (512, 512, 2)  # half a megabyte

    def model(image):
        seen.append(int(image.max()))
        return np.full(shape, image.max() * 10, np.int8)

    cache = TokenCache("tokens", model, shape, limit_mb=1)
    found = [cache(n, partial(np.full, (4, 4, 3), n))[0, 0, 0] for n in (1, 2, 1, 4, 1, 2)]
    assert seen == [1, 2, 4, 2]
    assert found == [10, 20, 10, 40, 10, 20]


@given(st.integers(0, 1000))
def test_tokens_land_where_the_crop_put_their_pixels(seed):
    """Pixels and tokens both hold their own place in the image, so they must agree in any crop."""
    pixels = np.uint8(np.dstack([*np.indices((200, 240)), np.zeros((200, 240))]))
    tokens = np.dstack((np.indices((10, 8)) + 0.5) * np.reshape([20, 30], (2, 1, 1)) - 0.5)
    view = View(pixels, np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, bool))
    jitter = Jitter(scale=[0.6, 1.5], aspect=1.3, flip=True, colour=0, light=0, rough=0)
    crop = jittered(view, (96, 64), jitter, np.zeros(0), np.random.default_rng(seed))

    frame = tf.constant(crop.frame[None] / 16, tf.float32)
    found = resampled(tf.constant(tokens[None], tf.float32), frame, 4, 6)[0]
    cells = crop.image[..., :2].reshape(4, 16, 6, 16, 2).mean(axis=(1, 3))
    inner = np.s_[1:-1, 1:-1]  # padding bleeds into the cells at the image's edge
    expected = np.clip(cells, tokens[0, 0], tokens[-1, -1])
    np.testing.assert_allclose(found[inner], expected[inner], atol=0.8)


@given(st.integers(1, 600), st.integers(1, 9))
def test_an_images_repeats_come_before_a_small_cache_forgets_it(images, repeats):
    order = epoch_order(images, repeats, np.random.default_rng(images))
    assert np.bincount(order).tolist() == [repeats] * images
    places = np.flatnonzero(order == images // 2)
    assert len(set(order[places[0] : places[-1]])) <= 2 * 96
