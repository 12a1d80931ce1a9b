"""A Supervisely project: `ann/NAME.png.json` for each `img/NAME.png`. Corners are inclusive."""

import base64
import zlib
from pathlib import Path
from typing import Any

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.files import read_json
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import enclosing
from tensorbox.annotations.values import (
    Corners,
    as_list,
    as_object,
    as_points,
    stated_size,
    text_of,
)


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(head.has_keys("size", "height", "objects", "classtitle|tags"))


def read(file: Path, builder: Builder, split: str | None) -> None:
    document = as_object(read_json(file), "the file")
    sides = as_object(document.get("size"), "size")
    size = stated_size(sides.get("width"), sides.get("height"))
    path = builder.finder.image_in(file.parent.with_name("img"), file.stem)
    entry = builder.image(file.stem, file, str(file), f"{file}, object", split, size, path)
    entry.is_vouched = bool(document.get("tags"))
    for position, shape in enumerate(as_list(document.get("objects"), "objects"), start=1):
        with builder.at(place := f"{entry.box_place} {position}"):
            name = text_of(as_object(shape, "it").get("classtitle"), "classTitle")
            kind = text_of(shape.get("geometrytype"), "geometryType").lower() or "polygon"
            if kind in ("bitmap", "alpha_mask"):
                builder.box(entry, position, _mask_bounds(shape.get("bitmap")), name)
            elif kind in ("rectangle", "polygon", "point"):
                points = as_object(shape.get("points"), "points").get("exterior")
                x1, y1, x2, y2 = enclosing(*as_points(points))
                if kind == "point":
                    builder.point(entry, position, x1 + 0.5, y1 + 0.5, name)
                else:
                    builder.box(entry, position, (x1, y1, x2 + 1, y2 + 1), name)
            else:
                builder.skip_shape(place, kind)


def _mask_bounds(mask: Any) -> Corners:
    """A mask is a compressed PNG that is cut to the object, so its header gives the box."""
    (x,), (y,) = as_points([as_object(mask, "bitmap").get("origin")])
    try:
        data = base64.b64decode(text_of(mask.get("data"), "data"))
        header = data if data.startswith(b"\x89PNG") else zlib.decompressobj().decompress(data, 24)
    except (ValueError, zlib.error):
        raise BadValue("its mask is damaged. Export the project again.") from None
    return x, y, x + int.from_bytes(header[16:20]), y + int.from_bytes(header[20:24])


FORMAT = Format("supervisely", "Supervisely", (".json",), evidence, each_file(read), per_image=True)
