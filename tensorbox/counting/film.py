"""The drawn video, which may fail without harm to the counts."""

import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from tensorbox import console
from tensorbox.counting.pictures import Canvas
from tensorbox.counting.recording import Recording
from tensorbox.counting.study import Study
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

    def add(self, study: Study, captions: list[str]) -> None:
        """Draw the frame that the study has counted last."""
        if not self.has_failed and (picture := self._picture(study.last.number)) is not None:
            self._canvas.draw_tracks(picture, study.last, study.counter)
            self._canvas.draw_regions(picture, study.settings.regions)
            self._canvas.draw_lines_of_text(picture, captions)
            with self._harmless():
                self._check_room()
                self._writer.write(picture, study.video_time)

    def close(self) -> None:
        self._pictures.close()
        with self._harmless():
            self._writer.close()

    def _picture(self, number: int) -> np.ndarray | None:
        if self._is_live:
            return cv2.imdecode(self._waiting.popleft(), cv2.IMREAD_COLOR)
        return next((self._canvas.fitted(each) for n, each in self._pictures if n >= number), None)

    def _check_room(self) -> None:
        path = self._path
        if path.exists() and path.stat().st_size > shutil.disk_usage(path.parent).free:
            raise TensorBoxError(
                f"{path} ends here, to leave the disk's free space to the counts. "
                "Make room, or pass --no_draw."
            )

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except (TensorBoxError, OSError) as error:
            if not self.has_failed:
                console.error(error)
            self.has_failed = True
