"""Boxes as a layer for QGIS or QuPath."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.annotations.dataset import NO_SCORE, Annotation, Dataset
from tensorbox.annotations.files import writing
from tensorbox.annotations.format import Writer
from tensorbox.annotations.locating import relative_name
from tensorbox.errors import TensorBoxError
from tensorbox.media.rasters import WGS_84, geo, open_raster
from tensorbox.system.files import replacing


def _outlines(dataset: Dataset, crs: Any = None) -> Iterator[tuple[Annotation, np.ndarray, Any]]:
    """Each image's objects, their corners [n, 5, 2], and the coordinate system that those are in.

    That is `crs`, or else the first raster's. Images without coordinates keep their pixels.
    """
    kinds = {}
    for image in dataset.annotations:
        image = image.only(~image.ignore)
        corners, system = image.boxes[:, [0, 1, 0, 3, 2, 3, 2, 1, 0, 1]].reshape(-1, 2), None
        if image.path.suffix.lower() in (".tif", ".tiff", ".jp2", ".png", ".jpg", ".jpeg"):
            with open_raster(image.path) as raster:
                if raster.crs:
                    system = crs = crs or raster.crs
                    corners = raster.to_map(corners, crs)
        kinds[bool(system)] = image.path
        if len(kinds) > 1:
            raise TensorBoxError(
                f"{kinds[True]} has coordinates and {kinds[False]} has none, so they cannot share "
                "a layer. Give each kind a command of its own."
            )
        yield image, corners.reshape(-1, 5, 2), system


def _attributes(image: Annotation, dataset: Dataset, out: Path) -> dict[str, np.ndarray]:
    name = relative_name(image.path, out.parent.resolve())
    boxes, columns = len(image.boxes), {"class": np.array(dataset.classes, object)[image.labels]}
    if any(each.scores is not None for each in dataset.annotations):
        columns["score"] = np.full(boxes, NO_SCORE if image.scores is None else image.scores, float)
    return columns | {"image_path": np.full(boxes, name, object)}


def _write_geojson(dataset: Dataset, out: Path) -> None:
    """In WGS 84 and anticlockwise, as RFC 7946 demands, or else in pixels for QuPath."""
    shapely, separator = geo("shapely"), "\n"
    with writing(out) as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for image, corners, system in _outlines(dataset, WGS_84):
            is_backwards = ~shapely.is_ccw(shapely.linearrings(corners))
            corners[is_backwards] = corners[is_backwards, ::-1]
            columns = _attributes(image, dataset, out)
            rings = corners.round(9 if system else 2)
            for ring, *values in zip(rings, *columns.values(), strict=True):
                properties = dict(zip(columns, values, strict=True))
                if not system:
                    properties |= {"objectType": "detection", "classification": {"name": values[0]}}
                geometry = {"type": "Polygon", "coordinates": [ring.tolist()]}
                feature = {"type": "Feature", "geometry": geometry, "properties": properties}
                file.write(separator + json.dumps(feature))
                separator = ",\n"
        file.write("\n]}\n")


def _write_geopackage(dataset: Dataset, out: Path) -> None:
    """In the raster's own coordinates. Without any, y is negative, as QGIS shows a plain image."""
    shapely, rings, crs = geo("shapely"), [np.zeros((0, 5, 2))], None
    columns = defaultdict(list)
    for image, corners, crs in _outlines(dataset):
        rings.append(corners if crs else corners * [1, -1])
        for key, values in _attributes(image, dataset, out).items():
            columns[key].append(values)
    with replacing(out) as partial, warnings.catch_warnings(action="ignore"):  # of its name
        geo("pyogrio").raw.write(
            str(partial),
            shapely.to_wkb(shapely.polygons(np.concatenate(rings))),
            [np.concatenate(parts) for parts in columns.values()],
            list(columns),
            layer="labels",
            driver="GPKG",
            geometry_type="Polygon",
            crs=crs and crs.to_wkt(),
            dataset_options={"VERSION": "1.2"},  # older GDALs warn of later ones
        )


TO_GEOJSON = Writer(_write_geojson, ("names", "rotation"))
TO_GEOPACKAGE = Writer(_write_geopackage, ("names", "rotation"))
