"""Mapping pixels of more than 8 bits, such as a microscope's or a satellite's, to 0..255."""

from typing import Literal

import numpy as np

# "minmax" takes an image's range from all its pixels. "robust" leaves out hot pixels and no-data
# values, and gives the same picture where there are none.
Contrast = Literal["robust", "minmax"]

_FULL_SCALE = 65535
_WINDOW = 5  # of the median filter, which removes specks of up to 12 pixels and thin lines
_USUAL_FILLERS = (0, 9999, 32767, _FULL_SCALE)


def to_8_bits(pixels: np.ndarray, contrast: Contrast, no_data: float | None = None) -> np.ndarray:
    """Return `pixels` [height, width, channels] as uint8, with one scale for all channels.

    16-bit values that span a quarter of their range or more are divided by 257. All others are
    stretched to 0..255. Pixels that are not finite, or equal `no_data`, become black.
    """
    with np.errstate(over="ignore"):  # a float64 filler may be infinite in float32
        values = pixels.astype(np.float32)
        valid = np.isfinite(values)
        if contrast == "robust" and no_data is not None:
            valid &= values != np.float32(no_data)
    if not valid.any():
        return np.zeros(pixels.shape, np.uint8)
    low, high = _robust_range(values, valid) if contrast == "robust" else _range(values, valid)
    is_16_bit = pixels.dtype.kind in "iu" and low >= 0 and high <= _FULL_SCALE
    if low == high or (is_16_bit and high - low >= _FULL_SCALE / 4):
        low, high = 0.0, _FULL_SCALE
    values[~valid] = low
    values.clip(low, high, out=values)
    values -= low
    values *= 255 / (high - low)
    return np.rint(values, out=values).clip(0, 255).astype(np.uint8)


def _range(values: np.ndarray, chosen: np.ndarray) -> tuple[float, float]:
    low, high = values.min(where=chosen, initial=np.inf), values.max(where=chosen, initial=-np.inf)
    return float(low), float(high)


def _robust_range(values: np.ndarray, valid: np.ndarray) -> tuple[float, float]:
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
    low, high = _range(smooth[inner], _without_fillers(smooth[inner], valid[inner]))
    if not low < high:
        return _range(values, valid)
    span = np.float64(high - low)
    return _range(values, valid & (values >= low - span) & (values <= high + span))


def _without_fillers(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """`valid`, less undeclared no-data values: the usual ones, if far from all other values."""
    extremes = _range(values, valid)
    suspects = [v for v in extremes if v in _USUAL_FILLERS or v <= -999 or v >= 1e20]
    low, high = _range(values, valid & ~np.isin(values, suspects))
    for value in suspects:
        if max(low - value, value - high) > 2 * (high - low) > 0:
            valid = valid & (values != value)
    return valid
