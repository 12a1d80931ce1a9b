import numpy as np
import pytest

from tensorbox import Detector
from tensorbox.boxes import ious

STRETCHING = {"keep_shape": False, "image_width": 100, "image_height": 80}


def assert_finds_exactly(found, truth):
    assert sorted(found.boxes.round().tolist()) == sorted(map(list, truth))


@pytest.mark.parametrize("changes", [{}, STRETCHING], ids=["keeping shape", "stretching"])
def test_an_object_anywhere_on_any_seam_is_found_once_and_whole(painter, paint, changes):
    detector, random = painter(changes), np.random.default_rng(0)
    for _ in range(60):
        size = random.integers(70, 330, 2)
        sides = random.integers(8, 60, 2)
        corner = random.integers(0, size - sides + 1)
        box = (*corner, *corner + sides)
        if (size > (100, 80)).any():
            assert_finds_exactly(detector(paint(size, box), tile=True), [box])


def test_a_crowd_is_counted_exactly(painter, paint):
    truth = [(x, y, x + 17, y + 13) for x in range(3, 480, 19) for y in range(1, 300, 15)]
    image = paint((500, 310), *truth)
    assert_finds_exactly(painter()(image, tile=True), truth)
    assert len(painter()(image)) == 0


def test_pieces_of_an_object_larger_than_a_tile_are_joined(painter, paint):
    box = (30, 150, 370, 157)  # too thin to be seen in the larger tiles
    assert_finds_exactly(painter(widest=100)(paint((400, 300), box), tile=True), [box])


@pytest.mark.parametrize("widest", [60, 100], ids=["only whole", "in pieces too"])
def test_an_object_larger_than_a_tile_is_found_beside_small_ones(painter, paint, widest):
    large, small = (120, 110, 330, 320), (10, 10, 22, 22)
    found = painter(widest=widest)(paint((600, 500), large, small), tile=True).boxes
    overlap = ious(np.array([large, small]), found)
    assert ((overlap > 0.95).sum(axis=1) == 1).all()
    assert len(found) == 2


@pytest.mark.parametrize(
    ("inner_side", "whole_score", "expected"),
    [(40, 0.8, 1), (12, 0.8, 1 + 9), (40, 0.55, 1 + 9)],
    ids=["parts", "small objects in front", "a doubtful box round a group"],
)
def test_a_large_object_replaces_its_parts(painter, paint, inner_side, whole_score, expected):
    """Small tiles show nine patches. Only the view of the whole image shows one object there."""
    detector, whole = painter(), (100, 100, 240, 240)
    corners = [(x, y) for x in (100, 150, 200) for y in (100, 150, 200)]
    image = paint((400, 400), *[(x, y, x + inner_side, y + inner_side) for x, y in corners])

    class Engine(type(detector._engine)):
        def __call__(self, pixels):
            is_whole = pixels.shape == image.shape
            shown = paint((400, 400), (*whole, 0, 255 * whole_score)) if is_whole else pixels
            return super().__call__(shown)

    found = Detector(Engine({}))(image, tile=True)
    assert len(found) == expected
    assert list(whole) in found.boxes.round().tolist()


def test_classes_are_merged_apart(painter, paint):
    image = paint((200, 100), (60, 20, 115, 60, 0), (60, 20, 115, 60, 1))
    assert sorted(painter()(image, tile=True).names) == ["green", "red"]


def test_across_classes_holds_between_tiles(painter, paint):
    image = paint((200, 100), (60, 20, 115, 60, 0, 200), (60, 20, 115, 60, 1))
    assert painter({"stitch.across_classes": True})(image, tile=True).names == ["green"]


def test_a_crowded_box_is_halved_in_its_tile_and_not_again(painter, paint):
    frame = [(10, 10, 50, 14), (10, 46, 50, 50), (10, 10, 14, 50), (46, 10, 50, 50)]
    image = paint((300, 100), *frame, (16, 16, 44, 44, 0, 204))  # their IoU is 0.49
    found = painter({"stitch.overlap": 0.3})(image, min_conf=0, tile=True)
    assert found.scores.tolist() == pytest.approx([1, 0.8])  # a PaintEngine lowers none itself


def test_an_image_smaller_than_a_tile_gives_the_untiled_result(painter, paint):
    detector, image = painter(), paint((100, 73), (5, 5, 30, 30), (80, 50, 100, 73))
    np.testing.assert_array_equal(detector(image, tile=True).boxes, detector(image).boxes)
    assert detector._engine.passes == [(100, 73)] * 2


def test_tiles_are_seen_at_the_scale_of_training(painter, paint):
    detector = painter({"image_scale": 0.25})
    detector(paint((1000, 400)), tile=True)
    assert detector._engine.passes[:3] == [(400, 400)] * 3


def test_the_limit_on_boxes_holds_for_each_tile(painter, paint, capsys):
    truth = [(x, 10, x + 10, 20) for x in range(5, 1000, 50)]
    found = painter({"stitch.max_boxes": 3})(paint((1000, 100), *truth), tile=True)
    assert_finds_exactly(found, truth)
    assert "limit" not in capsys.readouterr().err
