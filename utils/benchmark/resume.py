"""Kill a training run again and again, and check that it ends as an unbroken one does.

    python -m utils.benchmark resume --kills 30 -- --hypes lstm_rezoom --max_iter 300

What follows `--` goes to `tensorbox train`, and has to give a length in steps. Every third kill is
aimed at a checkpoint that is being written.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

import numpy as np

from tensorbox.runs import list_checkpoints
from tensorbox.runs.tensors import read_contents
from utils.benchmark.common import start, tensorbox


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--longest", type=float, default=0.5, help="seconds from a step to a kill")
    parser.add_argument("train", nargs="+", help="arguments of `tensorbox train`")


def run(arguments: argparse.Namespace) -> None:
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken, log = (Path(scratch, name) for name in ("whole", "broken", "log.txt"))
        tensorbox("train", *arguments.train, "--logdir", whole, log=log)
        words = [*arguments.train, "--logdir", broken]
        for number in range(1, arguments.kills + 1):
            saving = _kill(words, broken, number % 3 == 0, chance.uniform(0, arguments.longest))
            print(f"Kill {number}{', during a save' if saving else ''}", flush=True)
            words = ["--resume", next(broken.iterdir())]
        tensorbox("train", *words, log=log)
        expected, found = (
            read_contents(list_checkpoints(next(each.iterdir()))[-1]).tensors
            for each in (whole, broken)
        )
    if differing := [name for name in expected if not np.array_equal(expected[name], found[name])]:
        sys.exit(f"{len(differing)} tensors differ, such as {differing[0]}.")
    print(f"All {len(expected):,} tensors of the last checkpoint are identical.")


def _kill(words: list[object], logdir: Path, while_saving: bool, delay: float) -> bool:
    """Start training, kill it once it has taken a step, and say whether it was saving then."""
    started = time.time()
    with start("-m", "tensorbox", "train", *words, stdout=PIPE) as process:
        if not any(line.startswith("Step:") for line in process.stdout):
            sys.exit("The run ended before all kills were made. Give it more steps.")
        time.sleep(delay)
        while while_saving and process.poll() is None and not _is_saving(logdir, started):
            time.sleep(0.0005)
        if process.poll() is None:
            process.kill()
    return _is_saving(logdir, started)


def _is_saving(logdir: Path, since: float) -> bool:
    """An earlier kill may have left its own half-written checkpoint."""
    try:
        return any(path.stat().st_mtime > since for path in logdir.glob("*/.saving/*"))
    except FileNotFoundError:
        return False
