"""`.idl`: a line for each image, `"name@frame": (x1, y1, x2, y2):score/silhouette, ...;`."""

import re
from pathlib import Path

from tensorbox.annotations.builder import Builder, LabelFile
from tensorbox.annotations.dataset import NO_SCORE, UNNAMED, Dataset
from tensorbox.annotations.exporting import Box, boxes_of
from tensorbox.annotations.files import read_lines, writing
from tensorbox.annotations.format import Evidence, Format, Head, Writer, each_file
from tensorbox.annotations.locating import relative_name
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.values import corners, number, whole_number
from tensorbox.errors import TensorBoxError

_NUMBER = r"[-+]?(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d++)?"
_NAME = re.compile(r'["\u201c]([^"\u201d]*)["\u201d]\s*+:?\s*+')
_BOX = re.compile(rf"[\s,]*+\(([^()]*+)\)(?:\s*+:\s*+({_NUMBER}))?(?:\s*+/\s*+({_NUMBER}))?")
_END = re.compile(r"[\s,]*+(?:[;.][\s;.]*+|$)")
_FRAME = re.compile(r"(.+)@(\d{1,9})")
_EXAMPLE = '"name": (x1, y1, x2, y2), (x1, y1, x2, y2);'


def evidence(head: Head) -> Evidence:
    """A line starts with a quoted name and a colon, and no line goes on as a row of CSV would."""
    return Evidence.clear_if(
        any(re.match(r'"[^"]*"\s*(:\s*[(;.]|:?$|[;.]$)', line) for line in head.lines[:3])
        and not any(re.match(r'"[^"]*"\s*[,;\t]\s*\S', line) for line in head.lines[:30])
    )


def read(file: LabelFile) -> None:
    for line_number, line in read_lines(file.path):
        with file.at(f"line {line_number}"):
            at = 0
            while at < len(line):  # joined files can have two images on a line
                at = _read_image(line, at, file)


def _read_image(line: str, at: int, file: LabelFile) -> int:
    """Read the image that starts at this column, and return the column after it."""
    if not (start := _NAME.match(line, at)):
        raise BadValue(f"found no quoted image name at column {at + 1}. Write {_EXAMPLE}")
    video = _FRAME.fullmatch(start[1])
    entry = file.image(video[1] if video else start[1])
    entry.frame = int(video[2]) if video else None
    at, position = start.end(), 0
    while box := _BOX.match(line, at):
        at, position = box.end(), position + 1
        values = box[1].split(",")
        if len(values) != 4:
            raise BadValue(f"box {position} has {len(values)} values. Write {_EXAMPLE}")
        name, score = (
            silhouette_class(box[3], file.builder),
            number(box[2] or NO_SCORE, "the score"),
        )
        entry.at(position).box(corners(values, ("x1", "y1", "x2", "y2")), name, score=score)
    if not (end := _END.match(line, at)):
        raise BadValue(f"cannot read '{line[at : at + 30]}' at column {at + 1}. Write {_EXAMPLE}")
    return end.end()


def silhouette_class(text: str | None, builder: Builder) -> str:
    """Silhouette ids count classes from 1. Beside them, a box without one is of class 1."""
    silhouette = whole_number(text, "the silhouette id") if text and text.strip() else -1
    return builder.classes.numbered(max(silhouette, 1), first=1) if silhouette >= 0 else ""


def silhouette_of(box: Box, dataset: Dataset) -> int | None:
    return None if dataset.classes == (UNNAMED,) else box.label + 1


def write(dataset: Dataset, out: Path) -> None:
    def text(box: Box) -> str:
        silhouette = silhouette_of(box, dataset)
        score = "" if box.score is None else f":{box.score}"
        return f"{tuple(box.corners)}{score}" + (f"/{silhouette}" if silhouette else "")

    folder = out.parent.resolve()
    with writing(out) as file:
        for position, annotation in enumerate(dataset.annotations, start=1):
            name = relative_name(annotation.path, folder)
            if re.search('["\u201d\r\n]', name):
                raise TensorBoxError(
                    f"{annotation.origin}: .idl cannot hold the quote or line break in {name!r}. "
                    "Rename the image, or write another format."
                )
            frame = "" if annotation.frame is None else f"@{annotation.frame}"
            boxes = ", ".join(text(box) for box in boxes_of(annotation) if not box.ignore)
            end = "." if position == len(dataset.annotations) else ";"
            file.write(f'"{name}{frame}"{": " if boxes else ""}{boxes}{end}\n')


FORMAT = Format("idl", ".idl", (".idl",), evidence, each_file(read), Writer(write, ("frames",)))
