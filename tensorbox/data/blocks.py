"""Cutting the labelled ground of rasters into blocks, which are then images like any other."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from tensorbox.annotations import ANY_CLASS, Annotation, Dataset, Problem
from tensorbox.boxes import areas, centres, clipped, sizes
from tensorbox.console import count, progress_bar, say
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Data
from tensorbox.media.images import Size
from tensorbox.media.rasters import Raster, Window, is_raster, open_raster
from tensorbox.system.files import replacing
from tensorbox.system.folders import cache_folder

_SIDES = 256, 1024  # of a block, unless the objects need more
_OBJECTS_ACROSS = 6  # at least, in a block
_ENOUGH_IMAGES, _LONGEST_UNCUT = 10, 2048  # so many small rasters need no cutting for a hold-out
_SAMPLED_RASTERS = 50


def in_blocks(
    dataset: Dataset, data: Data, earlier: Iterable[Path], problems: list[Problem]
) -> Dataset:
    """Replace each raster by its blocks, in the cache, at the ground resolution of `data`.

    By default that is the median of the rasters' own. The result records it. A run holds out
    blocks, so a raster keeps the grid of any `earlier` ones, however its labels have changed.
    """
    images = dataset.annotations
    own = _median_resolution(dataset)
    resolution = own and (data.ground_resolution or own)
    grids = dict(path.parent.name.rpartition("_")[::2] for path in earlier)
    blocks: list[Annotation] = []
    damage: list[Problem] = []
    for image in images:
        if not image.is_ground:
            blocks.append(image)
            continue
        with open_raster(image.path) as raster:
            zoom = raster.zoom_to(resolution)
            middles = centres(image.boxes[~image.ignore])
            astray = ((middles < 0) | (middles > raster.size)).any(axis=1)
            is_small = len(images) >= _ENOUGH_IMAGES and max(raster.size) <= _LONGEST_UNCUT
            needs_no_cut = zoom == 1 and (is_small or max(raster.size) <= _SIDES[0])
            if needs_no_cut or astray.sum() > len(middles) / 5:
                blocks.append(image)  # boxes that miss it are for the check of the boxes to report
                continue
            name = _digest(raster.path, zoom)
            grid = grids.get(name) or _grid_for(image, raster.size, zoom)
            folder = cache_folder().resolve() / "blocks" / f"{name}_{grid}"
            cut = list(_blocks_of(image, raster, zoom, folder, damage))
        blocks += cut
        if len(images) < _ENOUGH_IMAGES:
            say(f"The labelled ground of {image.path.name} is cut into {count(len(cut), 'image')}.")
    problems += [replace(each, fatal=not data.skip_bad_images) for each in damage]
    return replace(dataset, annotations=tuple(blocks), ground_resolution=resolution)


def _median_resolution(dataset: Dataset) -> float | None:
    """None unless every image has one."""
    found, step = [], max(len(dataset.annotations) // _SAMPLED_RASTERS, 1)
    for image in dataset.annotations[::step]:
        if not (image.is_ground or is_raster(image.path)):
            return None
        with open_raster(image.path) as raster:
            found.append(raster.resolution or math.nan)
    return sorted(found)[len(found) // 2] if found and np.isfinite(found).all() else None


def _grid_for(image: Annotation, size: Size, zoom: float) -> str:
    """How many blocks lie across and down, as in '8x5'."""
    longest = np.percentile(sizes(image.boxes[~image.ignore]), 90) if not image.ignore.all() else 1
    least = 2 ** math.ceil(math.log2(_OBJECTS_ACROSS * longest * zoom))
    side = max(np.clip(math.sqrt(math.prod(size)) * zoom / 5, *_SIDES), least) / zoom
    return "x".join(str(math.ceil(length / side)) for length in size)


def _blocks_of(
    image: Annotation, raster: Raster, zoom: float, folder: Path, damage: list[Problem]
) -> Iterator[Annotation]:
    """The name of the `folder` ends in the grid."""
    grid = zip(raster.size, map(int, folder.name.rpartition("_")[2].split("x")), strict=True)
    xs, ys = (np.linspace(0, length, number + 1).round().astype(int) for length, number in grid)
    with progress_bar(f"Cutting {raster.path.name}", len(ys)) as advance:
        for row, (y1, y2) in enumerate(pairwise(ys.tolist())):
            band = image.only((image.boxes[:, 1] < y2) & (image.boxes[:, 3] > y1))
            for x1, x2 in pairwise(xs.tolist()):
                window = x1, y1, x2, y2
                size = max(round((x2 - x1) * zoom), 1), max(round((y2 - y1) * zoom), 1)
                path = folder / f"{raster.path.stem}_{x1}_{y1}_{x2}_{y2}.png"
                block = _labels_in(band, window, size, path)
                try:
                    if _has_labelled_ground(block, size) and _saved(raster, window, size, path):
                        yield block
                except TensorBoxError as error:
                    damage.append(Problem("unreadable image", image.origin, str(error)))
            advance(row + 1)


def _labels_in(image: Annotation, window: Window, size: Size, path: Path) -> Annotation:
    """An object belongs to the block that holds its centre, and is ignored in the others."""
    scale = np.tile(np.divide(size, np.subtract(window[2:], window[:2])), 2)
    boxes = (image.boxes - window[:2] * 2) * scale
    is_own = ((centres(boxes) >= 0) & (centres(boxes) < size)).all(axis=1)
    boxes = clipped(boxes, *size)
    block = replace(image, path=path, boxes=boxes, ignore=image.ignore | ~is_own, size=size)
    return replace(block, cut_from=image.path).only(areas(boxes) > 0)


def _has_labelled_ground(block: Annotation, size: Size) -> bool:
    unlabelled = areas(block.boxes[block.labels == ANY_CLASS]).sum()
    return not block.ignore.all() or unlabelled < 0.9 * math.prod(size)


def _saved(raster: Raster, window: Window, size: Size, path: Path) -> bool:
    """Write a block unless it is there already. False if it holds no data."""
    if not path.is_file():
        if (pixels := raster.read(window, size)) is None:
            return False
        with replacing(path, durable=False) as partial:
            Image.fromarray(pixels).save(partial, "PNG", compress_level=1)
    return True


def _digest(path: Path, zoom: float) -> str:
    """A name for a raster that survives a move, from pieces that are spread over its file."""
    digest, length = hashlib.sha256(f"{zoom:.4f}".encode()), path.stat().st_size
    with path.open("rb") as file:
        for start in range(0, length, max(length // 256, 2**16)):
            file.seek(start)
            digest.update(file.read(2**16))
    return f"{digest.hexdigest()[:20]}-{length}"
