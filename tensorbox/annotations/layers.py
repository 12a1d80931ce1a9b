"""Layers of shapes, as GIS programs and QuPath save them, and laying them on a raster."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.annotations.files import child, parse_json, read_lines, read_text
from tensorbox.annotations.format import Head
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.rows import column_name, read_table
from tensorbox.annotations.values import as_list, as_object, number
from tensorbox.media.rasters import WGS_84, Raster, geo

WKT_COLUMNS = ("geometry", "wkt", "geom", "thegeom", "wktgeom", "polygonwktpix", "shape")
POINT_COLUMNS = (("longitude", "latitude"), ("lon", "lat"), ("easting", "northing"), ("x", "y"))


@dataclass(frozen=True)
class Layer:
    """Shapes with their attributes, whose names are `column_name`s."""

    file: Path
    shapes: np.ndarray  # [n] Shapely's
    attributes: list[dict[str, Any]]
    numbers: list[int]  # each one's place in the file
    place: str = "feature"  # what those numbers count
    crs: Any = None  # if the file states one

    def only(self, indices: list[int]) -> "Layer":
        chosen = [self.attributes[i] for i in indices], [self.numbers[i] for i in indices]
        return Layer(self.file, self.shapes[indices], *chosen, self.place, self.crs)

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
            if (
                raster.has_grid
                and np.ptp(geo("shapely").get_coordinates(self.shapes), axis=0).max() > 1
            ):
                yield lambda points: points
            elif not raster.has_grid:
                yield lambda points: points * [1, -1]  # as QGIS shows a plain image


def _name(crs: Any) -> str:
    code = crs.to_authority()
    return ":".join(code) if code else crs.to_wkt().split('"')[1]


def is_geojson(head: Head) -> bool:
    return head.has_keys("type", "geometry|features") and '"feature' in head.text


def is_geopackage(head: Head) -> bool:
    return head.data.startswith(b"SQLite") and head.data[68:70] == b"GP"


def is_shapefile(head: Head) -> bool:
    return head.data.startswith(b"\0\0\x27\x0a") and head.suffix == ".shp"


def layer_names(file: Path) -> list[str]:
    """The layers of a GeoPackage that have shapes."""
    pyogrio = geo("pyogrio")
    try:
        return [name for name, kind in pyogrio.list_layers(file) if kind]
    except pyogrio.errors.DataSourceError as error:
        raise Unreadable(file, f"cannot read it ({error}). Save the layer again.") from None


def read_layer(file: Path, name: str = "") -> Layer:
    """Read a file of shapes. Of a GeoPackage with several layers, read the one with this `name`."""
    if not file.is_file():
        raise Unreadable(file, "no such file. Check the path.")
    head = Head(file)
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
    shapely = geo("shapely")
    points, owners = shapely.get_coordinates(layer.shapes, return_index=True)
    for index in owners[~np.isfinite(points).all(axis=1)][:1]:
        place = f"{file}, {layer.place} {layer.numbers[index]}"
        raise Unreadable(place, "a coordinate is not a finite number. Mend or remove the shape.")
    is_absent = shapely.is_missing(layer.shapes) | shapely.is_empty(layer.shapes)
    if is_absent.all() and layer.place != "line":
        raise Unreadable(file, "it has no shapes. Save the layer's edits, and try again.")
    return layer if layer.place == "line" else layer.only(np.flatnonzero(~is_absent).tolist())


def _read_by_gdal(file: Path, name: str | None) -> Layer:
    pyogrio = geo("pyogrio")
    try:
        with warnings.catch_warnings(action="ignore"):
            meta, _, shapes, columns = pyogrio.raw.read(file, layer=name, force_2d=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise Unreadable(file, f"cannot read it ({error}). Save the layer again.") from None
    fields = {column_name(f): c.tolist() for f, c in zip(meta["fields"], columns, strict=True)}
    attributes = [{key: values[i] for key, values in fields.items()} for i in range(len(shapes))]
    crs = _crs(meta["crs"], file)
    crs = crs if crs and (crs.is_geographic or crs.is_projected) else None
    numbers = list(range(1, len(shapes) + 1))
    return Layer(file, geo("shapely").from_wkb(shapes), attributes, numbers, crs=crs)


def _read_geojson(file: Path) -> Layer:
    shapely, document = geo("shapely"), parse_json(read_text(file), file, keep_case=True)
    collection = document if isinstance(document, dict) else {"features": document}  # QuPath's
    shapes, attributes = [], []
    try:
        for feature in as_list(collection.get("features", [document]), "features"):
            geometry = as_object(feature, "a feature").get("geometry")
            properties = as_object(feature.get("properties") or {}, "properties")
            shapes.append(geometry and shapely.geometry.shape(geometry))
            attributes.append({column_name(key): value for key, value in properties.items()})
        stated = (
            collection.get("crs", {}).get("properties", {}).get("name")
            if collection.get("crs")
            else None
        )
    except (
        BadValue,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        shapely.errors.ShapelyError,
    ) as error:
        place = f"{file}, feature {len(attributes) + 1}"
        raise Unreadable(place, f"it is not valid GeoJSON ({error}). Mend it there.") from None
    numbers = list(range(1, len(shapes) + 1))
    return Layer(file, np.array(shapes, object), attributes, numbers, crs=_crs(stated, file))


def _read_table(file: Path, head: Head) -> Layer:
    """A row with no shape stands for an image without objects."""
    shapely = geo("shapely")
    choices = [*((name,) for name in WKT_COLUMNS), *POINT_COLUMNS]
    if not (columns := next((each for each in choices if head.has_columns(*each)), None)):
        raise Unreadable(file, "it is no layer. Give GeoJSON, GeoPackage, a shapefile or WKT.")
    rows, shapes = dict(read_table(file, columns)), []
    for line, row in rows.items():
        cells = [row[column] for column in columns]
        try:
            if len(cells) == 2:
                shapes.append(
                    shapely.Point(
                        [number(c, "a coordinate", "," if "," in c else ".") for c in cells]
                    )
                )
            else:
                shapes.append(shapely.from_wkt(cells[0] or None))
        except BadValue as error:
            raise Unreadable(f"{file}, line {line}", str(error)) from None
        except shapely.errors.ShapelyError as error:
            message = f"malformed WKT ({error}). Mend it there."
            raise Unreadable(f"{file}, line {line}", message) from None
    stated = WGS_84 if columns[0].startswith("lon") else None
    if system := child(file.parent, f"{file.stem}.prj"):
        stated = " ".join(line for _, line in read_lines(system))
    return Layer(
        file, np.array(shapes, object), [*rows.values()], [*rows], "line", _crs(stated, file)
    )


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
