from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorbox.annotations import Annotation, Dataset
from tensorbox.boxes import ious
from tensorbox.data.box_table import BoxTable
from tensorbox.data.check import box_problems, slip_problems
from tensorbox.hypes import load_hypes
from tensorbox.plan.coverage import coverage


def annotation(boxes, labels=None, ignore=None, size=(100, 80), path=Path("a.jpg")):
    boxes = np.array(boxes, float).reshape(-1, 4)
    labels = np.array(labels or [0] * len(boxes), np.int32)
    ignore = np.array(ignore or [False] * len(boxes), bool)
    return Annotation(path, boxes, labels, ignore, size=size, origin="labels.json, image 1")


def dataset(*annotations, classes=("cat", "dog")):
    return Dataset(annotations, tuple(classes), Path("labels.json"))


@given(st.integers(0, 2**32), st.sampled_from([0.0, 0.3, 0.5, 0.95]))
def test_overlapping_pairs_equal_the_full_matrix(seed, min_iou):
    random = np.random.default_rng(seed)
    corners = [random.uniform(0, 30, (random.integers(25), 2)) for _ in range(3)]
    groups = [np.hstack([each, each + random.uniform(5, 40, each.shape)]) for each in corners]
    groups = [np.vstack([each, each[:2] + 0.1]) for each in groups]
    table = BoxTable.of(dataset(*map(annotation, groups)))
    expected = (ious(table.boxes, table.boxes) > min_iou) & (table.images == table.images[:, None])
    assert (
        sorted(table.overlapping_pairs(min_iou).tolist())
        == np.argwhere(np.triu(expected, 1)).tolist()
    )


@pytest.mark.parametrize(
    ("keys", "kinds"),
    [
        ({"boxes": []}, []),
        ({"boxes": [[0, 0, 100.4, 80], [10, 10, 50, 50], [12, 10, 52, 50]]}, []),
        ({"boxes": [[-1, 0, 9, 9], [90, 70, 100, 81]]}, ["overhanging box"] * 2),
        ({"boxes": [[-1, 0, 9, 9], [90, 70, 100, 81]], "size": None}, ["overhanging box"]),
        ({"boxes": [[100, 0, 120, 9], [0, 0, 9, 9]]}, ["off-image box"]),
        ({"boxes": [[100, 0, 120, 9]]}, ["misplaced set"]),
        ({"boxes": [[5, 5, 6, 6], [5, 5, 6, 30]]}, ["tiny box"]),
        ({"boxes": [[0, 0, 50, 50], [0, 0, 50, 51], [0, 0, 50, 50]]}, ["duplicate box"] * 2),
        ({"boxes": [[0, 0, 50, 50]] * 2, "labels": [0, 1]}, ["doubly labelled box"]),
        ({"boxes": [[0, 0, 500, 50]] * 2, "ignore": [True, True]}, []),
    ],
)
def test_box_problems(keys, kinds):
    assert [problem.kind for problem in box_problems(dataset(annotation(**keys)))] == kinds


@pytest.mark.parametrize(
    ("usual", "other", "boxes", "is_slip"),
    [
        *[("person", slip, 1, True) for slip in ("persn", "persons", "preson", "perdon", "erson")],
        ("person", "Person", 20, True),
        ("traffic light", "traffic_light", 20, True),
        ("dog", "dgo", 1, True),
        ("helmet", "helmetwdw", 1, True),
        ("helmet", "sssshelmet", 1, True),
        ("helmet", "helmet strap", 1, False),
        ("horse", "house", 20, False),
        ("cat", "car", 1, False),
        ("RBC", "WBC", 1, False),
        ("goat", "boat", 1, False),
        ("player1", "player2", 1, False),
        ("player1", "player12", 1, False),
        ("male", "female", 1, False),
    ],
)
def test_typing_slips(usual, other, boxes, is_slip):
    labels = [0] * 20 + [1] * boxes
    found = dataset(annotation([[0, 0, 9, 9]] * len(labels), labels), classes=[usual, other])
    messages = [problem.message for problem in slip_problems(found)]
    assert [message.startswith(f"'{other}' ") for message in messages] == [True] * is_slip


@pytest.mark.parametrize(
    ("keys", "lost"),
    [
        ({}, [False, True, True, False]),
        ({"use_lstm": True, "rnn_len": 2}, [False, False, True, False]),
        ({"use_lstm": True, "rnn_len": 3}, [False] * 4),
        ({"use_lstm": True, "rnn_len": 3, "biggest_box_px": 60}, [False, False, False, True]),
    ],
)
def test_coverage_of_three_objects_in_one_cell_and_a_large_one(keys, lost):
    boxes = [[12, 12, 20, 20], [6, 6, 14, 14], [1, 1, 5, 5], [36, 10, 100, 80], [0, 0, 9, 9]]
    found = dataset(annotation(boxes, ignore=[False] * 4 + [True]))
    hypes = load_hypes({"image_width": 100, "image_height": 80, **keys})
    assert coverage(found, hypes).lost.tolist() == lost
