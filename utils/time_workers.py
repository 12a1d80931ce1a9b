"""Compare two workers on one core each with one worker on one core. Linux only.

    python utils/time_workers.py --rounds 3 -- --train_boxes my_data

What follows `--` goes to `tensorbox train`. The two take turns, so that a machine whose speed
drifts treats them alike.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time

TRAIN = [sys.executable, "-m", "tensorbox", "train", "--max_iter", "81"]
QUIET = ["logging.display_iter=20", "logging.validate_iter=1000", "logging.validate_images=1"]


def steps_per_second(words: list[str], cores: list[int], port: int) -> float:
    """Of one run with a worker on each core, once its first steps are over.

    The clock runs from one of the chief's lines to another, so all waiting between steps counts.
    """
    cluster = {"worker": [f"127.0.0.1:{port + index}" for index in range(len(cores))]}
    settings = [word for setting in QUIET for word in ("--set", setting)]
    with tempfile.TemporaryDirectory() as logdir:
        workers = []
        for index, core in enumerate(cores):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = ["taskset", "-c", str(core), *TRAIN, *settings, "--logdir", logdir, *words]
            environment = os.environ | {"TF_CONFIG": config}
            workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
        lines = (re.match(rb"Step: (\d+),", line) for line in workers[0].stdout or ())
        times = {int(line[1]): time.perf_counter() for line in lines if line}
        if any([worker.wait() for worker in workers]):  # noqa: C419 - wait for all of them
            sys.exit("A run failed.")
    _, first, *_, last = times
    return (last - first) / (times[last] - times[first])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--port", type=int, default=23450, help="this one and the next are used")
    parser.add_argument("train", nargs="*", help="arguments of `tensorbox train`")
    options, cores, ratios = parser.parse_args(), sorted(os.sched_getaffinity(0)), []
    for _ in range(options.rounds):
        one, two = (steps_per_second(options.train, cores[:n], options.port) for n in (1, 2))
        print(f"Batches a second: {one:.2f} with one worker, {2 * two:.2f} with two", flush=True)
        ratios.append(2 * two / one)
    print(f"Median speed-up: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
