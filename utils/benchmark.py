"""Train and score TensorBox, and optionally a YOLO peer, on the same sets and the same machine.

    python utils/benchmark.py DATASETS/bccd:320 DATASETS/scut-head:416 --scorer score.py \\
        --peer peer_yolo.py --peer_python PEER_ENV/bin/python --minutes 2 5 --seeds 1 2

A set is a folder with `train.coco.json` and `val.coco.json`; after the colon comes the peer's input
size. `--hypes "lstm rnn_len=4"` changes a key. Runs go one at a time, and each adds a line to
OUT/results.jsonl. Those already there are not repeated, so an interrupted benchmark goes on. Run
nothing else beside it.
"""

import argparse
import itertools
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import psutil

Row = dict[str, Any]

TENSORBOX = [sys.executable, "-m", "tensorbox"]
PEER = "yolo11n"


def run_measured(command: list[Any], log: Path) -> Row:
    """Wall time and peak resident memory."""
    start, peak = time.monotonic(), 0
    with (
        log.open("w") as file,
        psutil.Popen(list(map(str, command)), stdout=file, stderr=file) as run,
    ):
        while run.poll() is None:
            peak = max(peak, run.memory_info().rss)
            time.sleep(0.2)
    if run.returncode:
        sys.exit(f"A run failed; see {log}.")
    return {"seconds": round(time.monotonic() - start, 1), "peak_gb": round(peak / 1e9, 2)}


def output_of(*command: Any) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


def run_ours(job: Row, data: Path, folder: Path) -> Row:
    train, val = data / "train.coco.json", data / "val.coco.json"
    hypes, *settings = job["model"].split()
    command = [*TENSORBOX, "train", "--hypes", hypes, "--max_minutes", job["minutes"]]
    command += ["--train_boxes", train, "--test_boxes", val, "--logdir", folder / "runs"]
    for setting in [*settings, f"solver.rnd_seed={job['seed']}"]:
        command += ["--set", setting]
    row = run_measured(command, folder / "log.txt")
    (run,) = (folder / "runs").iterdir()
    output_of(*TENSORBOX, "evaluate", "--weights", run, "--test_boxes", val, "--out", folder)
    return row


def run_peer(job: Row, data: Path, folder: Path, size: str, options: argparse.Namespace) -> Row:
    command = [options.peer_python, options.peer, data / "train.coco.json", data / "val.coco.json"]
    command += [folder, "--model", PEER, "--size", size, "--rect", "--minutes", job["minutes"]]
    return run_measured(command, folder / "log.txt")


def summarise(rows: list[Row], plot: Path) -> None:
    """Print the mean over seeds as a table, and plot AP against time."""
    from matplotlib.figure import Figure

    groups = defaultdict(list)
    for row in rows:
        groups[row["set"], row["model"], row["minutes"]].append(row)
    columns = ["AP50", "AP", "seconds", "peak_gb"]
    print(f"| set | model | minutes | runs | {' | '.join(columns)} |\n{'|---' * 8}|")
    curves: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for (name, model, minutes), runs in sorted(groups.items()):
        means = [statistics.mean(run[column] for run in runs) for column in columns]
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="+", metavar="FOLDER[:SIZE]")
    parser.add_argument("--scorer", required=True, help="prints AP50 and AP, as JSON")
    parser.add_argument("--peer", help="the script that trains the peer")
    parser.add_argument("--peer_python", default=sys.executable, help="of the peer's environment")
    parser.add_argument("--hypes", nargs="*", default=["lstm_rezoom"])
    parser.add_argument("--minutes", nargs="+", type=float, default=[5])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--out", type=Path, default=Path("output/benchmark"))
    options = parser.parse_args()

    results = options.out / "results.jsonl"
    rows = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    models = list(itertools.product(options.hypes, options.seeds)) + [(PEER, 0)] * bool(
        options.peer
    )
    for given, minutes, (model, seed) in itertools.product(options.sets, options.minutes, models):
        path, size = re.findall(r"^(.*?)(?::(\d+))?$", given)[0]
        data = Path(path).resolve()
        job = {"set": data.name, "model": model, "minutes": float(minutes), "seed": seed}
        if any(job.items() <= row.items() for row in rows):
            continue
        folder = options.out / re.sub(r"[^\w.=-]", "_", f"{data.name}_{model}_{minutes:g}_{seed}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if model == PEER:
            row = job | run_peer(job, data, folder, size or "416", options)
        else:
            row = job | run_ours(job, data, folder)
        files = data / "val.coco.json", folder / "predictions.json"
        rows.append(row | json.loads(output_of(sys.executable, options.scorer, *files)))
        with results.open("a") as file:
            print(json.dumps(rows[-1]), file=file)
    asked = [row for row in rows if row["model"] in (*options.hypes, PEER)]
    summarise(asked, options.out / "accuracy_against_time.png")


if __name__ == "__main__":
    main()
