"""Writing `report.html`, a single page that opens offline.

Every figure is computed here, for each position of the threshold slider and, last in each list, for
`min_conf`, which may differ by class. The page's script only looks them up, so the page and
`metrics.json` cannot disagree.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.evaluation.diagnosis import Outcome
from tensorbox.evaluation.metrics import Figures, PRCurve
from tensorbox.evaluation.report.examples import gap_examples, image_examples
from tensorbox.evaluation.result import EVERY_BOX, WORST_IMAGES, Evaluation, named_figures
from tensorbox.evaluation.uncertainty import bias_text, error_text, interval_text
from tensorbox.media.drawing import class_colour
from tensorbox.pages import write_page

_SLIDER_STEPS = 100
_CURVE_POINTS = 200
_GAPS_SHOWN = 24
_CLASS_IMAGES, _CLASS_GAPS = 48, 96  # that the classes share between them, with one each at least


def write_report(result: Evaluation, path: Path) -> None:
    """Write the report of one evaluation."""
    write_page(
        "evaluation/report/page.html",
        path,
        source=result.predictions.source,
        test_boxes=result.truth.source,
        scores=result.scores,
        dots=result.truth.dots,
        cautions=result.cautions,
        interval_text=interval_text,
        bias_text=bias_text,
        error_text=error_text,
        data=_page_data(result),
    )


def _page_data(result: Evaluation) -> dict[str, Any]:
    """The figures and examples that the page's script reads, ready to be written as JSON."""
    scores, diagnosis, thresholds = result.scores, result.diagnosis, _thresholds(result)
    scored, reliable = result.scored_classes(), diagnosis.reliable_classes()
    all_gaps = diagnosis.labelling_gaps()

    def view(label: int | None, name: str, figures: Figures) -> dict[str, Any]:
        gaps, most_images, most_gaps = all_gaps, WORST_IMAGES, _GAPS_SHOWN
        if label is not None:
            gaps = gaps[diagnosis.aligned.predictions.labels[gaps] == label]
            most_images = min(math.ceil(_CLASS_IMAGES / len(scored)), most_images)
            most_gaps = min(math.ceil(_CLASS_GAPS / len(scored)), most_gaps)
        counted = result.counted.counts(EVERY_BOX, label)
        return named_figures(figures) | {
            "label": label,
            "name": name,
            "colour": None if label is None else class_colour(label),
            "curve": _curve_points(diagnosis.curve(label)),
            "at": _joined(diagnosis.counts(thresholds, label), counted),
            "worst": [image for image, *_ in result.counted.worst_images(most_images, label)],
            "gaps": gaps[:most_gaps].tolist(),
            "gap_count": len(gaps),
            "is_reliable": bool(reliable) if label is None else label in reliable,
        }

    views = [view(None, "All classes", scores)]
    views += [view(*each) for each in scored] if len(scored) > 1 else []
    sliding, counted = diagnosis.confusion(thresholds), result.counted.confusion(EVERY_BOX)
    return {
        "classes": diagnosis.aligned.classes,
        "kinds": [kind.name.lower() for kind in Outcome],
        "thresholds": thresholds.tolist(),
        "cuts": result.cuts.tolist(),
        "views": views,
        "confusion": [
            [*cell, np.r_[sliding.get(cell, np.zeros(len(thresholds), int)), counted.get(cell, 0)]]
            for cell in sliding | counted
        ],
        "images": image_examples(result, {image for each in views for image in each["worst"]}),
        "gaps": gap_examples(result, {gap for each in views for gap in each["gaps"]}),
        "weak_classes": [name for label, name, _ in scored if label not in reliable],
    }


def _joined(first: Any, second: Any) -> Any:
    """Two results of `Diagnosis.counts` as one, for the thresholds of both."""
    if isinstance(first, dict):
        return {key: _joined(first[key], second[key]) for key in first}
    if isinstance(first, list):
        return list(map(_joined, first, second))
    return np.r_[first, second] if isinstance(first, np.ndarray) else first


def _thresholds(result: Evaluation) -> np.ndarray:
    """The slider's positions. Other tools' scores need not lie between 0 and 1."""
    found, scores = result.diagnosis.aligned.predictions.scores, result.scores
    ends = np.floor(found.min(initial=0)), np.ceil(found.max(initial=1))
    steps = np.linspace(*ends, _SLIDER_STEPS + 1).round(6)
    return np.unique([*steps, scores.threshold])


def _curve_points(curve: PRCurve) -> np.ndarray:
    """Points at even distances along the curve."""
    points = np.column_stack([curve.recall, curve.precision])  # [points, 2]
    if len(points) <= _CURVE_POINTS:
        return points
    distances = np.abs(np.diff(points, axis=0, prepend=points[:1])).sum(axis=1).cumsum()
    chosen = np.searchsorted(distances, np.linspace(0, distances[-1], _CURVE_POINTS))
    return points[np.unique(chosen)]
