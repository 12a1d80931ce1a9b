"""Finds the labels that a model contradicts, and weighs how confidently it does.

The kinds of error are those of cleanlab's ObjectLab: an object that was overlooked, a box in the
wrong place, and a swapped class. A box on nothing is a fourth. Each weighs as the model's evidence
for the correction, divided by its evidence for the labels as they are. A model errs more on small
objects and in crowds, so its word counts for less there.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tensorbox.boxes import areas, intersections, ious
from tensorbox.labelling.records import Box, Suggestion, class_ids, corners
from tensorbox.media.images import Size

Kind = Literal["missing", "extra", "moved", "class"]

_UNSEEN = 0.005  # the evidence for a label that the model does not see: it misses some objects
_NOTHING, _SWAP = 0.2, 0.2  # the evidence for "no object", and the share that a rival class gets
_FAR, _SAME = 0.2, 0.7  # the IoUs between which two boxes go from unrelated to one object
_USUAL_SIDE = 1 / 8  # of an object, as a share of the image's
_LEAST_WEIGHT, _MOST_DOUBTS = 0.01, 10


class Doubt(NamedTuple):
    weight: float  # above 1, the model would rather see the correction than the labels
    kind: Kind
    label: Box | None
    seen: Suggestion | None  # what the model would put there


def doubts(found: Sequence[Suggestion], boxes: Sequence[Box], size: Size) -> list[Doubt]:
    """The gravest doubts about the `boxes` of an image, in order."""
    labels = [box for box in boxes if not box.ignore]
    seen, drawn = corners([each.box for each in found]), corners(labels)
    margins = np.array([each.margin for each in found])
    overlap = ious(seen, drawn)  # [found, labels], as are `agrees`, `fit` and `inside`
    agrees = np.equal.outer(class_ids([each.box for each in found]), class_ids(labels))
    fit = np.clip((overlap - _FAR) / (_SAME - _FAR), 0, 1)
    inside = intersections(seen, drawn) / areas(seen)[:, None]
    ignored = intersections(seen, corners([box for box in boxes if box.ignore]))

    stray = margins**3 * (1 - fit.max(axis=1, initial=0))  # [found]: that no label accounts for
    stray[ignored.max(axis=1, initial=0) > areas(seen) / 2] = 0
    missing = stray * (1 - 0.7 * (inside * agrees).max(axis=1, initial=0))  # it may be a part
    evidence = margins[:, None] ** 1.5 * fit**3
    support = _UNSEEN + (evidence * agrees).max(axis=0, initial=0)  # [labels]
    rivals, nearby = evidence * ~agrees, stray[:, None] * agrees * (overlap > _FAR / 2)

    def side(box: Box) -> float:
        return float(np.sqrt(areas(np.array(box[:4])) / np.prod(size))) / _USUAL_SIDE

    result = []
    for column, label in enumerate(labels):
        rival, other = rivals[:, column].max(initial=0), nearby[:, column].max(initial=0)
        weights: dict[Kind, float] = {
            "extra": _NOTHING / (support[column] + rival),
            "class": _SWAP * rival / support[column],
            "moved": other / support[column],
        }
        kind = max(weights, key=weights.__getitem__)
        better = (rivals if kind == "class" else nearby)[:, column]
        instead = None if kind == "extra" else found[int(better.argmax())]
        result.append(Doubt(float(weights[kind]) * side(label), kind, label, instead))
    for row in np.flatnonzero(missing > _LEAST_WEIGHT).tolist():
        result.append(
            Doubt(float(missing[row]) * side(found[row].box), "missing", None, found[row])
        )

    result.sort(key=lambda doubt: -doubt.weight)
    by_box = {doubt.seen or doubt.label: doubt for doubt in reversed(result)}  # each told once
    return sorted(by_box.values(), key=lambda doubt: -doubt.weight)[:_MOST_DOUBTS]


def priority(doubted: Sequence[Doubt], boxes: Sequence[Box]) -> float:
    """How much an image deserves a review. Its many right boxes do not add up to a wrong one."""
    return max((doubt.weight for doubt in doubted), default=0) / (len(boxes) + 1)
