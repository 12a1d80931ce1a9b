"""Several images at once give what each gives alone."""

import numpy as np
import pytest

from tensorbox import TensorBoxError
from tensorbox.hypes import load_hypes
from tensorbox.inference import batching
from tensorbox.inference.description import Preprocessing
from tensorbox.inference.pipeline import Pipeline


class Brightness(Pipeline):
    """Finds one box, whose score is the image's brightness, and records the shapes of batches."""

    def __init__(self, on_gpu=False, fixed_size=None):
        hypes = load_hypes({"recipe": "tuned", "stitch.votes": 1})
        super().__init__(self.run, Preprocessing(fixed_size=fixed_size), hypes.stitch)
        self.shapes, self.on_gpu = [], on_gpu

    is_on_gpu = property(lambda self: self.on_gpu)

    def run(self, images):
        self.shapes.append(images.shape[:3])
        boxes = np.tile(np.float32([0, 0, 10, 10]), (len(images), 1, 1, 1))
        return boxes, images[:, :1, :1, :1] / np.float32(100)


def grey(side_and_level):
    side, level = side_and_level
    if level is None:
        raise TensorBoxError("unreadable")
    return np.full((side, side, 3), level, np.uint8)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("on_gpu", "batches"),
    [
        (False, [(4, 128), (1, 128), (1, 64), *[(1, 300)] * 3, (16, 32), (1, 32)]),
        (True, [(5, 128), (1, 64), (3, 300), (16, 32), (1, 32)]),
    ],
)
def test_neighbours_of_one_size_share_a_batch(monkeypatch, threads, on_gpu, batches):
    monkeypatch.setattr(batching, "threads", lambda: threads)
    sides, engine = [128] * 5 + [64] + [300] * 3 + [32] * 17, Brightness(on_gpu)
    results = list(batching.find_in_each(engine, zip(sides, range(1, 99), strict=False), grey))
    assert [round(100 * each.found.scores[0]) for each in results] == list(range(1, 27))
    assert [each.size for each in results] == [(side, side) for side in sides]
    assert sorted(engine.shapes) == sorted((count, side, side) for count, side in batches)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_bad_image_loses_none_of_the_batch_before_it(monkeypatch, threads):
    monkeypatch.setattr(batching, "threads", lambda: threads)
    items, results = [(32, 10), (32, 20), (32, None), (32, 40)], []
    with pytest.raises(TensorBoxError, match="unreadable"):
        results.extend(batching.find_in_each(Brightness(), items, grey))
    assert [each.found.scores[0] for each in results] == pytest.approx([0.1, 0.2])


def test_a_fixed_size_pads_a_small_image_and_shrinks_a_large_one():
    engine = Brightness(fixed_size=(80, 50))
    small, large, tiny = (engine(grey((side, 50)))[0].boxes.tolist() for side in (40, 200, 4))
    assert (small, large) == ([[0, 0, 10, 10]], [[0, 0, 40, 40]])
    assert tiny == []  # the box's centre lies in the padding
    assert engine.shapes == [(1, 50, 80)] * 3


def test_a_stream_refuses_a_single_image(painter, tmp_path):
    for one in "a.jpg", tmp_path, b"bytes", np.zeros((20, 20, 3), np.uint8):
        with pytest.raises(TensorBoxError, match="takes several images"):
            painter().stream(one)
    assert len(list(painter().stream(np.zeros((2, 20, 20, 3), np.uint8)))) == 2
