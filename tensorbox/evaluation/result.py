"""The result of one evaluation, and writing it as `metrics.json`."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorbox.annotations.dataset import Dataset
from tensorbox.console import progress_bar
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.diagnosis import Diagnosis
from tensorbox.evaluation.metrics import Figures, Scores, class_cuts, score
from tensorbox.evaluation.table import precision_recall_table
from tensorbox.evaluation.uncertainty import Bootstrap, cautions

WORST_IMAGES = 12
EVERY_BOX = np.array([np.finfo(float).min])  # as thresholds
_MOST_GAPS = 1000


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The scores and errors of one model on one test set, from which every output is made."""

    truth: Dataset
    predictions: Dataset  # an entry for each image of `truth`, in its order
    scores: Scores
    diagnosis: Diagnosis  # of all boxes, for any one threshold
    cuts: np.ndarray  # [classes] the `min_conf` of each
    counted: Diagnosis  # of the boxes that reach it
    table: np.ndarray  # the original TensorBox's precision/recall table
    cautions: list[str]  # sentences on why the scores may mislead

    @classmethod
    def of(
        cls,
        truth: Dataset,
        predictions: Dataset,
        iou_threshold: float,
        min_conf: float | None,
        thresholds: Mapping[str, float] | None = None,
        leaks: Sequence[str] = (),
    ) -> Self:
        """Score the predictions and sort their errors. `leaks` are further cautions."""
        with progress_bar("Scoring", 6) as advance:
            bootstrap = Bootstrap.of(truth)
            advance(1)
            scores = score(truth, predictions, iou_threshold, min_conf, bootstrap, thresholds)
            advance(4)
            aligned = AlignedBoxes.of(truth, predictions)
            cuts = class_cuts(aligned.classes, scores.min_conf, thresholds)
            found = aligned.predictions
            kept = replace(aligned, predictions=found.select(found.scores >= cuts[found.labels]))
            diagnosis, counted = (Diagnosis.of(each, iou_threshold) for each in (aligned, kept))
            advance(5)
            table = precision_recall_table(aligned, iou_threshold)
        sentences = [*leaks, *cautions(truth, bootstrap)]
        return cls(truth, predictions, scores, diagnosis, cuts, counted, table, sentences)

    def scored_classes(self) -> list[tuple[int, str, Figures]]:
        """The label, name and figures of each class that has objects."""
        names, figures = self.diagnosis.aligned.classes, self.scores.classes
        return [(label, name, figures[name]) for label, name in enumerate(names) if name in figures]


def named_figures(figures: Figures) -> dict[str, Any]:
    """The figures under the names that files use: AP50, AP75, AP, threshold, precision, ..."""
    names = [field.name for field in fields(Figures)]
    return {re.sub("^ap", "AP", name): getattr(figures, name) for name in names}


def write_metrics(result: Evaluation, path: Path) -> None:
    """Write `metrics.json`, whose keys docs/evaluation.md lists."""
    scores, diagnosis = result.scores, result.diagnosis
    aligned, found = diagnosis.aligned, diagnosis.aligned.predictions
    matrix = np.zeros((len(aligned.classes) + 1,) * 2, int)
    for cell, (number,) in result.counted.confusion(EVERY_BOX).items():
        matrix[cell] = number

    def image_path(index: int) -> str:
        return str(result.truth.annotations[index].path)

    metrics = named_figures(scores) | {
        "images": scores.images,
        "iou_threshold": scores.iou_threshold,
        "cautions": result.cautions,
        "predictions_from": str(result.predictions.source),
        "test_boxes": str(result.truth.source),
        "at_min_conf": result.counted.counts(EVERY_BOX),
        "confusion_matrix": {"classes": [*aligned.classes, None], "counts": matrix.tolist()},
        "classes": {
            name: named_figures(figures) | {"at_min_conf": result.counted.counts(EVERY_BOX, label)}
            for label, name, figures in result.scored_classes()
        },
        "worst_images": [
            {"image_path": image_path(image), "false_negatives": unfound, "false_positives": false}
            for image, unfound, false in result.counted.worst_images(WORST_IMAGES)
        ],
        "labelling_gaps": [
            {"image_path": image_path(found.images[gap])}
            | dict(zip(("x1", "y1", "x2", "y2"), found.boxes[gap].round(2).tolist(), strict=True))
            | {"score": found.scores[gap], "label": aligned.classes[found.labels[gap]]}
            for gap in diagnosis.labelling_gaps()[:_MOST_GAPS]
        ],
    }
    text = json.dumps(metrics, indent=2, default=lambda at_one_threshold: at_one_threshold.item())
    path.write_text(text + "\n", encoding="ascii")
