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
from tensorbox.evaluation.summary import count_cells, table_lines
from tensorbox.evaluation.uncertainty import interval_text
from tensorbox.pages import write_page

NOISE = (
    "Noise here is the luck of the test images. Training again with another seed also moves AP, "
    "so repeat a close result before you rely on it."
)
_WIDTH, _WIDEST_VALUE = 100, 32  # letters on the console: of a line, and of a setting or a class


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    """The scores, the counts, each class's AP, the settings that differ, and the conclusion."""
    runs = {f"#{place}": entry for place, entry in enumerate(comparison.entries, 1)}
    scores = comparison.entries[0].scores
    yield from (f"{number} {entry.name}" for number, entry in runs.items())
    yield f"On {count(scores.images, 'image')} with {count(scores.objects, 'object')}:"

    tables = [
        [
            ("Run", "Step", "AP50", "AP", "95% interval", "F1", "AP against #1", ""),
            *((number, *_cells(entry)) for number, entry in runs.items()),
        ],
        [
            ("Run", "Counted", "Count bias (95%)", "Count error (95%)"),
            *((number, *count_cells(entry.scores)) for number, entry in runs.items()),
        ],
    ]
    if len(scores.classes) > 1:
        aps = {c: [f"{e.scores.classes[c].ap:.3f}" for e in runs.values()] for c in scores.classes}
        rows = [(_shortened(name, _WIDEST_VALUE), *row) for name, row in aps.items()]
        tables.append([("AP by class", *runs), *rows])
    if keys := comparison.keys:
        heading = "Settings that differ"
        room = (_WIDTH - max(map(len, [heading, *keys]))) // len(runs) - 2
        room = min(max(room, 6), _WIDEST_VALUE)
        rows = [(k, *(_shortened(setting_text(e, k), room) for e in runs.values())) for k in keys]
        tables.append([(heading, *runs), *rows])
    for table in tables:
        yield ""
        yield from table_lines(table)
    yield ""
    same = [] if keys else ["Their settings are the same."]
    cautions = [f"Caution: {sentence}" for sentence in comparison.cautions]
    for text in [*same, *cautions, comparison.conclusion(), NOISE]:
        yield from textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)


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
        count_cells=count_cells,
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
        difference_text(entry),
        entry.verdict,
    ]


def _shortened(text: str, room: int) -> str:
    """The end of a long value, which is where two paths differ."""
    return text if len(text) <= room else f"...{text[3 - room :]}"


def _record(entry: RankedModel) -> dict[str, Any]:
    return {
        "name": entry.name,
        "weights": str(entry.source),
        "step": entry.step,
        **named_figures(entry.scores),
        "AP_difference": entry.difference,
        "AP_difference_interval": entry.difference_interval,
        "verdict": entry.verdict,
        "count_error_difference": entry.error_difference,
        "count_error_difference_interval": entry.error_difference_interval,
        "classes": {name: named_figures(each) for name, each in entry.scores.classes.items()},
        "settings": entry.settings,
    }
