"""Mapping pixels of more than 8 bits, such as a microscope's or a satellite's, to 0..255."""

from typing import Literal

import numpy as np

# A model is stored with the rule that it was trained by. "smooth" leaves out hot pixels and no-data
# values, and a small change of the values makes a small change of the picture. "robust" does the
# same in abrupt steps, and "minmax" takes an image's range from all its pixels.
Contrast = Literal["smooth", "robust", "minmax"]
DEFAULT_CONTRAST: Contrast = "smooth"

_FULL_SCALE = 65535
_LEAST_SPAN = 64  # of whole numbers, so that the noise of a flat image is not stretched to full
_WINDOW = 5  # of the median filter, which removes specks of up to 12 pixels and thin lines
_USUAL_FILLERS = (0, 9999, 32767, _FULL_SCALE)


def to_8_bits(
    pixels: np.ndarray,
    contrast: Contrast,
    no_data: float | None = None,
    limits: tuple[float, float] | None = None,
) -> np.ndarray:
    """Return `pixels` [height, width, channels] as uint8, with one scale for all channels.

    `limits` become 0 and 255; by default they are `limits_of` these pixels. Pixels that are not
    finite, or equal `no_data`, become black.
    """
    low, high = limits or limits_of(pixels, contrast, no_data)
    values, valid = _values(pixels, contrast, no_data)
    values[~valid] = low
    values.clip(low, high, out=values)
    values -= low
    values *= 255 / (high - low)
    return np.rint(values, out=values).clip(0, 255).astype(np.uint8)


def limits_of(
    pixels: np.ndarray, contrast: Contrast, no_data: float | None = None
) -> tuple[float, float]:
    """The values that become 0 and 255: an image's own extremes, or all that 16 bits can hold."""
    values, valid = _values(pixels, contrast, no_data)
    if not valid.any():
        return 0.0, _FULL_SCALE
    low, high = _range(values, valid) if contrast == "minmax" else _robust(values, valid, contrast)
    is_whole = pixels.dtype.kind in "iu"
    is_16_bit = is_whole and low >= 0 and high <= _FULL_SCALE
    if contrast != "smooth":
        is_full = low == high or (is_16_bit and high - low >= _FULL_SCALE / 4)
        return (0.0, _FULL_SCALE) if is_full else (low, high)
    if is_16_bit and pixels.dtype != np.int16:
        # From a span of a quarter of the range to a half, the limits move out to the range's ends.
        share = min(max(4 * (high - low) / _FULL_SCALE - 1, 0), 1)
        low, high = low * (1 - share), high + share * (_FULL_SCALE - high)
    if low == high and not is_whole:
        return low, low + max(abs(low), 1)
    return low, max(high, low + _LEAST_SPAN * is_whole)


def _values(
    pixels: np.ndarray, contrast: Contrast, no_data: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels as floats, and which of them hold data."""
    with np.errstate(over="ignore"):  # a float64 filler may be infinite in float32
        values = pixels.astype(np.float32)
        valid = np.isfinite(values)
        if contrast != "minmax" and no_data is not None:
            valid &= values != np.float32(no_data)
    return values, valid


def _range(values: np.ndarray, chosen: np.ndarray) -> tuple[float, float]:
    low, high = values.min(where=chosen, initial=np.inf), values.max(where=chosen, initial=-np.inf)
    return float(low), float(high)


def _robust(values: np.ndarray, valid: np.ndarray, contrast: Contrast) -> tuple[float, float]:
    """The lowest and highest value, without fillers and without specks far outside the rest.

    Specks are found by their size and not by a percentile, which would also cut off the few bright
    cells on a dark slide.
    """
    import cv2

    if min(values.shape[:2]) <= _WINDOW:
        return _range(values, valid)
    inner = (slice(_WINDOW // 2, -(_WINDOW // 2)),) * 2  # the filter repeats the outermost pixels
    typical = values.mean(where=valid, dtype=np.float64).astype(np.float32)
    channels = np.moveaxis(np.where(valid, values, typical), -1, 0)
    smooth = np.dstack([cv2.medianBlur(np.ascontiguousarray(c), _WINDOW) for c in channels])
    low, high = _range(smooth[inner], _without_fillers(smooth[inner], valid[inner], contrast))
    if not low < high:
        return _range(values, valid)
    span = np.float64(high - low)
    least, most = _range(values, valid & (values >= low - span) & (values <= high + span))
    if contrast == "smooth":  # further out, a speck's pull fades to nothing over another span
        least = min(least, 2 * (low - span) - _range(values, valid & (values < low - span))[1])
        most = max(most, 2 * (high + span) - _range(values, valid & (values > high + span))[0])
    return float(least), float(most)


def _without_fillers(values: np.ndarray, valid: np.ndarray, contrast: Contrast) -> np.ndarray:
    """`valid`, less undeclared no-data values: the usual ones, if far from all other values."""
    extremes = _range(values, valid)
    suspects = [v for v in extremes if v in _USUAL_FILLERS or v <= -999 or v >= 1e20]
    if contrast == "smooth":  # it may as well be saturation, which need not reach the image's edge
        edge = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
        suspects = [v for v in suspects if v != _FULL_SCALE or (edge == v).mean() > 0.1]
    low, high = _range(values, valid & ~np.isin(values, suspects))
    for value in suspects:
        if max(low - value, value - high) > 2 * (high - low) > 0:
            valid = valid & (values != value)
    return valid
