"""Finding boxes in a large image by cutting it into overlapping tiles at the scale of training.

An object smaller than the overlap is whole in some tile. A larger one may be cut in all of them, so
its pieces are joined. One about as large as a tile may not be recognised from pieces, so tiles of
twice the size follow, and twice that, until one holds the whole image. In the small tiles, the
network takes the parts of such an object for objects of the usual size, so its box replaces theirs.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.inference.batching import find_in_each
from tensorbox.inference.engines import Engine
from tensorbox.inference.pipeline import padded
from tensorbox.inference.stitching import (
    Found,
    merge,
    near_pairs,
    paired_intersections,
    paired_ious,
)
from tensorbox.media.images import Size

_OVERLAP = 0.25  # the least share of a tile that its neighbour sees too
_AT_EDGE = 0.02  # a side this near a seam, as a share of the tile, may have been cut by it
_SAME_OBJECT = 0.5  # IoU of two passes' boxes, within the region that both saw
# A large box replaces smaller ones that lie mostly in it, if they fill much of it and are not much
# surer than it is. Small objects in front of a large one, or behind it, fill less.
_PART_INSIDE, _PARTS_FILL, _WHOLE_SCORE = 0.6, 0.5, 0.7
_OUTWARDS = np.array([-1, -1, 1, 1])  # the way in which each side of a box moves as it grows


class _Tile(NamedTuple):
    level: int  # the tiles of each level are twice as large as those of the one before
    size: np.ndarray  # width and height, of which the image may fill only a part
    window: np.ndarray  # x1, y1, x2, y2 in the image
    private: np.ndarray  # the part of the window that no neighbour sees


def tiled(engine: Engine, image: np.ndarray, tile_size: Size | None = None) -> tuple[Found, float]:
    """The boxes of the whole image, and the best score that the limit dropped in any tile."""
    model = engine.description
    how, rule = model.preprocessing, model.stitch
    thresholds = model.by_label
    size, tile = np.array(image.shape[1::-1]), np.array(tile_size or how.tile)
    if (size <= tile).all():
        return engine(image)

    def pixels_of(each: _Tile) -> np.ndarray:
        x1, y1, x2, y2 = each.window
        pixels = image[y1:y2, x1:x2]
        # A network that stretches its input would distort a tile that the image does not fill.
        return padded(pixels, tuple(each.size)) if how.stretch_to else pixels

    levels = math.ceil(math.log2((size / tile).max())) + 1
    tiles = [each for level in range(levels) for each in _tiles(size, tile * 2**level, level)]
    pieces, cuts, best_dropped = [], [], 0.0
    for each, (found, dropped, _) in zip(
        tiles, find_in_each(engine, tiles, pixels_of), strict=True
    ):
        piece, cut = _contribution(each, found, size, thresholds)
        pieces.append(piece)
        cuts.append(cut)
        best_dropped = max(best_dropped, 0 if each.level else dropped)

    found = Found(*map(np.concatenate, zip(*pieces, strict=True)))
    sources = np.repeat(np.arange(len(pieces)), [len(piece.scores) for piece in pieces])
    found = _completed(
        found, sources, np.array([each.window for each in tiles]), np.concatenate(cuts)
    )
    if rule.clip:
        found = found._replace(boxes=geometry.clipped(found.boxes, *size))
    # Each tile has lowered its own scores already.
    found = merge(found, sources, rule.model_copy(update={"votes": 1, "overlap": 1}))
    return _without_parts(found, tile, thresholds), best_dropped


def _contribution(
    tile: _Tile, found: Found, size: np.ndarray, thresholds: np.ndarray
) -> tuple[Found, np.ndarray]:
    """A tile's useful boxes in the image's pixels, and which of their sides [n, 4] a seam cuts."""
    boxes = found.boxes + np.tile(tile.window[:2], 2)
    margin = _AT_EDGE * np.tile(tile.size, 2)
    seam = tile.window != [0, 0, *size]
    cut = seam & ((tile.window - boxes) * _OUTWARDS < margin)
    # A neighbour has a better view of a cut box that lies within their overlap.
    within = (boxes[:, [2, 3, 0, 1]] - tile.private) * _OUTWARDS > margin
    keep = ~(cut & within).any(axis=1) & (boxes[:, :2] < tile.window[2:]).all(axis=1)
    if tile.level:  # what fits in smaller tiles looks too small here, unless the network is sure
        is_sure = found.scores >= thresholds[found.labels]
        smaller = tile.size / np.where(is_sure, 2**tile.level, 2)[:, None]
        keep &= _is_too_large(boxes, smaller)
    return found._replace(boxes=boxes).take(keep), cut[keep]


def _is_too_large(boxes: np.ndarray, tile: np.ndarray) -> np.ndarray:
    """Whether each box is nearly as wide or as tall as a tile of the size `tile`, or more."""
    return (geometry.sizes(boxes) > (1 - _OVERLAP) * tile).any(axis=1)


def _without_parts(found: Found, tile: np.ndarray, thresholds: np.ndarray) -> Found:
    """Drop the boxes that are parts of an object too large for a tile of the size `tile`."""
    boxes, scores, labels = found
    areas, keep = geometry.areas(boxes), np.ones(len(boxes), bool)
    is_sure = scores >= thresholds[labels]
    wholes = np.flatnonzero(_is_too_large(boxes, tile) & is_sure)
    for whole in wholes[np.argsort(-areas[wholes], kind="stable")]:
        shared = geometry.intersections(boxes[whole, None], boxes)[0]
        parts = keep & (labels == labels[whole]) & (areas < _PART_INSIDE * areas[whole])
        parts &= shared > _PART_INSIDE * areas
        fill = shared[parts & is_sure].sum() / areas[whole]
        if (
            keep[whole]
            and fill > _PARTS_FILL
            and scores[whole] > _WHOLE_SCORE * scores[parts].max()
        ):
            keep &= ~parts
    return found.take(keep)


def _tiles(size: np.ndarray, tile: np.ndarray, level: int) -> Iterator[_Tile]:
    """Tiles of the size `tile`, spread evenly over an image of `size`, row by row."""
    spans = []
    for length, side in zip(size, np.minimum(tile, size), strict=True):
        count = math.ceil((length - side) / (side * (1 - _OVERLAP))) + 1
        starts = np.linspace(0, length - side, count).round().astype(int)
        ends = starts + side
        spans.append(list(zip(starts, ends, [0, *ends[:-1]], [*starts[1:], length], strict=True)))
    for (y1, y2, top, bottom), (x1, x2, left, right) in product(spans[1], spans[0]):
        yield _Tile(level, tile, np.array([x1, y1, x2, y2]), np.array([left, top, right, bottom]))


def _completed(found: Found, sources: np.ndarray, windows: np.ndarray, cut: np.ndarray) -> Found:
    """Extend each side that a seam has cut to where other tiles saw the same object end."""
    first, second = near_pairs(found.boxes, found.labels, tau=0)
    piece, other = np.concatenate([first, second]), np.concatenate([second, first])
    useful = cut[piece].any(axis=1) & (sources[piece] != sources[other])
    piece, other = piece[useful], other[useful]

    both = paired_intersections(windows[sources[piece]], windows[sources[other]])
    overlap = paired_ious(
        paired_intersections(found.boxes[piece], both),
        paired_intersections(found.boxes[other], both),
    )
    credible = (overlap > _SAME_OBJECT) & (found.scores[other] > found.scores[piece] / 10)
    best_first = np.flatnonzero(credible)[np.argsort(-(overlap * found.scores[other])[credible])]
    _, chosen = np.unique((piece * len(windows) + sources[other])[best_first], return_index=True)
    piece, other = piece[best_first[chosen]], other[best_first[chosen]]  # one from each other pass

    reach = found.boxes * _OUTWARDS
    while True:  # an end is handed on by one tile a turn
        before = reach.copy()
        np.maximum.at(reach, piece, np.where(cut[piece], reach[other], -np.inf))
        if (reach == before).all():
            return found._replace(boxes=reach * _OUTWARDS)
