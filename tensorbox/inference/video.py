"""Reading and writing video, a frame at a time."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tensorbox.drawing import saving
from tensorbox.errors import TensorBoxError

# We report bad files ourselves. OpenCV reads these when it first logs.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

import cv2

_USUAL_RATE = 25.0  # for a file that states none


class VideoReader:
    """Gives upright RGB frames."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._capture = cv2.VideoCapture()
        if not (path.is_file() and self._capture.open(str(path), cv2.CAP_FFMPEG)):
            raise TensorBoxError(
                f"{path}: cannot read the video: it is empty, damaged or in an unknown format. "
                "Save it again as MP4, or remove it."
            )
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate: float = rate if 0 < rate <= 1000 else _USUAL_RATE
        self.length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))  # an estimate

    def __iter__(self) -> Iterator[np.ndarray]:
        count, seconds = 0, 0.0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count, seconds = count + 1, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        # Where the rate varies, frames are fewer than the estimate but still reach the end.
        if not count or max(count, seconds * self.rate) < 0.9 * self.length - 2:
            raise TensorBoxError(
                f"{self.path}: only {count:,} of its {self.length:,} frames can be read. It is cut "
                "short, damaged or in an unknown codec. Copy it again, or save it as H.264."
            )


class VideoWriter:
    """Writes MPEG-4, the one common codec that every build of OpenCV can encode."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self._writer = cv2.VideoWriter()

    def write(self, frame: np.ndarray) -> None:
        if not self._writer.isOpened():
            with saving(self.path):
                self._open(frame.shape[1], frame.shape[0])
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()

    def _open(self, width: int, height: int) -> None:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        for digits in (3, 2, 1):  # the codec holds a rate as a fraction of 16-bit numbers
            rate = round(self.rate, digits)
            if self._writer.open(str(self.path), cv2.CAP_FFMPEG, codec, rate, (width, height)):
                return
        raise TensorBoxError(
            f"{self.path}: cannot write a {width}x{height} video there. "
            "Check the length of the name and the folder's permissions, or pass --no_draw."
        )
