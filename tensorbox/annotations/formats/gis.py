"""GeoJSON, GeoPackage, shapefiles and tables of WKT: shapes on a raster, in any coordinates."""

import re
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from tensorbox.annotations import layers
from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.formats.gis_writing import TO_GEOJSON, TO_GEOPACKAGE
from tensorbox.annotations.layers import Layer, read_layer
from tensorbox.annotations.locating import stem_of
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import column_name
from tensorbox.annotations.values import text_of
from tensorbox.boxes import centres
from tensorbox.media.images import images_in
from tensorbox.media.rasters import Raster, geo, open_raster

_CLASS_COLUMNS = ("class", "label", "classification", "classname", "species", "category")
_IMAGE_COLUMNS = ("imagepath", "filename", "image", "imageid")
_PLOTS = "plots"  # the name of a layer that says which ground is labelled
_FEWEST_IN_A_REGION = 3


def read(file: LabelFile) -> None:
    builder = file.builder
    names = layers.layer_names(file.path) if layers.is_geopackage(Head(file.path)) else [""]
    labels = [name for name in names if name.lower() != _PLOTS] or names or [""]
    if len(labels) < len(names):
        builder.plots_file = builder.plots_file or file.path
    named = next((name for name in labels if name and name.lower() == builder.variant), None)
    if len(labels) > 1 and not named:
        cure = "Name the one with the labels, as in --label_format gpkg:LAYER."
        raise BadValue(f"it has the layers {', '.join(labels)}. {cure}")
    layer = read_layer(file.path, named or labels[0])
    wanted = "" if named else column_name(builder.variant)
    if wanted and not layer.column(wanted):
        used = sorted({key for each in layer.attributes for key in each})
        raise BadValue(f"it has no '{wanted}'. Its attributes are {', '.join(used)}.")
    _read_layer(layer, wanted or layer.column(*_CLASS_COLUMNS), file)


def _read_layer(layer: Layer, column: str, file: LabelFile) -> None:
    by_image = defaultdict(list)
    for index, each in enumerate(layer.attributes):
        name = next((each[key] for key in _IMAGE_COLUMNS if isinstance(each.get(key), str)), "")
        by_image["" if file.builder.raster else name].append(index)
    for name, indices in by_image.items():
        part, path = layer.drawn(indices), file.find(name)
        if path or (name and len(by_image) > 1):
            entry = file.image(name, layer.unit, path=path)  # without a path, it is missing
            if path and part.numbers:
                with open_raster(path) as raster:
                    _add(part, part.laid_on(raster), column, raster, entry)
        elif part.numbers:
            for raster, shapes in _rasters_under(part, file):
                entry = file.image(raster.path.name, layer.unit, path=raster.path)
                entry.is_ground = True
                _add(part, shapes, column, raster, entry)


def _rasters_under(layer: Layer, file: LabelFile) -> list[tuple[Raster, np.ndarray]]:
    """The raster that is named, or has the layer's name, or the ones beside it that it covers."""
    beside = images_in(layer.file.parent, 1)
    own = [path for path in beside if stem_of(path.name) == stem_of(layer.file.stem)]
    tiffs = [path for path in beside if path.suffix.lower() in (".tif", ".tiff", ".jp2")]
    paths, found = [file.builder.raster] if file.builder.raster else own or tiffs or beside, []
    for path in paths:
        with open_raster(path) as raster:
            if len(paths) == 1:
                found.append((raster, layer.laid_on(raster)))
            elif raster.has_grid and (shapes := layer.in_pixels(raster)) is not None:
                found.append((raster, shapes))
    # The sheets of one mosaic share few shapes. A photo and a height model share them all.
    sheets = np.sum([_lie_on(raster, shapes) for raster, shapes in found], axis=0)
    if not found or (sheets > 1).sum() > (sheets == 1).sum():
        raise BadValue("cannot tell which raster it lies on. Name it with --raster.")
    for index in np.flatnonzero(sheets == 0):
        place = f"{file.path}, {layer.unit} {layer.numbers[index]}"
        file.builder.warn("stray shape", place, "it lies outside the raster, and is skipped.")
    return found


def _lie_on(raster: Raster, shapes: np.ndarray) -> np.ndarray:
    middles = centres(geo("shapely").bounds(shapes))
    return np.all((middles >= 0) & (middles <= raster.size), axis=1)


def _add(layer: Layer, shapes: np.ndarray, column: str, raster: Raster, entry: Entry) -> None:
    shapely = geo("shapely")
    if regions := _regions(layer, shapes):
        entry.file.builder.outlined.setdefault(raster.path, []).extend(shapes[regions])
    is_here = _lie_on(raster, shapes) | (not entry.is_ground)  # a layer may reach beyond a sheet
    is_here[regions] = False
    bounds = shapely.bounds(shapes).round(3).tolist()
    for index in np.flatnonzero(is_here).tolist():
        said, kind = layer.attributes[index], shapes[index].geom_type
        with entry.at(layer.numbers[index]):
            name, ignore = _class_name(said.get(column)), said.flag("ignore")
            if name == "Ignore*":  # QuPath's
                name, ignore = "", True
            score = said.score() or NO_SCORE
            if kind.endswith("Point"):
                for x, y in shapely.get_coordinates(shapes[index]).tolist():
                    entry.point(x, y, name, ignore, score)
            elif kind.endswith("LineString"):
                entry.skip("line")
            else:
                entry.box(bounds[index], name, ignore, score)


def _regions(layer: Layer, shapes: np.ndarray) -> list[int]:
    """In QuPath, people outline a region, and then mark the objects in it."""
    outlines = [i for i, a in enumerate(layer.attributes) if a.get("objecttype") == "annotation"]
    if not outlines:
        return []
    shapely = geo("shapely")
    marks = shapely.points(shapely.get_coordinates(shapely.centroid(shapely.get_parts(shapes))))
    areas, _ = shapely.STRtree(marks).query(shapely.make_valid(shapes[outlines]), "contains")
    own = shapely.get_num_geometries(shapes[outlines])
    others = np.bincount(areas, minlength=len(outlines)) - own
    return [index for index, n in zip(outlines, others, strict=True) if n >= _FEWEST_IN_A_REGION]


def _class_name(value: Any) -> str:
    if isinstance(value, dict):  # QuPath's
        value = value.get("name") or ": ".join(map(str, value.get("names") or ()))
    return text_of(value, "the class")


def _table_evidence(head: Head) -> Evidence:
    has_wkt = re.search(r"(point|polygon) ?z? ?\(", head.text)
    if has_wkt and any(map(head.has_columns, layers.WKT_COLUMNS)):
        return Evidence.CLEAR
    return Evidence.hint_if(any(head.has_columns(*pair) for pair in layers.POINT_COLUMNS))


_layer = partial(Format, read=each_file(read), variants=("ATTRIBUTE",))
GEOJSON = _layer("geojson", "GeoJSON", (".geojson", ".json"), layers.is_geojson, writer=TO_GEOJSON)
GEOPACKAGE = _layer("gpkg", "GeoPackage", (".gpkg",), layers.is_geopackage, writer=TO_GEOPACKAGE)
SHAPEFILE = _layer("shapefile", "shapefile", (".shp",), layers.is_shapefile)
TABLE = _layer("wkt", "table of shapes", (".csv", ".tsv"), _table_evidence)
