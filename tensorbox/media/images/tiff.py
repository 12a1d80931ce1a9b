"""TIFF files that Pillow cannot read faithfully: more than 8 bits, or bands that are not RGB."""

import logging
import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tensorbox.console import warn_once
from tensorbox.media.images.contrast import Contrast, to_8_bits

if TYPE_CHECKING:
    from tifffile import TiffFile

TIFF_SUFFIXES = (".tif", ".tiff")
MAX_SAMPLE_BYTES = 4 * 2**30  # all bands are decoded, though three are used

_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2  # photometric interpretations
_ORIENTATION, _GDAL_METADATA, _GDAL_NO_DATA = 274, 42112, 42113  # tags
_PIXEL_SCALE, _TRANSFORMATION = 33550, 34264  # GeoTIFF's tags
_MOST_COLUMN_BANDS = 16

# Without a handler, its remarks on a damaged file would be printed beside our own message.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Bands:
    """The first image of a TIFF file, with any number of bands of any type."""

    def __init__(self, tiff: "TiffFile", name: str) -> None:
        self._page, self._name = tiff.pages.first, name
        self._source: Any = self._page
        self._shape, self._band_axis = self._page.shape, self._page.axes.find("S")
        self.has_more_pages = _has_more_pages(tiff)
        if shape := _shape_saved_by_rows(tiff):
            self._source, self._shape, self._band_axis = tiff.series[0], shape, 2
            self.has_more_pages = False
        height, width = [n for axis, n in enumerate(self._shape) if axis != self._band_axis][-2:]
        self.stored_size = width, height
        self.orientation = self._page.tags.valueof(_ORIENTATION, 1)
        self._bands = self._shape[self._band_axis] if self._band_axis >= 0 else 1

    @property
    def is_ordinary(self) -> bool:
        """Whether it is a picture in one of the modes that Pillow knows."""
        page = self._page
        if page.photometric not in (_WHITE_IS_ZERO, _GREY, _RGB):
            return True
        is_plain = page.bitspersample <= 8 and page.sampleformat == 1
        return is_plain and self._bands in ((3, 4) if page.photometric == _RGB else (1,))

    def pixels(self, contrast: Contrast) -> np.ndarray:
        """The image as it is stored, in uint8 RGB [height, width, 3]."""
        if self._source.nbytes > MAX_SAMPLE_BYTES:
            raise OSError(f"its bands take more than {MAX_SAMPLE_BYTES // 2**30} GB")
        data = self._source.asarray().reshape(self._shape)
        data = np.moveaxis(data, self._band_axis, -1) if self._band_axis >= 0 else data[..., None]
        data = data.reshape(-1, *data.shape[-3:])[0][..., self._shown_bands()]  # one of a volume
        if data.dtype != np.uint8:
            data = to_8_bits(data, contrast, self._no_data())
        if self._page.photometric == _WHITE_IS_ZERO and contrast != "minmax":
            data = 255 - data
        return data if data.shape[-1] == 3 else np.repeat(data, 3, axis=-1)

    def _shown_bands(self) -> list[int]:
        """The bands that GDAL's metadata calls red, green and blue; else the first three or one."""
        metadata = str(self._page.tags.valueof(_GDAL_METADATA, "")).lower()
        pairs = re.findall(r'sample="(\d+)"[^>]*>(red|green|blue)<', metadata)
        named = {colour: int(band) for band, colour in pairs if int(band) < self._bands}
        bands = [0, 1, 2] if self._bands >= 3 else [0]
        if len(named) == 3:
            bands = [named["red"], named["green"], named["blue"]]
        if self._bands - sum(map(bool, self._page.extrasamples)) > len(bands):  # less the alpha
            shown = ", ".join(str(band + 1) for band in bands)
            warn_once(
                "bands",
                f"{self._name} has {self._bands} bands, of which the network sees {shown}, here "
                "and in other such files. To use others, save those three as an image.",
            )
        return bands

    def _no_data(self) -> float | None:
        try:
            return float(self._page.tags.valueof(_GDAL_NO_DATA, "").replace(",", "."))
        except ValueError:
            return None


def bands_in(file: IO[bytes], name: str) -> Bands | None:
    """The bands in an open file, or None if the file is one for Pillow."""
    magic = file.read(4)
    file.seek(0)
    if magic not in _MAGIC:
        return None
    import tifffile

    try:
        bands = Bands(tifffile.TiffFile(file), name)
    except Exception:  # Pillow will say what is wrong with it
        return None
    return None if bands.is_ordinary else bands


def tiff_facts(path: Path) -> tuple[tuple[int, int], bool]:
    """A TIFF's width and height, and whether it has coordinates. Any other file has zeros."""
    if path.suffix.lower() in TIFF_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        import tifffile

        with suppress(Exception), tifffile.TiffFile(path) as tiff:  # reading it will tell
            page = tiff.pages.first
            has_grid = _PIXEL_SCALE in page.tags or _TRANSFORMATION in page.tags
            has_world_file = path.with_suffix(".tfw").is_file()
            return (page.imagewidth, page.imagelength), has_grid or has_world_file
    return (0, 0), False


def has_more_pages(file: IO[bytes]) -> bool:
    """Whether an open TIFF file holds other pictures than its first."""
    import tifffile

    file.seek(0)
    return _has_more_pages(tifffile.TiffFile(file))


def _has_more_pages(tiff: "TiffFile") -> bool:
    """Overviews and masks belong to the first picture."""
    later: Any = islice(tiff.pages, 1, 40)
    return any(not (page.is_reduced or page.is_mask) for page in later)


def _shape_saved_by_rows(tiff: "TiffFile") -> tuple[int, ...] | None:
    """By default, `tifffile.imwrite` stores [height, width, 5] as a page for each row."""
    shape = tuple((tiff.shaped_metadata or [{}])[0].get("shape", ()))
    by_rows = len(shape) == 3 and shape[1:] == tiff.pages.first.shape
    return shape if by_rows and shape[2] <= _MOST_COLUMN_BANDS < min(shape[:2]) else None
