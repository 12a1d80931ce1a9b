"""GeoJSON, GeoPackage, shapefiles and tables of WKT: shapes on a raster, in any coordinates."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.annotations import layers
from tensorbox.annotations.builder import Builder
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.entry import Entry
from tensorbox.annotations.format import Evidence, Format, Head, Writer, each_file
from tensorbox.annotations.formats.gis_writing import write_geojson, write_geopackage
from tensorbox.annotations.layers import Layer, read_layer
from tensorbox.annotations.locating import stem_of
from tensorbox.annotations.problems import Unreadable
from tensorbox.annotations.rows import column_name
from tensorbox.annotations.values import flag, number, text_of
from tensorbox.media.images import IMAGE_SUFFIXES
from tensorbox.media.rasters import Raster, geo, open_raster
from tensorbox.system.folders import walk_files

_CLASS_COLUMNS = ("class", "label", "classification", "classname", "species", "category")
_IMAGE_COLUMNS = ("imagepath", "filename", "image", "imageid")
_PLOTS = "plots"  # the name of a layer that says which ground is labelled
_FEWEST_IN_A_REGION = 3


def read(file: Path, builder: Builder, split: str | None) -> None:
    names = layers.layer_names(file) if layers.is_geopackage(Head(file)) else [""]
    labels = [name for name in names if name.lower() != _PLOTS] or names or [""]
    if len(labels) < len(names):
        builder.plots_file = builder.plots_file or file
    chosen = [name for name in labels if len(labels) == 1 or name.lower() == builder.variant]
    if len(labels) > 1 and not chosen:
        cure = "Name the one with the labels, as in --label_format gpkg:LAYER."
        raise Unreadable(file, f"it has the layers {', '.join(labels)}. {cure}")
    for name in chosen:
        column = column_name(builder.variant) if builder.variant != name.lower() else ""
        _read_layer(read_layer(file, name), column, builder, split)


def _read_layer(layer: Layer, column: str, builder: Builder, split: str | None) -> None:
    file, used = layer.file, {key for each in layer.attributes for key in each}
    if column and column not in used:
        raise Unreadable(
            file, f"it has no '{column}'. Its attributes are {', '.join(sorted(used))}."
        )
    column = column or next((name for name in _CLASS_COLUMNS if name in used), "")
    by_image = defaultdict(list)
    for index, each in enumerate(layer.attributes):
        name = next((each[key] for key in _IMAGE_COLUMNS if isinstance(each.get(key), str)), "")
        by_image["" if builder.raster else name].append(index)
    for name, indices in by_image.items():
        part = layer.only([i for i in indices if layer.shapes[i] and not layer.shapes[i].is_empty])
        places = str(file), f"{file}, {layer.place}"
        if name and (path := builder.find(name, file, str(file), split)):
            entry = builder.image(name, file, *places, split, path=path)
            if len(part.shapes):
                with open_raster(path) as raster:
                    _add(part, part.laid_on(raster), column, raster, entry, builder)
        elif name and len(by_image) > 1:
            builder.image(name, file, *places, split)  # which is reported as missing
        elif len(part.shapes):
            for raster, shapes in _rasters_under(part, builder.raster):
                entry = builder.image(raster.path.name, file, *places, split, path=raster.path)
                entry.is_ground = True
                _add(part, shapes, column, raster, entry, builder)


def _rasters_under(layer: Layer, named: Path | None) -> list[tuple[Raster, np.ndarray]]:
    """The raster that is named, or has the layer's name, or the ones beside it that it covers."""
    beside = [p for p in walk_files(layer.file.parent, 1) if p.suffix.lower() in IMAGE_SUFFIXES]
    own = [path for path in beside if stem_of(path.name) == stem_of(layer.file.stem)]
    tiffs = [path for path in beside if path.suffix.lower() in (".tif", ".tiff", ".jp2")]
    paths, found = [named] if named else own or tiffs or beside, []
    for path in paths:
        with open_raster(path) as raster:
            if len(paths) == 1:
                return [(raster, layer.laid_on(raster))]
            if raster.has_grid and (shapes := layer.in_pixels(raster)) is not None:
                found.append((raster, shapes))
    # The sheets of one mosaic share few shapes. A photo and a height model share them all.
    shared = np.sum([_lie_on(raster, shapes) for raster, shapes in found], axis=0)
    if not found or (shared > 1).sum() > (shared == 1).sum():
        raise Unreadable(layer.file, "cannot tell which raster it lies on. Name it with --raster.")
    return found


def _lie_on(raster: Raster, shapes: np.ndarray) -> np.ndarray:
    bounds = geo("shapely").bounds(shapes)
    middles = (bounds[:, :2] + bounds[:, 2:]) / 2
    return ((middles >= 0) & (middles <= raster.size)).all(axis=1)


def _add(
    layer: Layer, shapes: np.ndarray, column: str, raster: Raster, entry: Entry, builder: Builder
) -> None:
    shapely = geo("shapely")
    regions = _regions(layer, shapes)
    if regions:
        builder.outlined[raster.path] = list(shapes[regions])
    is_here = _lie_on(raster, shapes) | (not entry.is_ground)  # a layer may reach beyond a sheet
    is_here[regions] = False
    bounds = shapely.bounds(shapes).round(3).tolist()
    for index in np.flatnonzero(is_here).tolist():
        position, each, shape = layer.numbers[index], layer.attributes[index], shapes[index]
        with builder.at(place := f"{entry.box_place} {position}"):
            name = _class_name(each.get(column))
            if shape.geom_type.endswith("Point"):
                for x, y in shapely.get_coordinates(shape).tolist():
                    builder.point(entry, position, x, y, name)
            elif shape.geom_type.endswith("LineString"):
                builder.skip_shape(place, "line")
            elif name == "Ignore*":  # QuPath's
                builder.box(entry, position, bounds[index], ignore=True)
            else:
                score = each.get("score")
                score = number(score, "score") if score and score == score else NO_SCORE
                builder.box(
                    entry, position, bounds[index], name, flag(each.get("ignore"), "ignore"), score
                )


def _regions(layer: Layer, shapes: np.ndarray) -> list[int]:
    """In QuPath, people outline a region, and then mark the objects in it."""
    outlines = [i for i, a in enumerate(layer.attributes) if a.get("objecttype") == "annotation"]
    if not outlines:
        return []
    shapely = geo("shapely")
    marks = shapely.points(shapely.get_coordinates(shapely.centroid(shapely.get_parts(shapes))))
    areas, _ = shapely.STRtree(marks).query(shapely.make_valid(shapes[outlines]), "contains")
    others = np.bincount(areas, minlength=len(outlines)) - shapely.get_num_geometries(
        shapes[outlines]
    )
    return [index for index, n in zip(outlines, others, strict=True) if n >= _FEWEST_IN_A_REGION]


def _class_name(value: Any) -> str:
    if isinstance(value, dict):  # QuPath's
        value = value.get("name") or ": ".join(map(str, value.get("names") or ()))
    return text_of(value, "the class") if value == value else ""  # NaN is a missing number


def _table_evidence(head: Head) -> Evidence:
    if any(map(head.has_columns, layers.WKT_COLUMNS)) and re.search(
        r"(point|polygon) ?z? ?\(", head.text
    ):
        return Evidence.CLEAR
    has_points = any(head.has_columns(*pair) for pair in layers.POINT_COLUMNS)
    return Evidence.HINT if has_points else Evidence.NONE


def _format(name: str, title: str, suffixes: str, is_it: Any, write: Any = None) -> Format:
    def evidence(head: Head) -> Evidence:
        return Evidence.clear_if(is_it(head))

    writer = write and Writer(write, ("names", "rotation"))
    return Format(
        name,
        title,
        tuple(suffixes.split()),
        evidence,
        each_file(read),
        writer,
        variants=("ATTRIBUTE",),
    )


GEOJSON = _format("geojson", "GeoJSON", ".geojson .json", layers.is_geojson, write_geojson)
GEOPACKAGE = _format("gpkg", "GeoPackage", ".gpkg", layers.is_geopackage, write_geopackage)
SHAPEFILE = _format("shapefile", "shapefile", ".shp", layers.is_shapefile)
TABLE = Format(
    "wkt",
    "table of shapes",
    (".csv", ".tsv"),
    _table_evidence,
    each_file(read),
    variants=("ATTRIBUTE",),
)
