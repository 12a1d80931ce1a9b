"""Which ground of a map or a slide is labelled. The rest becomes ignore regions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.dataset import ANY_CLASS, NO_SCORE, Annotation, Dataset
from tensorbox.annotations.layers import read_areas
from tensorbox.annotations.problems import Log
from tensorbox.boxes import sizes
from tensorbox.media.images import Size
from tensorbox.media.rasters import geo, is_raster, is_too_large, open_raster

_FEW_RASTERS = 4  # more of them are a set of images like any other, each labelled as a whole
_GAP, _MARGIN = 12, 1  # in objects: labelled ground spans such gaps, and has such a margin
_MOST_CELLS = 4000  # along a side


def with_labelled_ground(dataset: Dataset, builder: Builder) -> Dataset:
    """Mark the rasters, and cover what is not labelled on them with ignore regions.

    Labelled ground is the layer of plots, or the plots among the labels, or else what lies
    among the objects.
    """
    layer = read_areas(builder.plots_file, "plots") if builder.plots_file else None
    is_map = is_raster if len(dataset.annotations) <= _FEW_RASTERS else is_too_large
    images = []
    for image in dataset.annotations:
        if not (layer or image.is_ground or is_map(image.path)):
            images.append(image)
            continue
        with open_raster(image.path) as raster:
            plots = builder.outlined.get(image.path)
            if layer:
                found = layer.laid_on(raster) if len(image.boxes) else layer.in_pixels(raster)
                plots = [] if found is None else list(found)
        # A model has seen the whole raster, and labels that were converted have their regions.
        is_settled = _is_predicted(image) or (not image.is_ground and ANY_CLASS in image.labels)
        image = replace(image, size=raster.size, is_ground=True)
        if plots is not None or (not is_settled and not image.ignore.all()):
            image = _covered(image, raster.size, plots, builder)
        images.append(image)
    return replace(dataset, annotations=tuple(images))


def _is_predicted(image: Annotation) -> bool:
    """Whether its scores are a model's, and not marks that someone gave, as for a tree's health."""
    scores = np.zeros(0) if image.scores is None else image.scores
    return bool((scores % 1).any() and (scores <= 1).all())


def _covered(image: Annotation, size: Size, plots: Sequence[Any] | None, log: Log) -> Annotation:
    objects = image.boxes[~image.ignore]
    typical = np.median(sizes(objects).max(axis=1)) if len(objects) else 32
    cell = max(round(typical), 4, -(-max(size) // _MOST_CELLS))
    known = np.zeros((-(-size[1] // cell), -(-size[0] // cell)), np.uint8)
    for x1, y1, x2, y2 in (objects / cell + [0, 0, 0.999, 0.999]).clip(0).astype(int).tolist():
        known[y1:y2, x1:x2] = 1
    if plots is None:
        known = _among(known)
        if not known.all():
            message = (
                f"{known.mean():.1%} of {image.path.name} lies among the labels. The rest is not "
                "taken for background. To say which ground is labelled, give --plots."
            )
            log.warn("partly labelled raster", image.origin, message)
    else:
        rows, columns = np.indices(known.shape, sparse=True)
        xs = np.minimum((columns + 0.5) * cell, size[0] - 1)
        ys = np.minimum((rows + 0.5) * cell, size[1] - 1)
        shapely = geo("shapely")
        known = shapely.intersects_xy(shapely.union_all(shapely.make_valid(plots)), xs, ys)
    regions = np.minimum(np.reshape([*_rectangles(known == 0)], (-1, 4)) * cell, size * 2)

    def extended(column: np.ndarray | None, value: float) -> Any:
        return None if column is None else np.r_[column, np.full(len(regions), value, column.dtype)]

    return replace(
        image,
        boxes=np.r_[image.boxes, regions],
        labels=extended(image.labels, ANY_CLASS),
        ignore=extended(image.ignore, True),
        scores=extended(image.scores, NO_SCORE),
        box_numbers=extended(image.box_numbers, 0),
        ignore_rule="coco",
    )


def _among(marked: np.ndarray) -> np.ndarray:
    """The cells between and just around the marked ones, or all cells if none is far from them."""
    import cv2

    def distance_to(cells: np.ndarray) -> np.ndarray:
        return cv2.distanceTransform((cells == 0).astype(np.uint8), cv2.DIST_L2, 5)

    is_far = distance_to(marked) > _GAP / 2
    return distance_to(is_far) > _GAP / 2 - _MARGIN


def _rectangles(cells: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Cover the true cells with runs along the rows, joined where they repeat from row to row."""
    tops: dict[tuple[int, int], int] = {}
    for y, row in enumerate([*cells, np.zeros(cells.shape[1], bool)]):
        edges = np.flatnonzero(np.diff(row, prepend=False, append=False)).tolist()
        runs = {run: tops.pop(run, y) for run in zip(edges[::2], edges[1::2], strict=True)}
        yield from ((x1, top, x2, y) for (x1, x2), top in tops.items())
        tops = runs
