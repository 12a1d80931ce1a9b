"""A Supervisely project: `ann/NAME.png.json` for each `img/NAME.png`. Corners are inclusive."""

import base64
import zlib

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.files import read_json
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import enclosing
from tensorbox.annotations.values import Corners, Record, as_object, as_points


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(head.has_keys("size", "height", "objects", "classtitle|tags"))


def read(file: LabelFile) -> None:
    document, name = as_object(read_json(file.path), "the file"), file.path.stem
    path = file.builder.finder.image_in(file.path.parent.with_name("img"), name)
    entry = file.image(name, "object", document.inner("size").size(), path)
    entry.is_vouched = bool(document.get("tags"))
    entry.read_objects(document.listed("objects"), _read_shape)


def _read_shape(shape: Record, entry: Entry) -> None:
    name, kind = shape.text("classTitle"), shape.text("geometryType").lower() or "polygon"
    if kind in ("bitmap", "alpha_mask"):
        entry.box(_mask_bounds(shape.inner("bitmap")), name)
    elif kind in ("rectangle", "polygon", "point"):
        x1, y1, x2, y2 = enclosing(*as_points(shape.inner("points").get("exterior")))
        if kind == "point":
            entry.point(x1 + 0.5, y1 + 0.5, name)
        else:
            entry.box((x1, y1, x2 + 1, y2 + 1), name)
    else:
        entry.skip(kind)


def _mask_bounds(mask: Record) -> Corners:
    """A mask is a compressed PNG that is cut to the object, so its header gives the box."""
    (x,), (y,) = as_points([mask.get("origin")])
    try:
        data = base64.b64decode(mask.text("data"))
        header = data if data.startswith(b"\x89PNG") else zlib.decompressobj().decompress(data, 24)
    except (ValueError, zlib.error):
        raise BadValue("its mask is damaged. Export the project again.") from None
    return x, y, x + int.from_bytes(header[16:20]), y + int.from_bytes(header[20:24])


FORMAT = Format("supervisely", "Supervisely", (".json",), evidence, each_file(read), per_image=True)
