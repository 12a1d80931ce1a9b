"""An evaluation's lines on the console."""

from collections.abc import Iterator

import numpy as np

from tensorbox.console import count
from tensorbox.evaluation.metrics import Figures
from tensorbox.evaluation.result import Result

_HEADINGS = ("Objects", "AP50", "AP", "Precision", "Recall", "F1", "Threshold", "EER")


def summary_lines(result: Result) -> Iterator[str]:
    scores = result.scores
    classes = list(scores.classes.items())
    rows = [*classes, ("all", scores)] if len(classes) != 1 else classes
    table = [("Class", *_HEADINGS), *((name, *_cells(figures)) for name, figures in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
    yield (
        f"{count(scores.images, 'image')}. Precision, recall and F1 are at IoU "
        f"{scores.iou_threshold:g} and the threshold with the best F1."
    )

    at = result.diagnosis.counts(np.array([scores.min_conf]))
    errors = (f"{number[0]:,} {kind.replace('_', ' ')}" for kind, number in at["errors"].items())
    yield (
        f"At min_conf {scores.min_conf:.3g}: precision {at['precision'][0]:.3f}, recall "
        f"{at['recall'][0]:.3f}, count error {scores.count_error:.2f} an image."
    )
    yield f"Errors: {', '.join(errors)}."


def _cells(f: Figures) -> list[str]:
    shares = f.ap50, f.ap, f.precision, f.recall, f.f1, f.threshold, f.equal_error_rate
    return [f"{f.objects:,}", *(f"{share:.3f}" for share in shares)]
