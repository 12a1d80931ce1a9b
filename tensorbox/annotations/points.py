"""The size of an object that is marked with a dot."""

import re
from pathlib import Path

from tensorbox.errors import TensorBoxError
from tensorbox.media.rasters import open_raster

_EXAMPLE = "as in --point_size 24 for pixels, or --point_size 3m on a map"
NO_SIZE = f"To learn from points, give the size of an object, {_EXAMPLE}."

_METRES = {"m": 1, "cm": 0.01, "mm": 0.001}


class PointSize:
    """What the user gave as `--point_size`."""

    def __init__(self, given: str | float) -> None:
        found = re.fullmatch(r"(\d{0,6}[.,]?\d+)\s*(|px|m|cm|mm)", str(given).strip().lower())
        if not found or not (size := float(found[1].replace(",", "."))):
            raise TensorBoxError(f"--point_size {given}: give an object's size, {_EXAMPLE}.")
        self._given, self._metres = given, size * _METRES.get(found[2], 0)
        self.pixels = 0.0 if self._metres else size  # 0 where it depends on the raster
        self._by_raster: dict[Path, float] = {}

    def pixels_in(self, image: Path) -> float:
        if self._metres and image not in self._by_raster:
            with open_raster(image) as raster:
                if not raster.resolution:
                    raise TensorBoxError(
                        f"--point_size {self._given}: {image} has no coordinates that say how "
                        "large its pixels are. Give the size in pixels."
                    )
                self._by_raster[image] = self._metres / raster.resolution
        return self.pixels or self._by_raster[image]
