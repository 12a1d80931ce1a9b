"""Frames from a camera or a network stream, which stay current and survive breaks."""

import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorbox.console import say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.media.video import (
    Frame,
    FrameClock,
    Source,
    VideoFile,
    stated_rate,
    upright,
    upright_size,
    video_stream,
)

if TYPE_CHECKING:
    import av

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
TIMEOUT = 10.0  # seconds of silence after which a connection is given up
LONGEST_WAIT = 5.0  # seconds between attempts to connect again
OLDEST_FRAME = 0.25  # seconds: a frame is dropped once a frame that much newer is waiting

_DECODER_LAG = 2.0  # seconds behind the stream at which decoding skips to the next key frame
_STALL = 2.0  # seconds without a frame that count as a gap, unless that is the usual pace
_ADDRESS = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\w\w:/+(.*)@",  # up to the last @, as people leave / ? and @ unescaped in a password
        r"(?:^|\s)([^\s:/\\]*:[^\s/\\].*)@",  # the same, where rtsp:// was left out
        r"(?:pass|pwd|pas\b|token|key|secret|auth|sig|credential)\w*=([^&;\s]*)",
    )
]


def is_stream(source: str) -> bool:
    """Whether a source is an address or a camera. A file named 0 comes before camera 0."""
    if re.fullmatch(r"[0-9]{1,2}", source):
        return not Path(source).exists()
    return bool(re.fullmatch(r"/dev/video[0-9]+", source) or _ADDRESS.match(source))


def without_passwords(text: str) -> str:
    """An address, even a mistyped one, with *** for its user, password and fields like token=."""
    matches = (match for pattern in _SECRETS for match in pattern.finditer(text))
    hidden = {place for match in matches for place in range(*match.span(1))}
    letters = ("\0" if place in hidden else letter for place, letter in enumerate(text))
    return re.sub("\0+", "***", "".join(letters))


def open_stream(address: str) -> Source:
    """A camera or an address: a `LiveStream`, or a `VideoFile` if it turns out to have an end."""
    with _connect(address) as container:
        stream, kind = video_stream(container), container.format.name
        has_size = container.size and kind not in ("hls", "dash", "mpjpeg")
        if _ADDRESS.match(address) and (container.duration or has_size):
            return _RemoteFile(address)
        if stream and (first := next(_pictures(container, stream), None)):
            return LiveStream(address, upright_size(first), stated_rate(stream))
    raise TensorBoxError(
        f"{_name_of(address)}: it answers, but sends no picture that can be decoded. "
        "Check the address, or set the camera to H.264."
    )


class _RemoteFile(VideoFile):
    """A recording on a server. None of its frames is dropped."""

    def __init__(self, address: str) -> None:
        self._address, self.name, self._forced_rate = address, _name_of(address), None
        self.path = None  # type: ignore[assignment]
        self._probe()

    def _open(self) -> "av.container.InputContainer":
        return _connect(self._address)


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

    def __init__(self, address: str, size: tuple[int, int], rate: float) -> None:
        self._address, self.name, self.size, self.rate = address, _name_of(address), size, rate

    def frames(self, on_break: Callable[[], None] | None = None) -> Generator[Frame, None, None]:
        receiver = _Receiver(self._address)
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
                    yield Frame(number, seconds, upright(arrival.picture, self.size), is_broken)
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
                with suppress(TensorBoxError), _connect(self._address) as container:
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
            early = self._last_time - time.monotonic() if kind in ("hls", "dash") else 0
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

    can_fall_behind = container.format.name not in ("hls", "dash")
    asked, delay, is_skipping = time.monotonic(), None, True
    with suppress(av.FFmpegError):
        for packet in container.demux(stream):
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


def _connect(address: str) -> "av.container.InputContainer":
    import av

    if scheme := _ADDRESS.match(address):
        if scheme[1].lower() not in SCHEMES:
            raise TensorBoxError(
                f"{_name_of(address)}: a stream's address starts with {', '.join(SCHEMES[:-1])} "
                f"or {SCHEMES[-1]}. Correct it, or give a file's path."
            )
        cure = (
            "Check the address, the user and the password, and that the camera is on. In a "
            "password, write / as %2F, ? as %3F and # as %23."
        )
    else:
        cure = "Check that it is plugged in, free and allowed. Cameras are counted from 0."
    try:
        return av.open(**_arguments(address), timeout=TIMEOUT, metadata_errors="replace")
    except av.error.ExitError:
        cause = f"no answer in {TIMEOUT:g} s"
    except av.FFmpegError as error:  # its full text would repeat the address
        cause = str(error.strerror)
    except IndexError:
        cause = "there is no such camera"
    raise TensorBoxError(f"{_name_of(address)}: cannot be opened ({cause}). {cure}")


def _arguments(address: str) -> dict[str, Any]:
    """What `av.open` needs for an address, or for a camera on this system."""
    import av

    if scheme := _ADDRESS.match(address):
        # Over UDP, a busy network loses parts of pictures.
        options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1000000"}
        return {"file": scheme[0].lower() + address[scheme.end() :], "options": options}
    if sys.platform == "darwin":
        return {"file": address, "format": "avfoundation", "options": {"framerate": "30"}}
    if sys.platform == "win32":
        devices = av.device.enumerate_input_devices("dshow")
        cameras = [device for device in devices if "video" in device.media_types]
        return {"file": f"video={cameras[int(address)].name}", "format": "dshow"}
    return {"file": f"/dev/video{address}" if address.isdigit() else address, "format": "v4l2"}


def _name_of(address: str) -> str:
    return f"camera {address}" if address.isdigit() else without_passwords(address)
