from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tensorbox.annotations import Annotation, Dataset
from tensorbox.feed.grids import Grid
from tensorbox.hypes import load_hypes
from tensorbox.hypes.keys import derived_keys, given_values
from tensorbox.hypes.sizing import network_size, pyramid_level
from tensorbox.plan.derive import derive_settings


def scenes(*kinds):
    """Twenty images of each kind: (image side, box side, boxes)."""
    random, annotations = np.random.default_rng(0), []
    for side, box, count in kinds * 20:
        sizes = box * random.uniform(0.9, 1.1, (count, 2))
        corners = random.uniform(0, side - sizes)
        blank = np.zeros(count, int)
        boxes = np.hstack([corners, corners + sizes])
        annotations.append(Annotation(Path("none.jpg"), boxes, blank, blank > 0, size=(side, side)))
    return Dataset(tuple(annotations), ("thing",), Path("none.json"))


KINDS = {
    "many small": [(1000, 14, 100)],
    "one that fills the frame": [(2000, 1700, 1)],
    "both": [(640, 16, 100), (640, 560, 1)],
    "several cameras": [(500, 60, 5), (4000, 480, 5)],
    "thumbnails": [(28, 20, 1)],
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_box_is_large_enough_to_see_and_is_learned_by_a_fitting_cell(kind):
    dataset = scenes(*KINDS[kind])
    hypes, _ = derive_settings(load_hypes("lstm_rezoom"), dataset)
    for annotation in dataset.annotations[:4]:
        size = network_size(hypes, annotation.size)
        boxes = annotation.boxes * size[0] / annotation.size[0]
        levels = pyramid_level(boxes[:, 2:] - boxes[:, :2], hypes.pyramid_levels)
        boxes /= 4 ** levels[:, None]
        grid = Grid.of(hypes, size)
        objects = grid.encode(boxes, annotation.labels, annotation.ignore).objects
        assert set(objects.ravel()) - {-1} == set(range(len(boxes)))

        strides = np.concatenate([[stride] * (w * h) for stride, w, h in grid.shapes])
        cells, _ = np.nonzero(objects >= 0)
        widths = (boxes[:, 2] - boxes[:, 0])[objects[objects >= 0]]
        assert 1 < (widths / strides[cells]).min() <= (widths / strides[cells]).max() < 20
        assert widths.max() < 1.1 * hypes.image_width
        assert len(boxes) <= hypes.stitch.max_boxes


def test_only_sets_with_both_small_and_huge_boxes_get_a_pyramid():
    found = {kind: derive_settings(load_hypes("lstm"), scenes(*KINDS[kind]))[0] for kind in KINDS}
    levels = {kind: hypes.pyramid_levels for kind, hypes in found.items()}
    assert levels == dict.fromkeys(KINDS, 1) | {"both": 2}
    assert found["both"].image_width <= 320  # a crop need not hold the boxes of 560 px
    vast, _ = derive_settings(load_hypes("lstm"), scenes((4000, 19, 100), (4000, 3000, 1)))
    assert vast.pyramid_levels == 3


def test_photos_from_several_cameras_are_brought_to_one_size():
    hypes, _ = derive_settings(
        load_hypes("lstm"), scenes((500, 60, 5), (500, 60, 5), (4000, 480, 5))
    )
    assert network_size(hypes, (4000, 4000))[0] == pytest.approx(
        network_size(hypes, (500, 500))[0], abs=1
    )


def test_crowding_lengthens_the_lstm():
    sparse, dense = (derive_settings(load_hypes("lstm"), scenes((300, 40, n)))[0] for n in (2, 150))
    assert sparse.rnn_len == 2 < dense.rnn_len


@pytest.mark.parametrize(
    ("kinds", "cell"),
    [
        ([(600, 30, 3), (600, 120, 1)], 16),
        ([(600, 30, 3)], 8),
        ([(600, 10, 3), (600, 40, 1)], 8),
        ([(600, 30, 40), (600, 120, 40)], 8),
    ],
    ids=["varied", "of one size", "small", "crowded"],
)
def test_only_objects_at_many_distances_with_room_around_them_get_coarse_cells(kinds, cell):
    hypes, _ = derive_settings(load_hypes("lstm_rezoom"), scenes(*kinds))
    assert hypes.region_size == cell


@pytest.mark.parametrize("name", ["lstm_rezoom", "lstm_rezoom_fast"])
@pytest.mark.parametrize(("larger", "zoom"), [(36, ([0.6, 1.6], 0.6)), (120, ([0.5, 1.4], 0))])
def test_objects_at_many_distances_are_zoomed_freely_by_every_model(name, larger, zoom):
    hypes, _ = derive_settings(load_hypes(name), scenes((600, 30, 40), (600, larger, 40)))
    assert (hypes.jitter.scale, hypes.jitter.own_scale) == zoom


def test_a_set_whose_patches_cannot_all_be_kept_repeats_its_images():
    def repeats(copies, **keys):
        dataset = scenes((400, 50, 3))
        dataset = replace(dataset, annotations=dataset.annotations * copies)
        return derive_settings(load_hypes("lstm_rezoom", keys), dataset)[0].data.repeats

    assert (repeats(1), repeats(200), repeats(1, **{"data.cache_mb": 1})) == (1, 8, 8)
    assert repeats(200, **{"solver.max_epochs": 3}) == 3  # or some would go unseen


def test_rare_classes_count_more_up_to_a_limit():
    labels = np.repeat([0, 1, 2, 3], [1024, 1000, 128, 1])
    boxes = np.tile([10.0, 10, 40, 40], (len(labels), 1))
    image = Annotation(Path("none.jpg"), boxes, labels, labels < 0, size=(99, 99))
    dataset = Dataset((image,), ("a", "b", "c", "d"), Path("none.json"))
    hypes, _ = derive_settings(load_hypes("overfeat"), dataset)
    assert hypes.solver.class_weights == {"c": 2.3, "d": 4}  # 8 ** 0.4 is 2.3


def test_a_given_key_wins_and_the_rest_follow_it():
    hypes, lines = derive_settings(load_hypes("lstm", {"image_scale": 2}), scenes((400, 50, 3)))
    assert hypes.image_scale == 2
    assert hypes.box_prior == pytest.approx([100, 100], abs=4)
    assert not any("image_scale" in line for line in lines)


def test_the_keys_that_are_chosen_are_those_documented_as_derived():
    before = load_hypes("lstm")
    after, lines = derive_settings(before, scenes((400, 50, 3)))
    chosen = given_values(after).keys() - given_values(before).keys()
    assert (
        {"image_scale", "rnn_len"} < chosen - {"data.classes", "data.image_size"} < derived_keys()
    )
    assert len(lines) == len(chosen) - 2


def test_classic_hypes_are_left_alone():
    hypes, lines = derive_settings(load_hypes("classic/lstm"), scenes((400, 50, 3)))
    assert (hypes.image_width, hypes.rnn_len, hypes.data.classes, lines) == (640, 5, ["thing"], [])


def test_an_accelerator_gets_a_larger_batch_unless_one_is_given():
    def batch(accelerator, **keys):
        hypes = load_hypes("lstm_rezoom", {"image_width": 256, "image_height": 160} | keys)
        return derive_settings(hypes, scenes((300, 30, 2)), accelerator)[0].batch_size

    assert batch(None) < 5
    assert (batch("GPU"), batch("TPU"), batch("GPU", batch_size=3)) == (20, 24, 3)


@pytest.mark.parametrize(("doubled", "expected"), [(0, True), (1, True), (10, False)])
def test_an_object_gets_one_class_unless_the_labels_often_give_it_two(doubled, expected):
    def scene(is_doubled):
        boxes = np.array([[0, 0, 40, 40], [100, 0, 140, 40], [200, 0, 240, 40], [202, 0, 242, 40]])
        labels = np.array([0, 1, 0, int(is_doubled)])  # the last two coincide
        return Annotation(Path("none.jpg"), boxes * 1.0, labels, labels < 0, size=(300, 300))

    images = tuple(scene(number < doubled) for number in range(50))
    dataset = Dataset(images, ("person", "rider"), Path("none.json"))
    assert derive_settings(load_hypes("lstm_rezoom"), dataset)[0].stitch.across_classes is expected


@pytest.mark.parametrize(("shift", "expected"), [(40, 0.35), (16, 0.43), (4, 1)])
def test_predictions_may_overlap_as_far_as_the_labels_do(shift, expected):
    boxes = np.array([[0.0, 0, 40, 40], [shift, 0, shift + 40, 40]])  # 16: 24 of 56 px are shared
    image = Annotation(Path("none.jpg"), boxes, np.zeros(2, int), np.zeros(2, bool), size=(99, 99))
    hypes, _ = derive_settings(load_hypes("lstm"), Dataset((image,), ("a",), Path("none.json")))
    assert hypes.stitch.overlap == expected
    taught = Dataset((image,), ("a",), Path("model-labelled.json"))
    assert derive_settings(load_hypes("lstm"), taught)[0].stitch.overlap == max(expected, 0.6)
