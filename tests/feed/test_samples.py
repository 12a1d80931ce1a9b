"""Jitter, grids, the sample stream and its queue."""

import itertools
import threading
from dataclasses import replace

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tensorbox.annotations import Annotation, Dataset
from tensorbox.errors import TensorBoxError
from tensorbox.feed.grids import IGNORED, Grid
from tensorbox.feed.jitter import View, jittered, steady
from tensorbox.feed.precomputed import Precomputer, TokenCache
from tensorbox.feed.producers import choose_producers
from tensorbox.feed.queues import Feed
from tensorbox.feed.samples import Samples, ViewCache
from tensorbox.hypes import load_hypes
from tensorbox.hypes.sections import Jitter, Stitch
from tensorbox.inference.stitching import stitch
from tensorbox.system.runtime import tf

KEYS = {"image_width": 96, "image_height": 80, "region_size": 8, "rnn_len": 2, "focus_size": 1}
STILL = steady(Jitter(shift=0))
BOXES = np.array([[20.0, 30, 60, 70], [90, 20, 120, 90]])  # a red one and a blue one


@pytest.fixture
def dataset(tmp_path):
    image = np.zeros((120, 150, 3), np.uint8)
    for (x1, y1, x2, y2), channel in zip(BOXES.astype(int), (0, 2), strict=True):
        image[y1:y2, x1:x2, channel] = 255
    annotations = []
    for number in range(5):
        Image.fromarray(image).save(path := tmp_path / f"{number}.png")
        annotations.append(Annotation(path, BOXES, np.array([0, 1]), np.zeros(2, bool)))
    return Dataset(tuple(annotations), ("red", "blue"), tmp_path)


def encode(grid, boxes, labels=None, ignore=None):
    boxes = np.array(boxes, float).reshape(-1, 4)
    labels = np.zeros(len(boxes), int) if labels is None else np.array(labels)
    return grid.encode(boxes, labels, np.zeros(len(boxes), bool) if ignore is None else ignore)


@pytest.mark.parametrize("keep_shape", [True, False])
def test_boxes_survive_jitter_grids_and_stitching_to_within_a_pixel(dataset, keep_shape):
    jitter = {"jitter.flip": True, "jitter.colour": 0, "jitter.scale": [0.6, 1.4]}
    jitter |= {"jitter.light": 0, "jitter.rough": 0}
    hypes = load_hypes("lstm", KEYS | jitter | {"image_scale": 0.8, "keep_shape": keep_shape})
    samples, checked = Samples(dataset, hypes.sampling, "train"), 0
    rule = Stitch(tau=0.5, votes=1, max_boxes=10)
    for number in range(40):
        image, confidences, cell_boxes, _ = samples[number]
        centres = samples.grid.centres[:, None] + cell_boxes[..., :2]
        halves = cell_boxes[..., 2:] / 2
        corners = np.concatenate([centres - halves, centres + halves], -1).astype(np.float32)
        boxes, _, labels = stitch(corners, np.float32(confidences[..., None] == [1, 2]), rule)
        assert len(set(labels)) == len(labels)
        for box, label in zip(boxes, labels, strict=True):
            rows, columns = np.nonzero(image[..., 2 * label] > 127)
            painted = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(box, painted, atol=1)
            checked += 1
    assert checked > 40


@given(st.integers(0, 10_000), st.floats(0.6, 2.5), st.integers(1, 4))
def test_the_grid_equals_a_search_of_every_cell(seed, focus, rnn_len):
    random = np.random.default_rng(seed)
    corners = random.uniform(-10, 50, (random.integers(12), 2))
    boxes = np.hstack([corners, corners + random.uniform(1, 30, corners.shape)])
    grid = Grid(50, 37, 8, rnn_len, focus)
    encoded = encode(grid, boxes, labels=np.arange(len(boxes)))
    for cell, centre in enumerate(grid.centres):
        offsets = (boxes[:, :2] + boxes[:, 2:]) / 2 - centre
        touch = ((boxes[:, :2] < centre + 4) & (boxes[:, 2:] > centre - 4)).all(axis=1)
        near = np.flatnonzero(touch & (np.abs(offsets) < focus * 8).all(axis=1))
        nearest = sorted(near, key=lambda box: np.hypot(*offsets[box]))[:rnn_len]
        padding = [0] * (rnn_len - len(nearest))
        assert encoded.confidences[cell].tolist() == [box + 1 for box in nearest] + padding
        np.testing.assert_allclose(encoded.boxes[cell, : len(nearest), :2], offsets[nearest], 1e-5)


def test_an_ignore_region_is_not_background_but_an_object_in_it_is_learned():
    boxes, ignore = [[0, 0, 16, 8], [9, 1, 15, 7]], np.array([True, False])
    encoded = encode(Grid(24, 8, 8, 2, 1), boxes, [-1, 0], ignore)
    assert encoded.confidences.tolist() == [[IGNORED, IGNORED], [1, IGNORED], [0, 0]]


def test_each_size_of_box_goes_to_its_own_grid():
    grid = Grid(512, 512, 8, 1, 1, levels=3)
    objects = encode(grid, [[1, 1, 21, 21], [99, 99, 211, 211], [9, 9, 501, 501]]).objects[:, 0]
    levels = np.split(objects, [64 * 64, 64 * 64 + 32 * 32])
    assert [set(level) - {-1} for level in levels] == [{0}, {1}, {2}]


def test_a_sample_depends_only_on_the_seed_and_its_number(dataset):
    def stream(**keys):
        return Samples(dataset, load_hypes("lstm", KEYS | keys).sampling, "train")

    in_order = [each.image for each in itertools.islice(stream(), 12)]
    uncached = stream(**{"data.cache_mb": 0})
    for number in (11, 3, 7):
        np.testing.assert_array_equal(uncached[number].image, in_order[number])
    assert not np.array_equal(stream(**{"solver.rnd_seed": 2})[3].image, in_order[3])


def test_each_epoch_takes_each_image_once_in_a_new_order(dataset):
    samples = Samples(dataset, load_hypes("lstm", KEYS).sampling, "train")
    epochs = [[samples.annotation(5 * e + n).path.stem for n in range(5)] for e in range(4)]
    assert all(sorted(epoch) == list("01234") for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) > 1


def test_the_cache_stops_at_its_limit(dataset):
    cache = ViewCache(
        load_hypes("lstm", {"image_scale": 2.5, "data.cache_mb": 1}).sampling
    )  # 338 kB each
    assert [cache[each] is cache[each] for each in dataset.annotations] == [True] * 3 + [False] * 2


def test_the_queue_serves_in_order_and_its_thread_ends_though_blocked(dataset):
    samples = Samples(dataset, load_hypes("lstm", KEYS).sampling, "train")
    with Feed(samples, itertools.count(7), capacity=2) as feed:
        batch = feed.take(3)
    np.testing.assert_array_equal(batch.images, [samples[n].image for n in (7, 8, 9)])
    np.testing.assert_array_equal(batch.boxes, [samples[n].boxes for n in (7, 8, 9)])
    assert "train feed" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(("producers", "copies"), [(2, 20), (3, 1)])  # by image, and in turn
def test_any_number_of_producers_makes_the_same_samples_in_the_same_order(
    dataset, producers, copies
):
    many = replace(dataset, annotations=tuple(map(replace, dataset.annotations * copies)))
    tokens = TokenCache(
        "tokens", lambda image: np.int8(image[:2, :2] // 3 + 3), (2, 2, 3), limit_mb=1
    )
    features = Precomputer(tokens, lambda crop: {"map": crop[::8, ::8]})
    samples = Samples(many, load_hypes("lstm", KEYS).sampling, "train", precomputer=features)
    numbers = range(7, 400, 3)
    children = psutil.Process().children()
    with Feed(samples, numbers, 30, producers) as feed:
        batch = feed.take(len(numbers))
    expected = tf.nest.map_structure(lambda *parts: np.stack(parts), *(samples[n] for n in numbers))
    tf.nest.map_structure(np.testing.assert_array_equal, tuple(batch), tuple(expected))
    assert set(batch.features) == {"map", "tokens", "frame"}
    assert set(psutil.Process().children()) <= set(children)


def test_a_producer_that_is_killed_gives_a_message(dataset):
    samples = Samples(dataset, load_hypes("lstm", KEYS).sampling, "train")
    children = set(psutil.Process().children())
    with Feed(samples, itertools.count(), 4, producers=2) as feed:
        feed.take(1)
        (set(psutil.Process().children()) - children).pop().kill()
        with pytest.raises(TensorBoxError, match="process that makes samples has ended"):
            feed.take(1000)


@pytest.mark.parametrize(
    ("devices", "cores", "expected"), [(0, 64, 1), (1, 2, 1), (1, 6, 4), (1, 64, 8), (8, 32, 30)]
)
def test_producers_follow_the_devices_and_the_cores(devices, cores, expected):
    assert choose_producers(devices, cores) == expected


@pytest.mark.parametrize("producers", [1, 2])
def test_a_failure_in_the_thread_reaches_the_loop_with_the_files_name(dataset, producers):
    dataset.annotations[2].path.unlink()
    samples = Samples(dataset, load_hypes("lstm", KEYS).sampling, "train")
    with (
        Feed(samples, itertools.count(), 30, producers) as feed,
        pytest.raises(TensorBoxError, match=r"2\.png"),
    ):
        feed.take(5)


def test_a_bad_image_can_be_skipped_with_one_warning(dataset, capsys):
    dataset.annotations[2].path.write_bytes(b"no image")
    samples = Samples(
        dataset, load_hypes("lstm", KEYS | {"data.skip_bad_images": True}).sampling, "train"
    )
    assert all(samples[number].image.any() for number in range(15))
    assert capsys.readouterr().err.count("2.png") == 1


def test_colour_jitter_varies_the_pixels_within_its_strength_and_leaves_the_boxes():
    """The left half is mid-grey, which only brightness and tint change. The right is coloured."""
    image = np.repeat(np.uint8([[[128] * 3] * 4 + [[150, 110, 90]] * 4]), 8, axis=0)
    view = View(image, np.array([[1.0, 1, 5, 5]]), np.array([0]), np.array([False]))
    jitter = STILL.model_copy(update={"colour": 0.3})
    seen = [
        jittered(view, (8, 8), jitter, np.ones(1), np.random.default_rng(n)) for n in range(400)
    ]
    assert all(each.boxes.tolist() == view.boxes.tolist() for each in seen)
    grey, coloured = (np.array([each.image[4, x] for each in seen], float) for x in (1, 6))
    gains = grey / 128
    assert 0.7 * 0.925 - 0.01 < gains.min() < 0.72 and 1.28 < gains.max() < 1.3 * 1.075 + 0.01
    assert gains.mean() == pytest.approx(1, abs=0.03)
    chroma = np.ptp(coloured / gains, axis=1) / 60  # contrast times saturation
    assert 0.49 - 0.04 < chroma.min() < 0.65 and 1.45 < chroma.max() < 1.69 + 0.04


def test_light_reaches_dusk_and_roughness_blurs_edges_in_their_shares_of_the_crops():
    image = np.repeat(np.uint8([[[40] * 3] * 16 + [[200] * 3] * 16]), 32, axis=0)
    view = View(image, np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, bool))

    def changed(**keys):
        jitter, seeds = STILL.model_copy(update=keys), map(np.random.default_rng, range(400))
        crops = [jittered(view, (32, 32), jitter, np.zeros(0), each).image for each in seeds]
        return np.array([crop.mean(axis=(0, 2)) for crop in crops if (crop != image).any()])

    lit, rough = changed(light=0.3), changed(rough=0.25)
    assert (len(lit), len(rough)) == pytest.approx((120, 100), abs=25)
    assert lit[:, 24].min() < 100 and lit[:, 24].max() > 230 and (lit[:, 8] < lit[:, 24]).all()
    assert rough[:, 24].mean() == pytest.approx(200, abs=2) and rough[:, 16].min() < 150


def test_colour_jitter_varies_brightness_contrast_and_saturation_within_its_strength():
    image = np.zeros((8, 24, 3), np.uint8)
    image[:, :8], image[:, 8:16], image[:, 16:] = 128, 64, (148, 118, 128)
    view = View(image, np.array([[2.0, 2, 6, 6]]), np.array([0]), np.zeros(1, bool))

    def varied(colour, seed):
        jitter = STILL.model_copy(update={"colour": colour})
        return jittered(view, (24, 8), jitter, np.ones(1), np.random.default_rng(seed))

    np.testing.assert_array_equal(varied(0, seed=0).image, image)
    views = [varied(0.3, seed) for seed in range(200)]
    assert all((each.boxes == view.boxes).all() for each in views)
    grey, dark, pink = (np.array([v.image[4, x] for v in views], float) for x in (4, 12, 20))
    # Mid-grey changes by brightness and tint alone, so dividing by it leaves the other two.
    contrast = 2 * (1 - dark / grey).mean(axis=1)
    saturation = (pink / grey) @ [1, -1, 0] * 128 / 30 / contrast
    for factor, slack in (grey.mean(axis=1) / 128, 0.1), (contrast, 0.02), (saturation, 0.1):
        assert 0.7 - slack < factor.min() < 0.75 and 1.25 < factor.max() < 1.3 + slack
