"""Maps and slides: images of any size that are read in windows, and may have a place on Earth."""

import importlib
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.errors import TensorBoxError
from tensorbox.media.images import MAX_PIXELS, Size
from tensorbox.media.images.contrast import DEFAULT_CONTRAST, Contrast, limits_of, to_8_bits
from tensorbox.media.images.tiff import tiff_facts

Window = tuple[int, int, int, int]  # x1, y1, x2, y2

WGS_84 = "OGC:CRS84"  # longitude, then latitude

_LARGE_PIXELS = 50_000_000
_CACHE_BYTES = 256 * 2**20  # GDAL would keep a twentieth of all memory
_NOWHERE = -1e12
_EARTH_RADIUS = 6_371_009
_SAME_RESOLUTION = 0.05  # a difference that is not worth resampling for
# GDAL has formats that point to other files and to servers, so it may not choose by itself.
_DRIVERS = {".jp2": "JP2OpenJPEG", ".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP"}


def geo(module: str) -> Any:
    """Import one of the libraries for maps."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise TensorBoxError(
            "Maps, slides and layers of shapes need more libraries. "
            'In the clone, run: pip install ".[geo]"'
        ) from None


def is_too_large(path: Path) -> bool:
    """Whether it is a TIFF that can only be read in windows."""
    return math.prod(tiff_facts(path)[0]) > MAX_PIXELS


def is_raster(path: Path) -> bool:
    """Whether it is a TIFF that is best read in windows: a large one, or one with coordinates."""
    size, has_coordinates = tiff_facts(path)
    if math.prod(size) > MAX_PIXELS:
        return True
    return (has_coordinates or math.prod(size) > _LARGE_PIXELS) and bool(find_spec("rasterio"))


def reprojected(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """Points [n, 2] in another coordinate system. Those with no place in it are far away."""
    if source == target or not len(points):
        return points
    try:
        moved = np.column_stack(geo("rasterio.warp").transform(source, target, *points.T))
    except geo("rasterio._err").CPLE_BaseError:
        return np.full_like(points, _NOWHERE)
    return np.where(np.isfinite(moved), moved, _NOWHERE)


@contextmanager
def open_raster(path: Path, contrast: Contrast = DEFAULT_CONTRAST) -> Iterator["Raster"]:
    """`contrast` is the rule for pixels of more than 8 bits."""
    rasterio = geo("rasterio")
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", _CACHE_BYTES)
    if not path.is_file():
        raise TensorBoxError(f"{path}: the raster is missing. Check its path.")
    try:
        with warnings.catch_warnings(action="ignore"):  # that it has no coordinates
            file = rasterio.open(path.absolute(), driver=_DRIVERS.get(path.suffix.lower(), "GTiff"))
    except rasterio.RasterioIOError as error:
        raise TensorBoxError(f"{path}: cannot read it ({error}). Save it as a GeoTIFF.") from None
    with file:
        yield Raster(path, file, contrast)


class Raster:
    """An open raster. Its size and coordinates stay known when it is closed."""

    def __init__(self, path: Path, file: Any, contrast: Contrast) -> None:
        self.path, self._file, self._contrast = path, file, contrast
        self.size: Size = file.width, file.height
        self.has_grid = not file.transform.is_identity  # which may be in no known system
        self.crs = file.crs if self.has_grid else None
        self._grid = np.reshape(tuple(file.transform)[:6], (2, 3))
        kinds = [each.name for each in file.colorinterp]
        self._bands = [1, 2, 3] if file.count >= 3 else [1]
        if {"red", "green", "blue"} <= set(kinds):
            self._bands = [kinds.index(colour) + 1 for colour in ("red", "green", "blue")]
        self._palette = None
        if kinds[0] == "palette":
            self._palette = np.array(list(file.colormap(1).values()), np.uint8)[:, :3]

    def to_map(self, pixels: np.ndarray, crs: Any = None) -> np.ndarray:
        """Points [n, 2] from pixels to the coordinate system `crs`, by default its own."""
        points = pixels @ self._grid[:, :2].T + self._grid[:, 2]
        return reprojected(points, self.crs, crs) if crs and self.crs else points

    def to_pixels(self, points: np.ndarray, crs: Any = None) -> np.ndarray:
        """The inverse of `to_map`."""
        points = reprojected(points, crs, self.crs) if crs and self.crs else points
        return (points - self._grid[:, 2]) @ np.linalg.inv(self._grid[:, :2]).T

    @cached_property
    def resolution(self) -> float | None:
        """The side of a pixel in metres on the ground, which a map's own metres need not be."""
        if not self.crs:
            return None
        corners = np.divide(self.size, 2) + np.array([[0, 0], [100, 0], [0, 100]])
        centre, *others = np.radians(self.to_map(corners, WGS_84))
        if np.abs([centre, *others]).max() > 2 * math.pi:
            return None
        steps = (others - centre) * [math.cos(centre[1]), 1] * _EARTH_RADIUS / 100
        return float(f"{math.sqrt(abs(np.linalg.det(steps))):.4g}")

    def zoom_to(self, resolution: float | None) -> float:
        """The factor that gives it pixels of this many metres; 1 if either is unknown."""
        zoom = self.resolution / resolution if self.resolution and resolution else 1
        return zoom if abs(zoom - 1) > _SAME_RESOLUTION else 1

    def read(self, window: Window, size: Size | None = None) -> np.ndarray | None:
        """A window as uint8 RGB of `size`, with no-data black. None if it is all no-data."""
        values, valid = self._values(window, size)
        if not valid.any():
            return None
        if self._palette is not None:
            values = self._palette[values[..., 0]]
        elif values.dtype != np.uint8:
            values = to_8_bits(values, self._contrast, limits=self._limits)
        pixels = np.ascontiguousarray(values if values.shape[2] == 3 else values.repeat(3, axis=2))
        if not valid.all():
            pixels[~valid] = 0
        return pixels

    def _values(self, window: Window, size: Size | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The bands [height, width, bands] as they are stored, and which pixels hold data."""
        rasterio, (x1, y1, x2, y2) = geo("rasterio"), window
        shape = size[::-1] if size else (y2 - y1, x2 - x1)
        how = rasterio.enums.Resampling["bilinear" if self._palette is None else "nearest"]
        where = {"window": ((y1, y2), (x1, x2)), "out_shape": (len(self._bands), *shape)}
        try:
            values = self._file.read(self._bands, resampling=how, **where)
            valid = self._file.read_masks(self._bands, **where).any(axis=0)
        except rasterio.RasterioIOError:
            raise TensorBoxError(
                f"{self.path}: the part from ({x1}, {y1}) to ({x2}, {y2}) is damaged. "
                "Copy or export the raster again."
            ) from None
        if values.dtype.kind == "f":
            valid &= np.isfinite(values).any(axis=0)
        return np.moveaxis(values, 0, -1), valid

    @cached_property
    def _limits(self) -> tuple[float, float]:
        """One range of values for all windows, from patches that are spread over the raster."""
        (width, height), patches = np.minimum(self.size, 128).tolist(), []
        xs, ys = (
            np.unique(np.linspace(0, side - patch, min(-(-side // patch), 12)).astype(int)).tolist()
            for side, patch in zip(self.size, (width, height), strict=True)
        )
        for y, x in product(ys, xs):
            try:
                values, valid = self._values((x, y, x + width, y + height))
            except TensorBoxError:  # reading that window will tell
                continue
            if valid.any():
                patches.append(np.where(valid[..., None], values, values[valid][0]))
        return limits_of(np.concatenate(patches), self._contrast) if patches else (0, 65535)
