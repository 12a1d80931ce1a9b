"""Time run folders and exports on the same images, one by one and as a list.

    python utils/time_engines.py photos/ output/RUN model_portable.onnx \\
        --older CHECKOUT_OF_AN_OLDER_RELEASE output/RUN model.onnx

Each model has a process of its own, and gives every box down to a score of 0.001.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tensorbox.media.images import find_images

MEASURE = """
import statistics, sys, time
def seconds(work, *arguments, **more):
    start = time.perf_counter()
    work(*arguments, **more)
    return time.perf_counter() - start

start, weights, images = time.perf_counter(), sys.argv[1], sys.argv[2:]
import tensorbox
detector = tensorbox.Detector.load(weights)
detector(images[0])
first = time.perf_counter() - start
one = statistics.median(seconds(detector, image, min_conf=0) for image in images)
rate = len(images) / statistics.median(seconds(detector, images, min_conf=0) for _ in range(3))
print(f"{first:12.1f} s {1000 * one:11.1f} ms {rate:12.1f} / s", end="")
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path, help="a folder")
    parser.add_argument("weights", nargs="*", help="run folders and exports")
    parser.add_argument("--older", nargs="+", default=[], help="a checkout, then weights for it")
    parser.add_argument("--count", type=int, default=40, help="the most images")
    options = parser.parse_args()

    images = find_images(options.images)
    images = images[:: max(1, len(images) // options.count)][: options.count]
    models = [(Path(__file__).parents[1], weights) for weights in options.weights]
    models += [(Path(options.older[0]), weights) for weights in options.older[1:]]
    print(f"{'First result':>14} {'File to boxes':>14} {'Images in a list':>16}", flush=True)
    for checkout, weights in models:
        command = [sys.executable, "-P", "-c", MEASURE, weights, *map(str, images)]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True)
        print(f"  {weights} in {checkout.resolve().name}", flush=True)


if __name__ == "__main__":
    main()
