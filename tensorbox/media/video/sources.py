"""What every source of frames has in common, and the simplest one: a folder of images."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size, find_images, read_image, read_size
from tensorbox.media.images.contrast import DEFAULT_CONTRAST, Contrast

USUAL_RATE = 25.0  # frames a second, for a source that states none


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
    started: datetime | None = None  # the clock time of the first frame, where a file states it
    pixel_aspect = Fraction(1)  # a pixel's width over its height, on a screen
    is_live: bool = False
    contrast: Contrast = DEFAULT_CONTRAST  # for frames of more than 8 bits

    @abstractmethod
    def frames(self, on_break: Callable[[], None] | None = None) -> Generator[Frame, None, None]:
        """The frames in order. A live source calls `on_break` as soon as it breaks off."""

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()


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
