"""Finding the boxes of a whole raster, with only a few of its windows in memory at a time."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox.boxes import areas, centres
from tensorbox.console import count, say
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detections import Detections, MinConf
from tensorbox.inference.detector import Detector, description_of
from tensorbox.inference.maps.preview import Preview
from tensorbox.inference.progress import progress
from tensorbox.media.rasters import Raster, Window, geo, open_raster

_OVERLAP = 0.25  # of a window; an object no larger than this is whole in one of them
_SLACK = 0.25  # of the overlap: two windows may each see an object's centre on the other's side
_SAME_OBJECT = 0.5  # the share of the smaller of two windows' boxes that lies in the other


class _Piece(NamedTuple):
    window: Window
    core: np.ndarray  # [4] the part whose objects it reports, which reaches a little into the next


def detect_in_raster(
    detector: Detector,
    path: Path,
    min_conf: MinConf | None,
    report: Callable[[TensorBoxError], None],
    show_progress: bool = True,
) -> tuple[Detections, Preview]:
    """The boxes in the raster's own pixels. A damaged window is given to `report`, and skipped."""
    model = description_of(detector)
    with open_raster(path, model.preprocessing.contrast) as raster:
        zoom, preview = raster.zoom_to(model.ground_resolution), Preview(raster.size)
        if zoom != 1:
            say(
                f"{path.name} has pixels of {raster.resolution:g} m, and is resampled to the "
                f"{model.ground_resolution:g} m of training."
            )
        pieces = _pieces(raster, np.divide(model.preprocessing.tile, zoom))
        waiting: deque[tuple[int, np.ndarray]] = deque()
        damaged: list[TensorBoxError] = []

        def images() -> Iterator[np.ndarray]:
            for index, (window, _) in enumerate(pieces):
                sides = np.subtract(window[2:], window[:2])
                width, height = np.maximum(sides * zoom, 1).round().astype(int).tolist()
                try:
                    pixels = raster.read(window, (width, height))
                except TensorBoxError as error:
                    damaged.append(error)
                    continue
                if pixels is not None:
                    preview.add(window, pixels)
                    waiting.append((index, np.tile(sides / (width, height), 2)))
                    yield pixels

        rows = [np.zeros((0, 7))]  # corners, score, label, piece
        bar = progress(path.name, len(pieces), lambda: count(len(rows) - 1, "window"))
        with (
            closing(detector.stream(images(), min_conf=min_conf)) as results,
            bar if show_progress else nullcontext(lambda _: None) as advance,
        ):
            for found in results:
                index, scale = waiting.popleft()
                window, core = pieces[index]
                boxes = found.boxes * scale + window[:2] * 2
                is_own = ((centres(boxes) >= core[:2]) & (centres(boxes) < core[2:])).all(axis=1)
                columns = boxes, found.scores, found.labels, np.full(len(boxes), index)
                rows.append(np.column_stack(columns)[is_own])
                advance(index + 1)
    if damaged:
        lost = f"The objects in {count(len(damaged), 'such part')} are not counted."
        report(TensorBoxError(f"{damaged[0]} {lost}"))
    table = _without_repeats(np.concatenate(rows))
    boxes, scores = table[:, :4].astype(np.float32), table[:, 4].astype(np.float32)
    return Detections(boxes, scores, table[:, 5].astype(np.int32), detector.classes), preview


def _pieces(raster: Raster, tile: np.ndarray) -> list[_Piece]:
    """Windows of one size, spread evenly and listed row by row."""
    spans = []
    for length, side in zip(raster.size, np.clip(tile, 1, raster.size).astype(int), strict=True):
        number = math.ceil((length - side) / (side * (1 - _OVERLAP))) + 1
        starts = np.linspace(0, length - side, number).round().astype(int).tolist()
        seams = [-math.inf, *((a + b + side) / 2 for a, b in pairwise(starts)), math.inf]
        slack = side * _OVERLAP * _SLACK / 2
        cores = [(first - slack, last + slack) for first, last in pairwise(seams)]
        spans.append([(at, at + int(side), *core) for at, core in zip(starts, cores, strict=True)])
    return [
        _Piece((x1, y1, x2, y2), np.array([left, top, right, bottom]))
        for (y1, y2, top, bottom), (x1, x2, left, right) in product(spans[1], spans[0])
    ]


def _without_repeats(table: np.ndarray) -> np.ndarray:
    """Best first, with each object that two windows saw once.

    A box stands for at most one of each other window, so objects that overlap all survive.
    """
    shapely = geo("shapely")
    table = table[np.argsort(-table[:, 4], kind="stable")]
    boxes, labels, pieces = table[:, :4], table[:, 5], table[:, 6]
    shapes = shapely.box(*boxes.T)
    first, second = shapely.STRtree(shapes).query(shapes)
    rivals = (
        (first < second) & (pieces[first] != pieces[second]) & (labels[first] == labels[second])
    )
    first, second = first[rivals], second[rivals]
    a, b = boxes[first], boxes[second]
    shared = areas(np.hstack([np.maximum(a, b)[:, :2], np.minimum(a, b)[:, 2:]]))
    is_same = shared > _SAME_OBJECT * np.minimum(areas(a), areas(b))
    closest_first = np.argsort(-(shared / np.maximum(areas(a) + areas(b) - shared, 1e-9))[is_same])
    keep = np.ones(len(table), bool)
    paired: set[tuple[int, float]] = set()
    for better, worse in np.column_stack([first, second])[is_same][closest_first].tolist():
        claims = {(better, pieces[worse]), (worse, pieces[better])}
        if paired.isdisjoint(claims):
            paired |= claims
            keep[worse] = False
    return table[keep]
