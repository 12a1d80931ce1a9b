"""How early a review finds a wrong label, with errors planted among true boxes.

    python -m utils.benchmark review DATASETS/chess/val.coco.json scores/predictions.json

The predictions are those that `evaluate` writes, by a model that was not trained on these images.
In each draw, a tenth of the images get one error each, of the four kinds in turn: a box is removed,
one is added anywhere, one is moved by half its size, or one gets another class. The table has the
share of these images that are in the first fifth of the review's order, beside the order by the
number of boxes on which the model and the labels differ.
"""

import argparse
import random
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import get_args

import numpy as np

from tensorbox.annotations import Annotation, read_dataset
from tensorbox.labelling.corrections import corrections
from tensorbox.labelling.doubts import Kind, doubts, priority
from tensorbox.labelling.records import Box, Suggestion
from tensorbox.labelling.suggesting import Saved
from tensorbox.media.images import Size, read_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, help="the true boxes, in any format")
    parser.add_argument("predictions", type=Path, help="a model's boxes on their images")
    parser.add_argument("--draws", type=int, default=100, help="how often to plant errors (100)")


def run(arguments: argparse.Namespace) -> None:
    truth, predicted = read_dataset(arguments.labels), read_dataset(arguments.predictions)
    saved = Saved(predicted, {each: each.path for each in predicted.annotations})
    is_single = len(truth.classes) == 1
    ids = [0 if is_single else truth.classes.index(name) for name in saved.classes]
    labels = [boxes_of(each) for each in truth.annotations]
    sizes = [read_size(each.path, each.size) for each in truth.annotations]
    found = [
        [
            Suggestion(Box(x1, y1, x2, y2, ids[int(label)], False), score, score / saved.threshold)
            for x1, y1, x2, y2, label, score in saved.known(each.path).tolist()
            if x1 < x2 and y1 < y2
        ]
        for each in truth.annotations
    ]

    def keys(image: int, boxes: Sequence[Box]) -> tuple[float, float]:
        sure = [each.box for each in found[image] if each.margin >= 1]
        doubted = doubts(found[image], boxes, sizes[image])
        return priority(doubted, boxes), corrections(sure, boxes, 0.5).total

    rng, images = random.Random(0), len(labels)
    clean = np.array([keys(*each) for each in enumerate(labels)])  # [images, orders]
    hits: dict[Kind, list] = {k: [] for k in get_args(Kind) if k != "class" or not is_single}
    kinds = cycle(hits)
    usable = [image for image, boxes in enumerate(labels) if any(not b.ignore for b in boxes)]
    for _ in range(arguments.draws):
        scores = clean.copy()
        chosen = dict(zip(rng.sample(usable, round(images / 10)), kinds, strict=False))
        for image, kind in chosen.items():
            wrong = planted(kind, labels[image], sizes[image], len(truth.classes), rng)
            scores[image] = keys(image, wrong)
        ties = [rng.random() for _ in range(images)]
        firsts = [np.lexsort((ties, -column))[: round(images / 5)] for column in scores.T]
        for image, kind in chosen.items():
            hits[kind].append([image in first for first in firsts])

    columns = [np.concatenate(list(hits.values())), *map(np.array, hits.values())]
    print(f"| Order | All | {' | '.join(kind.capitalize() for kind in hits)} |")
    print("|---" * (len(columns) + 1) + "|")
    for order, name in enumerate(["The review's", "By differing boxes"]):
        print(f"| {name} | {' | '.join(f'{np.mean(c, axis=0)[order]:.0%}' for c in columns)} |")


def boxes_of(image: Annotation) -> list[Box]:
    rows = zip(image.boxes.tolist(), image.labels.tolist(), image.ignore.tolist(), strict=True)
    return [Box(x1, y1, x2, y2, label, ignore) for (x1, y1, x2, y2), label, ignore in rows]


def planted(
    kind: Kind, boxes: list[Box], size: Size, classes: int, rng: random.Random
) -> list[Box]:
    """An image's boxes with one error."""
    box = rng.choice([each for each in boxes if not each.ignore])
    rest = [each for each in boxes if each is not box]
    corner, extent = np.array(box[:2]), np.subtract(box[2:4], box[:2])
    room = np.maximum(size - extent, 0)

    def at(place: np.ndarray) -> Box:
        return Box._make([*place, *(place + extent), box.class_id, False])

    if kind == "missing":
        return rest
    if kind == "extra":
        return [*boxes, at(room * [rng.random(), rng.random()])]
    if kind == "moved":
        angle = rng.uniform(0, 2 * np.pi)
        return [*rest, at((corner + extent / 2 * [np.cos(angle), np.sin(angle)]).clip(0, room))]
    other = rng.choice([id for id in range(classes) if id != box.class_id])
    return [*rest, box._replace(class_id=other)]
