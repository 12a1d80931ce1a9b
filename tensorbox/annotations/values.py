"""Numbers, flags and names as people and spreadsheets write them."""

import math
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.problems import BadValue
from tensorbox.media.images import Size

Corners = tuple[float, float, float, float]

_PLAIN = re.compile(r"-?\d*+\.?\d*+")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")  # 1,234 or 1.234.567
_DECIMAL = re.compile(r"[-+]?[\d.,]*([.,])\d+([eE][-+]?\d+)?")
_YES = frozenset({"1", "1.0", "1,0", "true", "t", "yes", "y", "x"})
_NO = frozenset({"0", "0.0", "0,0", "-1", "false", "f", "no", "n", "", "none", "unspecified"})


def number(value: Any, what: str, decimal_mark: str = "") -> float:
    """A finite number, however it was saved. Raises BadValue, which calls it `what`.

    `decimal_mark` is "." or "," where the file shows which it uses, and "?" where either fits.
    """
    if type(value) is float and math.isfinite(value):  # as nearly all of a long JSON file's are
        return value
    if value is None or (isinstance(value, str) and not value.strip()):
        raise BadValue(f"{what} is missing. Add it, or remove the box.")
    try:
        result = _parse(value, what, decimal_mark) if isinstance(value, str) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if isinstance(value, bool) or not math.isfinite(result):
        raise BadValue(f"{what} is {reprlib.repr(value)}. It must be a finite number.")
    return result


def _parse(value: str, what: str, decimal_mark: str) -> float:
    if decimal_mark in ("", ".") and _PLAIN.fullmatch(value):
        return float(value)
    text = unicodedata.normalize("NFKC", value).strip().replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))", "", text).removeprefix("'")
    if grouped := _GROUPED.fullmatch(text):
        mark = grouped[1]
        if grouped[2] or decimal_mark == {".": ",", ",": "."}[mark]:
            return float(text.replace(mark, ""))
        if decimal_mark == "?" or (mark, decimal_mark) == (",", ""):
            raise BadValue(
                f"{what} is '{text}', which may be {text.replace(mark, '')} or a decimal "
                "fraction. Save the numbers with a decimal point and no thousands separator."
            )
    if decimal := _DECIMAL.fullmatch(text):
        text = text.replace("." if decimal[1] == "," else ",", "").replace(",", ".")
    return float(text)


def decimal_mark_of(cells: Iterable[str], otherwise: str = "") -> str:
    """The decimal mark of the first cell that can be read in only one way."""
    for cell in cells:
        if (decimal := _DECIMAL.fullmatch(cell)) and not _GROUPED.fullmatch(cell):
            return decimal[1]
    return otherwise


def loose_number(text: str) -> float:
    """A cell's value with either decimal mark, or NaN. For telling formats apart, not for boxes."""
    try:
        return number(text, "", "," if "," in text else ".")
    except BadValue:
        return math.nan


def is_number(text: str) -> bool:
    return not math.isnan(loose_number(text))


def whole_number(value: Any, what: str, decimal_mark: str = "") -> int:
    """A `number` without a fraction. `what` names the value in messages."""
    result = number(value, what, decimal_mark)
    if not result.is_integer():
        raise BadValue(f"{what} is {result:g}. It must be a whole number.")
    return int(result)


def corners(values: Sequence[Any], names: Sequence[str], decimal_mark: str = "") -> Corners:
    """Four values as `x1, y1, x2, y2`. Messages call them by `names`."""
    x1, y1, x2, y2 = map(number, values, names, [decimal_mark] * 4)
    return x1, y1, x2, y2


def corners_of_xywh(box: Any, what: str, decimal_mark: str = "") -> Corners:
    """`[x, y, width, height]` as `x1, y1, x2, y2`."""
    if type(box) is not list or len(box) != 4:
        raise BadValue(f"{what} is {reprlib.repr(box)}. It must be [x, y, width, height].")
    x, y, width, height = box
    try:  # a million boxes pass through here, and nearly all are plain numbers already
        is_plain = abs(x) + abs(y) + abs(width) + abs(height) < 1e9
    except (TypeError, OverflowError):
        is_plain = False
    if not is_plain:
        x, y, width, height = (number(value, what, decimal_mark) for value in box)
    return x, y, x + width, y + height


class Record(dict[str, Any]):
    """An object of JSON, the attributes of an XML element, or a row of a table.

    Its methods check a value as they take it. They are given its key as messages spell it.
    """

    decimal_mark = ""

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key.lower())
        is_absent = default is not None and value in (None, "")
        return number(default if is_absent else value, key, self.decimal_mark)

    def numbers(self, *keys: str) -> list[float]:
        return [self.number(key) for key in keys]

    def point(self, x: str, y: str) -> tuple[float, float]:
        return self.number(x), self.number(y)

    def corners(self, *keys: str) -> Corners:
        return corners([*map(self.get, keys)], keys, self.decimal_mark)

    def score(self) -> float:
        return self.number("score", NO_SCORE) if "score" in self else NO_SCORE

    def size(self, width: str = "width", height: str = "height") -> Size | None:
        return stated_size(self.get(width), self.get(height), self.decimal_mark)

    def text(self, key: str) -> str:
        return text_of(self.get(key.lower()), key)

    def flag(self, key: str) -> bool:
        return flag(self.get(key.lower()), key)

    def listed(self, key: str) -> list[Any]:
        return as_list(self.get(key.lower()), key)

    def objects(self, key: str) -> list["Record"]:
        return [as_object(each, f"each of {key}") for each in self.listed(key)]

    def inner(self, key: str) -> "Record":
        """The object under a key; an empty one if it is absent."""
        return as_object(self.get(key.lower()) or {}, key)


def as_object(value: Any, what: str) -> Record:
    if not isinstance(value, dict):
        raise BadValue(f"{what} is {reprlib.repr(value)}. It must be an object in braces.")
    return Record(value)


def as_list(value: Any, what: str) -> list[Any]:
    """`value` if it is a list; an empty one if it is absent."""
    if not isinstance(value, list | None):
        raise BadValue(f"{what} is {reprlib.repr(value)}. It must be a list.")
    return value or []


def as_points(value: Any) -> tuple[list[float], list[float]]:
    """The xs and the ys of `[[x, y], ...]`."""
    points = as_list(value, "points")
    if not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise BadValue(f"points is {reprlib.repr(value)}. It must be [[x, y], ...].")
    return [number(x, "an x") for x, _ in points], [number(y, "a y") for _, y in points]


def stated_size(width: Any, height: Any, decimal_mark: str = "") -> Size | None:
    """An image's size, or None: tools write 0 or nothing where they do not know it."""
    try:
        size = round(number(width, "", decimal_mark)), round(number(height, "", decimal_mark))
    except BadValue:
        return None
    return size if min(size) > 0 else None


def flag(value: Any, what: str) -> bool:
    """A yes or a no, in any usual spelling. An absent value is no."""
    if not value:
        return False
    word = str(value).strip().lower()
    if word not in _YES | _NO:
        raise BadValue(f"{what} is {reprlib.repr(value)}. It must be 0 or 1.")
    return word in _YES


def text_of(value: Any, what: str) -> str:
    """A name or an id, whether it was saved as text or as a number; empty where it is absent."""
    if isinstance(value, str):
        text = value.rstrip("\0").strip()  # fixed-width exports pad with NULs
        if not text.isprintable() and re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
            raise BadValue(f"{what} is {reprlib.repr(value)}. It must be plain text.")
        return text
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    if value is not None:
        raise BadValue(f"{what} is {reprlib.repr(value)}. It must be text.")
    return ""


def plain(value: float) -> int | float:
    """A number to write: every digit that it has, and no '.0'."""
    return int(value) if value.is_integer() else value
