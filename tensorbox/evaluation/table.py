"""The precision/recall table in the original TensorBox's format."""

import numpy as np

from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.matching import IGNORED, match_maximum, overlapping_pairs


def precision_recall_table(aligned: AlignedBoxes, iou_threshold: float) -> np.ndarray:
    """The table [rows, 4] of precision, recall, score and false alarms an image.

    The score falls from row to row. As in the original, rows are written only around the first
    false alarm, the last box, and each box that overlaps an object enough to match it.
    """
    found, image_count = aligned.predictions, max(aligned.image_count, 1)
    opening = np.array([[1, 0, np.inf, 1 / image_count]])
    matches = match_maximum(aligned, iou_threshold)
    order = np.lexsort((-found.images, -found.scores))  # of equal scores, later images go first
    order = order[matches[order] != IGNORED]
    if not len(order):
        return opening

    scores, boxes = found.scores[order], np.arange(1, len(order) + 1)
    hits = np.cumsum(matches[order] >= 0)
    recall, false_alarms = hits / max(len(aligned.objects), 1), boxes - hits
    states = np.column_stack([hits / boxes, recall, scores, false_alarms / image_count])

    pairs = overlapping_pairs(aligned, aligned.objects, iou_threshold)
    is_notable = np.isin(order, pairs["prediction"])
    is_notable[np.flatnonzero(false_alarms)[:1]] = is_notable[-1] = True
    notable = np.flatnonzero(is_notable)
    end_of_tie = np.searchsorted(-scores, -scores[notable], side="right") - 1
    written = np.unique(np.where(false_alarms[notable] > 0, end_of_tie, notable))
    before_and_after = np.column_stack([written - 1, written]).ravel()
    return np.concatenate([opening, states[before_and_after[before_and_after >= 0]]])  # [rows, 4]


def table_summary(table: np.ndarray) -> list[str]:
    """The original's console lines: the recall where precision falls below each tenth."""
    lines, level = [], 90
    for precision, recall, score, _ in table.tolist():
        if 100 * precision < level - 1e-9:
            lines.append(f"{level} percent precision score: {score:f}, recall: {recall:.3f}")
            level = 10 * int(10 * precision + 1e-9)
    faultless = table[table[:, 0] == 1, 1].max()
    return [*lines, f"Recall at first false positive: {faultless:.3f}"]
