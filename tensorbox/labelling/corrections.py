"""Counts the edits that turn a model's suggestions into an image's labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorbox.boxes import areas, intersections, ious
from tensorbox.labelling.records import Box, class_ids, corners

_SAME_OBJECT = 0.3  # below this IoU, it is as quick to draw a new box as to move the suggestion


class Corrections(NamedTuple):
    drawn: int  # labels for which nothing was suggested
    fixed: int  # suggestions that had to be moved, resized or given another class
    deleted: int  # suggestions for which there is no label

    @property
    def total(self) -> int:
        return self.drawn + self.fixed + self.deleted


def corrections(suggested: Sequence[Box], labels: Sequence[Box], good_iou: float) -> Corrections:
    """Pair suggestions with labels, closest first, and count what is left to do.

    A suggestion needs no edit if it has its label's class and an IoU of `good_iou` with it. One
    that lies mostly in an ignore region needs none either, because the page does not show it.
    """
    objects = [box for box in labels if not box.ignore]
    found = corners(suggested)
    overlap = ious(found, corners(objects))  # [suggestions, objects]
    good = (overlap >= good_iou) & np.equal.outer(class_ids(suggested), class_ids(objects))

    rows, columns = np.nonzero(overlap >= _SAME_OBJECT)
    spare, missed = np.ones(len(suggested), bool), np.ones(len(objects), bool)
    fixed = 0
    for pair in np.argsort(-(overlap + good)[rows, columns], kind="stable"):
        row, column = rows[pair], columns[pair]
        if spare[row] and missed[column]:
            spare[row] = missed[column] = False
            fixed += not good[row, column]

    regions = corners([box for box in labels if box.ignore])
    hidden = intersections(found, regions).max(axis=1, initial=0) > areas(found) / 2
    return Corrections(int(missed.sum()), fixed, int((spare & ~hidden).sum()))
