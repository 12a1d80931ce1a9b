"""Compare two workers on one core each with one worker on one core. Linux only.

    python -m utils.benchmark workers -- --train_boxes my_data

What follows `--` goes to `tensorbox train`. The workers are processes, as on two machines.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from subprocess import PIPE

from tensorbox.training.cluster.ports import LOOPBACK, free_port
from utils.benchmark.common import print_table, start

_TRAIN = "-m tensorbox train --max_iter 81 --set logging.display_iter=20"
_TRAIN += " --set logging.validate_iter=1000"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("train", nargs="*", help="arguments of `tensorbox train`")


def run(arguments: argparse.Namespace) -> None:
    cores, rows = sorted(os.sched_getaffinity(0)), []
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    for _ in range(arguments.rounds):
        one, two = (n * _steps_per_second(arguments.train, cores[:n]) for n in (1, 2))
        rows.append({"batches a second, one worker": one, "two": two, "speed-up": two / one})
    print_table(rows)


def _steps_per_second(words: list[str], cores: list[int]) -> float:
    """From one of the chief's lines to another, so that all waiting between steps counts."""
    cluster, workers = {"worker": [f"{LOOPBACK}:{free_port()}" for _ in cores]}, []
    with tempfile.TemporaryDirectory() as logdir:
        for index, core in enumerate(cores):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = [*_TRAIN.split(), "--logdir", logdir, *words]
            workers.append(start(*command, env={"TF_CONFIG": config}, stdout=PIPE))
            workers[-1].cpu_affinity([core])
        lines = (re.match(r"Step: (\d+),", line) for line in workers[0].stdout)
        times = {int(line[1]): time.perf_counter() for line in lines if line}
        if any([worker.wait() for worker in workers]):  # noqa: C419 - wait for all of them
            sys.exit("A run failed.")
    _, first, *_, last = times
    return (last - first) / (times[last] - times[first])
