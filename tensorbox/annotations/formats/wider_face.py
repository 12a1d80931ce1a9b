"""WIDER FACE: an image's name, its number of faces, and a row for each face.

A row is `x y width height blur expression illumination invalid occlusion pose`. CVAT's export of
this format may add the class.
"""

import re

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.files import child, read_lines
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.locating import as_written, is_image_name
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import split_row
from tensorbox.annotations.splits import split_named
from tensorbox.annotations.values import corners_of_xywh, flag, is_number, text_of

_COUNT = re.compile(r"(\d{1,9})[\s,;]*")


def evidence(head: Head) -> Evidence:
    pairs = zip(head.lines[:4], head.lines[1:], strict=False)
    return Evidence.clear_if(any(is_image_name(a) and _COUNT.fullmatch(b) for a, b in pairs))


def read(file: LabelFile) -> None:
    blocks: list[list[tuple[int, str]]] = []
    for line in read_lines(file.path):
        if is_image_name(line[1]):
            blocks.append([line])
        elif blocks:
            blocks[-1].append(line)
    home = child(file.path.parent.parent, f"WIDER_{split_named([file.path.name])}", "images")
    for (first, name), *rest in blocks:
        with file.at(f"line {first}"):
            name = text_of(name, "the image")
            _read_faces(rest, file.image(name, "line", path=home and as_written(name, home)))


def _read_faces(lines: list[tuple[int, str]], entry: Entry) -> None:
    if not lines or not (count := _COUNT.fullmatch(lines[0][1])):
        raise BadValue("the number of faces must follow the image's name. Add it.")
    rows = [(line, split_row(text)) for line, text in lines[1:]]
    if int(count[1]) == 0:  # a row of zeros stands in for the faces
        rows = [row for row in rows if set(row[1]) != {"0"}]
    if len(rows) != int(count[1]):
        raise BadValue(f"it announces {count[1]} faces, but {len(rows)} rows follow. Mend either.")
    for line, cells in rows:
        with entry.at(line):
            name = " ".join(cell for cell in cells[4:] if not is_number(cell))
            invalid = len(cells) >= 10 and flag(cells[7], "invalid")
            entry.box(corners_of_xywh(cells[:4], "x, y, width or height"), name, invalid)


FORMAT = Format("wider", "WIDER FACE", (".txt",), evidence, each_file(read))
