"""What follows the class in a YOLO set's rows: a box, keypoints, a polygon, a score, a track id.

No file says so, and one row can often be read in several ways. So the columns are told from a
sample of the whole set, and the user is asked where two readings fit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import around
from tensorbox.annotations.values import Corners

VARIANTS = ("pose", "polygons", "scores", "tracks")

_MOST = 0.8  # the share of rows that must fit a reading
_FEW_KEYPOINT_VALUES = 12  # more keypoints hardly ever happen to make a polygon
_Point = tuple[float, float]


class SampledRow(NamedTuple):
    file: int  # the same for the rows of one image
    values: list[float]  # after the class
    ends_whole: bool  # whether the last is written without a decimal mark


@dataclass(frozen=True)
class Columns:
    has_keypoints: bool = False  # they follow a box
    track_at: int | None = None  # 0 or -1, where every row has a track id there
    odd_is_track: bool = False  # a value left over after the pairs is an id, and not a score
    any_score: bool = False  # the user has said that it is a score, whatever its range

    def box_and_score(self, values: list[float]) -> tuple[Corners, float]:
        """The box of a row's values, in fractions of the image, and its score or NO_SCORE."""
        if self.track_at is not None and len(values) > 4:
            values = values[1:] if self.track_at == 0 else values[:-1]
        values = values[:4] if self.has_keypoints else list(values)
        odd = values.pop() if len(values) % 2 else NO_SCORE
        if len(values) == 4:
            box = around(*values)
            in_pixels = max(values) > 20 or (min(values[2:]) > 1.5 and max(values[:2]) > 1.5)
        else:
            box = min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2])
            in_pixels = max(values) > 1.5
        if in_pixels:
            raise BadValue(
                f"{max(values):g} looks like pixels, where YOLO has fractions of the image from 0 "
                "to 1. Divide the values by the image's width and height."
            )
        if not (self.odd_is_track or self.any_score or 0 <= odd <= 1 or odd == NO_SCORE):
            raise BadValue(
                f"the last value, {odd:g}, is neither a score from 0 to 1 nor a track id. If it "
                "is an angle, export the boxes with their four corners (YOLO OBB). Otherwise say "
                "which it is with --label_format yolo:scores or yolo:tracks."
            )
        return box, NO_SCORE if self.odd_is_track else odd


def columns_of(rows: Sequence[SampledRow], variant: str) -> Columns:
    """Tell a set's columns, unless `variant` names them. Raises BadValue if two readings fit."""
    if variant == "pose":
        return Columns(has_keypoints=True)
    long = [row.values for row in rows if len(row.values) > 5]
    if variant != "polygons" and long and _have_keypoints(long):
        return Columns(has_keypoints=True)
    if variant == "scores":
        return Columns(any_score=True)
    if all(len(row.values) == 5 and row.values[4] % 1 for row in rows) and _are_ids(rows, 0):
        return Columns(track_at=0)  # as JDE and FairMOT have it
    odd = [row for row in rows if len(row.values) % 2]
    if long and not odd and _are_ids(rows, -1) and max(row.values[-1] for row in rows) > 1:
        return Columns(track_at=-1)  # after a score, as Ultralytics' trackers save it
    are_whole = all(row.ends_whole for row in odd) or any(row.values[-1] > 1 for row in odd)
    are_tracks = are_whole and _are_ids(odd, -1) and not _may_be_degrees(odd)
    return Columns(odd_is_track=variant == "tracks" or are_tracks)


def _may_be_degrees(rows: Sequence[SampledRow]) -> bool:
    """Track ids lie close together or recur from frame to frame. Angles do neither."""
    values = {row.values[-1] for row in rows}
    is_scattered = max(values) - min(values) > 10 + 5 * len(values)
    return max(values) <= 360 and is_scattered and len(values) > 0.75 * len(rows)


def _are_ids(rows: Sequence[SampledRow], column: int) -> bool:
    """Whether a column has whole numbers that occur once in each image. -1 is no id."""
    ids = [(row.file, row.values[column]) for row in rows if row.values[column] != -1]
    return bool(rows) and len(set(ids)) == len(ids) and all(v >= 0 and not v % 1 for _, v in ids)


def _have_keypoints(rows: list[list[float]]) -> bool:
    """Rows of keypoints have one length, and their points lie in the box and spread over it."""
    if len(lengths := set(map(len, rows))) > 1:
        return False
    extra = lengths.pop() - 4

    def most(fits: Callable[[list[float]], bool]) -> bool:
        return sum(map(fits, rows)) >= _MOST * len(rows)

    if extra >= 3:
        flags = {value for row in rows for value in row[6::3]}
        if flags <= {0, 1, 2} and (2 in flags or most(lambda row: _surrounds(row, 3))):
            return True
        if extra >= 9 and most(lambda row: _surrounds(row, 3)) and not most(_is_outline):
            return True  # a model's, with a confidence for each point
    if any(row[-1] > 1.5 for row in rows):  # a track id, or pixels
        return extra > 2 and _have_keypoints([row[:-1] for row in rows])
    if most(_is_rotated_box):
        return False
    are_outlines, are_boxes = most(_is_outline), most(lambda row: _surrounds(row, 2))
    if are_outlines and extra > _FEW_KEYPOINT_VALUES:
        return False
    # Keypoints may also huddle in their box or stray from it, and then make no likely polygon.
    are_neither = (
        not are_boxes
        and extra >= 4
        and most(_starts_with_a_box)
        and 2 * sum(map(_is_outline, rows)) < len(rows)
    )
    if (are_outlines and are_boxes) or are_neither:
        raise BadValue(
            "its rows may be polygons, or boxes followed by keypoints. Say which with "
            "--label_format yolo:polygons or yolo:pose."
        )
    return are_boxes


def _points(values: list[float], step: int = 2) -> list[_Point]:
    return list(zip(values[0::step], values[1::step], strict=False))


def _starts_with_a_box(row: list[float]) -> bool:
    """Whether the first four values, as a centre and a size, make a box inside the image."""
    x, y, width, height = row[:4]
    reach = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2)
    return min(width, height) > 0 and reach <= 0.55


def _surrounds(row: list[float], step: int) -> bool:
    """Whether the row starts with a box that suits the keypoints after it."""
    if not _starts_with_a_box(row):
        return False
    x, y, width, height = row[:4]
    seen = [point for point in _points(row[4:], step) if max(point) > 0]  # 0 or -1 is unlabelled
    places = [((px - x) / width, (py - y) / height) for px, py in seen]
    spread = max((max(axis) - min(axis) for axis in zip(*places, strict=True)), default=0)
    is_inside = sum(max(map(abs, place)) <= 0.6 for place in places) >= 0.85 * len(places)
    return is_inside and (spread >= 0.2 or len(places) < 3)


def _is_rotated_box(row: list[float]) -> bool:
    """Whether it has four corners whose diagonals halve each other."""
    return len(row) in (8, 9) and all(
        abs(row[axis] + row[axis + 4] - row[axis + 2] - row[axis + 6]) < 0.01 for axis in (0, 1)
    )


def _is_outline(row: list[float]) -> bool:
    """Whether it makes a likely polygon: its second point lies near the others, no edges cross.

    In a row of keypoints, that point is the box's width and height, and may be anywhere.
    """
    points = _points(row)
    others = [points[0], *points[2:]]
    low, high = ([end(axis) for axis in zip(*others, strict=True)] for end in (min, max))
    if min(low) < -0.5 or math.dist(points[0], points[1]) > 2 * math.dist(low, high):
        return False
    edges = list(zip(points, [*points[1:], points[0]], strict=True))[:40]
    return not any(_straddles(a, b) and _straddles(b, a) for a, b in combinations(edges, 2))


def _straddles(edge: tuple[_Point, _Point], line: tuple[_Point, _Point]) -> bool:
    """Whether the ends of `edge` lie on opposite sides of `line`."""
    (x1, y1), (x2, y2) = line
    first, second = ((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in edge)
    return first * second < -1e-18
