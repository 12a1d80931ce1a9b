"""The one image reader. An image is a uint8 RGB array, [height, width, 3]."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tensorbox.console import warn_once
from tensorbox.errors import TensorBoxError
from tensorbox.media.images.contrast import DEFAULT_CONTRAST, Contrast, to_8_bits
from tensorbox.media.images.tiff import Bands, bands_in, has_more_pages
from tensorbox.system.folders import report_passed_over, walk_files

Size = tuple[int, int]  # width, height

PADDING = 117  # fills borders: near every backbone's mean pixel, and so its own zero padding
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".ppm", ".pgm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif"}
)
MAX_PIXELS = 170_000_000  # just under the size at which Pillow itself refuses

_STRIP_PIXELS = 2**20
# Decoders that run in this process; Pillow hands some other formats to outside programs.
_DECODERS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
# EXIF orientation -> whether to swap the axes, then to reverse the rows and the columns
_TURNS = {
    1: (False, False, False),
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


class EncodedImage(io.BytesIO):
    """The content of an image file, in memory. Messages call it `name`."""

    def __init__(self, content: bytes | bytearray | memoryview, name: str) -> None:
        super().__init__(content)
        self.name = name

    def __str__(self) -> str:
        return self.name


def images_in(folder: Path, max_depth: int = 64) -> list[Path]:
    """The files below a folder that have an image's extension."""
    return [path for path in walk_files(folder, max_depth) if path.suffix.lower() in IMAGE_SUFFIXES]


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and all below it, sorted. Says how many other files there are."""
    files = sorted(walk_files(Path(folder)))
    others = [path for path in files if path.suffix.lower() not in IMAGE_SUFFIXES]
    report_passed_over(folder, others, "an image")
    return [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]


def read_image(
    path: Path | EncodedImage,
    labelled_size: Size | None = None,
    contrast: Contrast = DEFAULT_CONTRAST,
) -> np.ndarray:
    """Decode a file to uint8 RGB [height, width, 3].

    It is turned upright by its EXIF tag, unless `labelled_size` is the unrotated size. `contrast`
    is the rule for pixels of more than 8 bits; give the model's own, `hypes.contrast`.
    """
    with _opened(path) as image:
        width, height = image.stored_size
        ignores_turn = width != height and tuple(labelled_size or ()) == (width, height)
        orientation = 1 if ignores_turn and _is_sideways(image.orientation) else image.orientation
        pixels = image.pixels(contrast)
        if image.has_more_pages:
            warn_once(
                "pages",
                f"{path} has several pages or frames. Only the first is read, here and in other "
                "such files. Save each as a file of its own.",
            )
    del image  # frees the decoder's copy before turning makes another
    return np.ascontiguousarray(_turned(pixels, orientation))


def read_size(path: Path, labelled_size: Size | None = None) -> Size:
    """The size of what `read_image` would return, from the header alone."""
    upright, stored = read_sizes(path)
    return stored if labelled_size is not None and tuple(labelled_size) == stored else upright


def read_sizes(path: Path) -> tuple[Size, Size]:
    """An image's size when it is upright, and as it is stored."""
    with _opened(path) as image:
        stored = image.stored_size
        return stored[::-1] if _is_sideways(image.orientation) else stored, stored


def to_rgb(image: Image.Image, contrast: Contrast = DEFAULT_CONTRAST) -> np.ndarray:
    """Any of Pillow's modes as 8-bit RGB. An alpha channel is cut off."""
    if image.mode.startswith(("I", "F")):
        return np.repeat(to_8_bits(np.asarray(image)[..., None], contrast), 3, axis=-1)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top, bottom in strips(image.size):
        strip = image.crop((0, top, image.width, bottom))
        pixels[top:bottom] = np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))
    return pixels


def strips(size: Size) -> list[tuple[int, int]]:
    """The first row and the end of each strip of an image.

    Passing an image between Pillow and NumPy makes copies, so a large one is passed in strips.
    """
    rows = max(1, _STRIP_PIXELS // max(1, size[0]))
    return [(top, min(top + rows, size[1])) for top in range(0, size[1], rows)]


class _Picture:
    """A file that Pillow decodes. It has the same members as a `Bands`."""

    def __init__(self, image: Image.Image, file: IO[bytes]) -> None:
        self._image, self._file = image, file
        self.orientation = _orientation(image)
        # Pillow turns a TIFF upright by itself, and libheif a HEIC, whose tag then says upright.
        self._turned_by = self.orientation if image.format == "TIFF" else 1
        self.stored_size = image.size[::-1] if _is_sideways(self._turned_by) else image.size

    def pixels(self, contrast: Contrast) -> np.ndarray:
        """The image as it is stored, in uint8 RGB [height, width, 3]."""
        if _is_deep_colour(self._image):
            return to_8_bits(_deep_colour(self._file), contrast)
        back = {6: 8, 8: 6}.get(self._turned_by, self._turned_by)
        return _turned(to_rgb(self._image, contrast), back)

    @property
    def has_more_pages(self) -> bool:
        try:  # the further pictures in a camera's file are previews and depth maps
            if self._image.format == "TIFF":
                return has_more_pages(self._file)
            is_photo = self._image.format in ("MPO", "HEIF")
            return not is_photo and getattr(self._image, "is_animated", False)
        except Exception:  # damage after the first page does not spoil it
            return False


@cache
def _decoders() -> list[str]:
    from pillow_heif import register_heif_opener

    Image.init()
    register_heif_opener()
    return [name for name in _DECODERS if name in Image.OPEN]


@contextmanager
def _opened(path: Path | EncodedImage) -> Iterator[_Picture | Bands]:
    try:
        if not isinstance(path, EncodedImage) and Path(path).exists() and not Path(path).is_file():
            raise OSError("not a file")  # opening a pipe would wait for ever
        with nullcontext(path) if isinstance(path, EncodedImage) else Path(path).open("rb") as file:
            file.seek(0)
            bands = bands_in(file, str(path))
            image = bands or _Picture(Image.open(file, formats=_decoders()), file)
            if image.stored_size[0] * image.stored_size[1] > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
        return
    except FileNotFoundError:
        raise TensorBoxError(f"{path}: the image is missing. Check its path.") from None
    except Image.DecompressionBombError:
        cause = (
            f"it has more than {MAX_PIXELS:,} pixels. Cut it up. As a TIFF, it can be labelled in "
            "QGIS or QuPath, and given whole to `train` and `predict`."
        )
    except UnidentifiedImageError:
        cause = "it is empty, damaged or not an image. Save it again as JPEG or PNG, or remove it."
    except Exception as error:  # on damaged data, decoders raise errors of nearly every type
        cause = f"{getattr(error, 'strerror', None) or error}. Replace the file or remove it."
    raise TensorBoxError(f"{path}: cannot read the image: {cause}")


def _orientation(image: Image.Image) -> int:
    try:  # the base method reads the header alone, where PNG's own would decode every pixel
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except Exception:  # damaged metadata does not spoil the pixels
        return 1
    return int(tag) if tag in _TURNS else 1


def _is_sideways(orientation: int) -> bool:
    return _TURNS.get(orientation, _TURNS[1])[0]


def _turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, reverse_rows, reverse_columns = _TURNS.get(orientation, _TURNS[1])
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return pixels[:: -1 if reverse_rows else 1, :: -1 if reverse_columns else 1]


def _is_deep_colour(image: Image.Image) -> bool:
    """Whether it is a PNG in 16-bit colour, of which Pillow would keep only the high bytes."""
    if image.format != "PNG" or image.mode not in ("RGB", "RGBA"):
        return False
    return any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))


def _deep_colour(file: IO[bytes]) -> np.ndarray:
    import cv2

    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if pixels is None:
        raise OSError("it is truncated or damaged")
    return pixels[..., ::-1]
