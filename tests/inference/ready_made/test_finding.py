"""Names, scores, tiles and advice, with no weights."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tensorbox import Detector
from tensorbox.boxes import ious
from tensorbox.errors import TensorBoxError
from tensorbox.inference.ready_made import pace
from tensorbox.inference.ready_made.detr import name_scores
from tensorbox.inference.ready_made.engine import ReadyMadeEngine
from tensorbox.inference.ready_made.names import COCO, class_names, coco_numbers
from tensorbox.inference.ready_made.owl_vit import levelled


@pytest.mark.parametrize(
    ("typed", "classes", "meant"),
    [
        ("people, Cars,person", ("person", "car"), [["person"], ["car"]]),
        ("Traffic_Light,knives", ("Traffic_Light", "knife"), [["traffic light"], ["knife"]]),
        ("pedestrians,skis", ("pedestrian", "skis"), [["person"], ["skis"]]),
        ("vehicles,buses", ("vehicle", "bus"), [["car", "motorcycle", "truck"], ["bus"]]),
        ("people,hard  hats", ("person", "hard hats"), None),
        ("hat", ("hat",), None),  # it has a number in COCO, but no labels
        ("mouse", ("mouse",), None),
    ],
)
def test_names_choose_the_classes_and_the_model(typed, classes, meant):
    assert class_names([typed]) == classes
    assert coco_numbers(classes) == (meant and [list(map(COCO.index, each)) for each in meant])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ((), "nothing to find"),
        ((" , ",), "nothing to find"),
        (("0",), "'0' is no word"),
        ((["person"],), "as a string"),
        (("people", "pedestrian"), "the same to DETR"),
    ],
)
def test_bad_names_are_refused_before_any_download(names, message):
    with pytest.raises(TensorBoxError, match=message):
        Detector.find(*names)


def test_doubt_between_two_classes_does_not_hide_an_object():
    chances = np.array([[0.5, 0.45, 0.05], [0.2, 0.75, 0.05]])  # car, truck, nothing
    assert name_scores(chances, np.eye(3)[:, :1]).ravel() == pytest.approx([0.5 / 0.55, 0.2])
    both = name_scores(chances, np.eye(3)[:, :2])
    assert both.ravel() == pytest.approx([0.5 / 0.55, 0.45, 0.2, 0.75 / 0.8])


@pytest.mark.parametrize(
    ("chances", "counted"), [([0.75, 0.3, 0.15], 2), ([0.15, 0.06, 0.03], 2), ([0.07, 0.05], 0)]
)
def test_owl_vits_bar_follows_its_best_score(chances, counted):
    assert (levelled(np.array(chances)) >= 0.5).sum() == counted


class BlobModel:
    """Sees 200 x 200 pixels, misses blobs of under 4, and has room for 25 boxes."""

    file, threshold, doubt, tau, crowd, least_side = Path("blobs"), 0.9, 0.5, 0.8, 20, 8
    looks = 0

    def seen(self, size):
        return 200, 200

    def __call__(self, image):
        self.looks += 1
        small = np.asarray(Image.fromarray(image[..., 0]).resize((200, 200))) > 127
        spans = ndimage.find_objects(ndimage.label(small)[0])
        corners = np.array([[x.start, y.start, x.stop, y.stop] for y, x in spans]).reshape(-1, 4)
        sizes = corners[:, 2:] - corners[:, :2]
        boxes = np.hstack([corners[:, :2] + sizes / 2, sizes])[sizes.min(axis=1) >= 4][:25] / 200
        return boxes, np.full((len(boxes), 1), 0.95)


@pytest.mark.parametrize(
    ("image_side", "side", "across", "looks"),
    [(400, 40, 3, 1), (400, 24, 6, 5), (400, 12, 3, 5), (600, 8, 2, 25), (400, 0, 0, 1)],
    ids=["few and large", "too many", "small", "too small to be seen at all", "empty"],
)
def test_it_looks_closer_only_where_objects_are_small_or_many(image_side, side, across, looks):
    image, model = np.zeros((image_side, image_side, 3), np.uint8), BlobModel()
    starts = np.linspace(20, image_side - 60, across).astype(int)
    drawn = np.array([[x, y, x + side, y + side] for x in starts for y in starts]).reshape(-1, 4)
    for x1, y1, x2, y2 in drawn:
        image[y1:y2, x1:x2] = 255
    found = Detector(ReadyMadeEngine(model, ("blob",), None, None))(image)
    assert len(found) == len(drawn) and model.looks == looks
    assert (ious(drawn, found.boxes).max(axis=1, initial=0) > 0.6).all()


def test_a_long_video_gets_one_estimate_and_the_quicker_command(monkeypatch, capsys):
    seconds = iter(np.arange(1, 100, 0.5))
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    video = SimpleNamespace(path=Path("street.mp4"), duration=120, rate=25, is_live=False)
    detector = Detector(ReadyMadeEngine(BlobModel(), ("person", "car"), None, None))
    assert list(pace.with_estimate(range(30), video, detector)) == list(range(30))
    printed = capsys.readouterr().out
    assert printed.count("about 25 minutes") == 1
    assert "train --hypes lstm_rezoom_fast --find person,car --images street.mp4" in printed
    assert pace.advice(video, ["person"], seconds_a_frame=0.05) == ""
