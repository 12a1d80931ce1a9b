import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tensorbox.cli import main
from tensorbox.hypes import load_hypes
from tensorbox.inference import Detector
from tensorbox.inference.engines import Found
from tensorbox.inference.engines.converted import described
from tensorbox.inference.pipeline import in_image_pixels

TINY = {
    "recipe": "tuned",
    "slim_basename": "resnet18",
    "slim_ckpt": "random",
    "use_lstm": False,
    "use_rezoom": False,
    "slim_top_lname": "layer1.0",
    "later_feat_channels": 16,
    "early_feat_channels": 8,
    "lstm_size": 16,
    "region_size": 8,
    "data.classes": ["red", "green"],
}


class PaintEngine:
    """Stands in for a network: finds red and green patches that are 4 to 60 network pixels wide."""

    source = Path("paint")

    def __init__(self, changes, widest=60, thresholds=None):
        settings = {"max_image_side": 100, "use_rezoom": True}
        hypes = load_hypes(TINY | settings | changes)
        self.description = described(hypes).changed(threshold=0.5, thresholds=thresholds or {})
        self.widest, self.passes = widest, []

    def __call__(self, image):
        size = image.shape[1::-1]
        seen = self.description.preprocessing.seen(size)
        self.passes.append(size)
        rows = []
        for label in (0, 1):
            mask = image[..., label].astype(int) - image[..., 2] > 60
            for y, x in ndimage.find_objects(ndimage.label(mask)[0]):
                box = np.array([x.start, y.start, x.stop, y.stop]) * np.tile(
                    np.divide(seen, size), 2
                )
                if min(box[2:] - box[:2]) >= 4 and max(box[2:] - box[:2]) <= self.widest:
                    rows.append([*box, image[y, x, label].max() / 255, label])
        rows = np.reshape(rows, (-1, 6))
        found = Found(rows[:, :4], rows[:, 4], rows[:, 5].astype(int)).best_first()
        return in_image_pixels(found, seen, size, self.description.stitch)


@pytest.fixture
def painter():
    """Makes a Detector around a PaintEngine, given changes to its hypes."""
    return lambda changes={}, **more: Detector(PaintEngine(changes, **more))


@pytest.fixture(scope="session")
def paint():
    """Makes a black image with patches, each (x1, y1, x2, y2[, channel[, brightness]])."""

    def make(size, *patches):
        image = np.zeros((size[1], size[0], 3), np.uint8)
        for x1, y1, x2, y2, *more in patches:
            channel, brightness = (*more, *(0, 255)[len(more) :])
            image[y1:y2, x1:x2, channel] = brightness
        return image

    return make


@pytest.fixture(scope="session")
def untrained_run(tmp_path_factory):
    """Makes a run folder whose checkpoint holds the starting weights of some hypes."""

    def make(values, threshold=0.3):
        from tensorbox.model.network import Network
        from tensorbox.runs.hypes_file import write_hypes
        from tensorbox.runs.state import State
        from tensorbox.runs.tensors import write_contents

        folder = tmp_path_factory.mktemp("run")
        hypes = load_hypes(values if values.get("recipe") == "classic" else TINY | values)
        weights = {
            name: each.numpy() for name, each in Network(hypes.model).named_variables().items()
        }
        write_hypes(folder, hypes)
        write_contents(folder / "save.ckpt-1", weights, State(step=1, threshold=threshold))
        return folder

    return make


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, paint):
    """A small LSTM network with rezoom that has learned red and green squares."""
    folder, random = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    records = []
    for number in range(16):
        corners = np.array([[0, 0], [64, 0], [0, 48], [64, 48]]) + random.integers(2, 22, (4, 2))
        boxes = np.hstack([corners, corners + random.integers(18, 26, (4, 2))]).tolist()
        patches = [(*box, random.integers(2)) for box in boxes]
        noise = random.integers(0, 40, (96, 128, 3), np.uint8)
        Image.fromarray(np.maximum(paint((128, 96), *patches), noise)).save(
            folder / f"{number}.png"
        )
        rects = [
            {"x1": x1, "y1": y1, "x2": x2, "y2": y2, "label": ("red", "green")[channel]}
            for x1, y1, x2, y2, channel in patches
        ]
        records.append({"image_path": f"{number}.png", "rects": rects})
    (folder / "boxes.json").write_text(json.dumps(records))
    settings = {"use_lstm": True, "rnn_len": 2, "use_rezoom": True, "image_scale": 0.5}
    settings |= {"image_width": 64, "image_height": 48, "batch_size": 4, "max_image_side": 160}
    settings |= {"solver.learning_rate": 0.01, "solver.average_decay": 0.9}
    (folder / "hypes.json").write_text(json.dumps(TINY | settings))
    labels = ["--train_boxes", folder / "boxes.json", "--test_boxes", folder / "boxes.json"]
    words = ["train", "--hypes", folder / "hypes.json", "--logdir", folder / "runs", *labels]
    assert main([*map(str, words), "--max_iter", "300"]) == 0
    return next((folder / "runs").iterdir())


@pytest.fixture
def check_client(tmp_path):
    """Checks that a client in docs/export.md prints `Detector`'s boxes, for a photo on its side."""

    def check(title, export, name, image):
        page = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
        client, shared = (
            re.search(rf"### {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
            for heading in (f"{title} client", "Stitching in your own code")
        )
        (tmp_path / "cells.py").write_text(shared)
        (shutil.copytree if export.is_dir() else shutil.copy)(export, tmp_path / name)
        sideways = Image.fromarray(image).rotate(90, expand=True)
        (tags := sideways.getexif())[0x0112] = 6
        sideways.save(tmp_path / "photo.jpg", quality=100, subsampling=0, exif=tags)
        script = f"import sys; sys.modules['tensorbox'] = None\n{client}"
        printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
        rows = np.array([line.split() for line in printed.splitlines()])
        expected = Detector.load(export)(tmp_path / "photo.jpg")
        assert rows[:, 0].tolist() == expected.names != []
        np.testing.assert_allclose(rows[:, 1].astype(float), expected.scores, atol=1e-3)
        np.testing.assert_allclose(rows[:, 2:].astype(float), expected.boxes, atol=0.05)

    return check
