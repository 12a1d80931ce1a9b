"""Frames from a camera or a network stream, which stay current and survive breaks."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from tensorbox.console import say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.media.connections import (
    PLAYLISTS,
    TIMEOUT,
    connect,
    is_address,
    is_stream,
    name_of,
    without_passwords,
)
from tensorbox.media.images import Size
from tensorbox.media.video import Frame, Source, VideoFile
from tensorbox.media.video.pictures import Developer, upright_shape, video_stream
from tensorbox.media.video.times import FrameClock, stated_rate

if TYPE_CHECKING:
    import av

__all__ = ["is_stream", "open_stream", "without_passwords"]

LONGEST_WAIT = 5.0  # seconds between attempts to connect again
OLDEST_FRAME = 0.25  # seconds: a frame is dropped once a frame that much newer is waiting

_DECODER_LAG = 2.0  # seconds behind the stream at which decoding skips to the next key frame
_STALL = 2.0  # seconds without a frame that count as a gap, unless that is the usual pace


def open_stream(address: str) -> Source:
    """A camera or an address: a `LiveStream`, or a `VideoFile` if it turns out to have an end."""
    with connect(address) as container:
        stream, kind = video_stream(container), container.format.name
        has_size = container.size and kind not in (*PLAYLISTS, "mpjpeg")
        if is_address(address) and (container.duration or has_size):
            return _RemoteFile(address)
        if stream and (first := next(_pictures(container, stream), None)):
            return LiveStream(address, *upright_shape(first, stream), stated_rate(stream))
    raise TensorBoxError(
        f"{name_of(address)}: it answers, but sends no picture that can be decoded. "
        "Check the address, or set the camera to H.264."
    )


class _RemoteFile(VideoFile):
    """A recording on a server. None of its frames is dropped."""

    def __init__(self, address: str) -> None:
        self._address, self.name, self._forced_rate = address, name_of(address), None
        self.path = None  # type: ignore[assignment]
        self._probe()

    def _open(self) -> "av.container.InputContainer":
        return connect(self._address)


class _Arrival(NamedTuple):
    number: int
    time: float
    picture: "av.VideoFrame"
    breaks: int  # how many there were before it


class LiveStream(Source):
    """A source with no end. A thread decodes it, and connects again whenever it breaks.

    Frames that the reader is too slow for are dropped, and their numbers are left out. Times follow
    the stream's timestamps, and the computer's clock across a break.
    """

    is_live = True

    def __init__(self, address: str, size: Size, pixel_aspect: Fraction, rate: float) -> None:
        self.pixel_aspect = pixel_aspect
        self._address, self.name, self.size, self.rate = address, name_of(address), size, rate

    def frames(self, on_break: Callable[[], None] | None = None) -> Generator[Frame, None, None]:
        receiver, develop = _Receiver(self._address), Developer(self.size, self.contrast)
        receiver.start()
        first: _Arrival | None = None
        breaks, is_broken = 0, False
        try:
            while True:
                arrival, breaks_now = receiver.take(breaks)
                if breaks_now > breaks and first and not is_broken:
                    is_broken = True
                    warn(f"{self.name}: the stream has broken off. Waiting for it to come back.")
                    if on_break:
                        on_break()
                breaks = breaks_now
                if arrival:
                    first = first or arrival
                    number, seconds = arrival.number - first.number, arrival.time - first.time
                    if is_broken:
                        say(f"{self.name}: the stream is back, {seconds:.1f} s after the start.")
                    yield Frame(number, seconds, develop(arrival.picture), is_broken)
                    is_broken = False
        finally:
            receiver.stop()


class _Receiver(threading.Thread):
    """Keeps the newest pictures of a stream."""

    def __init__(self, address: str) -> None:
        super().__init__(name="stream", daemon=True)
        self._address = address
        self._arrivals: deque[_Arrival] = deque()
        self._changed, self._stopping = threading.Condition(), threading.Event()
        self._breaks = self._count = 0
        self._last_time = -1e9
        self._failure: Exception | None = None

    def take(self, breaks: int) -> tuple[_Arrival | None, int]:
        """Wait for a picture or for more than `breaks` breaks. Returns it and the breaks so far."""
        with self._changed:
            while not (self._arrivals or self._breaks > breaks or self._failure):
                self._changed.wait(0.2)  # without a limit, Windows would not notice Ctrl-C
            if self._failure:
                raise self._failure
            arrival = self._arrivals.popleft() if self._arrivals else None
            return arrival, arrival.breaks if arrival else self._breaks

    def stop(self) -> None:
        self._stopping.set()
        self.join(1)  # a silent connection holds the thread until its timeout

    def run(self) -> None:
        wait = 0.0
        try:
            while not self._stopping.wait(wait):
                before = self._count
                with suppress(TensorBoxError), connect(self._address) as container:
                    self._receive(container)
                wait = 0.25 if self._count > before else min(2 * wait + 0.25, LONGEST_WAIT)
                with self._changed:
                    self._breaks += 1
                    self._changed.notify()
        except Exception as error:  # a fault of ours must not leave the reader waiting
            self._failure = error

    def _receive(self, container: "av.container.InputContainer") -> None:
        if not (stream := video_stream(container)):
            return
        clock, kind = FrameClock(stated_rate(stream)), container.format.name
        origin, interval = None, None
        for picture in _pictures(container, stream):
            # Motion JPEG carries no times; FFmpeg makes them up.
            stamp = time.monotonic() if kind in ("mpjpeg", "mjpeg") else clock.time_of(picture)
            if origin is None:
                origin = max(time.monotonic(), self._last_time + 0.001) - stamp
            else:
                step = origin + stamp - self._last_time
                if interval and step > max(_STALL, 5 * interval):
                    self._breaks += 1
                interval = step
            self._last_time = max(origin + stamp, self._last_time + 1e-4)
            # These arrive seconds at a time, and nearly all would be dropped as old.
            early = self._last_time - time.monotonic() if kind in PLAYLISTS else 0
            if self._stopping.wait(min(max(early, 0), _STALL)):
                return
            self._offer(_Arrival(self._count, self._last_time, picture, self._breaks))

    def _offer(self, arrival: _Arrival) -> None:
        with self._changed:
            self._count += 1
            self._arrivals.append(arrival)
            while self._arrivals[0].time < arrival.time - OLDEST_FRAME:
                self._arrivals.popleft()
            self._changed.notify()


def _pictures(
    container: "av.container.InputContainer", stream: "av.VideoStream"
) -> Iterator["av.VideoFrame"]:
    """Decode until the connection ends. A decoder that falls behind skips to the next key frame."""
    import av

    can_fall_behind = container.format.name not in PLAYLISTS
    asked, delay, is_skipping = time.monotonic(), None, True
    with suppress(av.FFmpegError, OSError):
        for packet in _packets(container, stream):
            now = time.monotonic()
            if packet.dts is not None and packet.time_base and can_fall_behind:
                since = now - float(packet.dts * packet.time_base)
                # Having had to wait for a packet shows that none is queued, whatever clocks say.
                delay = since if delay is None or now - asked > 0.005 else min(delay, since)
                is_skipping = is_skipping or since - delay > _DECODER_LAG
            if packet.is_keyframe or not is_skipping:
                is_skipping = False
                with suppress(av.FFmpegError):  # a damaged packet spoils only its own picture
                    yield from stream.decode(packet)
            asked = time.monotonic()


def _packets(
    container: "av.container.InputContainer", stream: "av.VideoStream"
) -> Iterator["av.Packet"]:
    """A stream's packets. Between frames, a Mac's camera answers "try again" and does not wait."""
    heard = time.monotonic()
    while time.monotonic() - heard < TIMEOUT:
        with suppress(BlockingIOError):
            for packet in container.demux(stream):
                yield packet
                heard = time.monotonic()
            return
        time.sleep(0.005)
