"""The pictures and videos that `predict` draws. They give way to the boxes on a disk that fills."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from tensorbox.errors import TensorBoxError
from tensorbox.media.drawing import save_image
from tensorbox.media.video import Source, VideoWriter


class Drawings:
    """Writes pictures, and one video at a time. A failure goes to `report`, once for each file.

    Together they take at most half of the free space. Boxes cannot always be made again.
    """

    def __init__(self, report: Callable[[TensorBoxError], None]) -> None:
        self._report = report
        self._video: VideoWriter | None = None
        self._failed: set[Path] = set()
        self._bytes, self._is_full = 0, False  # of the finished files

    def wants(self, path: Path) -> bool:
        return not self._is_full and path not in self._failed

    def save(self, picture: np.ndarray | Image.Image, path: Path) -> bool:
        """Write a picture, and say whether that worked."""
        if self._attempt(path, lambda: save_image(picture, path)):
            self._bytes += path.stat().st_size
            return True
        return False

    def add_frame(self, image: np.ndarray, time: float, source: Source, path: Path) -> None:
        if self._video and self._video.path != path:
            self.close()
        video = self._video or VideoWriter(path, source.rate, source.is_live, source.pixel_aspect)
        self._video = video
        self._attempt(path, lambda: video.write(image, time))

    def close(self) -> None:
        """Finish the video that is being written."""
        video, self._video = self._video, None
        if video:
            try:
                video.close()
            except TensorBoxError as error:
                self._fail(video.path, error)
            with suppress(OSError):
                self._bytes += video.path.stat().st_size

    def _attempt(self, path: Path, write: Callable[[], None]) -> bool:
        if not self.wants(path):
            return False
        try:
            write()
        except TensorBoxError as error:
            self._fail(path, error)
            return False
        if self._bytes + path.stat().st_size > shutil.disk_usage(path).free:
            self._is_full = True
            self._report(
                TensorBoxError(
                    f"{path} is the last drawing, as the disk is filling up. The boxes are still "
                    "saved. Free some space, or pass --no_draw."
                )
            )
        return True

    def _fail(self, path: Path, error: TensorBoxError) -> None:
        if path not in self._failed:
            self._failed.add(path)
            self._report(error)
        with suppress(OSError):  # half a drawing must not keep the last of the space
            if path.stat().st_size > shutil.disk_usage(path).free:
                path.unlink()
