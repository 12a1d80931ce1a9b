"""The default thresholds, on made-up models whose fair threshold is known."""

import numpy as np
import pytest
from scipy.special import expit, logit

from tensorbox.evaluation.thresholds import (
    PRIOR_THRESHOLD,
    counting_thresholds,
    prior_from_training,
)
from tensorbox.evaluation.uncertainty import repetition


def scenes(fair, images, seed=0, objects=12, width=0.6):
    """Truth and predictions. At a class's `fair` score, misses and false alarms cancel."""
    random, truth, found = np.random.default_rng(seed), {}, {}
    for image in range(images):
        path = f"{image:04d}.png"
        truth[path], found[path] = [], []
        for name, threshold in fair.items():
            for side in (1, -1):  # objects, and as many decoys whose scores mirror theirs
                for x, y in random.uniform(0, 5000, (random.poisson(objects), 2)):
                    box = (x, y, x + 20, y + 20, name)
                    score = expit(logit(threshold) + width * random.normal(side, 1))
                    found[path].append((*box, score))
                    truth[path] += [box] * (side > 0)
    return truth, found


@pytest.fixture
def fit(dataset):
    return lambda truth, found: counting_thresholds(dataset(truth), dataset(found))


def bias(truth, found, threshold):
    counted = sum(box[5] >= threshold for boxes in found.values() for box in boxes)
    return counted / sum(map(len, truth.values())) - 1


@pytest.mark.parametrize(
    ("fair", "width"),
    [(0.17, 0.6), (0.31, 0.6), (0.85, 2), (0.012, 0.05)],
    ids=["low", "high", "softmax", "barely trained"],
)
def test_enough_images_count_right_on_any_scale_of_scores(fit, fair, width):
    threshold, _ = fit(*scenes({"a": fair}, 60, width=width))
    assert abs(bias(*scenes({"a": fair}, 200, seed=1, width=width), threshold)) < 0.05


def test_one_image_cannot_spoil_a_usual_model(fit):
    others = scenes({"a": 0.24}, 200, seed=99)
    thresholds = [fit(*scenes({"a": 0.24}, 1, seed))[0] for seed in range(40)]
    biases = np.abs([bias(*others, threshold) for threshold in thresholds])
    assert biases.mean() < 0.1 and biases.max() < 0.3


def test_more_images_move_it_further(fit):
    few, some, many = (
        np.mean([fit(*scenes({"a": 0.35}, images, seed))[0] for seed in range(8)])
        for images in (1, 4, 30)
    )
    assert PRIOR_THRESHOLD < few < some < many == pytest.approx(0.35, abs=0.015)


def test_near_identical_frames_weigh_as_one_image(fit, dataset):
    truth, found = ({"0.png": boxes["0000.png"]} for boxes in scenes({"a": 0.4}, 1))
    frames = [
        {f"{n}.png": [(x + n % 2, *rest) for x, *rest in each["0.png"]] for n in range(50)}
        for each in (truth, found)
    ]
    assert repetition(dataset(frames[0])) == 50
    assert fit(*frames)[0] == pytest.approx(fit(truth, found)[0])


def test_an_object_that_moves_on_is_new_evidence(dataset):
    # A box of 20 px that has moved by 4 has an IoU of 2/3 with its old place.
    walk = {f"{n:02d}.png": [(n, 0, n + 20, 20, "a")] for n in range(40)}
    assert repetition(dataset(walk)) == 4


def test_each_class_gets_its_own_and_one_without_objects_the_overall_one(fit):
    truth, found = scenes({"a": 0.15, "b": 0.35}, 40)
    found["0000.png"].append((0, 0, 9, 9, "c", 0.9))
    overall, by_class = fit(truth, found)
    assert by_class == pytest.approx({"a": 0.15, "b": 0.35, "c": overall}, abs=0.02)
    assert by_class["c"] == overall


@pytest.mark.parametrize("has_objects", [False, True])
@pytest.mark.parametrize("scores", [[], [0.0], [1.0], [0.1] * 500, [1.0] * 500])
def test_no_test_set_gives_a_threshold_out_of_range(fit, has_objects, scores):
    truth = {"a.png": [(0, 0, 9, 9, "a")] * has_objects}
    overall, by_class = fit(truth, {"a.png": [(0, 0, 9, 9, "a", score) for score in scores]})
    assert 0.001 <= overall <= 0.999 and set(by_class.values()) == {overall}
    if not has_objects or not scores:
        assert overall == pytest.approx(PRIOR_THRESHOLD, abs=0.001)


@pytest.mark.parametrize(
    ("true", "false", "least", "most"),
    [(0.9, 0.01, 0.18, 0.24), (0.9, 0.5, 0.45, 0.6), (0.12, 0.06, 0.07, 0.11)],
)
def test_training_images_move_the_prior_only_as_far_as_their_count_needs(
    dataset, true, false, least, most
):
    objects = [(30 * n, 0, 30 * n + 20, 20, "a") for n in range(20)]
    found = [(*box, true) for box in objects]
    found += [(x1, 50, x2, 70, "a", false) for x1, _, x2, _, _ in objects]
    assert (
        least < prior_from_training(dataset({"a.png": objects}), dataset({"a.png": found})) < most
    )


def test_boxes_in_ignore_regions_do_not_raise_it(fit):
    truth, found = scenes({"a": 0.24}, 5)
    before = fit(truth, found)
    truth["0000.png"].append((6000, 0, 9000, 100, None, "ignore"))
    found["0000.png"] += [(x, 0, x + 20, 20, "a", 0.8) for x in range(6000, 8000, 30)]
    assert fit(truth, found) == before
