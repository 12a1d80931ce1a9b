"""The drawn video, which may fail without harm to the counts."""

import shutil
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from tensorbox import console
from tensorbox.counting.footage import Shot
from tensorbox.counting.pictures import Canvas
from tensorbox.counting.recording import Clip
from tensorbox.errors import TensorBoxError
from tensorbox.media.video import Frame, Source, VideoWriter


class Film:
    """Tracks may come a minute after their frame, and so many frames would fill the memory.

    So a file is decoded a second time, in step with the tracks, and a live frame waits as a JPEG.
    """

    def __init__(self, path: Path, source: Source, canvas: Canvas) -> None:
        self.has_failed = False
        self._path, self._canvas = path, canvas
        self._writer = VideoWriter(path, source.rate, source.is_live, source.pixel_aspect)
        self._waiting: deque[tuple[Clip, int] | np.ndarray] = deque()
        self._clip: Clip | None = None
        self._frames: Generator[Frame, None, None] | None = None

    def expect(self, clip: Clip, shot: Shot) -> None:
        """Note a frame whose tracks are still to come."""
        if self.has_failed:
            return
        if clip.is_live and shot.image is not None:
            self._waiting.append(cv2.imencode(".jpg", self._canvas.fitted(shot.image))[1])
        else:
            self._waiting.append((clip, shot.number - clip.first_number))

    def next_picture(self) -> np.ndarray | None:
        """The oldest frame that was noted, at the size of the drawings."""
        if self.has_failed:
            return None
        if isinstance(waiting := self._waiting.popleft(), np.ndarray):
            return cv2.imdecode(waiting, cv2.IMREAD_COLOR)
        clip, number = waiting
        if clip is not self._clip and clip.source:
            self._close_clip()
            self._clip, self._frames = clip, clip.source.frames()
        with suppress(TensorBoxError):  # the count reports a clip that is cut short
            for frame in self._frames or ():
                if frame.number >= number:
                    return self._canvas.fitted(frame.image)
        return None

    def write(self, picture: np.ndarray, time: float) -> None:
        try:
            size = self._path.stat().st_size if self._path.exists() else 0
            if size > shutil.disk_usage(self._path.parent).free:
                raise TensorBoxError(
                    f"{self._path} ends here, to leave the disk's free space to the counts. "
                    "Make room, or pass --no_draw."
                )
            self._writer.write(picture, time)
        except (TensorBoxError, OSError) as error:
            self._fail(error)

    def close(self) -> None:
        self._close_clip()
        try:
            self._writer.close()
        except (TensorBoxError, OSError) as error:
            self._fail(error)

    def _close_clip(self) -> None:
        if self._frames:
            self._frames.close()

    def _fail(self, error: Exception) -> None:
        if not self.has_failed:
            console.error(error)
        self.has_failed = True
        self._waiting.clear()
