"""Open Images: a CSV file of boxes in fractions of the image, and another with the class names."""

import re
from pathlib import Path

from tensorbox.annotations.builder import Builder, Entry, LabelFile
from tensorbox.annotations.files import read_lines
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import read_table
from tensorbox.annotations.shapes import in_pixels
from tensorbox.annotations.values import is_number, loose_number
from tensorbox.console import count
from tensorbox.media.images import Size
from tensorbox.system.folders import walk_files

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_COLUMNS = ("imageid", "labelname", *_CORNERS)


def evidence(head: Head) -> Evidence:
    """The same header over pixels is an ordinary CSV table."""

    def has_fractions(cells: list[str]) -> bool:
        values = [loose_number(cell) for cell in cells[1:] if is_number(cell)]
        return max(values) <= 1.5 or sum(0 < value < 1 for value in values) >= 3

    return Evidence.clear_if(head.has_columns(*_COLUMNS) and head.most_rows(has_fractions))


def read(file: LabelFile) -> None:
    """The files list millions of images, of which people download some. The rest is left out."""
    names = _class_names(file.path, file.builder)
    images: dict[str, Entry | None] = {}
    sizes: dict[str, Size | None] = {}
    for line, row in read_table(file.path, _COLUMNS):
        if (key := row["imageid"]) not in images:
            images[key] = None
            with file.at(f"line {line}"):
                if path := file.find(row.text("ImageID")):
                    images[key] = found = file.image(key, "line", path=path)
                    sizes[key] = found.measured()
        if (entry := images[key]) and (size := sizes[key]):
            with entry.at(line):
                box, label = in_pixels(row.corners(*_CORNERS), size), row.text("LabelName")
                entry.box(box, names.get(label, label), row.flag("IsGroupOf"), row.score())
    absent = [key for key, image in images.items() if not image]
    if absent and len(absent) == len(images):
        raise BadValue(
            f"found none of its images, such as {absent[0]}.jpg, and Open Images boxes need "
            "their size. Put them in a folder beside it."
        )
    if absent:
        message = f"{count(len(absent), 'image')} of it, such as {absent[0]}.jpg, cannot be found"
        file.warn("partial download", f"{message}, and their boxes are left out.")


def _class_names(file: Path, builder: Builder) -> dict[str, str]:
    """Names by id, such as 'Kite' for '/m/02zt3'. FiftyOne keeps them in `metadata`."""
    names: dict[str, str] = {}
    for folder in (file.parent, file.parent.parent / "metadata", file.parent.parent):
        for listing in walk_files(folder, 0):
            if re.fullmatch(r"(?i)(.*class-descriptions.*|classes)\.csv", listing.name):
                builder.files[listing] = None
                rows = (re.split(r"[,;\t]", line, maxsplit=1) for _, line in read_lines(listing))
                names |= {row[0].strip('" '): row[-1].strip('" ') for row in rows}
        if names:
            return names
    message = "its classes keep their ids. For names, put class-descriptions-boxable.csv beside it."
    builder.warn("missing class list", file, message)
    return names


FORMAT = Format("openimages", "Open Images", (".csv",), evidence, each_file(read))
