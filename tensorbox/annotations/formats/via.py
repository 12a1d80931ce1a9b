"""The VGG Image Annotator: the JSON and CSV exports and projects of VIA 1 and 2, VIA 3's projects.

VIA has no classes, only attributes that the user names. One of them is taken for the class.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.files import parse_json, read_json
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import read_table
from tensorbox.annotations.shapes import ellipse, enclosing, from_corner
from tensorbox.annotations.values import Record, as_list, as_object, number, text_of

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
    part: str  # of the file
    shape: Record
    attributes: dict[str, Any]


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(
        head.has_keys("filename", "regions", "shape_attributes|file_attributes")
        or head.has_keys("_via_settings|_via_img_metadata")
        or head.has_keys("project", "vid_list")
        or head.has_columns(*_COLUMNS)
    )


def read(file: LabelFile) -> None:
    regions = list((_json_regions if Head(file.path).is_json else _csv_regions)(file.path))
    attribute = _class_attribute(regions, file)
    entries: dict[str, Entry] = {}
    numbers: Counter[str] = Counter()
    for image, part, shape, attributes in regions:
        with file.at(part):
            if image not in entries:
                entry = entries[image] = file.image(image)
                entry.box_place, entry.is_vouched = f"{file.path}, {image}, region", False
            if shape:
                numbers[image] += 1
                name = _class_name(attributes.get(attribute), attribute)
                _add(shape, name, entries[image].at(numbers[image]))


def _json_regions(file: Path) -> Iterator[_Region]:
    document = read_json(file, keep_case=True)  # a ticked class is a key
    if isinstance(document, dict) and "project" in document and "metadata" in document:
        yield from _via_3_regions(Record(document))
        return
    images = document.get("_via_img_metadata", document) if isinstance(document, dict) else document
    for image in _objects(images, "the file"):
        name = image.text("filename")
        yield _Region(name, name, Record(), {})
        for position, region in enumerate(_objects(image.get("regions"), "regions"), start=1):
            shape = as_object(region.get("shape_attributes"), "shape_attributes")
            part = f"{name}, region {position}"
            yield _Region(name, part, shape, region.inner("region_attributes"))


def _objects(items: Any, what: str) -> list[Record]:
    """VIA 1 has objects where VIA 2 has lists."""
    values = items.values() if isinstance(items, dict) else as_list(items, what)
    return [as_object(each, f"each entry of {what}") for each in values]


def _via_3_regions(project: Record) -> Iterator[_Region]:
    def table(key: str) -> dict[str, Record]:
        return defaultdict(Record, {k: as_object(v, key) for k, v in project.inner(key).items()})

    files, known, names = table("file"), table("attribute"), {}
    for key, view in table("view").items():
        names[key] = files[str((view.listed("fid_list") or [key])[0])].text("fname")
        yield _Region(names[key], f"view {key}", Record(), {})
    for key, region in table("metadata").items():
        if not (xy := region.listed("xy")):
            continue  # it describes the whole image
        if region.get("z"):
            raise BadValue("it labels a video. Label the frames as images instead.")
        kind, keys = _VIA_3_SHAPES.get(int(number(xy[0], "xy")), ("line", ()))
        shape = Record(name=kind, all_points_x=xy[1::2], all_points_y=xy[2::2])
        shape.update(zip(keys, xy[1:], strict=False))
        attributes = {
            known[id].text("aname") or id: known[id].inner("options").get(str(value), value)
            for id, value in region.inner("av").items()
        }
        yield _Region(names.get(str(region.get("vid")), ""), f"region {key}", shape, attributes)


def _csv_regions(file: Path) -> Iterator[_Region]:
    for line, row in read_table(file, _COLUMNS):
        cells = (parse_json(row[key] or "{}", file, line, keep_case=True) for key in _COLUMNS[1:])
        shape, attributes = (as_object(cell, f"a cell of line {line}") for cell in cells)
        yield _Region(row.text("filename"), f"line {line}", shape, attributes)


def _class_attribute(regions: list[_Region], file: LabelFile) -> str:
    """The one that the user named, else the only one in use, else one with a usual name."""
    used = list(dict.fromkeys(k for each in regions for k, v in each.attributes.items() if v))
    by_name = {name.strip().lower(): name for name in used}
    if len(used) <= 1 and not file.builder.variant:
        return used[0] if used else ""
    wanted = [file.builder.variant] if file.builder.variant else _CLASS_ATTRIBUTES
    chosen = next((by_name[name] for name in wanted if name in by_name), None)
    cure = f"Of {', '.join(used) or 'none'}, name the class's with --label_format via:ATTRIBUTE."
    if chosen is None:
        raise BadValue(f"cannot tell which of the regions' attributes is the class. {cure}")
    if not file.builder.variant:
        file.warn("guessed class attribute", f"'{chosen}' is taken for the class. {cure}")
    return chosen


def _class_name(value: Any, attribute: str) -> str:
    if not isinstance(value, dict):
        return text_of(value, attribute)
    ticked = [name for name, is_ticked in value.items() if is_ticked]
    if len(ticked) > 1:
        raise BadValue(f"{' and '.join(ticked)} are ticked, but a box has one class. Keep one.")
    return text_of(ticked[0], attribute) if ticked else ""


def _add(shape: Record, name: str, entry: Entry) -> None:
    match shape.get("name"):
        case "point":
            entry.point(*shape.point("cx", "cy"), name)
        case "rect":
            entry.box(from_corner(*shape.numbers("x", "y", "width", "height")), name)
        case "circle":
            entry.box(ellipse(*shape.numbers("cx", "cy", "r", "r")), name)
        case "ellipse":
            degrees = math.degrees(shape.number("theta", 0))
            entry.box(ellipse(*shape.corners("cx", "cy", "rx", "ry"), degrees), name)
        case "polygon" | "polyline":  # people often outline an object with a polyline
            entry.box(enclosing(shape.listed("all_points_x"), shape.listed("all_points_y")), name)
        case "line":
            entry.skip("line")
        case kind:
            raise BadValue(f"VIA has no shape called {kind!r}. Draw it again.")


FORMAT = Format("via", "VIA", (".json", ".csv"), evidence, each_file(read), variants=("ATTRIBUTE",))
