"""How many samples a second the training queue delivers, with no network behind it.

    python -m utils.benchmark feed output/RUN --producers 1 2

The run gives the images and the crops. The numbers of producers take turns, so that a machine
whose speed drifts treats them alike. The training process's own CPU time limits the rate that any
number of producers can reach.
"""

import argparse
import itertools
import time
from pathlib import Path
from statistics import median

from tensorbox.annotations import read_dataset
from tensorbox.feed.queues import Feed
from tensorbox.feed.samples import Samples
from tensorbox.runs.hypes_file import read_run_hypes
from utils.benchmark.common import print_table

_BATCH, _BATCHES = 32, 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("--producers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)


def run(arguments: argparse.Namespace) -> None:
    hypes = read_run_hypes(arguments.run)
    samples = Samples(read_dataset(hypes.data.train_idl), hypes.sampling, "train")
    counts, rows = arguments.producers, []
    rounds = [[_seconds(samples, each) for each in counts] for _ in range(arguments.rounds)]
    for producers, times in zip(counts, zip(*rounds, strict=True), strict=True):
        wall, cpu = map(median, zip(*times, strict=True))
        rows.append(
            {"producers": producers, "samples a second": 1 / wall, "own core-ms": 1e3 * cpu}
        )
    print_table(rows)


def _seconds(samples: Samples, producers: int) -> tuple[float, float]:
    """A sample's wall time and this process's CPU time, once an epoch has filled the cache."""
    with Feed(samples, itertools.count(), 2 * _BATCH, producers) as feed:
        for _ in range(len(samples.dataset.annotations) // _BATCH + 10):
            feed.take(_BATCH)
        wall, cpu, taken = time.perf_counter(), time.process_time(), _BATCH * _BATCHES
        for _ in range(_BATCHES):
            feed.take(_BATCH)
        return (time.perf_counter() - wall) / taken, (time.process_time() - cpu) / taken
