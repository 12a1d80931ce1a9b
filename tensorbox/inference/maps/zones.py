"""The number of objects in each polygon of a layer."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorbox.annotations.files import writing
from tensorbox.annotations.formats.csv_table import as_text
from tensorbox.annotations.layers import read_areas
from tensorbox.annotations.problems import Log
from tensorbox.boxes import centres
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detections import Detections
from tensorbox.media.rasters import geo, open_raster

ZONES = "zones.csv"

_NAME_COLUMNS = ("name", "zone", "field", "plot", "id", "label")
_NUDGE = 1e-4  # pixels; it puts a centre on the border of two zones into one of them


class Zones:
    """Counts for the polygons in `file`. Raises at once if they lie on none of the `rasters`."""

    def __init__(self, file: Path, rasters: Sequence[Path]) -> None:
        shapely, layer = geo("shapely"), read_areas(file.absolute(), "zones")
        if not rasters:
            raise TensorBoxError(f"--zones {file}: zones lie on rasters. Give a GeoTIFF to count.")
        texts = [key for key, value in layer.attributes[0].items() if isinstance(value, str)]
        column = layer.column(*_NAME_COLUMNS, *texts)
        with Log(read_on=False).at(file):
            names = [each.text(column) for each in layer.attributes]
        self._names = [name or str(number) for number, name in enumerate(names, start=1)]
        self._covered = np.zeros(len(self._names))
        self._counts: dict[str, np.ndarray] = {}
        self._shapes: dict[Path, tuple[np.ndarray, np.ndarray]] = {}
        for path in rasters:
            with open_raster(path) as raster:
                is_last_chance = path == rasters[-1] and not self._shapes
                shapes = layer.laid_on(raster) if is_last_chance else layer.in_pixels(raster)
            if shapes is not None:
                shapes = shapely.make_valid(shapes)
                seen = shapely.area(shapely.intersection(shapes, shapely.box(0, 0, *raster.size)))
                self._shapes[path] = shapes, seen / np.maximum(shapely.area(shapes), 1e-12)

    def add(self, path: Path, found: Detections) -> None:
        """Count each box in the zones that hold its centre."""
        for name in found.classes:
            self._counts.setdefault(name, np.zeros(len(self._names), int))
        if path in self._shapes:
            shapely, (shapes, shares) = geo("shapely"), self._shapes[path]
            marks = shapely.points(centres(found.boxes.astype(float)) + _NUDGE)
            zones, boxes = shapely.STRtree(marks).query(shapes, "contains")
            self._covered += shares
            for label, name in enumerate(found.classes):
                np.add.at(self._counts[name], zones[found.labels[boxes] == label], 1)

    def write(self, out: Path) -> None:
        """A zone that no raster reaches has no count, which is not a count of 0."""
        with writing(out / ZONES) as file:
            table = csv.writer(file)
            table.writerow(["zone", "class", "count", "share_covered"])
            table.writerows(
                [as_text(zone), as_text(name), counts[index] if share else "", f"{share:.3f}"]
                for index, (zone, share) in enumerate(zip(self._names, self._covered, strict=True))
                for name, counts in self._counts.items()
            )
