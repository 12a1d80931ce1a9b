import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorbox.errors import TensorBoxError
from tensorbox.hypes import load_hypes
from tensorbox.hypes.sizing import network_size, resized
from tensorbox.inference import Detector
from tensorbox.inference.description import Preprocessing
from tensorbox.inference.export import serving
from tensorbox.system.runtime import tf

STORED = Path(__file__).parents[1] / "releases/format_2"


def test_every_kind_of_image_gives_the_same_boxes(painter, paint, tmp_path):
    image = paint((160, 80), (20, 10, 60, 50, 1))
    Image.fromarray(image).save(tmp_path / "a.png")
    sideways = Image.fromarray(image).rotate(90, expand=True)
    sideways.getexif()[0x0112] = 6
    kinds = [image, np.dstack([image, image[..., 0]]), Image.fromarray(image), sideways]
    for found in painter()([*kinds, tmp_path / "a.png", str(tmp_path / "a.png")]):
        assert found.boxes.tolist() == [[20, 10, 60, 50]]
        assert (found.names, found.counts) == (["green"], {"red": 0, "green": 1})
    assert painter()([]) == []
    assert len(painter()(image[..., 1])) == 0  # grey has no colour


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8, 3)), "holds float64"),
        (np.zeros((3, 8, 8), np.uint8), "channels last"),
        (np.zeros((2, 8, 8, 3), np.uint8), "as a list"),
        (np.zeros((0, 8, 3), np.uint8), r"\[0, 8, 3\]"),
        (None, "NoneType"),
        ("nowhere.jpg", "missing"),
    ],
)
def test_a_bad_image_is_explained(painter, image, message):
    with pytest.raises(TensorBoxError, match=message):
        painter()(image)


def test_min_conf_defaults_to_the_stored_threshold(painter, paint):
    image = paint((100, 50), (0, 0, 20, 20, 0, 102), (50, 0, 70, 20, 0, 204))
    assert painter()(image).scores.tolist() == pytest.approx([0.8])
    assert painter()(image, min_conf=0).scores.tolist() == pytest.approx([0.8, 0.4])
    with pytest.raises(TensorBoxError, match="from 0 to 1"):
        painter()(image, min_conf=50)


def test_each_class_is_cut_at_its_own_threshold_unless_one_is_given(painter, paint):
    image = paint((100, 50), (0, 0, 20, 20, 0, 102), (50, 0, 70, 20, 1, 102))  # both score 0.4
    detector = painter(thresholds={"green": 0.3})
    assert (detector.threshold, detector.thresholds) == (0.5, {"red": 0.5, "green": 0.3})
    assert detector(image).names == detector(image, tile=True).names == ["green"]
    assert (len(detector(image, min_conf=0.35)), len(detector(image, min_conf=0.45))) == (2, 0)
    assert detector(image, min_conf=0).above({"red": 0.4, "green": 0.9}).names == ["red"]
    with pytest.raises(TensorBoxError, match="no score for 'green'"):
        detector(image, min_conf={"red": 0.4})
    detector.threshold = 0.45
    assert len(detector(image)) == 0


def test_a_detector_can_be_sent_to_a_process_pool(monkeypatch):
    monkeypatch.chdir(STORED)
    detector, images = (
        Detector.load("model.onnx", max_boxes=1),
        sorted(STORED.glob("squares/*.png")),
    )
    detector.threshold = 0.1
    monkeypatch.chdir(STORED.parent)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        theirs = [found.to_dicts() for found in pool.map(detector, images)]
    assert theirs == [found.to_dicts() for found in detector(images)]
    assert [len(each) for each in theirs] == [1, 1, 1]
    first, second = (pickle.loads(pickle.dumps(detector)) for _ in range(2))
    assert first._engine is second._engine  # it is not loaded again for every task


def test_drawing_outlines_the_box_on_a_copy(painter, paint):
    image = paint((100, 100), (40, 40, 60, 60))
    drawn = painter()(image).draw(image)
    assert (drawn != image).any(axis=-1)[[50, 50, 90], [40, 50, 90]].tolist() == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(("brightness", "warnings"), [(100, 0), (200, 1)])
def test_the_limit_warns_once_and_only_for_a_confident_box(
    painter, paint, capsys, brightness, warnings
):
    image = paint((100, 50), (0, 0, 20, 20), (50, 0, 70, 20, 0, brightness))
    results = painter({"stitch.max_boxes": 1})([image, image], min_conf=0)
    assert [len(found) for found in results] == [1, 1]
    assert capsys.readouterr().err.count("--max_boxes") == warnings


@pytest.mark.parametrize(
    ("width", "tile", "warnings"), [(150, False, 0), (400, False, 1), (400, True, 0)]
)
def test_an_image_that_is_shrunk_far_earns_one_warning(
    painter, paint, capsys, width, tile, warnings
):
    painter()([paint((width, 50))] * 2, tile=tile)
    assert capsys.readouterr().err.count("--tile") == warnings


@pytest.mark.parametrize("size", [(31, 17), (97, 131), (200, 90), (260, 300), (1, 1)])
def test_the_graph_resizes_as_training_does(size):
    image = np.random.default_rng(0).integers(2, size=(131, 200, 3), dtype=np.uint8) * 255
    ours = serving.resize(tf.constant(image[None]), tf.constant(size[::-1]))[0].numpy()
    difference = np.abs(ours.astype(int) - resized(image, size))
    assert difference.max() <= 2
    assert difference.mean() < 0.05


def test_the_graph_chooses_the_size_as_training_does():
    hypes = load_hypes({"recipe": "tuned", "image_scale": 0.35, "max_image_side": 282})
    how = Preprocessing.of(hypes.sizing)
    for size in [(1, 1), (10, 30), (5000, 1), *np.random.default_rng(0).integers(1, 1500, (50, 2))]:
        shape = serving.network_shape(how, tf.constant(size[::-1], tf.int32))
        assert tuple(shape.numpy()[::-1]) == how.seen(size) == network_size(hypes, size)


def test_a_checkpoint_of_any_batch_size_serves_threads_and_loads_twice(untrained_run):
    """Fault 21."""
    run = untrained_run({"batch_size": 4, "image_scale": 0.5}, threshold=0.25)
    random = np.random.default_rng(0)
    images = [random.integers(256, size=(40 + 9 * n, 90, 3), dtype=np.uint8) for n in range(6)]
    first, second = Detector.load(run), Detector.load(run / "save.ckpt-1.index")
    assert (first.threshold, first.classes, first.source) == (
        0.25,
        ("red", "green"),
        run / "save.ckpt-1",
    )
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda image: first(image, min_conf=0), images))
    for image, ours, alone in zip(images, together, second(images, min_conf=0), strict=True):
        assert 0 < len(ours) < len(first.candidates(image))
        np.testing.assert_array_equal(ours.boxes, alone.boxes)
        assert ours.boxes.min() == 0
        assert ours.boxes[:, 2:].max(axis=0).tolist() == [90, len(image)]


def test_a_wrong_path_is_refused_before_tensorflow_loads(tmp_path):
    script = """if True:
        import sys, predict
        assert predict.main(["predict", "README.md", "--weights", sys.argv[1]]) == 1
        assert "tensorflow" not in sys.modules"""
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "no"],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    assert result.returncode == 0, result.stderr
    assert "no such run folder" in result.stderr


def test_a_path_may_start_with_a_tilde(painter, paint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("a.png", "~b.png"):
        Image.fromarray(paint((100, 50), (0, 0, 20, 20))).save(name)
    assert [len(found) for found in painter()(["~/a.png", "~b.png"])] == [1, 1]


def test_a_truncated_pil_image_is_explained(painter, tmp_path):
    path = tmp_path / "cut.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:-500])
    with Image.open(path) as image, pytest.raises(TensorBoxError, match=r"cut\.jpg: cannot read"):
        painter()(image)


@pytest.mark.parametrize("min_conf", ["0.5", [0.5], float("nan")])
def test_min_conf_must_be_a_number(painter, paint, min_conf):
    with pytest.raises(TensorBoxError, match="from 0 to 1"):
        painter()(paint((9, 9)), min_conf=min_conf)
    with pytest.raises(TensorBoxError, match="from 0 to 1"):
        painter()(paint((9, 9)), min_conf=np.float32(0.5)).above(min_conf)
