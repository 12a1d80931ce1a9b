"""The drawn video, which may fail without harm to the counts."""

import shutil
from collections import deque
from pathlib import Path

import cv2
import numpy as np

from tensorbox import console
from tensorbox.counting.pictures import Canvas
from tensorbox.counting.recording import Recording
from tensorbox.errors import TensorBoxError
from tensorbox.media.video import Source, VideoWriter


class Film:
    """A file is decoded a second time, in step with the tracks. A live frame waits as a JPEG."""

    def __init__(self, path: Path, recording: Recording, source: Source, canvas: Canvas) -> None:
        self.has_failed = False
        self._path, self._canvas, self._is_live = path, canvas, source.is_live
        self._writer = VideoWriter(path, source.rate, source.is_live, source.pixel_aspect)
        self._pictures, self._waiting = recording.pictures(), deque[np.ndarray]()

    def expect(self, image: np.ndarray | None) -> None:
        """Note a frame whose tracks are still to come."""
        if self._is_live and image is not None and not self.has_failed:
            self._waiting.append(cv2.imencode(".jpg", self._canvas.fitted(image))[1])

    def picture(self, number: int) -> np.ndarray | None:
        """The next frame, which has this number, at the size of the drawings."""
        if self.has_failed:
            return None
        if self._is_live:
            return cv2.imdecode(self._waiting.popleft(), cv2.IMREAD_COLOR)
        return next((self._canvas.fitted(each) for n, each in self._pictures if n >= number), None)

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
        self._pictures.close()
        try:
            self._writer.close()
        except (TensorBoxError, OSError) as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if not self.has_failed:
            console.error(error)
        self.has_failed = True
