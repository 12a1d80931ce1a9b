"""Writing frames as a video that browsers play."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tensorbox.errors import TensorBoxError

if TYPE_CHECKING:
    import av


class VideoWriter:
    """Writes H.264 in MP4, which browsers play, with each frame at its own time.

    The file grows in fragments of a second, so it plays even if the process is killed. `close`
    turns it into an ordinary MP4, unless it is `endless`: that takes an index of every frame, which
    would grow in memory for as long as a camera runs. `rate` is the usual frames a second.
    """

    def __init__(
        self, path: Path, rate: float, endless: bool = False, pixel_aspect: Fraction = Fraction(1)
    ) -> None:
        self._pixel_aspect = pixel_aspect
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
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.sample_aspect_ratio = self._pixel_aspect
        stream.time_base = codec.time_base = self._tick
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
