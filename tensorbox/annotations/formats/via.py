"""The VGG Image Annotator: the JSON and CSV exports and projects of VIA 1 and 2, VIA 3's projects.

VIA has no classes, only attributes that the user names. One of them is taken for the class.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.files import parse_json, read_text
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.rows import read_table
from tensorbox.annotations.shapes import ellipse, enclosing
from tensorbox.annotations.values import Corners, as_list, as_object, number, numbers_at, text_of

_COLUMNS = ("filename", "regionshapeattributes", "regionattributes")
_CLASS_ATTRIBUTES = ("class", "label", "category", "type", "species", "object", "name")
# VIA 3 numbers the shapes, and lists their values in this order.
_VIA_3_SHAPES = {
    1: ("point", ("cx", "cy")),
    2: ("rect", ("x", "y", "width", "height")),
    3: ("circle", ("cx", "cy", "r")),
    4: ("ellipse", ("cx", "cy", "rx", "ry")),
    7: ("polygon", ()),
    8: ("polygon", ()),  # a box from its four extreme points
}


class _Region(NamedTuple):
    """One shape, or with an empty `shape` only the mention of an image."""

    image: str
    origin: str
    shape: dict[str, Any]
    attributes: dict[str, Any]


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(
        head.has_keys("filename", "regions", "shape_attributes|file_attributes")
        or head.has_keys("_via_settings|_via_img_metadata")
        or head.has_keys("project", "vid_list")
        or head.has_columns(*_COLUMNS)
    )


def read(file: Path, builder: Builder, split: str | None) -> None:
    regions = list(_json_regions(file) if Head(file).is_json else _csv_regions(file))
    attribute = _class_attribute(regions, file, builder)
    entries = {}
    for position, (image, origin, shape, attributes) in enumerate(regions):
        with builder.at(origin):
            if image not in entries:
                entries[image] = (
                    builder.image(image, file, origin, f"{file}, {image}, region", split),
                    position,
                )
            entry, first = entries[image]
            entry.is_vouched = False
            name = _class_name(attributes.get(attribute), attribute)
            if shape.get("name") == "point":
                x, y = numbers_at(shape, "cx", "cy")
                builder.point(entry, position - first, x, y, name)
            elif box := _bounds(shape):
                builder.box(entry, position - first, box, name)
            elif shape:
                builder.skip_shape(origin, str(shape.get("name")))


def _json_regions(file: Path) -> Iterator[_Region]:
    document = parse_json(read_text(file), file, keep_case=True)  # a ticked class is a key
    if isinstance(document, dict) and "project" in document and "metadata" in document:
        yield from _via_3_regions(document, file)
        return
    images = document.get("_via_img_metadata", document) if isinstance(document, dict) else document
    for image in _values(images, "the file"):
        name = text_of(as_object(image, "an image").get("filename"), "filename")
        yield _Region(name, f"{file}, {name}", {}, {})
        for position, region in enumerate(_values(image.get("regions"), "regions"), start=1):
            shape = as_object(region, "a region").get("shape_attributes")
            attributes = as_object(region.get("region_attributes") or {}, "region_attributes")
            origin = f"{file}, {name}, region {position}"
            yield _Region(name, origin, as_object(shape, "shape_attributes"), attributes)


def _values(items: Any, what: str) -> list[Any]:
    """VIA 1 has objects where VIA 2 has lists."""
    return list(items.values()) if isinstance(items, dict) else as_list(items, what)


def _via_3_regions(project: dict[str, Any], file: Path) -> Iterator[_Region]:
    def table(key: str) -> dict[str, dict[str, Any]]:
        return {k: as_object(v, key) for k, v in as_object(project.get(key, {}), key).items()}

    files, known, names = table("file"), table("attribute"), {}
    for key, view in table("view").items():
        ids = as_list(view.get("fid_list"), "fid_list") or [key]
        names[key] = text_of(files.get(str(ids[0]), {}).get("fname"), "fname")
        yield _Region(names[key], f"{file}, view {key}", {}, {})
    for key, region in table("metadata").items():
        if not (xy := as_list(region.get("xy"), "xy")):
            continue  # it describes the whole image
        if region.get("z"):
            raise Unreadable(file, "it labels a video. Label the frames as images instead.")
        kind, keys = _VIA_3_SHAPES.get(int(number(xy[0], "xy")), ("line", ()))
        shape = {"name": kind, "all_points_x": xy[1::2], "all_points_y": xy[2::2]}
        attributes = {}
        for id, value in as_object(region.get("av") or {}, "av").items():
            options = as_object(known.get(id, {}).get("options") or {}, "options")
            attributes[str(known.get(id, {}).get("aname", id))] = options.get(str(value), value)
        image = names.get(str(region.get("vid")), "")
        shape |= dict(zip(keys, xy[1:], strict=False))
        yield _Region(image, f"{file}, region {key}", shape, attributes)


def _csv_regions(file: Path) -> Iterator[_Region]:
    seen = set()
    for line, row in read_table(file, _COLUMNS):
        name, origin = text_of(row["filename"], "filename"), f"{file}, line {line}"
        if name not in seen:
            seen.add(name)
            yield _Region(name, origin, {}, {})
        cells = (parse_json(row[key] or "{}", file, line, keep_case=True) for key in _COLUMNS[1:])
        yield _Region(name, origin, *(as_object(cell, f"a cell of line {line}") for cell in cells))


def _class_attribute(regions: list[_Region], file: Path, builder: Builder) -> str:
    """The one that the user named, else the only one in use, else one with a usual name."""
    used = list(dict.fromkeys(k for each in regions for k, v in each.attributes.items() if v))
    by_name = {name.strip().lower(): name for name in used}
    if len(used) <= 1 and not builder.variant:
        return used[0] if used else ""
    wanted = [builder.variant] if builder.variant else _CLASS_ATTRIBUTES
    chosen = next((by_name[name] for name in wanted if name in by_name), None)
    cure = f"Of {', '.join(used) or 'none'}, name the class's with --label_format via:ATTRIBUTE."
    if chosen is None:
        raise Unreadable(file, f"cannot tell which of the regions' attributes is the class. {cure}")
    if not builder.variant:
        builder.warn("guessed class attribute", file, f"'{chosen}' is taken for the class. {cure}")
    return chosen


def _class_name(value: Any, attribute: str) -> str:
    if not isinstance(value, dict):
        return text_of(value, attribute)
    ticked = [name for name, is_ticked in value.items() if is_ticked]
    if len(ticked) > 1:
        raise BadValue(f"{' and '.join(ticked)} are ticked, but a box has one class. Keep one.")
    return text_of(ticked[0], attribute) if ticked else ""


def _bounds(shape: dict[str, Any]) -> Corners | None:
    match shape.get("name"):
        case "rect":
            x, y, width, height = numbers_at(shape, "x", "y", "width", "height")
            return x, y, x + width, y + height
        case "circle":
            return ellipse(*numbers_at(shape, "cx", "cy", "r", "r"))
        case "ellipse":
            x, y, x_radius, y_radius = numbers_at(shape, "cx", "cy", "rx", "ry")
            radians = number(shape.get("theta") or 0, "theta")
            return ellipse(x, y, x_radius, y_radius, math.degrees(radians))
        case "polygon" | "polyline":  # people often outline an object with a polyline
            return enclosing(*(as_list(shape.get(k), k) for k in ("all_points_x", "all_points_y")))
        case kind if shape and kind != "line":
            raise BadValue(f"VIA has no shape called {kind!r}. Draw it again.")
    return None


FORMAT = Format("via", "VIA", (".json", ".csv"), evidence, each_file(read), variants=("ATTRIBUTE",))
