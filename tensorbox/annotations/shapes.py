"""The upright box that encloses a polygon, a rotated rectangle or an ellipse."""

import math
from collections.abc import Sequence
from typing import Any

from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.values import Corners, number

_DIGITS = 6  # so that a quarter turn gives 26 and not 25.999999999999996


def enclosing(xs: Sequence[Any], ys: Sequence[Any]) -> Corners:
    """The bounds of some points, whose coordinates may still be text."""
    if not xs or len(xs) != len(ys):
        raise BadValue("its points need an x and a y each. Complete them, or remove the shape.")
    x, y = [number(value, "an x") for value in xs], [number(value, "a y") for value in ys]
    return min(x), min(y), max(x), max(y)


def around(x: float, y: float, width: float, height: float) -> Corners:
    """The box of this centre and size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def from_corner(x: float, y: float, width: float, height: float) -> Corners:
    """The box of this top left corner and size."""
    return x, y, x + width, y + height


def rotated(box: Corners, degrees: float, pivot: tuple[float, float] | None = None) -> Corners:
    """The bounds of `box` once it is turned clockwise about `pivot`, by default its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    x0, y0 = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - x0, y - y0) for x in (x1, x2) for y in (y1, y2)]
    return enclosing(
        [round(x0 + x * cos - y * sin, _DIGITS) for x, y in offsets],
        [round(y0 + x * sin + y * cos, _DIGITS) for x, y in offsets],
    )


def ellipse(x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0) -> Corners:
    """The bounds of an ellipse that is turned about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width = 2 * round(math.hypot(x_radius * cos, y_radius * sin), _DIGITS)
    height = 2 * round(math.hypot(x_radius * sin, y_radius * cos), _DIGITS)
    return around(x, y, width, height)


def in_pixels(fractions: Corners, size: tuple[float, float], digits: int = _DIGITS) -> Corners:
    """A box that is given in fractions of an image of `size`."""
    x1, y1, x2, y2 = (round(v * side, digits) for v, side in zip(fractions, size * 2, strict=True))
    return x1, y1, x2, y2
