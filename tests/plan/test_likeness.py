"""Mirroring, zooming and the pyramid never turn one class into another."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tensorbox.annotations import Annotation, Dataset
from tensorbox.hypes import load_hypes
from tensorbox.plan.derive import derive_settings

DISC = [(0.5 + 0.5 * np.cos(a), 0.5 + 0.5 * np.sin(a)) for a in np.arange(0, 6.28, 0.2)]
LEFT, RIGHT = [(0, 0.5), (1, 0), (1, 1)], [(1, 0.5), (0, 0), (0, 1)]


def planned(folder, *kinds, swaps_lanes=False, names=("a", "b"), **keys):
    """For images with one object of each kind, (outline, colour, size), in a lane of its own."""
    random, annotations = np.random.default_rng(0), []
    for number in range(16):
        image, boxes = Image.fromarray(random.integers(90, 140, (480, 960, 3), np.uint8)), []
        for lane, (outline, colour, size) in enumerate(kinds):
            side = size * random.uniform(0.95, 1.05)
            corner = np.array([480 * ((lane + number * swaps_lanes) % 2), 0]) + random.uniform(
                0, 475 - side, 2
            )
            ImageDraw.Draw(image).polygon(
                (corner + side * np.array(outline)).ravel().tolist(), colour
            )
            boxes.append([*corner, *corner + side])
        image.save(path := folder / f"{number}.bmp")
        annotations.append(Annotation(path, np.array(boxes), np.arange(2), np.zeros(2, bool)))
    dataset = Dataset(tuple(annotations), names, folder)
    return derive_settings(load_hypes("lstm_rezoom_fast", keys), dataset)[0]


def test_classes_that_look_different_are_mirrored_and_zoomed_freely(tmp_path):
    hypes = planned(tmp_path, (DISC, "red", 18), (LEFT, "blue", 440))
    assert (hypes.jitter.mirror, hypes.jitter.scale, hypes.pyramid_levels) == (True, [0.6, 1.6], 2)


@pytest.mark.parametrize(
    ("outlines", "how"),
    [
        ((LEFT, RIGHT), {"swaps_lanes": True}),
        ((DISC, DISC), {}),
        ((DISC, DISC), {"swaps_lanes": True, "names": ("handLeft", "hand")}),
    ],
    ids=["heading", "lane", "name"],
)
def test_classes_that_differ_by_side_are_not_mirrored(tmp_path, outlines, how):
    kinds = [(outline, "red", 40) for outline in outlines]
    hypes = planned(tmp_path, *kinds, **how)
    assert (hypes.jitter.mirror, hypes.jitter.scale) == (False, [0.6, 1.6])
    assert planned(tmp_path, *kinds, **how, **{"jitter.mirror": True}).jitter.mirror


@pytest.mark.parametrize("outline", [DISC, LEFT])
def test_classes_that_merely_look_alike_are_mirrored(tmp_path, outline):
    kinds = [(outline, "red", 40)] * 2
    assert planned(tmp_path, *kinds, swaps_lanes=True, names=("bright", "cleft")).jitter.mirror


@pytest.mark.parametrize(("small", "large"), [(30, 40), (24, 60), (18, 440)])
def test_no_zoom_or_level_gives_one_class_the_size_of_its_twin(tmp_path, small, large):
    hypes = planned(tmp_path, (DISC, "red", large), (DISC, "red", small))
    least, most = hypes.jitter.scale
    assert least < 1 < most and small * most < large * least
    assert hypes.pyramid_levels == 1
