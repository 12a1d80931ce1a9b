"""From FFmpeg's containers to pictures, and from those to the pixels that a player would show."""

from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorbox.media.images import Size
from tensorbox.media.images.contrast import Contrast, to_8_bits

if TYPE_CHECKING:
    import av

# Guessed timestamps would put an AVI's B-frames out of order, and a step back between joined
# transport streams would be taken for an overflow of their 26-hour clock.
_READING = {"fflags": "-genpts", "correct_ts_overflow": "0"}


def open_container(
    file: str, options: dict[str, str], **more: Any
) -> "av.container.InputContainer":
    """`av.open` for reading, alike in every version of PyAV."""
    import av

    if av.__version__.startswith("18."):  # which refuses tags that are not UTF-8
        more["metadata_errors"] = "replace"
    container: av.container.InputContainer = av.open(file, "r", options=_READING | options, **more)
    return container


def video_stream(container: "av.container.InputContainer") -> "av.VideoStream | None":
    """The container's main picture, if it has one that can be decoded."""
    stream = container.streams.best("video")
    if not stream or not stream.codec_context or container.format.name == "tty":  # plain text
        return None
    return next(each for each in container.streams.video if each is stream)


def upright_shape(picture: "av.VideoFrame", stream: "av.VideoStream") -> tuple[Size, Fraction]:
    """The size of a picture once it is upright, and its pixels' width over their height."""
    ratio = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or Fraction(1)
    aspect = Fraction(ratio.numerator, ratio.denominator)
    if _orientation(picture)[0]:
        return (picture.height, picture.width), 1 / aspect
    return (picture.width, picture.height), aspect


class Developer:
    """Turns decoded pictures into upright uint8 RGB [height, width, 3] of one `size`.

    HDR is converted to ordinary colours. A sensor's raw values, such as a thermal camera's, are
    scaled as those of a still image are.
    """

    def __init__(self, size: Size, contrast: Contrast) -> None:
        from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

        self._size, self._contrast = size, contrast
        self._reformat = VideoReformatter().reformat  # its table for HDR takes seconds to make
        self._hdr = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
        self._sdr: dict[str, Any] = {
            "dst_color_trc": ColorTrc.BT709,
            "dst_color_primaries": ColorPrimaries.BT709,
        }

    def __call__(self, picture: "av.VideoFrame") -> np.ndarray:
        is_sideways, across, down = _orientation(picture)
        width, height = self._size[::-1] if is_sideways else self._size
        bits, is_grey = picture.format.components[0].bits, len(picture.format.components) < 3

        def converted(layout: str, **colours: Any) -> np.ndarray:
            return self._reformat(picture, width, height, layout, threads=1, **colours).to_ndarray()

        if picture.color_trc in self._hdr:
            pixels = converted("rgb24", **self._sdr)
        elif is_grey and bits > 8:
            grey = converted("grayf32le" if bits > 16 else "gray16le")
            pixels = to_8_bits(grey[..., None], self._contrast).repeat(3, axis=2)
        elif bits > 12:  # colour of 10 or 12 bits is ordinary video, already exposed for a screen
            pixels = to_8_bits(converted("rgb48le"), self._contrast)
        else:
            pixels = converted("rgb24")
        pixels = pixels.swapaxes(0, 1) if is_sideways else pixels
        return np.ascontiguousarray(pixels[::down, ::across])


def _orientation(picture: "av.VideoFrame") -> tuple[bool, int, int]:
    """Whether to swap a picture's axes, and then the steps (1 or -1) across it and down it."""
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # to a x + c y, b x + d y
    is_sideways = abs(b) > abs(a)
    across, down = (c, b) if is_sideways else (a, d)
    return is_sideways, -1 if across < 0 else 1, -1 if down < 0 else 1
