"""`report.html` for a count: one page with its pictures inside it."""

import math
import os
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from PIL import Image

from tensorbox.annotations.locating import relative_name
from tensorbox.counting.clock import Clock, elapsed
from tensorbox.counting.intervals import Span
from tensorbox.counting.pictures import Canvas
from tensorbox.counting.regions import DIRECTIONS
from tensorbox.counting.study import Crossing, Study
from tensorbox.pages import data_url, write_page
from tensorbox.system.outputs import VIDEO

_TICKS = 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400
_MOST_ROWS = 700  # of the table of intervals: a week of quarters of an hour
_LEAD = 1.5  # seconds of video before a crossing


def write_report(
    path: Path,
    summary: dict[str, Any],
    study: Study,
    canvas: Canvas,
    still: np.ndarray,
    has_video: bool,
) -> None:
    """`still` is a frame at the canvas's size."""
    regions, clock, spans = study.settings.regions, study.clock, study.spans()
    frame = still.copy() if regions.all else canvas.with_grid(still)
    canvas.draw_regions(frame, regions)
    columns = [key for key in study.words if key[1] != "leave"]
    counts = np.zeros((len(spans), len(columns)), int)
    for (place, name, kind, _), number in study.intervals.counts.items():
        if kind != "leave":
            counts[place, columns.index((name, kind))] += number
    with_seconds = bool(study.intervals.length % 60)
    has_days = clock.day(0) != clock.day(study.last.time)

    def when(time: float, with_seconds: bool = True) -> str:
        return f"{clock.day(time) * has_days} {clock.brief(time, with_seconds)}".strip()

    def label(span: Span) -> str:
        return f"{when(span.start, with_seconds)}\N{EN DASH}{clock.brief(span.end, with_seconds)}"

    def bars(name: str) -> dict[str, Any]:
        own = counts[:, [columns.index((name, kind)) for kind in DIRECTIONS]]
        busiest = own.sum(axis=1).argmax()
        peak = f"{label(spans[busiest])}, with {own[busiest].sum():,}" if own.any() else None
        ends = (spans[0].start, 0), (study.end, spans[-1].end)
        unseen = [{"start": start, "end": end} for start, end in ends if end - start > 0.01]
        return _bar_chart(spans, own, clock, summary["gaps"] + unseen) | {"busiest": peak}

    times, values = study.timeline.samples()
    steps = [_step_chart(times, each, study.end, clock, summary["gaps"]) for each in values.T]
    crossings = sorted(study.crossings, key=lambda crossing: crossing.time)
    groups = groupby(crossings, lambda crossing: study.intervals.place_of(crossing.time))
    link = partial(_link, path.parent, has_video)
    first_file = link(crossings[0]).partition("#")[0] if crossings else ""
    write_page(
        "counting/report.html",
        path,
        **summary,
        title=summary["source"] if summary["live"] else Path(summary["source"]).name,
        now=f"{datetime.now():%H:%M:%S}",
        start=clock.start,
        words=study.words,
        columns=columns,
        length=_in_words(study.intervals.length),
        interval_seconds=study.intervals.length,
        has_table=bool(study.settings.every),
        rows=[(label(s), s.observed, counts[s.place].tolist()) for s in spans[:_MOST_ROWS]],
        more_rows=max(len(spans) - _MOST_ROWS, 0),
        line_charts=[bars(line.name) for line in regions.lines],
        in_view=steps[0],
        zone_charts=steps[1:],
        crossings=[(label(spans[place]), list(group)) for place, group in groups],
        crossed=study.crossed,
        listed=len(crossings),
        link=link,
        video=VIDEO if has_video else first_file,
        is_drawn=has_video,
        has_classes=len(study.classes) > 1,
        frame=data_url(Image.fromarray(frame)),
        heat=data_url(Image.fromarray(canvas.with_heat(still, study.heat.seconds()))),
        when=when,
        elapsed=elapsed,
    )


def _link(folder: Path, has_video: bool, crossing: Crossing) -> str:
    """To just before the crossing in the drawn video, or else in its clip, if that is there."""
    file, time, clip = VIDEO, crossing.video_time, crossing.clip
    if not has_video:
        if not (clip.path and clip.path.is_file()):
            return ""
        file = relative_name(clip.path.resolve(), folder.resolve())
        time = crossing.time - clip.offset
    return f"{quote(os.fsencode(file))}#t={max(time - _LEAD, 0):.2f}"


def _bar_chart(
    spans: Sequence[Span], counts: np.ndarray, clock: Clock, gaps: list[dict[str, Any]]
) -> dict[str, Any]:
    """A pair of bars for `counts` [n, 2] in each span. Of too many, the highest are drawn."""
    group = math.ceil(len(spans) / 200)
    highest = np.maximum.reduceat(counts, np.arange(0, len(spans), group))
    axes = _axes(spans[0].start, spans[-1].end, counts.max(), clock, gaps)
    width = group / len(spans)
    bars = [
        (100 * width * (place + 0.1 + 0.4 * side), 100 * number / axes["top"], side)
        for (place, side), number in np.ndenumerate(highest)
        if number
    ]
    return axes | {"bars": bars, "bar_width": 40 * width, "steps": None}


def _step_chart(
    times: np.ndarray, values: np.ndarray, end: float, clock: Clock, gaps: list[dict[str, Any]]
) -> dict[str, Any]:
    """A line for `values` [n] at `times` [n], which falls to nothing in a gap."""
    end = max(end, 1e-3)
    axes = _axes(0, end, values.max(initial=0), clock, gaps)
    points = sorted([*zip(times, values, strict=True), *((gap["start"], 0) for gap in gaps)])
    steps = (f"H{100 * t / end:.2f}V{100 - 100 * n / axes['top']:.1f}" for t, n in points)
    return axes | {"bars": [], "steps": f"M0 100{''.join(steps)}H100"}


def _axes(
    start: float, end: float, highest: float, clock: Clock, gaps: list[dict[str, Any]]
) -> dict[str, Any]:
    """Ticks and gaps, in per cent of a chart's width and height."""
    steps = (first * 10**power for power in range(12) for first in (1, 2, 5))
    step = next(step for step in steps if highest <= 4 * step)
    top, span = step * max(math.ceil(highest / step), 1), end - start
    period = next((each for each in _TICKS if span <= 5 * each), 86400 * math.ceil(span / 432000))
    phase = clock.phase(period)
    ticks = np.arange(math.ceil((start + phase) / period) * period - phase, end + 1e-6, period)
    texts = [
        clock.day(time) if period >= 86400 and clock.start else clock.brief(time, period < 60)
        for time in ticks
    ]
    edges = [(gap["start"], min(end if gap["end"] is None else gap["end"], end)) for gap in gaps]
    return {
        "top": top,
        "x_ticks": list(zip(100 * (ticks - start) / span, texts, strict=True)),
        "y_ticks": [(100 - 100 * n / top, f"{n:,}") for n in range(0, top + 1, step)],
        "gaps": [(100 * (a - start) / span, max(100 * (b - a) / span, 0.3)) for a, b in edges],
    }


def _in_words(seconds: float) -> str:
    units = (86400, "day"), (3600, "hour"), (60, "minute")
    size, unit = next(((size, unit) for size, unit in units if seconds % size == 0), (1, "second"))
    return unit if seconds == size else f"{seconds / size:g} {unit}s"
