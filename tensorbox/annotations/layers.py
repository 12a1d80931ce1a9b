"""Layers of shapes, as GIS programs and QuPath save them, and laying them on a raster."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.annotations.files import child, read_json, read_lines
from tensorbox.annotations.format import Evidence, Head
from tensorbox.annotations.problems import BadValue, Log, Unreadable
from tensorbox.annotations.rows import column_name, read_table
from tensorbox.annotations.values import Record, as_object
from tensorbox.media.rasters import WGS_84, Raster, geo

WKT_COLUMNS = ("geometry", "wkt", "geom", "thegeom", "wktgeom", "polygonwktpix", "shape")
POINT_COLUMNS = (("longitude", "latitude"), ("lon", "lat"), ("easting", "northing"), ("x", "y"))


@dataclass(frozen=True)
class Layer:
    """Shapes with their attributes, whose names are `column_name`s."""

    file: Path
    shapes: np.ndarray  # [n] Shapely's
    attributes: list[Record]
    numbers: list[int]  # each one's place in the file
    crs: Any  # None unless the file states one
    unit: str = "feature"  # what those numbers count

    def drawn(self, among: Iterable[int]) -> "Layer":
        """Those of these rows that have a shape."""
        kept = [i for i in among if self.shapes[i]]  # an empty shape is false
        attributes, numbers = [self.attributes[i] for i in kept], [self.numbers[i] for i in kept]
        return replace(self, shapes=self.shapes[kept], attributes=attributes, numbers=numbers)

    def column(self, *names: str) -> str:
        """The first of these attributes for which any shape has a value."""
        used = (n for n in names if any(a.get(n) not in (None, "") for a in self.attributes))
        return next(used, "")

    def in_pixels(self, raster: Raster) -> np.ndarray | None:
        """The shapes in a raster's pixels, or None if none of them lies on it.

        Where the file states no coordinate system, it is the one that puts most shapes there.
        """
        shapely, best, most = geo("shapely"), None, 0
        for reading in self._readings(raster):
            shapes = shapely.transform(self.shapes, reading)
            bounds = shapely.bounds(shapes)
            hits = ((bounds[:, :2] < raster.size) & (bounds[:, 2:] > 0)).all(axis=1).sum()
            # Degrees that are taken for pixels may land on a raster too, all on one spot.
            points = shapely.get_coordinates(shapes)
            is_spread = len(points) == 1 or np.ptp(points, axis=0).max() > 1
            if hits > most and is_spread:
                best, most = shapes, hits
        return best

    def laid_on(self, raster: Raster) -> np.ndarray:
        """`in_pixels`, which raises where the shapes miss the raster."""
        if (shapes := self.in_pixels(raster)) is not None:
            return shapes
        x, y = geo("shapely").get_coordinates(self.shapes[0])[0]
        left, top = raster.to_map(np.zeros((1, 2)))[0]
        ours = _name(self.crs) if self.crs else "no stated coordinate system (WGS 84 or pixels)"
        theirs = _name(raster.crs) if raster.crs else "no coordinate system"
        raise Unreadable(
            self.file,
            f"its shapes lie outside {raster.path}. They start at ({x:.8g}, {y:.8g}) in {ours}, "
            f"and the raster at ({left:.8g}, {top:.8g}) in {theirs}. Check that they belong "
            "together, and that each has its true coordinate system.",
        )

    def _readings(self, raster: Raster) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        if raster.crs:
            yield lambda points: raster.to_pixels(points, self.crs or WGS_84)
        if not (raster.crs and self.crs):
            yield raster.to_pixels
            if not raster.has_grid:
                yield lambda points: points * [1, -1]  # as QGIS shows a plain image
            elif np.ptp(geo("shapely").get_coordinates(self.shapes), axis=0).max() > 1:
                yield lambda points: points


def _name(crs: Any) -> str:
    code = crs.to_authority()
    return ":".join(code) if code else crs.to_wkt().split('"')[1]


def is_geojson(head: Head) -> Evidence:
    return Evidence.clear_if(head.has_keys("type", "geometry|features") and '"feature' in head.text)


def is_geopackage(head: Head) -> Evidence:
    return Evidence.clear_if(head.data.startswith(b"SQLite") and head.data[68:70] == b"GP")


def is_shapefile(head: Head) -> Evidence:
    return Evidence.clear_if(head.data.startswith(b"\0\0\x27\x0a") and head.suffix == ".shp")


def layer_names(file: Path) -> list[str]:
    """The layers of a GeoPackage that have shapes."""
    with _pyogrio(file) as pyogrio:
        return [name for name, kind in pyogrio.list_layers(file) if kind]


def read_areas(file: Path, name: str) -> Layer:
    """A layer of plots or zones, as `name` calls them."""
    if not file.is_file():
        raise Unreadable(file, "no such file. Check the path.")
    with Log(read_on=False).at(file):
        layer = read_layer(file, name)
    layer = layer.drawn(range(len(layer.shapes)))
    if not layer.numbers or (geo("shapely").get_dimensions(layer.shapes) != 2).any():
        raise Unreadable(file, f"{name} must be polygons. Give a layer that has nothing else.")
    return layer


def read_layer(file: Path, name: str) -> Layer:
    """Read a file of shapes. Of a GeoPackage with several layers, read the one with this `name`."""
    shapely, head = geo("shapely"), Head(file)
    if is_geopackage(head):
        names = layer_names(file)
        chosen = [each for each in names if len(names) == 1 or each.lower() == name.lower()]
        if not chosen:
            listed = ", ".join(names) or "none"
            raise Unreadable(file, f"its layers are {listed}. Save the one you mean as '{name}'.")
        layer = _read_by_gdal(file, chosen[0])
    elif is_shapefile(head):
        layer = _read_by_gdal(file, None)
    else:
        layer = _read_geojson(file) if head.is_json else _read_table(file, head)
    points, owners = shapely.get_coordinates(layer.shapes, return_index=True)
    for index in owners[~np.isfinite(points).all(axis=1)][:1]:
        place = f"{file}, {layer.unit} {layer.numbers[index]}"
        raise Unreadable(place, "a coordinate is not a finite number. Mend or remove the shape.")
    if not len(points) and layer.unit == "feature":  # a table may list images without objects
        raise Unreadable(file, "it has no shapes. Save the layer's edits, and try again.")
    return layer


@contextmanager
def _pyogrio(file: Path) -> Iterator[Any]:
    pyogrio = geo("pyogrio")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield pyogrio
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise Unreadable(file, f"cannot read it ({error}). Save the layer again.") from None


def _read_by_gdal(file: Path, name: str | None) -> Layer:
    with _pyogrio(file) as pyogrio:
        meta, _, shapes, columns = pyogrio.raw.read(file, layer=name, force_2d=True)
    fields = dict(zip(meta["fields"], (column.tolist() for column in columns), strict=True))
    rows = [_attributes({key: each[i] for key, each in fields.items()}) for i in range(len(shapes))]
    crs = _crs(meta["crs"], file)
    crs = crs if crs and (crs.is_geographic or crs.is_projected) else None
    return Layer(file, geo("shapely").from_wkb(shapes), rows, [*range(1, len(rows) + 1)], crs)


def _read_geojson(file: Path) -> Layer:
    shapely, document = geo("shapely"), read_json(file, keep_case=True)
    collection = Record(document if isinstance(document, dict) else {"features": document})
    features = collection.listed("features") if "features" in collection else [document]
    shapes, rows = [], []
    for number, value in enumerate(features, start=1):
        try:
            feature = as_object(value, "it")
            shapes.append(shapely.geometry.shape(drawn) if (drawn := feature["geometry"]) else None)
            rows.append(_attributes(feature.inner("properties")))
        except Exception as error:  # Shapely has no error of its own for what is not a shape
            message = f"it is not valid GeoJSON ({error}). Mend it there."
            raise Unreadable(f"{file}, feature {number}", message) from None
    crs = _crs(collection.inner("crs").inner("properties").get("name"), file)
    return Layer(file, np.array(shapes, object), rows, [*range(1, len(rows) + 1)], crs)


def _attributes(values: dict[str, Any]) -> Record:
    """NaN, which is unequal to itself, stands for an empty cell."""
    return Record((column_name(key), value) for key, value in values.items() if value == value)


def _read_table(file: Path, head: Head) -> Layer:
    """A row with no shape stands for an image without objects."""
    shapely = geo("shapely")
    choices = [*((name,) for name in WKT_COLUMNS), *POINT_COLUMNS]
    if not (columns := next((each for each in choices if head.has_columns(*each)), None)):
        raise Unreadable(file, "it is no layer. Give GeoJSON, GeoPackage, a shapefile or WKT.")
    rows, shapes = dict(read_table(file, columns)), []
    for line, row in rows.items():
        try:
            if len(columns) == 2:
                shapes.append(shapely.Point(row.point(*columns)))
            else:
                shapes.append(shapely.from_wkt(row.pop(columns[0]) or None))
        except BadValue as error:
            raise Unreadable(f"{file}, line {line}", str(error)) from None
        except shapely.errors.ShapelyError as error:
            message = f"malformed WKT ({error}). Mend it there."
            raise Unreadable(f"{file}, line {line}", message) from None
    stated = WGS_84 if columns[0].startswith("lon") else None
    if system := child(file.parent, f"{file.stem}.prj"):
        stated = " ".join(line for _, line in read_lines(system))
    crs = _crs(stated, file)
    return Layer(file, np.array(shapes, object), [*rows.values()], [*rows], crs, "line")


def _crs(stated: object, file: Path) -> Any:
    """Only a code or a definition is taken, since GDAL would also follow a path or an address."""
    if not stated:
        return None
    rasterio, text = geo("rasterio"), str(stated)
    try:
        if "[" in text:
            return rasterio.crs.CRS.from_wkt(text)
        code = text.replace("/", ":").rpartition(":")[2]
        authority = "ESRI" if "ESRI" in text.upper() else "EPSG"
        return rasterio.crs.CRS.from_authority(authority, 4326 if code == "CRS84" else int(code))
    except ValueError:
        raise Unreadable(file, f"its coordinate system, {text[:60]}, is unknown. Set it.") from None
