"""Places the intervals of a hand tally in a recording.

`7:15` may be a time of day, or minutes or hours into the video, and `04/05` either of two days. A
reading counts if it puts every interval in the recording, and there must be only one that does.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from dateutil import parser

from tensorbox.annotations.problems import Unreadable
from tensorbox.counting.clock import elapsed
from tensorbox.counting.recording import Recording

_TIME = r"\d[\d:.h]*\s*(?:[ap]\.?m\.?|s)?"
_RANGE = re.compile(rf"(?i)((?:.*\s)?{_TIME})\s*(?:[-\u2013\u2014]|to)\s*({_TIME})")
_WITH_ZONE = re.compile(r".*\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d-\d\d:\d\d")
_LIKE_A_CLOCK = re.compile(r"([01]?\d|2[0-4])([.,]?[0-5]\d)?")  # 7, 14.15 or 1415
_SLACK = 2.0  # seconds

_Reading = Callable[[str, str], set[float]]  # from a date and a time to the seconds they may mean
_Span = tuple[float, float | None]


class Typed(NamedTuple):
    """An interval's cells."""

    line: int
    date: str
    start: str
    end: str | None


def intervals_of(
    file: Path, rows: Sequence[Typed], recording: Recording, every: float | None, title: str
) -> list[tuple[float, float]]:
    """The start and end of each, in seconds of the recording. `title` heads their starts."""
    rows, duration = list(map(_split, rows)), recording.duration or 86400
    readings: list[_Reading] = [partial(_bare_seconds, _unit(title, rows))]
    if any(re.match(r"0+:", row.start) for row in rows):  # or else it looks like a time of day
        readings += [partial(_time_in_video, 1), partial(_time_in_video, 60)]
    if start := recording.clock.start:
        readings.insert(0, cache(partial(_time_of_day, start, duration)))
    results = [[_spans(row, each, duration, every) for row in rows] for each in readings]
    fitting = [result for result in results if all(result)]
    if not fitting:
        best = max(results, key=lambda result: sum(map(bool, result)))
        row = next(row for row, spans in zip(rows, best, strict=True) if not spans)
        raise Unreadable(f"{file}, line {row.line}", _misfit(row, recording, duration))
    if not (start and fitting[0] is results[0]):
        inside = [each for each in fitting if max(_reach(s) for s in each) <= duration + _SLACK]
        fitting = inside or fitting[:1]
        if any(each != fitting[0] for each in fitting):
            problem = "its times may be minutes or hours. Write them in full, as in 0:15:00."
            raise Unreadable(file, problem)
    for row, spans in zip(rows, fitting[0], strict=True):
        if len(spans) > 1:
            problem = f"'{row.start}' comes more than once in the recording. Write its date and "
            raise Unreadable(f"{file}, line {row.line}", f"{problem}hour as in 2026-05-04 19:00.")
    return _with_ends(file, [spans[0] for spans in fitting[0]], every)


def _split(row: Typed) -> Typed:
    found = not (row.end or _WITH_ZONE.fullmatch(row.start)) and _RANGE.fullmatch(row.start)
    return row._replace(start=found[1].strip(), end=found[2]) if found else row


def _spans(row: Typed, reading: _Reading, duration: float, every: float | None) -> list[_Span]:
    """What a row may mean, of the intervals that overlap the recording."""
    starts = sorted(reading(row.date, row.start))
    if not row.end:
        return [(start, None) for start in starts if -(every or 3600) < start < duration]
    ends = reading("", row.end) | reading(row.date, row.end)
    pairs = [(s, min((e for e in ends if e >= s + 0.999), default=0)) for s in starts]
    longest = max(11 * 3600, duration + _SLACK)  # an end before its start is not the next day's
    return [(s, e) for s, e in pairs if s < duration and e > 0 and e - s <= longest]


def _reach(spans: list[_Span]) -> float:
    return spans[0][1] or spans[0][0]


def _unit(title: str, rows: Sequence[Typed]) -> int | None:
    """The seconds that a bare number stands for. None if the numbers may be times of day."""
    if stated := re.search(r"(?<![a-z])(?:(min(?:ute)?s?)|s(?:ec(?:ond)?s?)?)\b", title.lower()):
        return 60 if stated[1] else 1
    cells = [cell for row in rows for cell in (row.start, row.end) if cell]
    is_like_a_clock = "0" not in cells and all(map(_LIKE_A_CLOCK.fullmatch, cells))
    return None if is_like_a_clock or "hour" in title.lower() else 1


def _bare_seconds(unit: int | None, date: str, text: str) -> set[float]:
    """But not 0900, which is a time of day, nor 1,800, which may have a fraction or none."""
    found = re.fullmatch(
        r"(?!0\d|[1-9]\d?[.,]\d{3}$)(\d+(?:[.,]\d+)?)\s*(s|secs?|min|)", text.lower()
    )
    scale = found and {"": unit, "min": 60}.get(found[2], 1)
    return {float(found[1].replace(",", ".")) * scale} if found and scale else set()


def _time_in_video(unit: int, date: str, text: str) -> set[float]:
    """As h:mm:ss, or else as two fields of which the last is `unit` seconds."""
    if not (found := re.fullmatch(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)", text)):
        return set()
    seconds = 60 * int(found[2]) + float(found[3].replace(",", "."))
    return {3600 * int(found[1]) + seconds if found[1] else unit * seconds}


def _time_of_day(start: datetime, duration: float, date: str, text: str) -> set[float]:
    """On each day of the recording, and on the days around it, unless a date is given."""
    text = re.sub(r"(?i)^(\d\d?)(?:[.h]|(?<=\d\d))([0-5]\d)(?=\s*[ap]\.?m|$)", r"\1:\2", text)
    text = re.sub(r"(?i)^(\d\d?)\.(\d\d)\.(\d\d)$|^(\d\d?)h$", _with_colons, text)
    if not re.search(r"(?i)\d:\d\d|\d\s*[ap]\.?m|T\d{4}", text):
        return set()
    text, is_midnight = re.subn(r"\b24:00\b(?<!:24:00)", "00:00", text)
    full, moments = f"{date} {text}".strip(), set()
    first = start.replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    is_twelve_hour = re.fullmatch(r"(?:[1-9]|1[01]):[\d:]+", text)
    for day in range(-1, min(int(duration / 86400), 400) + 3):
        for is_day_first in [False] if re.match(r"\d{4}", full) else [False, True]:
            with suppress(ValueError, OverflowError):
                default = first + timedelta(day)
                moment = parser.parse(full, default=default, dayfirst=is_day_first)
                if not (moment.tzinfo and start.tzinfo):
                    moment = moment.replace(tzinfo=start.tzinfo)
                moments.add((moment - start).total_seconds() + 86400 * is_midnight)
    if is_twelve_hour:  # 2:30 is in the afternoon if the recording is
        moments |= {each + 43200 for each in moments}
    return moments


def _with_colons(found: re.Match[str]) -> str:
    return f"{found[4]}:00" if found[4] else ":".join(found.groups()[:3])


def _with_ends(file: Path, spans: list[_Span], every: float | None) -> list[tuple[float, float]]:
    """An interval with no end lasts until the next. One typed as 7:00-7:14 lasts until 7:15."""
    starts = sorted({start for start, _ in spans})
    if any(end is None for _, end in spans):
        steps = {round(later - start, 3) for start, later in pairwise(starts)}
        length = min(steps, default=every or 0)
        if length < 1 or (every or length) != length or any(step % length for step in steps):
            problem = "it does not say how long each interval is. Add a column 'end'."
            raise Unreadable(file, problem)
        return [(start, end or start + length) for start, end in spans]
    closed = [(start, end or 0) for start, end in spans]
    for unit, whole in (1, 60), (60, 300):
        is_short = all((end - start + unit) % whole == 0 for start, end in closed)
        if is_short and any(end + unit in starts for _, end in closed):
            return [(start, end + unit) for start, end in closed]
    return closed


def _misfit(row: Typed, recording: Recording, duration: float) -> str:
    typed = " ".join(filter(None, [row.date, row.start, row.end and f"to {row.end}"]))
    if not (clock := recording.clock).start:
        return (
            f"'{typed}' is no interval of the recording, which lasts {elapsed(duration)} and "
            "states no time of day. Give its --start, or write seconds since then, as in 900 s."
        )
    return (
        f"'{typed}' is no interval of the recording, which runs from {clock.exact(0)} to "
        f"{clock.exact(round(duration))} by {clock.origin}. Give --start, or write the row's "
        "times as in 07:15 or 900 s."
    )
