"""When a recording began, how long it is, and when each of its frames was taken."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from tensorbox.media.video.sources import USUAL_RATE

if TYPE_CHECKING:
    import av

_MILLISECOND_RATE = 1000  # what a WebM or FLV file without a frame rate appears to have
_START_TAGS = "com.apple.quicktime.creationdate", "creation_time"  # the first has the camera's zone
_EARLIEST_YEAR = 1980  # a clock that was never set says 1904 or 1970


class FrameClock:
    """Turns timestamps into seconds that start at 0 and always rise.

    A frame whose timestamp is missing, repeats or steps back, as where two recordings were joined,
    follows the last at the usual rate. If the timestamps then leap ahead again, they were only
    out of order, and the time that was added is taken back.
    """

    def __init__(self, rate: float) -> None:
        self._step = 1 / rate
        self._stamp: float | None = None  # the last one
        self._time = -self._step
        self._offset = self._added = 0.0

    def time_of(self, picture: "av.VideoFrame") -> float:
        ticks, usual = picture.best_effort_timestamp, self._time + self._step
        stamp = self._stamp
        if ticks is not None and picture.time_base:
            stamp = float(ticks * picture.time_base)
        if stamp is None:
            self._time = usual
            return usual
        early = usual - stamp - self._offset
        if self._stamp is None:
            self._offset += early
        elif stamp <= self._stamp:
            self._offset, self._added = self._offset + early, self._added + early
        elif self._added and early < -self._step / 2:
            taken_back = min(self._added, -early)
            self._offset, self._added = self._offset - taken_back, self._added - taken_back
        else:
            self._added = 0.0
        self._stamp, self._time = stamp, stamp + self._offset
        return self._time


def has_flag(stream: "av.VideoStream", name: str) -> bool:
    """Whether FFmpeg says so of the stream's container format."""
    from av.format import Flags

    return Flags[name] in Flags(stream.container.format.flags)


def stated_rate(stream: "av.VideoStream") -> float:
    """The mean frames a second that a stream states, or the usual figure if it states none."""
    rates = [stream.average_rate, stream.guessed_rate]
    if has_flag(stream, "no_timestamps"):  # bare H.264
        rates.insert(0, stream.codec_context.framerate)
    return next((float(rate) for rate in rates if rate and rate < _MILLISECOND_RATE), USUAL_RATE)


def stated_seconds(
    container: "av.container.InputContainer", stream: "av.VideoStream"
) -> float | None:
    """The length of the picture, or of the whole file where only that is stated."""
    # FFmpeg shortens the duration of a truncated AVI, but not its number of frames.
    ticks = stream.frames if container.format.name == "avi" else stream.duration
    if ticks and ticks > 0 and stream.time_base:
        return float(ticks * stream.time_base)
    return container.duration / 1e6 if container.duration and container.duration > 0 else None


def stated_start(tags: dict[str, str], seconds: float | None) -> datetime | None:
    """When a recording of so many `seconds` began, by its tags.

    A time without a zone, as in an AVI file, is taken to be in this computer's zone.
    """
    tags = {key.lower(): value.strip() for key, value in tags.items()}
    for key in _START_TAGS:
        with suppress(ValueError, OverflowError):
            start = datetime.fromisoformat(tags.get(key, ""))
            if start.year >= _EARLIEST_YEAR:
                if "com.android.version" in tags:  # Android stamps a file as it closes it
                    start -= timedelta(seconds=seconds or 0)
                return start if start.tzinfo else start.astimezone()
    return None
