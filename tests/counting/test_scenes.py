"""Counts in simulated scenes, against the truth that is read off the objects' routes."""

import numpy as np
import pytest

from utils.benchmark import scenes


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", scenes.KINDS)
def test_right_boxes_give_right_counts(kind, seed):
    scene = kind(random := np.random.default_rng(seed))
    counts, tracker = scene.counted(scenes.Flaws(), random)
    assert (counts, tracker.doubts()) == (scene.truth(), [])


@pytest.mark.parametrize("kind", scenes.KINDS)
def test_missed_false_and_mistaken_boxes_change_few_counts(kind):
    wrong = total = 0
    for random in map(np.random.default_rng, range(4)):
        scene = kind(random)
        true, (counts, _) = scene.truth(), scene.counted(scenes.FLAWED, random)
        wrong += (counts - true).total() + (true - counts).total()
        total += true.total()
    assert wrong <= 0.08 * total


@pytest.mark.parametrize("seed", range(4))
def test_like_objects_that_move_further_than_they_are_apart_bring_a_warning(seed):
    random = np.random.default_rng(seed)
    _, tracker = scenes.blur(random).counted(scenes.Flaws(), random)
    assert "Like objects move" in tracker.doubts()[0]


def test_objects_that_are_seen_only_once_bring_a_warning():
    random = np.random.default_rng(0)
    things = [scenes.across(start + 0.9, 240, 2000, (80, 40)) for start in range(0, 20, 2)]
    counts, tracker = scenes.Scene(things, 2, xs=(320,)).counted(scenes.Flaws(), random)
    assert (counts, "100% of the boxes" in tracker.doubts()[0]) == ({}, True)


def test_a_belt_that_jerks_on_by_over_half_an_object_in_its_first_frame():
    scene = scenes.stop_and_go(random := np.random.default_rng(43))
    assert scene.counted(scenes.Flaws(), random)[0] == scene.truth()
