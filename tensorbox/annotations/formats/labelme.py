"""LabelMe, and tools that follow it such as AnyLabeling: a JSON file of `shapes` for each image."""

import base64
import math
from pathlib import Path

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.files import read_json
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.locating import as_written
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import ellipse, enclosing
from tensorbox.annotations.unpacking import unpacked_image
from tensorbox.annotations.values import Corners, Record, as_object, as_points


def evidence(head: Head) -> Evidence:
    has_shapes = head.has_keys("shapes", "imagepath|shape_type|linecolor")
    return Evidence.clear_if(has_shapes or (not head.is_whole and head.has_keys("imagedata")))


def read(file: LabelFile) -> None:
    document = as_object(read_json(file.path), "the file")
    path = _image_of(document, file)
    entry = file.image(path.name, "shape", document.size("imagewidth", "imageheight"), path)
    objects: dict[object, tuple[int, Corners, str, bool]] = {}
    for position, value in enumerate(document.listed("shapes"), start=1):
        with entry.at(position):
            shape = as_object(value, "it")
            kind, name = shape.text("shape_type").lower(), shape.text("label")
            ignore = name == "__ignore__" or shape.flag("difficult")
            name = "" if name == "__ignore__" else name
            if kind in ("line", "linestrip"):
                entry.skip(kind)
            elif kind in ("point", "points"):
                for x, y in zip(*as_points(shape.get("points")), strict=True):
                    entry.point(x, y, name, ignore)
            else:  # outlines with one label and group are the parts of one object
                box, group = _bounds(shape, kind), shape.text("group_id")
                key = (name, group) if group and kind in ("", "polygon", "mask") else position
                if key in objects:
                    both = (*objects[key][1], *box)
                    box = enclosing(both[0::2], both[1::2])
                objects[key] = position, box, name, ignore
    for position, box, name, ignore in objects.values():
        entry.at(position).box(box, name, ignore)


def _bounds(shape: Record, kind: str) -> Corners:
    xs, ys = as_points(shape.get("points"))
    if kind != "circle":
        return enclosing(xs, ys)
    if len(xs) != 2:
        raise BadValue("a circle has two points: its centre, and one on its edge. Draw it again.")
    radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
    return ellipse(xs[0], ys[0], radius, radius)


def _image_of(document: Record, file: LabelFile) -> Path:
    """The image's file if it can be found, else the copy that LabelMe keeps in the labels."""
    written = document.text("imagePath")
    if path := file.find_own_image(written):
        return path
    if not (embedded := document.text("imageData")):
        return as_written(written or f"{file.path.stem}.jpg", file.path.parent)
    try:
        return unpacked_image(base64.b64decode(embedded), written or file.path.stem)
    except ValueError:
        raise BadValue("its image is missing, and imageData is damaged. Restore either.") from None


FORMAT = Format("labelme", "LabelMe", (".json",), evidence, each_file(read), per_image=True)
