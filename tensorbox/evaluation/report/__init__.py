"""Writing `report.html`, a single page that opens offline.

Every figure is computed here, for each position of the threshold slider. The page's script only
looks them up, so the page and `metrics.json` cannot disagree.
"""

from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.evaluation.diagnosis import Outcome
from tensorbox.evaluation.metrics import Figures, PRCurve
from tensorbox.evaluation.report.examples import gap_examples, worst_examples
from tensorbox.evaluation.result import Evaluation, named_figures
from tensorbox.evaluation.uncertainty import interval_text
from tensorbox.media.drawing import class_colour
from tensorbox.pages import write_page

_SLIDER_STEPS = 100
_CURVE_POINTS = 200


def write_report(result: Evaluation, path: Path) -> None:
    """Write the report of one evaluation."""
    write_page(
        "evaluation/report/page.html",
        path,
        source=result.predictions.source,
        test_boxes=result.truth.source,
        scores=result.scores,
        cautions=result.cautions,
        interval_text=interval_text,
        data=_page_data(result),
    )


def _page_data(result: Evaluation) -> dict[str, Any]:
    """The figures and examples that the page's script reads, ready to be written as JSON."""
    scores, diagnosis = result.scores, result.diagnosis
    thresholds = _thresholds(result)

    def view(label: int | None, name: str, figures: Figures) -> dict[str, Any]:
        return named_figures(figures) | {
            "label": label,
            "name": name,
            "colour": None if label is None else class_colour(label),
            "curve": _curve_points(diagnosis.curve(label)),
            "at": diagnosis.counts(thresholds, label),
        }

    scored, reliable = result.scored_classes(), diagnosis.reliable_classes()
    classes = [view(*each) for each in scored]
    gaps = diagnosis.labelling_gaps()
    return {
        "classes": diagnosis.aligned.classes,
        "kinds": [kind.name.lower() for kind in Outcome],
        "thresholds": thresholds.tolist(),
        "min_conf": scores.min_conf,
        "views": [view(None, "All classes", scores), *(classes if len(classes) > 1 else [])],
        "confusion": [[*cell, row] for cell, row in diagnosis.confusion(thresholds).items()],
        "worst": worst_examples(result),
        "gaps": gap_examples(result, gaps),
        "gap_count": len(gaps),
        "weak_classes": [name for label, name, _ in scored if label not in reliable],
        "has_reliable_class": bool(reliable),
    }


def _thresholds(result: Evaluation) -> np.ndarray:
    """The slider's positions. Other tools' scores need not lie between 0 and 1."""
    found, scores = result.diagnosis.aligned.predictions.scores, result.scores
    ends = np.floor(found.min(initial=0)), np.ceil(found.max(initial=1))
    steps = np.linspace(*ends, _SLIDER_STEPS + 1).round(6)
    return np.unique([*steps, scores.min_conf, scores.threshold])


def _curve_points(curve: PRCurve) -> np.ndarray:
    """Points at even distances along the curve."""
    points = np.column_stack([curve.recall, curve.precision])  # [points, 2]
    if len(points) <= _CURVE_POINTS:
        return points
    distances = np.abs(np.diff(points, axis=0, prepend=points[:1])).sum(axis=1).cumsum()
    chosen = np.searchsorted(distances, np.linspace(0, distances[-1], _CURVE_POINTS))
    return points[np.unique(chosen)]
