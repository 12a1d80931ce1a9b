"""Stitching: every cell's candidate boxes become one box per object.

Each class is stitched alone. Candidates are decided once, by falling score. One that has not been
cancelled is kept, and cancels in each *other* cell at most one undecided box: of those with an IoU
above `tau`, the one most like it. So two objects that one cell tells apart both survive, however
much they overlap. A kept box and those that it cancelled vote for it, and it loses score where they
reach less than `votes` times its own. Last, a box loses score for overlapping a better one.

Most candidates are faint and lie in heaps, so only the best of them in each patch takes part.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.hypes.sections import Stitch

LEAST_SCORE = 0.001
FAINT = 0.1  # candidates below this score are thinned out before stitching
# A rival's likeness is its IoU times this power of its score. By IoU alone, a cell's faint echo of
# an object could be cancelled in place of its confident copy, which would stay as a duplicate.
SCORE_WEIGHT = 0.25
RUNNER_UP = 0.1  # with `across_classes`, the most that an object's other classes score
VOTE_POWER = 4  # a vote is a score times this power of the IoU: loose agreement counts for little


class Found(NamedTuple):
    """Boxes with their scores and class indices."""

    boxes: np.ndarray  # [n, 4]
    scores: np.ndarray  # [n]
    labels: np.ndarray  # [n]

    def take(self, index: np.ndarray | slice) -> "Found":
        """The boxes that indices, a mask or a slice select."""
        return Found(self.boxes[index], self.scores[index], self.labels[index])

    def best_first(self) -> "Found":
        """The same boxes by falling score. Equal ones keep their order."""
        return self.take(np.argsort(-self.scores, kind="stable"))


def candidate_limit(max_boxes: int) -> int:
    """How many of the best candidates are stitched. Many cells see each object."""
    return min(max(8192, 16 * max_boxes), 2**30)


def stitch(
    boxes: np.ndarray,  # [cells, rnn_len, 4]
    scores: np.ndarray,  # [cells, rnn_len, classes]
    rule: Stitch,
    spare: int = 0,
) -> Found:
    """Merge one image's candidates into one box per object, best first, in the same pixels.

    It returns up to `rule.max_boxes + spare` boxes. A spare one shows whether the limit was hit.
    """
    max_boxes = rule.max_boxes + spare
    with np.errstate(invalid="ignore"):
        width, height = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    sound = (width > 0) & (width < 1e9) & (height > 0) & (height < 1e9)
    index = np.flatnonzero(sound[..., None] & (scores >= LEAST_SCORE))
    index = index[_best_first(scores.take(index), candidate_limit(max_boxes))]
    slot, label = np.divmod(index, scores.shape[2])
    found = Found(boxes.reshape(-1, 4).take(slot, axis=0), scores.take(index), label)
    worthy = np.flatnonzero((found.scores >= FAINT) | _leads_its_patch(found))
    return merge(found.take(worthy), slot[worthy] // scores.shape[1], rule).take(slice(max_boxes))


def _best_first(scores: np.ndarray, most: int) -> np.ndarray:
    """The indices of the `most` highest scores. Equal ones keep their order."""
    least = np.partition(scores, -most)[-most] if len(scores) > most else 0
    high = np.flatnonzero(scores >= least)
    return high[np.argsort(-scores[high], kind="stable")[:most]]


def _leads_its_patch(found: Found) -> np.ndarray:
    """Whether a box is the first of its class and octave of size in a patch about half as wide."""
    x1, y1, x2, y2 = found.boxes.T
    octave = np.floor(np.log2((x2 - x1) + (y2 - y1) + 1))
    side, key = np.exp2(octave) / 4, found.labels.astype(np.int64)
    for part in (octave, np.floor((x1 + x2) / 2 / side), np.floor((y1 + y2) / 2 / side)):
        key = key * 2**14 + part.astype(np.int64)
    leads = np.zeros(len(key), bool)
    leads[np.unique(key, return_index=True)[1]] = True
    return leads


def merge(found: Found, sources: np.ndarray, rule: Stitch) -> Found:
    """One box per object, best first. `sources` [n] says which cell or tile each box came from.

    A kept box cancels, in each other source, the one box of its class that is most like it.
    """
    order = np.argsort(-found.scores, kind="stable")
    found = found.take(order)
    boxes, scores = found.boxes, found.scores
    owner = _owners(found, sources[order], rule.tau)
    kept, kept_boxes = np.flatnonzero(owner == np.arange(len(owner))), boxes.take(owner, axis=0)

    def by_owner(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values, len(owner))[kept]

    merged = found.take(kept)
    if rule.average:
        shifts = np.column_stack([by_owner(side * scores) for side in (boxes - kept_boxes).T])
        merged = merged._replace(boxes=merged.boxes + shifts / by_owner(scores)[:, None])
    if rule.votes > 1:
        support = by_owner(scores * paired_ious(boxes, kept_boxes) ** VOTE_POWER)
        voted = np.sqrt(merged.scores * support / rule.votes)
        merged = merged._replace(scores=np.clip(voted, LEAST_SCORE, merged.scores))
    return _demoted(merged.best_first(), rule)


def _owners(found: Found, sources: np.ndarray, tau: float) -> np.ndarray:
    """For each box of `found`, which is sorted, the kept box that cancels it, or else itself."""
    strong, weak, overlap = _overlapping(found.boxes, found.labels, tau)
    apart = sources[strong] != sources[weak]
    strong, weak = strong[apart], weak[apart]
    likeness = overlap[apart] * (found.scores**SCORE_WEIGHT)[weak]
    rivals = weak[np.lexsort((weak, -likeness, strong))].tolist()
    ends = np.bincount(strong, minlength=len(sources)).cumsum().tolist()

    owners, source = list(range(len(sources))), sources.tolist()
    for box, (start, end) in enumerate(pairwise([0, *ends])):
        if owners[box] == box and start < end:
            served = set()
            for rival in rivals[start:end]:
                if owners[rival] == rival and source[rival] not in served:
                    owners[rival] = box
                    served.add(source[rival])
    return np.array(owners, int)


def _demoted(found: Found, rule: Stitch) -> Found:
    """Lower the scores of sorted boxes that overlap a better one, of their class or of another.

    Dropping them would cost AP, as such a box is often right after all.
    """
    scores = found.scores.copy()
    if rule.overlap < 1:
        _, weak, _ = _overlapping(found.boxes, found.labels, rule.overlap)
        scores[weak] = np.maximum(scores[weak] / 2, LEAST_SCORE)
    if rule.across_classes:
        high = np.count_nonzero(found.scores > RUNNER_UP)
        strong, weak, _ = _overlapping(found.boxes[:high], np.zeros(high, int), rule.tau)
        beaten = weak[found.labels[strong] != found.labels[weak]]
        scores[beaten] = np.minimum(scores[beaten], RUNNER_UP)
    return found._replace(scores=scores).best_first()


def _overlapping(
    boxes: np.ndarray, labels: np.ndarray, tau: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lower index, the higher index and the IoU of the pairs of one class above `tau`."""
    first, second = near_pairs(boxes, labels, tau)
    overlap = paired_ious(boxes.take(first, axis=0), boxes.take(second, axis=0))
    above = np.flatnonzero(overlap > tau)
    return first[above], second[above], overlap[above]


def near_pairs(boxes: np.ndarray, labels: np.ndarray, tau: float) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of `boxes` [n, 4] of one class that may overlap, as their lower and higher indices.

    Every pair with an IoU above `tau` is among them, perhaps more than once. Such boxes still meet
    when each loses the share `tau` of its width and height. These cores are put into horizontal
    bands, and the bands are laid end to end and swept from left to right.
    """
    if not len(boxes):
        return np.zeros(0, int), np.zeros(0, int)
    x1, y1 = boxes[:, :2].T.astype(float)
    width, height = geometry.sizes(boxes.astype(float)).T * (1 - tau + 1e-4)
    top, bottom = np.floor([y1, y1 + height] / (2 * height.mean() + 1e-9))
    box, step = _expand((bottom - top).astype(int) + 1)
    band = (top + labels * (bottom.max() - top.min() + 1))[box] + step
    start = x1[box] + band * ((x1 + width).max() - x1.min() + 1)
    order = np.argsort(start)
    box, start = box[order], start[order]
    entry, later = _expand(
        np.searchsorted(start, start + width[box], "right") - np.arange(len(box)) - 1
    )
    first, second = box[entry], box[entry + 1 + later]
    return np.minimum(first, second), np.maximum(first, second)


def paired_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each of `first` [n, 4] with the box at the same place in `second`."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.T, second.T
    width = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    shared = width * np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    return shared / np.maximum(union, 1e-12)


def paired_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection [n, 4] of each pair of boxes. Disjoint ones give x2 < x1 or y2 < y1."""
    return np.where(
        [True, True, False, False], np.maximum(first, second), np.minimum(first, second)
    )


def _expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]
