"""Score the ready-made models of `--find`, and the students of `train --find`.

    python -m utils.benchmark finding score TEST_LABELS --find person --weights STUDENT OTHER_RUN
    python -m utils.benchmark finding ranges PHOTOGRAPH...

`score` prints a row for each model. `work` is the edits that turn its boxes into the labels, as a
share of drawing them all. With `--tracks`, the test images are the frames of one MOTChallenge
sequence, and `wrong` adds up the errors in the crossings of seven upright lines.

`ranges` measures the table `RANGES` of DETR's backbone in 8 bits.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorbox import Detections, Detector
from tensorbox.annotations import Annotation, Dataset, read_dataset, write_dataset
from tensorbox.cli.flags import name_list
from tensorbox.counting.tracking import WEAK_SHARE
from tensorbox.inference.ready_made import detr
from tensorbox.inference.ready_made.network import Network
from tensorbox.labelling.corrections import corrections
from tensorbox.labelling.records import Box
from tensorbox.media.images import read_image
from utils.benchmark import tracking
from utils.benchmark.accuracy import box_scores, count_scores
from utils.benchmark.common import Row, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("ranges").add_argument("photographs", type=Path, nargs="+")
    add = parts.add_parser("score").add_argument
    add("labels", type=Path)
    add("--find", type=name_list, help="the labels' classes, or any one name if they have one")
    add("--weights", nargs="+", default=[])
    add("--first", type=int, help="score only the first images")
    add("--every", type=int, default=1, help="score only every so many images")
    add("--tracks", type=Path, metavar="GT_TXT", help="the true tracks")
    add("--fps", type=float, default=30, help="of the test images, for --tracks")


def run(arguments: argparse.Namespace) -> None:
    if arguments.part == "ranges":
        print(ranges(arguments.photographs))
        return
    truth = read_dataset(arguments.labels)
    truth = replace(truth, annotations=truth.annotations[: arguments.first : arguments.every])
    models = {"--find": Detector.find(*arguments.find)} if arguments.find else {}
    models |= {Path(weights).name: Detector.load(weights) for weights in arguments.weights}
    images, rows = [read_image(each.path) for each in truth.annotations], []
    for name, detector in models.items():
        started = time.process_time()
        found = detector(images, min_conf=0)
        seconds = (time.process_time() - started) / len(images)
        row = {"model": name, **scores(truth, found, detector), "core_seconds": seconds}
        if arguments.tracks:
            true, size = true_tracks(arguments.tracks, truth), images[0].shape[1::-1]
            boxes = [np.column_stack([each.labels, each.boxes, each.scores]) for each in found]
            weak = [each[each[:, 5] >= WEAK_SHARE * detector.threshold] for each in boxes]
            clip = tracking.Clip(true, weak, arguments.fps, size, detector.threshold)
            row["wrong"] = "{:.0f} of {:.0f}".format(*tracking.scores(clip)["hindsight"][2:])
        rows.append(row)
    print_table(rows)


def scores(truth: Dataset, found: list[Detections], detector: Detector) -> Row:
    classes = truth.classes if len(truth.classes) == 1 else detector.classes

    def predictions(results: list[Detections]) -> Dataset:
        annotations = (
            Annotation(image.path, each.boxes, each.labels, np.zeros(len(each), bool), each.scores)
            for image, each in zip(truth.annotations, results, strict=True)
        )
        return Dataset(tuple(annotations), classes, detector.source)

    def boxes(image: Annotation, names: tuple[str, ...]) -> list[Box]:
        columns = image.boxes.tolist(), image.labels, image.ignore
        return [
            Box(x1, y1, x2, y2, truth.classes.index(names[label]), ignore)
            for (x1, y1, x2, y2), label, ignore in zip(*columns, strict=True)
        ]

    counted = predictions([each.above(detector.thresholds) for each in found])
    edits = sum(
        corrections(boxes(shown, classes), boxes(true, truth.classes), 0.5).total
        for shown, true in zip(counted.annotations, truth.annotations, strict=True)
    )
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(truth, coco := Path(folder, "truth.json"), "coco")
        row = box_scores(coco, predictions(found)) | count_scores(truth, counted)
    return row | {"work": edits / truth.objects_per_class().sum()}


def true_tracks(file: Path, truth: Dataset) -> list[np.ndarray]:
    """Rows of id, x1, y1, x2, y2 and 1 for each image, whose name is its frame's number."""
    rows = np.loadtxt(file, delimiter=",")
    rows[:, 4:6] += rows[:, 2:4]
    return [rows[rows[:, 0] == int(each.path.stem), 1:7] for each in truth.annotations]


def ranges(photographs: list[Path]) -> list[float]:
    file = detr.PUBLISHED.file("model.safetensors", megabytes=167)
    net = Network(file, [1, "height", "width", 3], eight_bits=False)
    maps = detr.ResNet(net).maps
    session = net.session(*(net.add("ReduceMax", net.add("Abs", x), keepdims=0) for x in maps))
    largest = [[*session(read_image(p)[None].astype(np.float32)).values()] for p in photographs]
    return np.max(largest, axis=0).astype(float).round(1).tolist()
