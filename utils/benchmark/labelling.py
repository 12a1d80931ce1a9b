"""How much work the model in the loop saves, with a labeller simulated from true boxes.

    python -m utils.benchmark labelling DATASETS/bccd/train.coco.json --max_iter 600 --out bccd

The labeller takes the images in the order that `tensorbox label` offers them, and trains after the
10th and the 30th. It keeps a suggestion that has the right class and a large enough IoU with a true
box, and fixes or deletes the others. It draws the boxes that are still missing. The work is counted
from the last training on, beside the number of boxes that it would have drawn without a model.
"""

import argparse
import random
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox.annotations import read_dataset
from tensorbox.cli.flags import name_list
from tensorbox.labelling.corrections import corrections
from tensorbox.labelling.importing import records_of
from tensorbox.labelling.project import POOL_SIZE, Project
from tensorbox.labelling.records import Box, Record, Suggestion


class Labelled(NamedTuple):
    """One image as the labeller met it."""

    truth: tuple[Box, ...]
    suggestions: list[Suggestion]


def label(options: argparse.Namespace) -> Iterator[Labelled]:
    """Copy a sample of a labelled set into a new folder, and label some of it."""
    dataset, folder = read_dataset(options.labels), options.out.resolve()
    sample = random.Random(0).sample(
        dataset.annotations, min(options.pool, len(dataset.annotations))
    )
    names = {each: f"{number}{each.path.suffix}" for number, each in enumerate(sample)}
    folder.mkdir(parents=True)
    for annotation, name in names.items():
        shutil.copyfile(annotation.path, folder / name)

    with Project(folder) as project:
        truth = records_of(dataset, names, project.store)
        if options.find:
            project.assistant.find(list(options.find))
        for done in range(options.images):
            if done in options.train_after:
                project.train(["--max_iter", options.max_iter])
                project.assistant.wait()
                if project.assistant.problem:
                    sys.exit(project.assistant.problem)
            while project.look_ahead():
                pass
            if (offered := project.next_image()) is None:
                return
            boxes, loaded = truth[offered].boxes, project.assistant.loaded
            suggestions = project.suggestions(offered, loaded) if loaded else []
            yield Labelled(boxes, suggestions)
            project.store.save(offered, Record("done", boxes))


def work(images: Sequence[Labelled], good_iou: float, threshold: float = 0) -> np.ndarray:
    """The boxes drawn, fixed and deleted. By default the slider stays where the page put it."""
    total = np.zeros(3, int)
    for truth, suggestions in images:
        shown = [
            b
            for b, score, margin in suggestions
            if (score >= threshold if threshold else margin >= 1)
        ]
        total += corrections(shown, truth, good_iou)
    return total


def table_row(name: str, images: Sequence[Labelled]) -> str:
    unaided = sum(not box.ignore for image in images for box in image.truth)
    edits = work(images, 0.5)
    best = min(work(images, 0.5, step / 100).sum() for step in range(5, 96))
    shares = [f"{each / unaided:.1%}" for each in (edits.sum(), best, work(images, 0.7).sum())]
    return f"| {' | '.join(map(str, [name, len(images), unaided, *edits, *shares]))} |"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", type=Path, help="the true boxes, in any format")
    add("--out", type=Path, required=True, help="a new folder for the images, labels and runs")
    add("--max_iter", type=int, default=600, help="the length of each training (600)")
    add("--images", type=int, default=100, help="how many to label (100)")
    add("--train_after", type=int, nargs="*", default=[10, 30], help="when to train (10 30)")
    add("--pool", type=int, default=POOL_SIZE, help="how many images to choose from (200)")
    add(
        "--find", type=name_list, metavar="NAME,NAME", help="suggest these until the first training"
    )


def run(options: argparse.Namespace) -> None:
    starts = sorted(options.train_after + [0] * bool(options.find))
    images = list(label(options))
    print(
        "| Trained on | Images | Boxes | Drawn | Fixed | Deleted | Work | Best slider | IoU 0.7 |"
    )
    print("|---" * 9 + "|")
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        if images[start:end]:
            print(table_row(str(start), images[start:end]))
