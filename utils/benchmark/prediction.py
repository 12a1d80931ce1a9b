"""Time TensorBox models and YOLO from an image file to its boxes, side by side.

    python -m utils.benchmark prediction DATASETS/bccd/val.coco.json output/RUN model.onnx \\
        --yolo last.pt last.onnx --yolo_size 320 --yolo_python PEER_ENV/bin/python

Each model has a process of its own, and gives every box down to a score of 0.001. They take turns
of ten images, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

LOAD_OURS = """
import functools, sys, tensorbox
detect = functools.partial(tensorbox.Detector.load(sys.argv[1]), min_conf=0.001)
"""
LOAD_YOLO = """
import os, sys, torch, ultralytics
model = ultralytics.YOLO(sys.argv[1], task="detect")
def detect(path):
    model.predict(path, imgsz=json.loads(sys.argv[2]), conf=0.001, verbose=False)
    torch.set_num_threads(os.cpu_count())  # its first prediction leaves a core idle
"""
SERVE = """
for line in sys.stdin:
    start = time.perf_counter()
    detect(json.loads(line))
    print("seconds", time.perf_counter() - start, flush=True)
"""
TURN, MOST_IMAGES = 10, 100


class Model:
    def __init__(self, python: str, load: str, *arguments: str) -> None:
        self.name = arguments[0]
        command = [python, "-P", "-c", f"import json, time{load}{SERVE}", *arguments]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    @classmethod
    def ours(cls, weights: str, python: str = sys.executable) -> "Model":
        return cls(python, LOAD_OURS, weights)

    def close(self) -> None:
        self._process.communicate()

    def time(self, image: Path) -> float:
        print(json.dumps(str(image)), file=self._process.stdin, flush=True)
        for line in self._process.stdout or ():
            if line.startswith("seconds "):
                return float(line.split()[1])
        sys.exit(f"{self.name} gave no answer for {image}.")


def median_seconds(models: list[Model], coco_file: Path) -> list[float]:
    """Each model's median time over the images that `coco_file` lists. Closes the models."""
    listed = json.loads(coco_file.read_bytes())["images"]
    images = [coco_file.parent / image["file_name"] for image in listed]
    images = images[:: -(-len(images) // MOST_IMAGES)]
    seconds: list[list[float]] = [[] for _ in models]
    for model in models:
        model.time(images[0])  # waits for it to load
    for first in range(0, len(images), TURN):
        for model, own in zip(models, seconds, strict=True):
            time.sleep(0.2)  # the last model's threads stop spinning
            own += map(model.time, images[first : first + TURN])
    for model in models:
        model.close()
    return list(map(statistics.median, seconds))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=Path, help="a COCO file that lists them")
    parser.add_argument("weights", nargs="+", help="run folders and exports")
    parser.add_argument("--yolo", nargs="*", default=[], help="files that Ultralytics loads")
    parser.add_argument("--yolo_size", default="640", help="a side, or [height,width]")
    parser.add_argument("--yolo_python", default=sys.executable, help="of its environment")


def run(options: argparse.Namespace) -> None:
    models = [Model.ours(weights) for weights in options.weights]
    models += [Model(options.yolo_python, LOAD_YOLO, w, options.yolo_size) for w in options.yolo]
    for model, seconds in zip(models, median_seconds(models, options.images), strict=True):
        print(f"{1000 * seconds:6.1f} ms  {model.name}")
