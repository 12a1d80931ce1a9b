"""`report.html` for a count: one page with its pictures inside it, and no script."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensorbox.counting.history import Timeline
from tensorbox.counting.pictures import clock
from tensorbox.pages import write_page

_WIDTH, _HEIGHT = 500, 170  # of a chart's plot area
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)


def write_report(
    path: Path,
    summary: dict[str, Any],
    timeline: Timeline,
    pictures: dict[str, np.ndarray],
    video: str | None,
) -> None:
    """Write the page.

    The series of `timeline` are the objects in view, each line's forward and backward totals, and
    each zone's occupancy. `pictures` has the RGB images `frame` and `heat`. `video` is a file name.
    """
    times, values = timeline.samples()
    end = max(summary["seconds"], timeline.step)
    zones_from = 1 + 2 * len(summary["lines"])

    def chart(first: int, series: int) -> dict[str, Any]:
        return _chart(times, values[:, first : first + series], end, summary["gaps"])

    write_page(
        "counting/report.html",
        path,
        **summary,
        title=summary["source"] if summary["live"] else Path(summary["source"]).name,
        in_view=chart(0, 1),
        line_charts=[chart(first, 2) for first in range(1, zones_from, 2)],
        zone_charts=[chart(first, 1) for first in range(zones_from, values.shape[1])],
        pictures={name: _data_url(image) for name, image in pictures.items()},
        video=video,
        clock=clock,
    )


def _chart(
    times: np.ndarray, values: np.ndarray, end: float, gaps: list[dict[str, Any]]
) -> dict[str, Any]:
    """Step lines for `values` [n, series] at `times` [n], with ticks and gaps, in SVG's units."""
    highest = max(values.max(initial=0), 1)
    steps = (first * 10**power for power in range(12) for first in (1, 2, 5))
    step = next(step for step in steps if highest <= 5 * step)
    top = step * math.ceil(highest / step)
    period = next((each for each in _TIME_STEPS if end <= 7 * each), 86400 * math.ceil(end / 6e5))
    xs, ys = np.append(times, end) * _WIDTH / end, _HEIGHT * (1 - values / top)
    spans = [(gap["start"], end if gap["end"] is None else gap["end"]) for gap in gaps]
    return {
        "width": _WIDTH,
        "height": _HEIGHT,
        "lines": [
            " ".join(f"{xs[i]:.1f},{y:.1f} {xs[i + 1]:.1f},{y:.1f}" for i, y in enumerate(series))
            for series in ys.T
        ],
        "x_ticks": [(t * _WIDTH / end, clock(t)) for t in range(0, math.floor(end) + 1, period)],
        "y_ticks": [(_HEIGHT * (1 - n / top), f"{n:,}") for n in range(0, top + 1, step)],
        "gaps": [(a * _WIDTH / end, max((b - a) * _WIDTH / end, 1)) for a, b in spans],
    }


def _data_url(image: np.ndarray) -> str:
    data = io.BytesIO()
    Image.fromarray(image).save(data, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"
