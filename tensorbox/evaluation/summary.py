"""Formatting an evaluation as the table and the sentences that are printed."""

from collections.abc import Iterator, Sequence

from tensorbox.console import count
from tensorbox.evaluation.metrics import Figures
from tensorbox.evaluation.result import EVERY_BOX, Evaluation
from tensorbox.evaluation.uncertainty import bias_text, error_text, interval_text

_HEADINGS = ("Objects", "AP50", "AP", "Precision", "Recall", "F1", "Threshold", "EER")
_COUNT_HEADINGS = ("min_conf", "Counted", "Count bias (95%)", "Count error (95%)")


def summary_lines(result: Evaluation) -> Iterator[str]:
    """Each class's scores, then its counts, the errors by kind, and any cautions."""
    scores = result.scores
    classes = list(scores.classes.items())
    rows = [*classes, ("all", scores)] if len(classes) != 1 else classes
    table = [("Class", *_HEADINGS), *((name, *_cells(figures)) for name, figures in rows)]
    yield from table_lines(table)
    match = f"IoU {scores.iou_threshold:g}"
    if result.truth.dots:
        match = f"a distance from the dot of {1 - scores.iou_threshold:g} of the point size,"
    yield (
        f"{count(scores.images, 'image')}. Precision, recall and F1 are at {match} and the "
        "threshold with the best F1."
    )
    if scores.ap_interval:
        yield (
            f"95% intervals: AP50 {interval_text(scores.ap50_interval)}, "
            f"AP {interval_text(scores.ap_interval)}."
        )

    yield ""
    counts = [(name, f"{figures.min_conf:.3f}", *count_cells(figures)) for name, figures in rows]
    yield from table_lines([("Class", *_COUNT_HEADINGS), *counts])
    at = result.counted.counts(EVERY_BOX)
    errors = (f"{number[0]:,} {kind.replace('_', ' ')}" for kind, number in at["errors"].items())
    yield (
        f"At min_conf: precision {at['precision'][0]:.3f}, recall {at['recall'][0]:.3f}, and an "
        f"image's count is off by {scores.count_error:.2f}."
    )
    yield f"Errors: {', '.join(errors)}."
    yield from (f"Caution: {sentence}" for sentence in result.cautions)


def table_lines(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Rows of cells in columns: the first aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()


def _cells(f: Figures) -> list[str]:
    shares = f.ap50, f.ap, f.precision, f.recall, f.f1, f.threshold, f.equal_error_rate
    return [f"{f.objects:,}", *(f"{share:.3f}" for share in shares)]


def count_cells(f: Figures) -> list[str]:
    """The boxes counted, and their bias and error with intervals."""
    return [
        f"{f.counted:,}",
        bias_text(f.relative_count_bias, f.relative_count_bias_interval),
        error_text(f.relative_count_error, f.relative_count_error_interval),
    ]
