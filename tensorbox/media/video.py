"""Frames with their times, from a video file or a folder of images, and a writer of H.264 video.

`streams.py` gives the same frames from cameras and network streams.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorbox.console import count, warn
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size, find_images, read_image, read_size
from tensorbox.media.images.contrast import Contrast

if TYPE_CHECKING:  # PyAV is imported where it is used, so that work on images does not load it
    import av

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".3gp", ".ogv"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".vob", ".mxf", ".dav"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
USUAL_RATE = 25.0  # frames a second, for a source that states none

_READING = {"fflags": "-genpts"}  # guessed timestamps would put an AVI's B-frames out of order
_MILLISECOND_RATE = 1000  # what a WebM or FLV file without a frame rate appears to have


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


class Frame(NamedTuple):
    """One picture of a source."""

    number: int  # counted from 0
    time: float  # seconds since the source's first frame; it always rises
    image: np.ndarray  # upright uint8 RGB, [height, width, 3], one size for the whole source
    after_gap: bool = False  # whether a live source broke off just before this frame
    path: Path | None = None  # the image file, in a folder of frames


class Source(ABC):
    """Anything that gives frames in order. Making one checks that it can be opened."""

    name: str  # for messages and results; it never holds a password
    path: Path | None = None  # the file or folder, where it is one
    size: Size  # of every frame
    rate: float  # the usual frames a second; each frame's own time is the exact figure
    duration: float | None = None  # in seconds, where it is known beforehand
    is_live: bool = False
    contrast: Contrast = "robust"  # for frames that are image files of more than 8 bits

    @abstractmethod
    def frames(self, on_break: Callable[[], None] | None = None) -> Generator[Frame, None, None]:
        """The frames in order. A live source calls `on_break` as soon as it breaks off."""

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()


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
        clock, due = FrameClock(self.rate), 0.0
        with self._open() as container:
            for number, picture in enumerate(self._pictures(container)):
                time = number / self.rate if self._forced_rate else clock.time_of(picture)
                if time >= due:
                    due = time + seconds - 1e-6
                    yield Frame(number, time, upright(picture, self.size))

    def _open(self) -> "av.container.InputContainer":
        import av

        if not self.path.is_file():  # opening a pipe would wait for ever
            raise TensorBoxError(f"{self.name}: there is no such video. Check its path.")
        with suppress(av.FFmpegError):
            # In a relative name such as 12:30.mp4, FFmpeg would take "12" for a protocol.
            return av.open(str(self.path.absolute()), options=_READING, metadata_errors="replace")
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
            self.rate, self.duration = stated_rate(stream), _stated_seconds(container, stream)
            if not (first := next(self._pictures(container), None)):
                raise self._unreadable()
            self.size = upright_size(first)
        if self._forced_rate:
            self.duration = self.duration and self.duration * self.rate / self._forced_rate
            self.rate = self._forced_rate

    def _pictures(self, container: "av.container.InputContainer") -> Iterator["av.VideoFrame"]:
        """Decode all that can be decoded, and then say if much of the file was missing."""
        import av

        if not (stream := video_stream(container)):
            raise self._unreadable()
        decoded, damaged, earliest, latest = 0, 0, math.inf, -math.inf
        try:
            for packet in container.demux():  # the sound too, which may outlast the picture
                if packet.pts is not None and packet.time_base:
                    earliest = min(earliest, float(packet.pts * packet.time_base))
                    end = packet.pts + (packet.duration or 0)
                    latest = max(latest, float(end * packet.time_base))
                if packet.stream is stream:
                    try:
                        pictures = stream.decode(packet)
                    except av.FFmpegError:
                        pictures, damaged = [], damaged + 1
                    decoded += len(pictures)
                    yield from pictures
        except av.FFmpegError:  # the rest of the file cannot be parsed
            damaged += 1

        stated, rate = _stated_seconds(container, stream) or 0, stated_rate(stream)
        # Some formats count their duration from time 0, and others from their first packet.
        ends_early = latest > -math.inf and max(latest, latest - earliest) < 0.9 * stated - 2 / rate
        if ends_early or damaged > 0.1 * decoded + 2:
            expected = stream.frames or max(round(stated * rate), decoded + damaged)
            raise TensorBoxError(
                f"{self.name}: only {decoded:,} of its {expected:,} frames can be read. It is cut "
                "short, damaged or in an unknown codec. Copy it again, or save it as H.264."
            )
        if damaged:
            warn(f"{self.name}: passed over {count(damaged, 'damaged frame')}.")


class FrameFolder(Source):
    """A folder of images, taken as a video of `rate` frames a second in the order of their names.

    Numbers in the names count as numbers, so 2.jpg comes before 10.jpg.
    """

    def __init__(self, folder: Path, rate: float) -> None:
        self.path, below = folder, sorted(find_images(folder), key=natural_order)
        self.paths = [path for path in below if path.parent == folder] or below
        if not self.paths:
            raise TensorBoxError(f"{folder} holds no images. Name a folder of frames, or a video.")
        if len(parents := sorted({path.parent for path in self.paths})) > 1:
            raise TensorBoxError(
                f"{folder} has images in {len(parents)} folders, such as {parents[0]} and "
                f"{parents[1]}. Name the one that holds the frames."
            )
        self.name, self.rate, self.duration = str(folder), rate, len(self.paths) / rate
        self.size = read_size(self.paths[0])

    def frames(self, on_break: Callable[[], None] | None = None) -> Generator[Frame, None, None]:
        for number, path in enumerate(self.paths):
            try:
                image = read_image(path, contrast=self.contrast)
            except TensorBoxError as error:
                warn(f"passed over a frame. {error}")
                continue
            if (size := image.shape[1::-1]) != self.size:
                raise TensorBoxError(
                    f"{path} is {size[0]}x{size[1]}, but the first frame is "
                    f"{self.size[0]}x{self.size[1]}. Keep only one video's frames in the folder."
                )
            yield Frame(number, number / self.rate, image, path=path)


def natural_order(path: Path) -> list[str | int]:
    """A key for sorting, by which frame2.jpg comes before frame10.jpg."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


class FrameClock:
    """Turns timestamps into seconds that start at 0 and always rise.

    Where a timestamp is missing or runs backwards, as where two recordings were joined, the frame
    follows the last at the usual rate.
    """

    def __init__(self, rate: float) -> None:
        self._step, self._last, self._offset = 1 / rate, -1 / rate, -math.inf

    def time_of(self, picture: "av.VideoFrame") -> float:
        ticks, time = picture.best_effort_timestamp, self._last + self._step
        if ticks is not None and picture.time_base:
            stamp = float(ticks * picture.time_base)
            if stamp + self._offset < self._last - 1:
                self._offset = time - stamp
            time = max(stamp + self._offset, self._last + min(self._step, 0.001))
        self._last = time
        return time


def video_stream(container: "av.container.InputContainer") -> "av.VideoStream | None":
    """The container's main picture, if it has one that can be decoded."""
    stream = container.streams.best("video")
    if not stream or not stream.codec_context or container.format.name == "tty":  # plain text
        return None
    return next(each for each in container.streams.video if each is stream)


def stated_rate(stream: "av.VideoStream") -> float:
    """The mean frames a second that a stream states, or the usual figure if it states none."""
    import av

    rates = [stream.average_rate, stream.guessed_rate]
    if av.format.Flags.no_timestamps in av.format.Flags(
        stream.container.format.flags
    ):  # bare H.264
        rates.insert(0, stream.codec_context.framerate)
    return next((float(rate) for rate in rates if rate and rate < _MILLISECOND_RATE), USUAL_RATE)


def _stated_seconds(
    container: "av.container.InputContainer", stream: "av.VideoStream"
) -> float | None:
    if container.format.name == "avi" and stream.frames and stream.time_base:
        return float(stream.frames * stream.time_base)  # FFmpeg shortens that of a truncated file
    return container.duration / 1e6 if container.duration else None


def upright_size(picture: "av.VideoFrame") -> Size:
    is_sideways = round(picture.rotation / 90) % 2
    return (picture.height, picture.width) if is_sideways else (picture.width, picture.height)


def upright(picture: "av.VideoFrame", size: Size) -> np.ndarray:
    """A decoded picture as uint8 RGB [height, width, 3], turned by its tag and scaled to `size`."""
    turns = round(picture.rotation / 90) % 4
    width, height = size[::-1] if turns % 2 else size
    pixels = picture.reformat(width, height, "rgb24", threads=1).to_ndarray()
    return np.ascontiguousarray(np.rot90(pixels, turns))


class VideoWriter:
    """Writes H.264 in MP4, which browsers play, with each frame at its own time.

    The file grows in fragments of a second, so it plays even if the process is killed. `close`
    turns it into an ordinary MP4, unless it is `endless`: that takes an index of every frame, which
    would grow in memory for as long as a camera runs. `rate` is the usual frames a second.
    """

    def __init__(self, path: Path, rate: float, endless: bool = False) -> None:
        self._layout = "empty_moov+default_base_moof" if endless else "hybrid_fragmented"
        self.path, self._rate = path, Fraction(rate).limit_denominator(1001) or Fraction(1, 1001)
        # A tick divides the usual frame's length, so a steady rate stays exact.
        ticks_a_frame = math.ceil(10_000 / self._rate / self._rate.denominator)
        self._tick = Fraction(1, self._rate.numerator * ticks_a_frame)
        self._container: av.container.OutputContainer | None = None
        self._last_ticks = -1

    def write(self, image: np.ndarray, time: float) -> None:
        """Add an RGB image [height, width, 3] that appears `time` seconds into the video."""
        import av

        height, width = image.shape[:2]
        if height % 2 or width % 2:  # the colour planes have half the size
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        picture = av.VideoFrame.from_ndarray(image, "rgb24").reformat(format="yuv420p", threads=1)
        self._last_ticks = max(round(time / self._tick), self._last_ticks + 1)
        picture.pts, picture.time_base = self._last_ticks, self._tick
        with self._explaining_errors():
            self._container = self._container or self._start(picture.width, picture.height)
            self._encode(self._container, picture)

    def close(self) -> None:
        container, self._container = self._container, None
        if container:
            with self._explaining_errors(), container:
                self._encode(container, None)

    def _start(self, width: int, height: int) -> "av.container.OutputContainer":
        import av

        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()  # FFmpeg would only try at the first packet
        options = {"movflags": self._layout, "frag_duration": "1000000"}
        options |= {"flush_packets": "1"}
        container = av.open(str(self.path.absolute()), "w", "mp4", container_options=options)
        settings = {"preset": "superfast", "tune": "zerolatency", "crf": "24"}
        settings |= {"colorspace": "smpte170m", "color_range": "tv"}  # what `reformat` gives
        stream = container.add_stream("libx264", self._rate, settings)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        stream.time_base = stream.codec_context.time_base = self._tick
        return container

    def _encode(
        self, container: "av.container.OutputContainer", picture: "av.VideoFrame | None"
    ) -> None:
        for packet in container.streams.video[0].encode(picture):
            packet.duration = round(1 / self._rate / self._tick)  # it counts for the last frame
            container.mux(packet)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        import av

        try:
            yield
        except (OSError, av.FFmpegError) as error:
            raise TensorBoxError(
                f"{self.path}: cannot be written ({error.strerror or error}). Check the length "
                "of the name, the folder's permissions and the free space, or pass --no_draw."
            ) from None
