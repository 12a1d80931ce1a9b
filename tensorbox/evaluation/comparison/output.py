"""Writing a comparison as console tables, as `comparison.json` and as `comparison.html`."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.console import count
from tensorbox.evaluation.comparison.ranking import Comparison, RankedModel
from tensorbox.evaluation.result import named_figures
from tensorbox.evaluation.summary import table_lines
from tensorbox.evaluation.uncertainty import interval_text
from tensorbox.pages import write_page

NOISE = (
    "Noise here is the luck of the test images. Training again with another seed also moves AP, "
    "so repeat a close result before you rely on it."
)
_WIDEST_VALUE = 32  # letters of a setting on the console


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    """The scores, the AP of each class, the settings that differ, and the conclusion."""
    entries = comparison.entries
    numbers = [f"#{place}" for place in range(1, len(entries) + 1)]
    headings = "Run", "Step", "AP50", "AP", "95% interval", "F1", "Count error", "AP against #1", ""
    rows = [
        (f"{n} {entry.name}", *_cells(entry)) for n, entry in zip(numbers, entries, strict=True)
    ]
    yield from table_lines([headings, *rows])
    scores = entries[0].scores
    yield f"{count(scores.images, 'image')} with {count(scores.objects, 'object')}."

    if len(scores.classes) > 1:
        aps = [(c, *(f"{e.scores.classes[c].ap:.3f}" for e in entries)) for c in scores.classes]
        yield ""
        yield from table_lines([("AP by class", *numbers), *aps])
    yield ""
    if comparison.keys:
        values = [(k, *(_shortened(setting_text(e, k)) for e in entries)) for k in comparison.keys]
        yield from table_lines([("Settings that differ", *numbers), *values])
    else:
        yield "Their settings are the same."
    yield ""
    yield from (f"Caution: {sentence}" for sentence in comparison.cautions)
    yield comparison.conclusion()
    yield from textwrap.wrap(NOISE, 100)


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """Write both files into `folder`, and return the path of the page."""
    record = {
        "conclusion": comparison.conclusion(),
        "cautions": comparison.cautions,
        "runs": [_record(entry) for entry in comparison.entries],
        "images": [str(image.path) for image in comparison.truth.annotations],
    }
    (folder / "comparison.json").write_text(json.dumps(record, indent=2) + "\n", encoding="ascii")

    # The chart of the differences spans them all, and zero.
    ends = [x for e in comparison.entries for x in e.difference_interval or (e.difference,)]
    span = min(*ends, -0.001), max(*ends, 0.001)
    write_page(
        "evaluation/report/comparison.html",
        folder / "comparison.html",
        comparison=comparison,
        noise=NOISE,
        interval_text=interval_text,
        difference_text=difference_text,
        setting_text=setting_text,
        percent=lambda value: round(float(np.interp(value, span, (3, 97))), 2),
    )
    return folder / "comparison.html"


def difference_text(entry: RankedModel) -> str:
    """'-0.021 (-0.034 to -0.008)', or nothing for the best model."""
    if entry.difference_interval is None:
        return "" if entry.verdict == "best" else f"{entry.difference:+.3f}"
    low, high = entry.difference_interval
    return f"{entry.difference:+.3f} ({low:+.3f} to {high:+.3f})"


def setting_text(entry: RankedModel, key: str) -> str:
    """A value as it is written in a hypes file, or '?' where an export does not carry it."""
    value = entry.settings.get(key, "?")
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def _cells(entry: RankedModel) -> list[str]:
    scores = entry.scores
    return [
        "-" if entry.step is None else str(entry.step),
        f"{scores.ap50:.3f}",
        f"{scores.ap:.3f}",
        interval_text(scores.ap_interval),
        f"{scores.f1:.3f}",
        f"{scores.count_error:.2f}",
        difference_text(entry),
        entry.verdict,
    ]


def _shortened(text: str) -> str:
    """The end of a long value, which is where two paths differ."""
    return text if len(text) <= _WIDEST_VALUE else f"...{text[3 - _WIDEST_VALUE :]}"


def _record(entry: RankedModel) -> dict[str, Any]:
    return {
        "name": entry.name,
        "weights": str(entry.source),
        "step": entry.step,
        **named_figures(entry.scores),
        "AP_difference": entry.difference,
        "AP_difference_interval": entry.difference_interval,
        "verdict": entry.verdict,
        "classes": {name: named_figures(each) for name, each in entry.scores.classes.items()},
        "settings": entry.settings,
    }
