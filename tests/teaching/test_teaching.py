"""`train --find`, with a teacher that sees bright blobs and so needs no weights."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tensorbox.annotations import read_dataset
from tensorbox.errors import TensorBoxError
from tensorbox.inference import ready_made
from tensorbox.inference.detections import Detections
from tensorbox.inference.ready_made.engine import ReadyMadeEngine
from tensorbox.runs.teacher import SHEET, is_model_labelled
from tensorbox.teaching.evidence import judged
from tensorbox.teaching.footage import Picture, varied_pictures
from tensorbox.teaching.lesson import teach


class BlobModel:
    """A blob's score is its brightness. All are of the first class."""

    file, threshold, doubt, tau, crowd, least_side = Path("blobs"), 0.9, 0.5, 0.8, 99, 1

    def seen(self, size):
        return size

    def __call__(self, image):
        spans = ndimage.find_objects(ndimage.label(image[..., 0] > 100)[0])
        boxes = [
            [(x.start + x.stop) / 2, (y.start + y.stop) / 2, x.stop - x.start, y.stop - y.start]
            for y, x in spans
        ]
        scores = [np.median(image[span]) / 255 for span in spans]
        return np.reshape(boxes, (-1, 4)) / (image.shape[1::-1] * 2), np.reshape(scores, (-1, 1))


@pytest.fixture(autouse=True)
def blob_teacher(monkeypatch):
    monkeypatch.setattr(
        ready_made, "load", lambda names: ReadyMadeEngine(BlobModel(), tuple(names), None, None)
    )


def frame(number, brightness=255):
    """A 16 px square that crosses the picture once in 100 frames."""
    image = np.zeros((64, 128, 3), np.uint8)
    image[16:32, number % 100 : number % 100 + 16] = brightness
    return image


def write_video(path, frames, key_every=50):
    with av.open(path, "w") as container:
        options = {"g": str(key_every), "sc_threshold": "0", "crf": "10", "preset": "veryfast"}
        stream = container.add_stream("libx264", 25, options, width=128, height=64)
        for image in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    return path


def write_images(folder, images):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
    return folder


def verdicts(frames):
    """For frames of `(left edge, score)`, each frame's `{left edge: whether it is a label}`."""
    found = [
        Detections(
            np.array([[x, 0, x + 20, 40] for x, _ in boxes], float).reshape(-1, 4),
            np.array([score for _, score in boxes]),
            np.zeros(len(boxes), int),
            ("person",),
        )
        for boxes in frames
    ]
    pictures = [Picture(Path(f"{n}.jpg"), Path("clip"), n) for n in range(len(frames))]
    return [
        dict(zip(each.boxes[:, 0].tolist(), (~each.ignore).tolist(), strict=True))
        for each in judged(pictures, found, 0.9)
    ]


def test_tracks_confirm_a_doubtful_box_and_put_a_flicker_in_doubt():
    frames = [[(6 * n, 0.6 if n == 3 else 0.99)] for n in range(7)]
    frames[5] += [(500, 0.95), (600, 0.6), (32, 0.6)]  # the last is a second box on the walker
    expected = [{6 * n: True} for n in range(7)]
    expected[5] |= {500: False, 600: False}
    assert verdicts(frames) == expected


def test_what_never_moves_is_no_label_unless_most_things_stand_still():
    street = [[(6 * n, 0.99), (200 + 6 * n, 0.99), (500, 0.99), (600, 0.7)] for n in range(12)]
    assert verdicts(street)[4] == {24: True, 224: True, 500: False}
    car_park = [[(6 * n, 0.99), (400, 0.99), (500, 0.99)] for n in range(12)]
    assert verdicts(car_park)[4] == {24: True, 400: True, 500: True}


def test_unrelated_photographs_are_judged_by_their_scores_alone():
    photographs = [[(50 * n, 0.99), (900, 0.6)] for n in range(12)]
    assert verdicts(photographs) == [{50 * n: True, 900: False} for n in range(12)]


@pytest.mark.parametrize("name", ["clip.mp4", "clip.h264", "clip.ts"])
def test_pairs_come_from_all_over_a_video_under_their_own_numbers(name, tmp_path):
    video = write_video(tmp_path / name, map(frame, range(1000)), key_every=37)
    pictures = varied_pictures([video], 6, tmp_path / "frames")
    numbers = [int(each.path.stem[-6:]) for each in pictures]
    assert len(numbers) == 12 and min(numbers) < 100 and max(numbers) > 800
    assert np.diff(numbers)[::2].tolist() == [5] * 6  # a fifth of a second
    for number, picture in zip(numbers, pictures, strict=True):
        assert (np.asarray(Image.open(picture.path))[24, :, 0] > 127).argmax() == number % 100


def test_a_video_and_a_folder_become_ordinary_labels_in_the_run(tmp_path, capsys):
    video = write_video(tmp_path / "a.mp4", map(frame, range(30)))
    folder = write_images(tmp_path / "a", map(frame, range(40, 70, 3)))
    (folder / "9.png").write_bytes(b"damaged")
    (run := tmp_path / "run").mkdir()
    labels = read_dataset(teach(["square"], [str(video), str(folder)], run, minutes=None))
    assert is_model_labelled(labels) and labels.classes == ("square",)
    assert len(labels.annotations) == 39 and "9.png" in capsys.readouterr().err
    for each in labels.annotations:
        left = (
            int(each.path.stem[-6:]) if each.path.suffix == ".jpg" else 40 + 3 * int(each.path.stem)
        )
        assert each.path.is_relative_to(run) and not each.ignore.any()
        np.testing.assert_allclose(each.boxes, [[left, 16, left + 16, 32]], atol=1)
    assert [each.name for each in run.iterdir()] == ["teacher"] and (run / SHEET).is_file()


def test_the_teacher_stops_when_its_time_is_up(tmp_path):
    folder = write_images(tmp_path / "images", map(frame, range(60)))
    assert len(json.loads(teach(["a"], [str(folder)], tmp_path, 1e-9).read_bytes())) == 12


def test_an_earlier_run_among_the_images_is_not_labelled_again(tmp_path):
    write_images(tmp_path / "images", map(frame, range(0, 30, 3)))
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        labels = teach(["a"], [str(tmp_path)], tmp_path / name, minutes=None)
        assert len(json.loads(labels.read_bytes())) == 10


@pytest.mark.parametrize(
    ("names", "brightness", "message"),
    [
        (["square", "unicorn"], [255], "found no 'unicorn' in 30 images"),
        (["square"], [255] * 3 + [0] * 27, "found only 3 boxes of 'square'"),
        (["square"], [255] * 6 + [170] * 24, "unsure of 24 of its 30 boxes"),
    ],
)
def test_poor_labels_stop_it_and_point_to_label(names, brightness, message, tmp_path):
    images = [frame(3 * n, brightness[n % len(brightness)]) for n in range(30)]
    for number, image in enumerate(images):
        image[-1, number] = 90  # no two are the same
    folder = write_images(tmp_path / "images", images)
    with pytest.raises(TensorBoxError, match=f"(?s){message}.*tensorbox label"):
        teach(names, [str(folder)], tmp_path, minutes=None)
