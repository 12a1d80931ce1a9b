"""The size of an object that is marked with a dot."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tensorbox.errors import TensorBoxError

NO_SIZE = "To learn from points, give the size of an object in pixels, as in --point_size 24."


@dataclass(frozen=True)
class PointSize:
    """What the user gave as `--point_size`."""

    pixels: float

    @classmethod
    def parse(cls, given: str | float) -> Self | None:
        if given == "":
            return None
        found = re.fullmatch(r"(\d{1,6}(?:[.,]\d+)?)\s*(px)?", str(given).strip().lower())
        if not found or not (size := float(found[1].replace(",", "."))):
            raise TensorBoxError(f"--point_size {given}: give an object's size in pixels, as 24.")
        return cls(size)

    def pixels_in(self, image: Path) -> float:
        return self.pixels
