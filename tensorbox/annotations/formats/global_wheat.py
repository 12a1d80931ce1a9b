"""Global Wheat Head Detection 2021: a CSV row for each image, with all its boxes in one cell."""

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import read_table
from tensorbox.annotations.values import corners

_COLUMNS = ("imagename", "boxesstring")


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(head.has_columns(*_COLUMNS))


def read(file: LabelFile) -> None:
    for line, row in read_table(file.path, _COLUMNS):
        with file.at(f"line {line}"):
            entry = file.image(row.text("ImageName"))
            boxes = [box.split() for box in row["boxesstring"].lower().split(";")]
            for position, values in enumerate(boxes, start=1):
                if len(values) == 4:
                    entry.at(position).box(corners(values, ("x1", "y1", "x2", "y2")))
                elif values not in ([], ["no_box"]):
                    raise BadValue(f"box {position} must be 'x1 y1 x2 y2', or else 'no_box'.")


FORMAT = Format("wheat", "Global Wheat", (".csv",), evidence, each_file(read))
