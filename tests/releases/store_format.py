"""Store a tiny run and its exports in today's format, for every later release to open.

    python tests/releases/store_format.py

Run it once, when `FORMAT_VERSION` has risen. The folders of earlier formats never change.
"""

import json
import runpy
import shutil
import tempfile
from pathlib import Path

import tensorbox
from tensorbox.cli import main
from tensorbox.hypes import FORMAT_VERSION, load_hypes
from tensorbox.model.network import Network

HERE = Path(__file__).parent
EXPORTS = {"savedmodel": "saved_model", "onnx": "model.onnx", "litert": "model.tflite"}
KEYS = {
    "grid_levels": 2,
    "pyramid_levels": 2,
    "logging.keep_checkpoints": 1,
    "solver.class_weights": {"blue": 2},
}
FULL_SIZE = [  # too large to store whole
    {"slim_basename": "resnet18", "slim_top_lname": "layer4.1"},
    {"slim_basename": "resnet50", "slim_top_lname": "layer4.2", "use_lstm": False, "rnn_len": 1},
    {"slim_basename": "resnet50", "slim_top_lname": "layer3.5", "semantic_model": "dinov2_small"},
    {"slim_basename": "mobilenetv4", "slim_top_lname": "blocks.3.5"},
]


def store_variables(out):
    networks = []
    for keys in FULL_SIZE:
        variables = Network(load_hypes(out / "run/hypes.json", keys).model).named_variables()
        shapes = {name: list(each.shape) for name, each in variables.items()}
        networks.append({"keys": keys, "shapes": shapes})
    (out / "variables.json").write_text(json.dumps(networks) + "\n")


def store(out):
    training = runpy.run_path(str(HERE.parent / "training/conftest.py"))
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        boxes = training["write_squares"](Path(scratch, "squares"), images=3)
        rarely = {f"logging.{key}_iter": 1000 for key in ("display", "save", "validate")}
        run = tensorbox.train(
            training["TINY"],
            train_boxes=boxes,
            test_boxes=boxes,
            logdir=scratch,
            max_iter=200,
            overrides=KEYS | rarely,
        )
        shutil.copytree(boxes.parent, out / "squares")
        shutil.copytree(run, out / "run", ignore=shutil.ignore_patterns(".*", "*.jpg"))
        for name in ("hypes.json", "history.json"):
            text = (run / name).read_text().replace(scratch, "/elsewhere")
            (out / "run" / name).write_text(text)

    for format, name in EXPORTS.items():
        words = ["--weights", out / "run", "--format", format, "--out", out / name]
        assert main(["export", *map(str, words)]) == 0
    words = ["--weights", out / "run", "--portable", "--out", out / "portable.onnx"]
    assert main(["export", "--format", "onnx", *map(str, words)]) == 0
    detector = tensorbox.Detector.load(out / "run")
    found = detector(out / "squares/0.png")
    expected = {"boxes": found.boxes.tolist(), "scores": found.scores.tolist()}
    expected |= {"names": list(found.names), "threshold": detector.threshold}
    (out / "expected.json").write_text(json.dumps(expected) + "\n")
    store_variables(out)


if __name__ == "__main__":
    store(HERE / f"format_{FORMAT_VERSION}")
