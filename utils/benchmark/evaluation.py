"""How well the default thresholds count, how often AP's intervals are right, and scoring's speed.

    python -m utils.benchmark evaluation thresholds val.coco.json scores/predictions.json ...
    python -m utils.benchmark evaluation coverage val.coco.json scores/predictions.json
    python -m utils.benchmark evaluation speed

`thresholds` takes pairs of labels and predictions. It fits thresholds on a few random images,
counts the other images with them, and gives the mean absolute bias and the mean error of those
counts, beside the threshold with the best F1. `coverage` takes a real test set for the whole world,
draws small test sets from it, and counts how often the 95% interval of a small set's AP holds the
AP of the whole. `speed` times `tensorbox.evaluate` on one image of 2,000 and of 20,000 boxes.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from PIL import Image

import tensorbox
from tensorbox.annotations import Dataset
from tensorbox.console import muted
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.matching import match
from tensorbox.evaluation.metrics import PRCurve, Tally, class_cuts, score
from tensorbox.evaluation.pairing import paired_with, read_predictions, with_same_classes
from tensorbox.evaluation.thresholds import counting_thresholds
from tensorbox.evaluation.truth import read_truth
from tensorbox.evaluation.uncertainty import Bootstrap

SIDE = 3000  # of the image; the boxes are 20 to 60 px, so 20,000 cover it three times over


def seconds_to_evaluate(count: int, folder: Path) -> float:
    random = np.random.default_rng(0)
    corners = random.uniform(0, SIDE - 60, (count, 2))
    true = np.c_[corners, corners + random.uniform(20, 60, (count, 2))]
    found = np.c_[true + random.normal(0, 2, true.shape), random.random(count)]
    Image.new("RGB", (SIDE, SIDE)).save(folder / "crowd.jpg")
    for name, rows in (("truth", true), ("found", found)):
        keys = ("x1", "y1", "x2", "y2", "score")
        rects = [dict(zip(keys, row, strict=False)) for row in rows.tolist()]
        records = [{"image_path": "crowd.jpg", "rects": rects}]
        (folder / f"{name}.json").write_text(json.dumps(records))
    start = time.perf_counter()
    with muted():
        truth, predictions = folder / "truth.json", folder / "found.json"
        tensorbox.evaluate(None, truth, predictions=predictions, out=folder / "out")
    return time.perf_counter() - start


def speed() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _, few, many = (seconds_to_evaluate(n, Path(folder)) for n in (10, 2_000, 20_000))
    print(f"2,000 boxes: {few:.1f} s. 20,000 boxes: {many:.1f} s, or {many / few:.1f} times that.")


def read_pair(labels: Path, saved: Path) -> tuple[Dataset, Dataset]:
    """The truth, and the predictions for its images in its order."""
    truth, found = with_same_classes(read_truth(labels), read_predictions(saved))
    return truth, paired_with(truth, found)


def coverage(truth: Dataset, found: Dataset, sizes: list[int], trials: int) -> None:
    whole, random = score(truth, found).ap, np.random.default_rng(0)

    def drawn(dataset: Dataset, indices: np.ndarray) -> Dataset:
        """Each draw gets a name and a place of its own, or it would be recognised as a copy."""
        images = [dataset.annotations[index] for index in indices]
        renamed = (
            replace(image, path=Path(f"/nowhere/{n}/a"), boxes=image.boxes + n)
            for n, image in enumerate(images)
        )
        return replace(dataset, annotations=tuple(renamed))

    for size in sizes:
        intervals = []
        for indices in random.integers(0, len(truth.annotations), (trials, size)):
            small = drawn(truth, indices)
            scores = score(small, drawn(found, indices), bootstrap=Bootstrap.of(small))
            intervals.append(scores.ap_interval or (0, 1))
        low, high = np.array(intervals).T
        held = np.mean((low <= whole) & (whole <= high))
        print(
            f"{size} images: {held:.0%} hold AP {whole:.3f}; mean width {np.mean(high - low):.3f}"
        )


def best_f1(truth: Dataset, found: Dataset) -> tuple[float, dict[str, float]]:
    aligned = AlignedBoxes.of(truth, found)
    curve = PRCurve.of(aligned.predictions.scores, match(aligned, [0.5])[0], len(aligned.objects))
    return curve.best()["threshold"], {}


def count_errors(truth: Dataset, found: Dataset, size: int, trials: int) -> np.ndarray:
    """Mean absolute bias and mean error [rule, 2] on the images that were not used for the fit."""
    aligned, random, results = AlignedBoxes.of(truth, found), np.random.default_rng(0), []
    (matches,) = match(aligned, [0.5])
    for _ in range(trials):
        is_used = random.permutation(aligned.image_count) < (size or aligned.image_count // 2)
        known, seen = (
            replace(each, annotations=tuple(compress(each.annotations, is_used)))
            for each in (truth, found)
        )
        for rule in (best_f1, counting_thresholds):
            tally = Tally.of(aligned, matches, class_cuts(aligned.classes, *rule(known, seen)))
            results.append(np.ravel(tally.relative(1 - is_used[None])))
    return np.abs(results).reshape(trials, 2, 2).mean(axis=0)


def thresholds(files: list[Path], sizes: list[int], trials: int) -> None:
    pairs = [read_pair(*pair) for pair in zip(files[::2], files[1::2], strict=True)]
    print("Images  Best F1: bias, error  Default: bias, error  Default's bias on each set")
    for size in sizes:
        sets = np.array([count_errors(*pair, size, trials) for pair in pairs])
        (old_bias, old_error), (bias, error) = sets.mean(axis=0)
        print(
            f"{size or 'half':>6}  {old_bias:13.3f}  {old_error:.3f}  {bias:13.3f}  {error:.3f}  "
            + " ".join(f"{each:.3f}" for each in sets[:, 1, 0])
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("speed")
    for name, files, sizes in (("thresholds", "+", [1, 2, 5, 20, 0]), ("coverage", 2, [10, 30])):
        add = parts.add_parser(name).add_argument
        add("files", type=Path, nargs=files, help="labels, and the predictions for their images")
        add("--sizes", type=int, nargs="+", default=sizes, help="images in a draw; 0 is half")
        add("--trials", type=int, default=50)


def run(arguments: argparse.Namespace) -> None:
    if arguments.part == "speed":
        speed()
    elif arguments.part == "thresholds":
        thresholds(arguments.files, arguments.sizes, arguments.trials)
    else:
        coverage(*read_pair(*arguments.files), arguments.sizes, arguments.trials)
