import numpy as np
import pytest
from PIL import Image

from tensorbox.errors import TensorBoxError
from tensorbox.media.drawing import (
    LINE_COLOUR,
    RED,
    ZONE_COLOUR,
    class_colour,
    draw_boxes,
    save_image,
    track_colour,
)

BLACK = np.zeros((200, 300, 3), np.uint8)


def test_the_outline_is_two_pixels_inside_the_box():
    expected = BLACK.copy()
    expected[20:80, 10:110] = RED
    expected[22:78, 12:108] = 0
    assert np.array_equal(draw_boxes(BLACK, np.array([[10, 20, 110, 80]]), colour=RED), expected)
    assert not BLACK.any()


def test_each_class_has_a_colour():
    drawn = draw_boxes(BLACK, np.array([[0, 0, 50, 50], [60, 0, 110, 50]]), np.array([0, 30]))
    assert (tuple(drawn[25, 0]), tuple(drawn[25, 60])) == (class_colour(0), class_colour(30))
    assert len({class_colour(label) for label in range(-1, 200)}) == 201


@pytest.mark.parametrize("name", ["cell", "Ячейка", "细胞", "a\nb", "\ud800"])
def test_a_caption_stands_above_its_box(name):
    drawn = draw_boxes(BLACK, np.array([[50, 50, 150, 150]]), [1], ["a", name], np.array([0.9]))
    rows = np.flatnonzero(drawn.any(axis=(1, 2)))
    assert 30 < rows[0] < 40
    assert len(np.unique(drawn[rows[0] : 50].reshape(-1, 3), axis=0)) > 5  # there are letters


def test_captions_do_not_bury_a_crowd():
    corners = [(x, y) for x in range(0, 280, 26) for y in range(0, 180, 26)]
    boxes = np.array([(x, y, x + 25, y + 25) for x, y in corners])
    with_scores = draw_boxes(BLACK, boxes, scores=np.linspace(0.5, 1, len(boxes)))
    assert np.array_equal(with_scores, draw_boxes(BLACK, boxes))


@pytest.mark.parametrize(
    "boxes", [[], [[9, 9, 2, 2]], [[400, 0, 500, 50]], [[np.nan] * 4], [[5, 5, 5, 50]]]
)
def test_boxes_that_cover_nothing_draw_nothing(boxes):
    assert not draw_boxes(BLACK, np.array(boxes), scores=np.ones(len(boxes))).any()


def test_save_image(tmp_path):
    drawn = draw_boxes(BLACK, np.array([[-1e12, 20, np.inf, 80]]), colour=RED)
    save_image(drawn, tmp_path / "new" / "é 1.PNG")
    assert tuple(drawn[20, 150]) == RED
    assert np.array_equal(Image.open(tmp_path / "new" / "é 1.PNG"), drawn)
    with pytest.raises(TensorBoxError, match=r"\.jpg or \.png"):
        save_image(drawn, tmp_path / "picture.txt")


def test_a_track_never_looks_like_a_line_or_a_zone():
    tracks = np.array([track_colour(track) for track in range(1, 100)])
    assert np.abs(tracks[:, None] - [LINE_COLOUR, ZONE_COLOUR]).max(axis=2).min() > 70
