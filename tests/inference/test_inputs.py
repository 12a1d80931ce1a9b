"""What a detector takes, and the forms of what it returns."""

import io
import json
import sys
import time
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from tensorbox import Detector, TensorBoxError
from tensorbox.inference.inputs import pixels_of
from tensorbox.inference.parallel import in_order
from tensorbox.media.images import read_image

PATCHES = (10, 5, 30, 25, 0, 255), (50, 10, 90, 40, 1, 204)


@pytest.fixture
def photo(paint, tmp_path):
    Image.fromarray(paint((100, 50), *PATCHES)).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def test_bytes_and_open_files_give_the_boxes_of_their_file(painter, photo):
    content = photo.read_bytes()
    with photo.open("rb") as file:
        kinds = [content, bytearray(content), memoryview(content), io.BytesIO(content), file]
        for found in map(painter(), kinds):
            assert found.boxes.tolist() == [[10, 5, 30, 25], [50, 10, 90, 40]]
        assert not file.closed


@pytest.mark.parametrize("name", ["deep.png", "deep.tif", "turned.jpg"])
def test_bytes_are_decoded_exactly_as_files_are(tmp_path, name):
    values = np.random.default_rng(0).integers(3000, size=(9, 14, 3), dtype=np.uint16)
    if name == "turned.jpg":
        exif = Image.Exif()
        exif[0x0112] = 6
        Image.fromarray(values.astype(np.uint8)).save(tmp_path / name, exif=exif)
    else:
        cv2.imwrite(str(tmp_path / name), values)
    from_bytes = pixels_of((tmp_path / name).read_bytes())
    np.testing.assert_array_equal(from_bytes, read_image(tmp_path / name))


def test_bgr_applies_to_arrays_alone(painter, photo):
    frame = cv2.imread(str(photo))
    with_alpha = cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA)
    with Image.open(photo) as opened:
        results = painter()([frame, with_alpha, photo, opened, photo.read_bytes()], bgr=True)
    assert [found.names for found in results] == [["red", "green"]] * 5
    assert painter()(frame).names == ["green"]
    drawn = results[0].draw(frame, bgr=True)
    np.testing.assert_array_equal(drawn, cv2.cvtColor(results[0].draw(photo), cv2.COLOR_RGB2BGR))
    assert drawn.flags.c_contiguous  # or OpenCV would refuse to draw on it


def test_what_is_no_image_gets_its_own_cure(painter, photo, tmp_path):
    with photo.open("rb") as used, photo.open() as text:
        used.read()
        for given, message in [
            (tmp_path, "is a folder. Give a list"),
            (tmp_path / "clip.MP4", "is a video. Give its frames"),
            ("https://example.com/a.jpg", "not a file on this machine"),
            (b"nonsense", "The 8 bytes given: cannot read"),
            (np.frombuffer(photo.read_bytes(), np.uint8), "as bytes"),
            (used, "before anything else has read it"),
            (text, 'mode "rb"'),
            (iter([photo]), "as a list"),
            (None, "cv2.imread"),
        ]:
            with pytest.raises(TensorBoxError, match=message):
                painter()(given)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_a_mistyped_export_is_called_missing(tmp_path, suffix):
    with pytest.raises(TensorBoxError, match=r"no such export\. Check the path"):
        Detector.load(tmp_path / "nowhere" / f"modle{suffix}")
    (tmp_path / f"model{suffix}").touch()
    with pytest.raises(TensorBoxError, match=f"no such export. Did you mean 'model{suffix}'"):
        Detector.load(tmp_path / f"modle{suffix}")


def test_a_stream_keeps_its_order_and_reads_only_a_little_ahead(painter, paint):
    taken = []

    def endless():
        while True:
            taken.append(len(taken))
            yield paint((100, 50), (taken[-1] % 70, 0, taken[-1] % 70 + 20, 20))

    results = painter().stream(endless())
    assert [next(results).boxes[0, 0] for _ in range(30)] == list(range(30))
    assert len(taken) < 200


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("failing", ["function", "items"])
def test_an_error_comes_after_all_the_results_before_it(threads, failing):
    def items():
        yield from range(10)
        yield 1 // 0 if failing == "items" else 10

    def function(number):
        time.sleep(0.002 * (number % 3))
        return number + 0 // (10 - number)

    results = []
    with pytest.raises(ZeroDivisionError):
        results.extend(in_order(function, items(), threads))
    assert results == list(range(10))


def test_detections_convert_to_json_and_to_a_table(painter, photo):
    found = painter()(photo)
    rows = [
        {"x1": 10, "y1": 5, "x2": 30, "y2": 25, "score": 1, "label": "red"},
        {"x1": 50, "y1": 10, "x2": 90, "y2": 40, "score": 0.8, "label": "green"},
    ]
    assert json.loads(json.dumps(found.to_dicts())) == rows
    assert found.to_pandas().to_dict("records") == [pytest.approx(row) for row in rows]
    empty = found.above(1).to_pandas()[1:]
    assert (list(empty), len(empty)) == (list(rows[0]), 0)
    assert empty.value_counts("label").to_dict() == {"red": 0, "green": 0}


def test_detections_convert_for_supervision_without_depending_on_it(painter, photo, monkeypatch):
    found = painter()(photo)
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(TensorBoxError, match="pip install supervision"):
        found.to_supervision()
    monkeypatch.setitem(sys.modules, "supervision", SimpleNamespace(Detections=SimpleNamespace))
    theirs = found.to_supervision()
    assert theirs.xyxy.tolist() == [[10, 5, 30, 25], [50, 10, 90, 40]]
    assert theirs.confidence.tolist() == pytest.approx([1, 0.8])
    assert theirs.class_id.tolist() == [0, 1]
    assert theirs.data["class_name"].tolist() == ["red", "green"]


def test_detections_print_as_a_short_table(painter, photo, paint):
    assert str(painter()(photo)).splitlines() == [
        "<Detections: 1 red, 1 green>",
        "label  score       x1       y1       x2       y2",
        "red    1.000     10.0      5.0     30.0     25.0",
        "green  0.800     50.0     10.0     90.0     40.0",
    ]
    crowd = paint((100, 50), *[(x, 0, x + 5, 5) for x in range(0, 96, 8)])
    assert str(painter()(crowd)).endswith("\nand 2 more")
    assert str(painter()(paint((9, 9)))) == "<Detections: none>"
