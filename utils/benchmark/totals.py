"""How often the interval of `tensorbox total` holds the true total, and how wide it is.

    python -m utils.benchmark totals val.coco.json found/predictions.json ...

It takes pairs of labels and `predict`'s boxes for the same images, and draws samples whose labels
stand in for a person's corrections. Widths are shares of the true total. "Alone" is the textbook
interval from the checked images without the model.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.totals.estimate import estimate_total
from utils.benchmark.evaluation import read_pair


def intervals(counted: np.ndarray, true: np.ndarray, size: int, draws: int) -> np.ndarray:
    """The ends [draws, 2, 2] of our interval, and of that from the checked images alone."""
    random, photos, ends = np.random.default_rng(0), len(true), []
    for _ in range(draws):
        drawn = random.permutation(photos) < size
        ours = estimate_total(counted[drawn], true[drawn], counted[~drawn])
        error = true[drawn].std(ddof=1) * (1 / size - 1 / photos) ** 0.5
        alone = photos * (true[drawn].mean() + stdtrit(size - 1, [0.025, 0.975]) * error)
        ends.append([ours[1:], alone.clip(true[drawn].sum())])
    return np.array(ends)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", type=Path, nargs="+", help="labels, and the predictions for their images")
    add("--min_conf", type=float, default=0, help="the lowest score that is counted")
    add("--checked", type=int, default=20)
    add("--draws", type=int, default=200)


def run(arguments: argparse.Namespace) -> None:
    for labels, saved in zip(arguments.files[::2], arguments.files[1::2], strict=True):
        aligned = AlignedBoxes.of(*read_pair(labels, saved))
        found, shape = aligned.predictions, (aligned.image_count, len(aligned.classes))
        counts = found.select(found.scores >= arguments.min_conf).counts(*shape)
        print(f"{labels}\n  {'Class':<20}True  Model   Held  Width   Alone: held  width")
        for name, counted, true in zip(
            aligned.classes, counts.T, aligned.objects.counts(*shape).T, strict=True
        ):
            if total := true.sum():
                low, high = intervals(counted, true, arguments.checked, arguments.draws).T
                held = ((low <= total) & (total <= high)).mean(axis=1)
                width = (high - low).mean(axis=1) / total
                print(
                    f"  {name:<18}{total:6}{counted.sum():7}{held[0]:7.0%}{width[0]:7.2f}"
                    f"{held[1]:14.0%}{width[1]:7.2f}"
                )
