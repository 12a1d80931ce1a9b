"""Reading a recorded video."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tensorbox.console import count, warn
from tensorbox.errors import TensorBoxError
from tensorbox.media.video.pictures import Developer, open_container, upright_shape, video_stream
from tensorbox.media.video.sources import Frame, Source
from tensorbox.media.video.times import (
    FrameClock,
    has_flag,
    stated_rate,
    stated_seconds,
    stated_start,
)

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".3gp", ".ogv"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".vob", ".mxf", ".dav"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)

_SLACK = 2.5  # frames by which a whole file may fall short of the length that it states


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


class VideoFile(Source):
    """A recorded video. Each iteration reads it from the start.

    `rate` replaces the file's timestamps with that many frames a second, as a time-lapse needs.
    A file that is cut short gives the frames that it has, and then raises `TensorBoxError`.
    """

    path: Path

    def __init__(self, path: Path, rate: float | None = None) -> None:
        self.path, self.name, self._forced_rate = path, str(path), rate
        self._probe()

    def frames(self, on_break: Callable[[], None] | None = None) -> Generator[Frame, None, None]:
        return self.every(0)

    def every(self, seconds: float) -> Generator[Frame, None, None]:
        """Frames at least `seconds` apart. Those between them are never converted to RGB."""
        clock, develop, due = FrameClock(self.rate), Developer(self.size, self.contrast), 0.0
        with self._open() as container:
            for number, picture in enumerate(self._pictures(container)):
                time = number / self.rate if self._forced_rate else clock.time_of(picture)
                if time >= due:
                    due = time + seconds - 1e-6
                    yield Frame(number, time, develop(picture))

    def _open(self) -> "av.container.InputContainer":
        import av

        if not self.path.is_file():  # opening a pipe would wait for ever
            raise TensorBoxError(f"{self.name}: there is no such video. Check its path.")
        with suppress(av.FFmpegError):
            # In a relative name such as 12:30.mp4, FFmpeg would take "12" for a protocol.
            return open_container(str(self.path.absolute()), {})
        raise self._unreadable()

    def _unreadable(self) -> TensorBoxError:
        return TensorBoxError(
            f"{self.name}: cannot read the video: it is empty, damaged or in an unknown format. "
            "Save it again as MP4, or remove it."
        )

    def _probe(self) -> None:
        with self._open() as container:
            if not (stream := video_stream(container)):
                raise self._unreadable()
            self.rate, self.duration = stated_rate(stream), stated_seconds(container, stream)
            if not (first := next(self._pictures(container), None)):
                raise self._unreadable()
            self.size, self.pixel_aspect = upright_shape(first, stream)
            self.started = stated_start(stream.metadata | container.metadata, self.duration)
        if self._forced_rate:
            self.duration = self.duration and self.duration * self.rate / self._forced_rate
            self.rate = self._forced_rate

    def _pictures(self, container: "av.container.InputContainer") -> Iterator["av.VideoFrame"]:
        """Decode all that can be decoded, and then say if part of the file was missing."""
        import av

        if not (stream := video_stream(container)):
            raise self._unreadable()
        decoded, damaged, earliest, latest = 0, 0, math.inf, -math.inf
        try:
            for packet in container.demux(
                *container.streams.audio, *container.streams.subtitles, stream
            ):
                ticks = packet.dts if packet.pts is None else packet.pts
                if ticks is not None and packet.time_base:  # the sound may outlast the picture
                    tick = float(packet.time_base)
                    earliest = min(earliest, ticks * tick)
                    latest = max(latest, (ticks + (packet.duration or 0)) * tick)
                if packet.stream.index == stream.index:
                    try:
                        pictures = stream.decode(packet)
                    except av.FFmpegError:
                        pictures, damaged = [], damaged + 1
                    decoded += len(pictures)
                    yield from pictures
        except av.FFmpegError:  # the rest of the file cannot be parsed
            damaged += 1

        stated, rate = stated_seconds(container, stream) or 0, stated_rate(stream)
        # Some formats count their duration from time 0, and others from their first packet. That
        # of a transport stream is only a guess from its last timestamp.
        is_guess = has_flag(stream, "ts_discont")
        missing = stated - max(latest, latest - earliest) if latest > -math.inf else 0
        ends_early = missing > max(_SLACK / rate, 0.1) and not is_guess
        if ends_early or damaged > 0.1 * decoded + 2:
            expected = stream.frames or max(round(stated * rate), decoded + damaged)
            raise TensorBoxError(
                f"{self.name}: only {decoded:,} of its {expected:,} frames can be read. It is cut "
                "short, damaged or in an unknown codec. Copy it again, or save it as H.264."
            )
        if damaged:
            warn(f"{self.name}: passed over {count(damaged, 'damaged frame')}.")
