"""Train models on the same sets, and score their boxes and their counts.

    python -m utils.benchmark accuracy my_data cells=train.json,val.json \\
        --hypes lstm_rezoom lstm_rezoom_fast --older CHECKOUT --shifts

A set is anything that `train --train_boxes` reads, optionally with its test labels after a comma
and a name before an equals sign. `--hypes "lstm rnn_len=4"` changes a key.

Training sees the first half of the test images, and chooses its thresholds there. All figures are
from the second half. AP is pycocotools'. The counts are those of `predict` with no flag: `bias` is
the signed error of the total, and `error` adds up those of each class in each image, both as
shares of the true total.

Each run adds its rows to OUT/results.jsonl and is not repeated, so an interrupted benchmark goes
on. Run nothing else beside it.
"""

import argparse
import contextlib
import io
import itertools
import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tensorbox.annotations import Dataset, read_dataset, write_dataset
from tensorbox.data.splits import load_splits
from tensorbox.hypes.sections import Data
from utils.benchmark.common import CHECKOUT, Row, print_table, tensorbox
from utils.benchmark.shifts import ZOOMS, shifted

_MOST_BOXES = 300  # that are scored in one image
_KEYS = ("set", "model", "length", "scene")
_FIGURES = ("AP50", "AP", "bias", "error", "seconds", "core_seconds", "peak_gb")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sets", nargs="+", metavar="[NAME=]LABELS[,TEST_LABELS]")
    add("--hypes", nargs="+", default=["lstm_rezoom"])
    add("--older", metavar="CHECKOUT", type=Path, help="also run this release")
    add("--minutes", nargs="+", default=[], help="lengths to try (the hypes' own)")
    add("--steps", nargs="+", default=[], help="the same in steps")
    add("--seeds", nargs="+", type=int, default=[1])
    add("--images", type=int, help="train on only this many, evenly spaced, with no test set")
    add("--shifts", action="store_true", help=f"also score these copies: {', '.join(ZOOMS)}")
    add("--out", type=Path, default=Path("output/benchmark"))


def run(arguments: argparse.Namespace) -> None:
    out = arguments.out.resolve()
    models = dict.fromkeys(arguments.hypes, CHECKOUT)
    if arguments.older:
        models |= {f"older {hypes}": arguments.older.resolve() for hypes in arguments.hypes}
    lengths = [f"--max_minutes={each}" for each in arguments.minutes]
    lengths += [f"--max_iter={each}" for each in arguments.steps]
    results, table = out / "results.jsonl", list[Row]()
    done = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    for given in arguments.sets:
        data = prepare(given, arguments.images, arguments.shifts, out)
        for length, seed, model in itertools.product(lengths or [""], arguments.seeds, models):
            job = {"set": data.name, "model": model, "length": length, "seed": seed}
            if not (rows := [row for row in done if job.items() <= row.items()]):
                rows = _train_and_score(job, data, models[model])
                with results.open("a") as file:
                    file.writelines(f"{json.dumps(row)}\n" for row in rows)
            table += rows
    print_table(means_over_seeds(table))


def prepare(given: str, images: int | None, shifts: bool, out: Path) -> Path:
    """Write a set's parts into a folder as COCO files, so that every release gets the same."""
    name, paths = given.split("=", 1) if re.match(r"[\w-]+=", given) else ("", given)
    train_path, _, test_path = paths.partition(",")
    splits = load_splits(Data(train_idl=train_path, test_idl=test_path), seed=1)
    source, train, test = Path(train_path).resolve(), splits.train, splits.test
    name = name or (source if source.is_dir() else source.parent).name
    folder, half = out / (f"{name}-{images}" if images else name), len(test.annotations) // 2
    scored = replace(test, annotations=test.annotations[half:])
    parts = {"train": train, "scenes/plain": scored}
    if images:
        picks = np.unique(np.linspace(0, len(train.annotations) - 1, images).round().astype(int))
        parts["train"] = replace(train, annotations=tuple(train.annotations[n] for n in picks))
    else:
        parts["test"] = replace(test, annotations=test.annotations[:half])
    shutil.rmtree(folder / "scenes", ignore_errors=True)
    (folder / "scenes").mkdir(parents=True)
    for kind in ZOOMS if shifts else ():
        parts[f"scenes/{kind}"] = shifted(scored, kind, folder / kind)
    for part, dataset in parts.items():
        write_dataset(dataset, folder / f"{part}.json", "coco")
    return folder


def _train_and_score(job: Row, data: Path, checkout: Path) -> list[Row]:
    """A row for each scene."""
    folder = data / re.sub(r"[^\w.=]+", "_", "{model} {length} {seed}".format(**job))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    how = {"log": folder / "log.txt", "checkout": checkout}
    hypes, *settings = job["model"].removeprefix("older ").split()
    words = [f"--set={each}" for each in (*settings, f"solver.rnd_seed={job['seed']}")]
    words += [f"--{each.stem}_boxes={each}" for each in data.glob("*.json")] + job["length"].split()
    cost = tensorbox("train", "--hypes", hypes, "--logdir", folder / "runs", *words, **how)
    (weights,), rows = (folder / "runs").iterdir(), []
    for labels in sorted(data.glob("scenes/*.json")):
        truth, found = read_dataset(labels), []
        for name, flags in {"all": ["--min_conf", 0.001], "counted": []}.items():
            out, images = folder / labels.stem / name, [each.path for each in truth.annotations]
            tensorbox("predict", *images, "--weights", weights, "--out", out, *flags, **how)
            found.append(read_dataset(out / "predictions.json"))
        scores = box_scores(labels, found[0]) | count_scores(truth, found[1])
        rows.append(job | {"scene": labels.stem, "run": str(weights)} | scores | cost)
    return rows


def box_scores(truth_file: Path, predictions: Dataset) -> Row:
    """AP50 and AP by pycocotools."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(truth_file)
        images = {(truth_file.parent / e["file_name"]).resolve(): n for n, e in truth.imgs.items()}
        classes = {entry["name"]: number for number, entry in truth.cats.items()}
        results = [
            {
                "image_id": images[found.path.resolve()],
                "category_id": classes.get(predictions.classes[label], 0),
                "bbox": [*box[:2], *(box[2:] - box[:2])],
                "score": score,
            }
            for found in predictions.annotations
            if found.scores is not None
            for box, label, score in zip(found.boxes, found.labels, found.scores, strict=True)
        ]
        if not results:
            return {"AP50": 0.0, "AP": 0.0}
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.params.maxDets = [_MOST_BOXES]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][:, :, :, 0, 0]  # [IoU, recall, class]
    precision = precision[:, :, precision[0, 0] >= 0]  # the classes that the test set has
    return {"AP50": precision[0].mean(), "AP": precision.mean()}


def count_scores(truth: Dataset, predictions: Dataset) -> Row:
    """The `bias` and the `error` of the counts."""
    true, found = (
        Counter(
            (image.path.resolve(), dataset.classes[label])
            for image in dataset.annotations
            for label in image.labels[~image.ignore]
        )
        for dataset in (truth, predictions)
    )
    wrong = (true - found).total() + (found - true).total()
    return {"bias": found.total() / true.total() - 1, "error": wrong / true.total()}


def means_over_seeds(rows: list[Row]) -> list[Row]:
    groups: dict[tuple, list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in _KEYS), []).append(row)
    return [
        dict(zip(_KEYS, keys, strict=True), runs=len(runs))
        | {name: fmean(each[name] for each in runs) for name in _FIGURES}
        for keys, runs in groups.items()
    ]
