"""Train several models on the same sets and machine, score them, and time their predictions.

    python -m utils.benchmark accuracy my_data cells=train.json,val.json \\
        --hypes lstm_rezoom lstm_rezoom_fast --older OLD_ENV/bin/python --minutes 2 5

A set is anything that `train --train_boxes` reads, optionally with its test labels after a comma
and a name before an equals sign. `--hypes "lstm rnn_len=4"` changes a key. The scores come from
pycocotools, which the `test` extra installs.

Runs go one at a time, and each adds a line to OUT/results.jsonl. Those already there are not
repeated, so an interrupted benchmark goes on. Run nothing else beside it.
"""

import argparse
import contextlib
import io
import itertools
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tensorbox.annotations import Dataset, read_dataset, write_dataset
from tensorbox.data.splits import load_splits
from tensorbox.hypes.sections import Data
from utils.benchmark.prediction import Model, median_seconds

Row = dict[str, Any]

OLDER = "older"  # stands before the hypes in the name of an older release's model
MOST_BOXES = 300  # that are scored in one image
COLUMNS = ["AP50", "AP", "ms", "seconds", "peak_gb"]


class Prepared(NamedTuple):
    """A set, written out as COCO files so that every release gets the same images and split."""

    name: str
    train: Path
    test: Path


def prepare(given: str, images: int | None, out: Path) -> Prepared:
    """`images` keeps only that many training images, evenly spaced."""
    name, paths = given.split("=", 1) if re.match(r"[\w-]+=", given) else ("", given)
    train_path, _, test_path = paths.partition(",")
    splits = load_splits(Data(train_idl=train_path, test_idl=test_path), seed=1)
    source, train = Path(train_path).resolve(), splits.train
    name = name or (source if source.is_dir() else source.parent).name
    if images:
        picks = np.unique(np.linspace(0, len(train.annotations) - 1, images).round().astype(int))
        train = replace(train, annotations=tuple(train.annotations[n] for n in picks))
        name += f" ({images} images)"
    folder = out / _file_name(name)
    folder.mkdir(parents=True, exist_ok=True)
    prepared = Prepared(name, folder / "train.coco.json", folder / "val.coco.json")
    write_dataset(train, prepared.train, "coco")
    write_dataset(splits.test, prepared.test, "coco")
    return prepared


def coco_scores(truth_file: Path, predictions: Dataset) -> Row:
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
        evaluation.params.maxDets = [MOST_BOXES]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][:, :, :, 0, 0]  # [IoU, recall, class]
    precision = precision[:, :, precision[0, 0] >= 0]  # the classes that the test set has
    return {"AP50": round(precision[0].mean(), 4), "AP": round(precision.mean(), 4)}


def run_measured(command: list[Any], folder: Path) -> Row:
    """Run `command` in `folder`, and return its wall time and peak resident memory."""
    start, peak, log = time.monotonic(), 0, folder / "log.txt"
    with (
        log.open("a") as file,
        psutil.Popen(
            list(map(str, command)), stdout=file, stderr=subprocess.STDOUT, cwd=folder
        ) as run,
    ):
        while run.poll() is None:
            peak = max(peak, run.memory_info().rss)
            time.sleep(0.2)
    if run.returncode:
        sys.exit(f"A run failed; see {log}.")
    return {"seconds": round(time.monotonic() - start, 1), "peak_gb": round(peak / 1e9, 2)}


def train_and_score(job: Row, data: Prepared, python: str, folder: Path) -> Row:
    """Train the job's model in `folder` with the TensorBox that `python` has installed."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tensorbox = [python, "-m", "tensorbox"]
    hypes, *settings = job["model"].removeprefix(f"{OLDER} ").split()
    hypes = Path(hypes).resolve() if Path(hypes).is_file() else hypes
    command = [*tensorbox, "train", "--hypes", hypes, "--max_minutes", job["minutes"]]
    command += ["--train_boxes", data.train, "--test_boxes", data.test, "--logdir", "runs"]
    for setting in [*settings, f"solver.rnd_seed={job['seed']}"]:
        command += ["--set", setting]
    row = run_measured(command, folder)
    (run,) = (folder / "runs").iterdir()
    run_measured([*tensorbox, "evaluate", "--weights", run, "--out", "scores"], folder)
    predictions = read_dataset(folder / "scores/predictions.json")
    return job | row | coco_scores(data.test, predictions) | {"run": str(run)}


def summarise(rows: list[Row], plot: Path) -> None:
    """Print the mean over seeds as a table, and plot AP against time."""
    from matplotlib.figure import Figure

    groups = defaultdict(list)
    for row in rows:
        groups[row["set"], row["model"], row["minutes"]].append(row)
    print(f"| set | model | minutes | runs | {' | '.join(COLUMNS)} |\n{'|---' * 9}|")
    curves: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for (name, model, minutes), runs in sorted(groups.items()):
        means = [statistics.mean(run[column] for run in runs) for column in COLUMNS]
        figures = " | ".join(f"{mean:.3g}" for mean in means)
        print(f"| {name} | {model} | {minutes:g} | {len(runs)} | {figures} |")
        curves[name][model].append((minutes, means[1]))

    figure = Figure(figsize=(3.4 * len(curves), 3), layout="constrained")
    colours = {model: f"C{n}" for n, model in enumerate(sorted({row["model"] for row in rows}))}
    for axes, name in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
        for model, points in curves[name].items():
            axes.plot(*zip(*points, strict=True), "o-", label=model, color=colours[model])
        axes.set(title=name, xlabel="minutes of training", ylabel="AP")
        axes.update_datalim([(0, 0)])
        axes.set(xlim=0, ylim=0)
        axes.legend(loc="lower right")
    figure.savefig(plot, dpi=120)


def _file_name(text: str) -> str:
    return re.sub(r"[^\w.=-]+", "_", text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sets", nargs="+", metavar="[NAME=]LABELS[,TEST_LABELS]")
    add("--hypes", nargs="+", default=["lstm_rezoom"])
    add("--older", metavar="PYTHON", help="also run the release that this Python has installed")
    add("--older_hypes", nargs="+", default=["lstm_rezoom"])
    add("--minutes", nargs="+", type=float, default=[5])
    add("--seeds", nargs="+", type=int, default=[1])
    add("--images", type=int, help="train on only this many images, evenly spaced")
    add("--out", type=Path, default=Path("output/benchmark"))


def run(options: argparse.Namespace) -> None:
    out, pythons = options.out.resolve(), dict.fromkeys(options.hypes, sys.executable)
    for hypes in options.older_hypes if options.older else ():
        pythons[f"{OLDER} {hypes}"] = str(Path(options.older).absolute())
    results, table = out / "results.jsonl", []
    done = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    for data in [prepare(given, options.images, out) for given in options.sets]:
        rows = []
        for minutes, seed, model in itertools.product(options.minutes, options.seeds, pythons):
            job = {"set": data.name, "model": model, "minutes": float(minutes), "seed": seed}
            row = next((row for row in done if job.items() <= row.items()), None)
            if row is None:
                folder = data.train.parent / _file_name(f"{model} {minutes:g} {seed}")
                row = train_and_score(job, data, pythons[model], folder)
                with results.open("a") as file:
                    print(json.dumps(row), file=file)
            rows.append(row)
        models = [Model.ours(row["run"], pythons[row["model"]]) for row in rows]
        seconds = median_seconds(models, data.test)
        table += [row | {"ms": 1000 * each} for row, each in zip(rows, seconds, strict=True)]
    summarise(table, out / "accuracy_against_time.png")
