import csv
import errno
import json
import shutil
import struct
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from tensorbox.annotations import FORMATS, read_dataset
from tensorbox.cli import main
from tensorbox.inference import Detector, results
from tensorbox.media import streams
from tensorbox.media.video import VideoFile


@pytest.fixture
def predict(painter, monkeypatch, tmp_path):
    """Runs the command in an empty folder, with a PaintEngine for any weights."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Detector, "load", lambda *_, **__: painter())
    return lambda *words: main(["predict", "--weights", "W", "--out", "out", *words])


@pytest.fixture
def save(paint):
    def write(name, *patches):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(paint((100, 60), *patches)).save(name)

    return write


@pytest.fixture
def film(paint):
    """Writes a video in which a red square moves right by 2 pixels a frame."""

    def write(name, frames, rate=25.0, codec="mp4v"):
        writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*codec), rate, (96, 64))
        for n in range(frames):
            x = 2 * n % 60
            writer.write(paint((96, 64), (x, 8, x + 24, 32))[..., ::-1].copy())
        writer.release()

    return write


def records():
    return json.loads(Path("out/predictions.json").read_text())


def counts():
    with Path("out/counts.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def corners(rect):
    return [rect[key] for key in ("x1", "y1", "x2", "y2")]


def test_files_folders_and_globs_give_boxes_counts_and_drawings(predict, save):
    save("in/a/x.png", (10, 10, 30, 30), (50, 10, 70, 30))
    save("in/b/deep/x.png", (10, 10, 30, 40, 1))
    save("in/c[1].bmp")
    Path("in/a/notes.txt").write_text("not an image")
    assert predict("in/a", "in/**/x.*", "in/c[1].bmp") == 0

    assert [each["image_path"] for each in records()] == [
        "../in/a/x.png",
        "../in/b/deep/x.png",
        "../in/c[1].bmp",
    ]
    assert records()[1]["rects"] == [
        {"x1": 10, "y1": 10, "x2": 30, "y2": 40, "score": 1, "label": "green"}
    ]
    assert counts()[:2] == [
        ["image_path", "frame", "class", "count"],
        ["../in/a/x.png", "", "red", "2"],
    ]
    assert [row[3] for row in counts()[1:]] == list("200100")
    drawn = sorted(path.as_posix() for path in Path("out/drawn").rglob("*.*"))
    assert drawn == ["out/drawn/a/x.png", "out/drawn/b/deep/x.png", "out/drawn/c[1].bmp.jpg"]
    assert all(each.path.is_file() for each in read_dataset("out/predictions.json").annotations)


def test_min_conf_applies_to_all_that_is_written(predict, save):
    """Fault 11."""
    save("a.png", (10, 10, 30, 30, 0, 102), (50, 10, 70, 30, 0, 204))
    for flags, number in ([], 1), (["--min_conf", "0.3"], 2), (["--min_conf", "0.9"], 0):
        assert predict("a.png", *flags) == 0
        assert len(records()[0]["rects"]) == int(counts()[1][3]) == number
        green = np.asarray(Image.open("out/drawn/a.png"))[20, [10, 50], 1]
        assert np.count_nonzero(green) == number


def test_bad_files_are_reported_and_lose_nothing(predict, save, capsys):
    save("in/a.png", (10, 10, 30, 30))
    save("in/z.png")
    Path("in/b.jpg").write_bytes(b"half a download")
    Path("in/c.mp4").write_bytes(b"")
    assert predict("in", "gone.png") == 1
    errors = capsys.readouterr().err.splitlines()
    assert [
        name in line for name, line in zip(["gone.png", "b.jpg", "c.mp4"], errors, strict=True)
    ] == [True] * 3
    assert [each["image_path"] for each in records()] == ["../in/a.png", "../in/z.png"]


def test_an_interruption_keeps_what_was_done(predict, save, monkeypatch):
    save("a.png")
    save("b.png", (10, 10, 30, 30))
    pixels = Detector._pixels

    def interrupted(self, image, *more):
        if image.any():
            raise KeyboardInterrupt
        return pixels(self, image, *more)

    monkeypatch.setattr(Detector, "_pixels", interrupted)
    assert predict(".") == 130
    assert records() == [{"image_path": "../a.png", "rects": []}]


def test_a_second_run_passes_over_its_own_drawings(predict, save):
    save("a.png")
    assert predict(".") == predict(".") == 0
    assert len(records()) == 1


def test_names_stay_text_in_a_spreadsheet(predict, save):
    save("out/=1+1.png")
    assert predict("out", "--no_draw") == 0
    assert counts()[1][0] == "'=1+1.png"
    assert not Path("out/drawn").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nothing*.jpg"], "no such image"),
        (["a.png", "--min_conf", "30"], "from 0 to 1"),
        (["a.png", "--format", "coco2"], "Did you mean 'coco'"),
        (["a.png", "--out", "a.png"], "is a file"),
    ],
)
def test_a_bad_command_writes_nothing(predict, save, capsys, words, message):
    save("a.png")
    assert predict(*words) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_predictions_come_back_from_every_label_format(predict, save, capsys, format):
    save("a.png", (10, 10, 30, 40, 1))
    assert predict("a.png", "--format", format) == 0
    (labels,) = Path("out").glob("labels*")
    (image,) = read_dataset(labels).annotations
    np.testing.assert_allclose(image.boxes, [[10, 10, 30, 40]], atol=0.01)
    assert predict("a.png", "--format", format) == 1
    assert "may hold corrections" in capsys.readouterr().err


@pytest.mark.parametrize("rate", [30000 / 1001, 12.5, 120000 / 1001])
def test_a_video_keeps_its_frames_and_its_rate(predict, film, rate):
    film("clip.mp4", 10, rate)
    assert predict("clip.mp4") == 0
    assert [each["frame"] for each in records()] == list(range(10))
    for n, record in enumerate(records()):
        assert corners(record["rects"][0]) == pytest.approx([2 * n, 8, 2 * n + 24, 32], abs=2)
    assert counts()[-2] == ["../clip.mp4", "9", "red", "1"]
    drawn = cv2.VideoCapture("out/drawn/clip.mp4")
    assert drawn.get(cv2.CAP_PROP_FRAME_COUNT) == 10
    assert drawn.get(cv2.CAP_PROP_FPS) == pytest.approx(rate, abs=0.002)


def test_a_phones_rotated_video_is_read_upright(predict, film):
    film("clip.mp4", 2)
    data = bytearray(Path("clip.mp4").read_bytes())
    matrix = data.rindex(b"tkhd") + 44  # in the track's header; this one turns clockwise
    struct.pack_into(">9i", data, matrix, 0, 2**16, 0, -(2**16), 0, 0, 0, 0, 2**30)
    Path("phone.mov").write_bytes(data)
    assert predict("phone.mov") == 0
    assert corners(records()[0]["rects"][0]) == pytest.approx([32, 0, 56, 24], abs=2)
    assert cv2.VideoCapture("out/drawn/phone.mov.mp4").read()[1].shape == (96, 64, 3)


def test_a_video_that_is_cut_short_is_reported_and_its_start_kept(predict, film, capsys):
    film("clip.avi", 60, codec="MJPG")
    data = Path("clip.avi").read_bytes()
    Path("clip.avi").write_bytes(data[: len(data) // 2])
    assert predict("clip.avi") == 1
    assert f"only {len(records())} of its 60 frames" in capsys.readouterr().err
    assert len(records()) > 10


def test_frames_become_images_for_a_labelling_tool(predict, film):
    film("clip.mp4", 3)
    assert predict("clip.mp4", "--format", "coco") == 0
    images = read_dataset("out/labels.coco.json").annotations
    assert [(len(each.boxes), each.path.is_file()) for each in images] == [(1, True)] * 3


def test_a_longer_video_takes_no_more_memory(predict, film):
    def peak(frames):
        film("clip.mp4", frames)
        tracemalloc.start()
        assert predict("clip.mp4", "--no_draw") == 0
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(3)  # the first run also imports
    assert peak(900) < peak(300) + 250_000  # the free lists of Python fill slowly


def test_a_drawing_that_cannot_be_saved_loses_nothing_else(predict, save, film, capsys):
    stem = "a" * 250
    save(f"in/{stem}.bmp")
    save("in/z.png")
    film(f"in/{stem}.avi", 3, codec="MJPG")
    assert predict("in") == 1
    assert [each.get("frame") for each in records()] == [0, 1, 2, None, None]
    assert capsys.readouterr().err.count("length of the name") == 2
    assert Path("out/drawn/z.png").is_file()


def test_pictures_of_earlier_results_are_read_only_when_named(predict, save, film):
    save("frames/a.png")
    film("clip.mp4", 1)
    assert predict(".", "--out", "first", "--format", "coco") == 0
    for source, number in (".", 2), ("**/*.png", 1), ("first/frames", 1), ("first/drawn/*", 2):
        assert predict(source, "--no_draw") == 0
        assert len(records()) == number, source


@pytest.fixture
def camera(film, monkeypatch):
    """Camera 0 gives three frames."""
    film("seen.mp4", 3)

    class Camera(VideoFile):
        is_live = True

        def frames(self, on_break=None):
            yield from VideoFile(Path("seen.mp4"))

    def open_camera(_):
        source = Camera(Path("seen.mp4"))
        source.name, source.path, source.is_live = "camera 0", None, True
        return source

    monkeypatch.setattr(streams, "open_stream", open_camera)


@pytest.mark.parametrize("second", ["0", "a.png"])
def test_a_later_command_keeps_the_boxes_of_a_live_source(predict, camera, save, second):
    save("a.png")
    assert predict("0") == 0
    live = {name: Path("out", name).read_bytes() for name in ("predictions.json", "counts.csv")}
    assert [each["image_path"] for each in records()] == ["camera 0"] * 3
    assert predict(second) == 0
    (earlier,) = Path("out/earlier").iterdir()
    assert {name: (earlier / name).read_bytes() for name in live} == live
    assert (earlier / "drawn/stream.mp4").is_file()


@pytest.mark.parametrize("held", ["counts.csv", "predictions.json"])
def test_a_file_that_is_open_elsewhere_costs_no_result(predict, save, monkeypatch, capsys, held):
    save("a.png")
    save("b.png", (10, 10, 30, 30))
    assert predict("a.png") == 0
    replace = Path.replace

    def as_on_windows(self, target):
        if target.name == held:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    assert predict("b.png") == 1
    other = held.replace(".", "_2.")
    assert f"the new one is {other}" in capsys.readouterr().err
    new = {path.name for path in Path("out").glob("*.*") if "b.png" in path.read_text()}
    assert new == {"counts.csv", "predictions.json", other} - {held}


def test_drawings_stop_before_they_fill_the_disk(predict, film, save, monkeypatch, capsys):
    film("a.mp4", 100)
    save("b.png")

    def usage(_):
        return SimpleNamespace(free=6000 - sum(p.stat().st_size for p in Path().glob("out/*/*")))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    assert predict("a.mp4", "b.png") == 1
    assert capsys.readouterr().err.count("the disk is filling up") == 1
    assert len(records()) == 101
    assert 0 < len(list(VideoFile(Path("out/drawn/a.mp4")))) < 100
    assert not Path("out/drawn/b.png").exists()


@pytest.mark.parametrize(("room", "kept"), [(0, ["../a.png"]), (1, ["../b.png"])])
def test_a_full_disk_keeps_the_boxes_so_far_or_else_the_earlier_ones(
    predict, save, monkeypatch, room, kept
):
    for name in "abc":
        save(f"{name}.png")
    assert predict("a.png") == 0
    left, real = iter(range(room)), results.as_annotation

    def until_full(*arguments):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(results, "as_annotation", until_full)
    assert predict("b.png", "c.png") == 1
    assert [each["image_path"] for each in records()] == kept == [counts()[1][0]]
    assert list(Path("out").glob(".*")) == []


def test_an_earlier_drawing_does_not_stay_beside_new_boxes(predict, save):
    save("a.png")
    assert predict("a.png") == predict("a.png", "--no_draw") == 0
    assert not Path("out/drawn/a.png").exists()


def test_each_class_is_counted_at_its_own_threshold(predict, painter, film, monkeypatch):
    monkeypatch.setattr(Detector, "load", lambda *_, **__: painter(thresholds={"red": 1}))
    film("clip.mp4", 1)
    Image.new("RGB", (40, 40), (200, 200, 0)).save("both.png")
    assert predict("both.png", "clip.mp4") == 0
    assert [rect["label"] for rect in records()[0]["rects"]] == ["green"]
    assert (records()[1]["threshold"], records()[1]["thresholds"]) == (0.5, {"red": 1})


def test_a_run_without_a_result_keeps_the_earlier_ones(predict, save):
    save("a.png")
    Path("bad.png").touch()
    assert (predict("a.png"), predict("bad.png")) == (0, 1)
    assert (len(records()), len(counts())) == (1, 3)
