"""Time models from an image file to its boxes, side by side.

    python -m utils.benchmark prediction photos/ output/RUN model.onnx --older CHECKOUT OLD_RUN \\
        --yolo last.pt --yolo_size 320 --yolo_python PEER_ENV/bin/python

Each model has a process of its own, and gives every box down to a score of 0.001. They take turns
of ten images, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median
from subprocess import PIPE

from psutil import Popen

from tensorbox.annotations import read_dataset
from tensorbox.media.images import find_images
from utils.benchmark.common import CHECKOUT, print_table, start

_OURS = """
import functools, tensorbox
detect = functools.partial(tensorbox.Detector.load(sys.argv[1]), min_conf=0.001)
"""
_YOLO = """
import os, torch, ultralytics
model = ultralytics.YOLO(sys.argv[1], task="detect")
def detect(path):
    model.predict(path, imgsz=json.loads(sys.argv[2]), conf=0.001, verbose=False)
    torch.set_num_threads(os.cpu_count())  # its first prediction leaves a core idle
"""
_SERVE = """
import json, sys, time
{}
for line in sys.stdin:
    wall, cpu = time.perf_counter(), time.process_time()
    detect(json.loads(line))
    print("took", time.perf_counter() - wall, time.process_time() - cpu, flush=True)
"""
_TURN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("images", type=Path, help="a folder, or a label file that lists them")
    add("weights", nargs="*", help="run folders and exports")
    add("--older", nargs="+", default=[], help="a release's checkout, then weights for it")
    add("--yolo", nargs="+", default=[], help="files that Ultralytics loads")
    add("--yolo_size", default="640", help="a side, or [height,width]")
    add("--yolo_python", default=sys.executable, help="of its environment")
    add("--count", type=int, default=40, help="the most images")


def run(arguments: argparse.Namespace) -> None:
    source = arguments.images
    listed = find_images(source) if source.is_dir() else read_dataset(source).annotations
    images = [str(getattr(each, "path", each)) for each in listed]
    images = images[:: -(-len(images) // arguments.count)]

    wanted = [(weights, CHECKOUT) for weights in arguments.weights]
    wanted += [(weights, Path(arguments.older[0]).resolve()) for weights in arguments.older[1:]]
    models = []
    for name, checkout in [*wanted, *((name, None) for name in arguments.yolo)]:
        began = time.perf_counter()
        if checkout:
            words = ["-c", _SERVE.format(_OURS), name]
            process = start(*words, checkout=checkout, stdin=PIPE, stdout=PIPE)
        else:
            words = [arguments.yolo_python, "-c", _SERVE.format(_YOLO), name, arguments.yolo_size]
            process = Popen(words, stdin=PIPE, stdout=PIPE, text=True)
        _time(process, name, images[0])
        models.append((process, name, time.perf_counter() - began, list[list[float]]()))
    for first in range(0, len(images), _TURN):
        for process, name, _, times in models:
            time.sleep(0.2)  # the last model's threads stop spinning
            times += [_time(process, name, image) for image in images[first : first + _TURN]]
    rows = []
    for process, name, loading, times in models:
        wall, cpu = (1000 * median(each) for each in zip(*times, strict=True))
        rate = len(images) / _time(process, name, images)[0]
        rows.append({"model": name, "first result, s": loading, "file to boxes, ms": wall})
        rows[-1] |= {"core-ms": cpu, "images a second, in a list": rate}
        process.communicate()
    print_table(rows)


def _time(process: Popen, name: str, images: str | list[str]) -> list[float]:
    """The wall time and the CPU time of one call."""
    print(json.dumps(images), file=process.stdin, flush=True)
    for line in process.stdout or ():
        if line.startswith("took "):
            return [float(word) for word in line.split()[1:]]
    sys.exit(f"{name} gave no answer.")
