"""Sorts a teacher's boxes into labels, ignore regions and background.

A sure box is a label and a doubtful one is ignored. Consecutive frames tell more: an object is sure
in two of three frames, and what never moves may be a poster.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from tensorbox import boxes as geometry
from tensorbox.annotations import Annotation
from tensorbox.inference.detections import Detections
from tensorbox.teaching.footage import Picture

BACKGROUND, IGNORED, LABEL = range(3)

_SAME_TRACK, _SAME_PLACE = 0.2, 0.6  # IoU
_FOLLOWED = 0.7  # where less of a class is found again in the next picture, these are not frames
_PART = 0.7  # a doubtful box with this share inside a label is a second box on the same object
_COMPARED, _FEWEST_COMPARED = 24, 8  # pictures that show what never moves


def judged(
    pictures: Sequence[Picture], found: Sequence[Detections], threshold: float
) -> list[Annotation]:
    """The labels of each picture, from all its boxes that may be objects."""
    verdicts = [np.where(each.scores >= threshold, LABEL, IGNORED) for each in found]
    scenes: dict[Path, dict[int, int]] = defaultdict(dict)
    for index, picture in enumerate(pictures):
        scenes[picture.scene][picture.place] = index
    for scene in scenes.values():
        for label in range(len(found[0].classes)):
            own = {place: found[scene[place]].labels == label for place in sorted(scene)}
            boxes = {place: found[scene[place]].boxes[own[place]] for place in own}
            sure = {place: verdicts[scene[place]][own[place]] == LABEL for place in own}
            for place, verdict in _in_motion(boxes, sure).items():
                verdicts[scene[place]][own[place]] = verdict
    return [_annotation(*each) for each in zip(pictures, found, verdicts, strict=True)]


def _in_motion(boxes: dict[int, np.ndarray], sure: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """The verdicts on one class in one scene, by place. There are none unless it is a video."""
    support = {
        place: np.sum([_tracked(boxes[place], boxes[n][sure[n]]) for n in others], axis=0)
        for place in boxes
        if (others := boxes.keys() & {place - 1, place + 1})
    }
    followed = [bool(votes) for place in support for votes in support[place][sure[place]]]
    if not followed or np.mean(followed) < _FOLLOWED:
        return {}
    verdicts = {
        place: np.where(sure[place] + support.get(place, 1) >= 2, LABEL, IGNORED) for place in boxes
    }
    if len(boxes) < _FEWEST_COMPARED:
        return verdicts

    compared = list(boxes)[:: -(-len(boxes) // _COMPARED)]
    likely, surely = [boxes[n] for n in compared], [boxes[n][sure[n]] for n in compared]
    still = {place: _mostly_there(boxes[place], surely) for place in boxes}
    # Where most stand still, as in a car park, they are what is being counted.
    are_few = sum(still[n][sure[n]].sum() for n in boxes) < sum(map(np.sum, sure.values())) / 2
    for place, verdict in verdicts.items():
        verdict[_mostly_there(boxes[place], likely)] = BACKGROUND  # always there, and seldom sure
        verdict[still[place]] = IGNORED if are_few else LABEL
    return verdicts


def _tracked(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """1 for each box that goes on as one of `others`, which are in a neighbouring frame, else 0."""
    overlaps = geometry.ious(boxes, others)
    rows, columns = linear_sum_assignment(overlaps * (overlaps > _SAME_TRACK), maximize=True)
    return np.bincount(rows[overlaps[rows, columns] > _SAME_TRACK], minlength=len(boxes))


def _mostly_there(boxes: np.ndarray, frames: Sequence[np.ndarray]) -> np.ndarray:
    """Whether most frames have a box in the same place as each of `boxes`."""
    there = [(geometry.ious(boxes, others) > _SAME_PLACE).any(axis=1) for others in frames]
    return np.mean(there, axis=0) > 0.5


def _annotation(picture: Picture, found: Detections, verdicts: np.ndarray) -> Annotation:
    # Ignoring the second boxes in a crowd would leave the student free to double every object.
    inside = geometry.intersections(found.boxes, found.boxes[verdicts == LABEL])
    is_part = inside.max(axis=1, initial=0) > _PART * geometry.areas(found.boxes)
    keep = (verdicts == LABEL) | ((verdicts == IGNORED) & ~is_part)
    keep &= geometry.sizes(found.boxes).min(axis=1, initial=np.inf) >= 1
    boxes = found.boxes[keep].astype(float).round(1)
    return Annotation(picture.path, boxes, found.labels[keep], verdicts[keep] == IGNORED)
