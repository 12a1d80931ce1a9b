"""Time as a study states it: when a recording starts, and lengths such as 15min."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from tensorbox.errors import TensorBoxError

_UNITS = {
    r"s|secs?|seconds?": 1,
    r"m|mins?|minutes?": 60,
    r"h|hrs?|hours?": 3600,
    r"d|days?": 86400,
}


class Clock(NamedTuple):
    """Turns seconds since the start of a recording into text. The start may be unknown."""

    start: datetime | None = None  # without a zone where none was stated
    origin: str | None = None  # what gave the start, in words

    def exact(self, seconds: float) -> str:
        """For a table: ISO 8601, or else the seconds."""
        if not self.start:
            return f"{seconds:.3f}".rstrip("0").rstrip(".")
        moment = self.start + timedelta(seconds=round(seconds, 3))
        return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")

    def brief(self, seconds: float, with_seconds: bool = True) -> str:
        """For a reader: the time of day, or else the time since the start."""
        if not self.start:
            return elapsed(seconds)
        moment = self.start + timedelta(seconds=seconds + 1e-6)
        return f"{moment:%H:%M:%S}" if with_seconds else f"{moment:%H:%M}"

    def day(self, seconds: float) -> str:
        """'Mon 4 May', or nothing."""
        moment = self.start and self.start + timedelta(seconds=seconds + 1e-6)
        return f"{moment:%a} {moment.day} {moment:%b}" if moment else ""

    def phase(self, period: float) -> float:
        """By how many seconds the start follows a whole number of periods after midnight."""
        if not self.start:
            return 0
        midnight = self.start.replace(hour=0, minute=0, second=0, microsecond=0)
        return (self.start - midnight).total_seconds() % period


def elapsed(seconds: float) -> str:
    """'0:07', '12:30' or '3:05:09'."""
    minutes, whole = divmod(int(seconds + 1e-6), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{whole:02}" if hours else f"{minutes}:{whole:02}"


def parse_start(text: str) -> datetime:
    with suppress(ValueError):
        start = datetime.fromisoformat(text.strip().upper())
        if len(text.strip()) > len("2026-05-04") and 1900 <= start.year < 9000:
            return start
    raise TensorBoxError(
        f"--start is '{text}'. Give the date and time of the first frame, as in "
        "2026-05-04T07:00:00+02:00. The zone may be left out."
    )


def parse_every(text: str) -> float:
    for unit, seconds in _UNITS.items():
        found = re.fullmatch(rf"\s*(\d*\.?\d+)\s*(?:{unit})\s*", text.lower())
        if found and 0.1 <= float(found[1]) * seconds <= 366 * 86400:
            return float(found[1]) * seconds
    raise TensorBoxError(f"--every is '{text}'. Give a length with its unit: 30s, 15min or 1h.")
