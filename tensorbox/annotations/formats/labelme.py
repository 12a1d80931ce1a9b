"""LabelMe, and tools that follow it such as AnyLabeling: a JSON file of `shapes` for each image."""

import base64
import math
from pathlib import Path
from typing import Any

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.files import read_json
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.locating import as_written
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import ellipse, enclosing
from tensorbox.annotations.unpacking import unpacked_image
from tensorbox.annotations.values import (
    Corners,
    as_list,
    as_object,
    as_points,
    flag,
    stated_size,
    text_of,
)


def evidence(head: Head) -> Evidence:
    has_shapes = head.has_keys("shapes", "imagepath|shape_type|linecolor")
    return Evidence.clear_if(has_shapes or (not head.is_whole and head.has_keys("imagedata")))


def read(file: Path, builder: Builder, split: str | None) -> None:
    document = as_object(read_json(file), "the file")
    path = _image_of(document, file, builder, split)
    size = stated_size(document.get("imagewidth"), document.get("imageheight"))
    entry = builder.image(path.name, file, str(file), f"{file}, shape", split, size, path)
    objects: dict[object, tuple[int, Corners, str, bool]] = {}
    for position, shape in enumerate(as_list(document.get("shapes"), "shapes"), start=1):
        with builder.at(place := f"{entry.box_place} {position}"):
            kind = text_of(as_object(shape, "it").get("shape_type"), "shape_type").lower()
            name = text_of(shape.get("label"), "label")
            if kind in ("line", "linestrip"):
                builder.skip_shape(place, kind)
                continue
            if kind in ("point", "points"):
                for x, y in zip(*as_points(shape.get("points")), strict=True):
                    builder.point(entry, position, x, y, name)
                continue
            box = _bounds(shape, kind)
            # Outlines with one label and group are the parts of one object.
            group = text_of(shape.get("group_id"), "group_id")
            key = (name, group) if group and kind in ("", "polygon", "mask") else position
            if key in objects:
                both = (*objects[key][1], *box)
                box = enclosing(both[0::2], both[1::2])
            is_region = name == "__ignore__"
            ignore = is_region or flag(shape.get("difficult"), "difficult")
            objects[key] = position, box, "" if is_region else name, ignore
    for found in objects.values():
        builder.box(entry, *found)


def _bounds(shape: dict[str, Any], kind: str) -> Corners:
    xs, ys = as_points(shape.get("points"))
    if kind != "circle":
        return enclosing(xs, ys)
    if len(xs) != 2:
        raise BadValue("a circle has two points: its centre, and one on its edge. Draw it again.")
    radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
    return ellipse(xs[0], ys[0], radius, radius)


def _image_of(document: dict[str, Any], file: Path, builder: Builder, split: str | None) -> Path:
    """The image's file if it can be found, else the copy that LabelMe keeps in the labels."""
    written = text_of(document.get("imagepath"), "imagePath")
    if path := builder.find_own_image(file, [written], split):
        return path
    if not (embedded := text_of(document.get("imagedata"), "imageData")):
        return as_written(written or f"{file.stem}.jpg", file.parent)
    try:
        return unpacked_image(base64.b64decode(embedded), written or file.stem)
    except ValueError:
        raise BadValue("its image is missing, and imageData is damaged. Restore either.") from None


FORMAT = Format("labelme", "LabelMe", (".json",), evidence, each_file(read), per_image=True)
