import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tensorbox.annotations import ANY_CLASS, Annotation, Dataset
from tensorbox.inference.engines import Found
from tensorbox.inference.engines.converted import described
from tensorbox.runs.checkpoints import find_checkpoint
from tensorbox.runs.hypes_file import read_run_hypes


def _dataset(images, classes=("a", "b", "c")):
    def annotation(name, rows):
        labels = [ANY_CLASS if row[4] is None else classes.index(row[4]) for row in rows]
        scores = [row[5] for row in rows if row[5:] and row[5] != "ignore"]
        return Annotation(
            path=Path(name).absolute(),
            boxes=np.array([row[:4] for row in rows], float).reshape(-1, 4),
            labels=np.array(labels, np.int32),
            ignore=np.array([row[-1] == "ignore" for row in rows], bool),
            scores=np.array(scores, float) if scores else None,
        )

    return Dataset(tuple(annotation(*image) for image in images.items()), classes, Path("set.json"))


@pytest.fixture(scope="session")
def dataset():
    """Makes a Dataset of {image: [(x1, y1, x2, y2, class[, score or "ignore"])]}."""
    return _dataset


@pytest.fixture(scope="session")
def label_file():
    """Writes such a dictionary as TensorBox JSON; given a size, with black images."""

    def rect(x1, y1, x2, y2, label=None, extra=None):
        more = {"ignore": True} if extra == "ignore" else {"score": extra}
        return {"x1": x1, "y1": y1, "x2": x2, "y2": y2, "label": label} | more

    def write(path, images, size=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        records = [{"image_path": k, "rects": [rect(*row) for row in v]} for k, v in images.items()]
        path.write_text(json.dumps(records))
        for name in images if size else ():
            (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", size).save(path.parent / name)
        return path

    return write


@pytest.fixture(scope="session")
def crowd():
    """Makes seeded truth and noisy predictions, with ignore regions, tied scores and all errors."""

    def make(seed, images=6, objects=14, boxes=60):
        random = np.random.default_rng(seed)
        truth, predictions = {}, {}
        for image in range(images):
            corners = random.integers(0, 90, (objects, 2))
            placed = np.c_[corners, corners + random.integers(8, 50, (objects, 2))].astype(float)
            names = random.choice(["a", "b", "c"], objects, p=[0.6, 0.3, 0.1]).tolist()
            truth[f"{image}.png"] = [
                (*box, name, *["ignore"] * (random.random() < 0.1))
                for box, name in zip(placed, names, strict=True)
            ][: random.integers(0, 2 * objects)]
            predictions[f"{image}.png"] = [
                (
                    *placed[source] + random.integers(-3, 4, 4),
                    names[source if random.random() < 0.8 else 0],
                    round(random.random(), 2),
                )
                for source in random.integers(0, objects, random.integers(0, boxes))
            ]
        return _dataset(truth), _dataset(predictions)

    return make


@pytest.fixture(scope="session")
def one_of_each():
    """Truth and predictions, worked by hand: two correct boxes and one error of each kind."""
    truth = {
        "one.png": [
            (0, 0, 20, 20, "a"),  # found, twice
            (30, 0, 50, 20, "a"),  # called b
            (60, 0, 80, 20, "a"),  # under a misplaced box
            (100, 100, 200, 200, None, "ignore"),
        ],
        "two.png": [(0, 0, 100, 100, "b"), (10, 10, 14, 14, "b")],  # found; missed inside it
        "none.png": [],
    }
    predictions = {
        "one.png": [
            (0, 0, 20, 20, "a", 0.9),
            (1, 0, 21, 20, "a", 0.8),
            (30, 0, 50, 20, "b", 0.7),
            (70, 0, 90, 20, "a", 0.6),
            (120, 120, 140, 140, "a", 0.99),
        ],
        "two.png": [(0, 0, 100, 100, "b", 0.95), (150, 20, 180, 50, "b", 0.85)],
        "none.png": [],
    }
    return truth, predictions


class PatchFinder:
    """Stands in for a network. It finds patches of red, and their brightness is their score."""

    def __init__(self, weights, *_):
        checkpoint = find_checkpoint(weights)
        stored = described(read_run_hypes(checkpoint.folder))
        self.source = checkpoint.prefix
        self.description = stored.changed(threshold=0.6, thresholds={})

    def __call__(self, image):
        red = image[..., 0]
        patches = ndimage.find_objects(ndimage.label(red)[0])
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in patches]).reshape(-1, 4)
        scores = np.array([red[patch].max() / 250 for patch in patches])
        return Found(boxes, scores, np.zeros(len(boxes), int)), 0

    def candidates(self, image):
        found, _ = self(image)
        return Found(found.boxes + 10, found.scores, found.labels)


@pytest.fixture
def fake_run(tmp_path, label_file, monkeypatch):
    """Makes a run folder at step 5 for a PatchFinder, and `data/val.json` for its test set.

    Each of the two 200x100 images has an object that scores 0.8 and one that scores 0.4.
    """
    monkeypatch.setattr("tensorbox.inference.detector.load_engine", PatchFinder)

    def make(label=None, **hypes):
        boxes = [(20, 20, 60, 60, label), (120, 20, 160, 60, label)]
        images = {"x/1.png": boxes, "y/1.png": boxes}
        labels = label_file(tmp_path / "data/val.json", images, (200, 100))
        image = np.zeros((100, 200, 3), np.uint8)
        image[20:60, 20:60, 0], image[20:60, 120:160, 0] = 200, 100
        for name in images:
            Image.fromarray(image).save(labels.parent / name)
        run = tmp_path / "run"
        run.mkdir()
        hypes["data"] = {"test_idl": str(labels), "classes": ["object"]} | hypes.get("data", {})
        (run / "hypes.json").write_text(json.dumps(hypes))
        (run / "save.ckpt-5.index").touch()
        return run

    return make
