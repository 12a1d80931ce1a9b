import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tensorbox.annotations import read_dataset
from tensorbox.data.variety import varied
from tensorbox.labelling.choosing import most_useful, uncertainty
from tensorbox.labelling.corrections import corrections
from tensorbox.labelling.doubts import doubts, priority
from tensorbox.labelling.importing import suggest_from
from tensorbox.labelling.project import Project
from tensorbox.labelling.records import Box, Record, Suggestion


def square(x, class_id=0, ignore=False, side=10):
    return Box(x, 0, x + side, side, class_id, ignore)


def test_one_correction_of_each_kind():
    labels = [square(0), square(100), square(200), square(300), square(400, None, True, 50)]
    suggested = [
        square(1),  # IoU 9/11: right
        square(2),  # a duplicate: deleted
        square(104),  # IoU 6/14: fixed
        square(200, class_id=1),  # fixed
        square(308),  # IoU 2/18: deleted, and its label is drawn
        square(410),  # in the ignore region
    ]
    assert corrections(suggested, labels, 0.5) == (1, 2, 2)
    assert corrections(suggested, labels, 0.9) == (1, 3, 2)


@given(*[st.lists(st.builds(square, st.integers(0, 40), st.integers(0, 1)), max_size=8)] * 2)
def test_corrections_lead_from_the_suggestions_to_the_labels(suggested, labels):
    drawn, _, deleted = corrections(suggested, labels, 0.5)
    assert len(suggested) + drawn - deleted == len(labels)
    assert corrections(labels[::-1], labels, 0.95).total == 0
    assert corrections([], labels, 0.5) == (len(labels), 0, 0)


@pytest.mark.parametrize(
    ("kind", "change", "label", "seen"),
    [
        ("missing", [], None, square(100)),
        ("extra", [square(100), square(300)], square(300), None),
        ("moved", [square(106)], square(106), square(100)),
        ("class", [square(100, 1)], square(100, 1), square(100)),
    ],
)
def test_one_wrong_box_is_named_and_comes_before_a_crowd_of_near_misses(kind, change, label, seen):
    found = [Suggestion(square(x), 0.8, 2) for x in (0, 100, 200)]
    labels = [square(0), *change, square(200)]
    doubted = doubts(found, labels, (400, 16))
    top = doubted[0]
    assert (top.kind, top.label, top.seen and top.seen.box) == (kind, label, seen)
    assert [each.weight > 1 for each in doubted].count(True) == 1

    crowd = [square(x) for x in range(0, 400, 10)]  # most are found below the threshold
    unsure = [Suggestion(box, 0.3, 0.7 if n % 3 else 1.5) for n, box in enumerate(crowd)]
    assert priority(doubted, labels) > priority(doubts(unsure, crowd[:-1], (400, 16)), crowd)


@pytest.mark.parametrize(("scores", "shown"), [((0.1, 0.9), 2), ((0.001, 0.03, 0.1, 0.9), 1)])
def test_saved_boxes_are_all_suggested_unless_they_were_never_cut(
    photos, write_boxes, scores, shown
):
    rows = [[n, 0, n + 9, 9, "pig", score] for n, score in enumerate(scores)]
    with Project(photos) as project:
        suggest_from(read_dataset(write_boxes("found.json", {photos / "a.png": rows})), project)
        found = project.suggestions("a.png", project.assistant.loaded)
    assert sum(each.margin >= 1 for each in found) == shown


def test_nothing_is_missing_from_an_ignore_region():
    found = [Suggestion(square(10), 0.9, 3)]
    assert doubts(found, [square(0, None, True, 50)], (80, 80)) == []
    assert [each.kind for each in doubts(found, [], (80, 80))] == ["missing"]


def test_each_kind_of_scene_is_offered_once_the_commonest_first(tmp_path):
    scenes = {"day": (9, (220, 210, 190)), "dusk": (5, (150, 60, 40)), "night": (2, (0, 30, 90))}
    for name, (copies, colour) in scenes.items():
        for number in range(copies):
            pixels = np.full((30, 40, 3), colour, np.uint8) + np.uint8(number)
            Image.fromarray(pixels).save(tmp_path / f"{name}_{number}.png")
    (tmp_path / "broken.png").write_text("no image")

    with Project(tmp_path) as project:
        while project.look_ahead():
            pass
        offered = []
        for _ in range(16):
            offered.append(project.next_image())
            project.store.save(offered[-1], Record("done"))
        assert project.next_image() == "broken.png"
        assert project.next_image({"broken.png"}) is None
    assert {name.split("_")[0] for name in offered[:3]} == set(scenes)
    assert offered[2].startswith("night")
    assert len(set(offered)) == 16


def test_with_a_model_an_unsure_image_comes_before_a_more_common_one():
    candidates, labelled = np.array([[0.5], [0.5], [0.5], [0.1]]), np.array([[0.0]])
    sure, unsure = np.array([0.95, 0.9, 0.05]), np.array([0.95, 0.55, 0.45])
    doubts = np.array([uncertainty(scores, 0.5) for scores in (sure, sure, sure, unsure)])
    assert np.allclose(doubts, [0, 0, 0, (0.8 + 0.8) / 4])
    assert most_useful(candidates, labelled, np.full(4, np.nan)) == 0
    assert most_useful(candidates, labelled, doubts) == 3


def test_varied_passes_over_repeats():
    assert list(varied(np.array([[0], [0.001], [0.4], [1], [1]]), 0.002)) == [0, 3, 2]
