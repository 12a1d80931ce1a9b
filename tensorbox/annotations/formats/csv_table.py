"""CSV: a row for each box, with a header in any of the usual spellings, or with none."""

import csv
import re
from itertools import chain, takewhile
from pathlib import Path

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.dataset import ANY_CLASS, Dataset
from tensorbox.annotations.exporting import boxes_of, size_of
from tensorbox.annotations.files import writing
from tensorbox.annotations.format import Evidence, Format, Head, Writer, each_file
from tensorbox.annotations.formats.label_map import label_map_near
from tensorbox.annotations.locating import is_image_name, relative_name
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import MARKED_AS_NOTE, Row, cells_of, column_name, read_rows
from tensorbox.annotations.shapes import around
from tensorbox.annotations.splits import split_named
from tensorbox.annotations.values import Corners, Record, corners_of_xywh, is_number, loose_number

# Column -> its spellings, without case and punctuation, the most telling first.
_SPELLINGS = {
    "image": "imagepath filepath filename imagename imagefile imgpath imgname path image img file "
    "fname imageid imgid frame name id",
    "class": "classname labelname categoryname class label category classes labels tag type "
    "objectclass object name classid categoryid labelid",
    "xmin": "xmin x1 left minx xtl bboxxmin bboxx1 bboxleft",
    "ymin": "ymin y1 top miny ytl bboxymin bboxy1 bboxtop",
    "xmax": "xmax x2 right maxx xbr bboxxmax bboxx2",
    "ymax": "ymax y2 bottom maxy ybr bboxymax bboxy2",
    "x0": "x0",
    "y0": "y0",
    "x": "bboxx boxx x",
    "y": "bboxy boxy y",
    "cx": "xcenter xcentre centerx centrex cx xc",
    "cy": "ycenter ycentre centery centrey cy yc",
    "w": "bboxwidth boxwidth bboxw boxw w",
    "h": "bboxheight boxheight bboxh boxh h",
    "bbox": "bbox",
    "width": "imagewidth imgwidth imagew imgw width",
    "height": "imageheight imgheight imageh imgh height",
    "score": "score confidence conf",
    "ignore": "ignore iscrowd isgroupof",
    "difficult": "difficult",
    "split": "split subset set",
    "angle": "rotation angle theta",
}
_LAYOUTS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "xmin", "ymin"),  # the last two are headed x1 and y1
    ("x", "y", "w", "h"),
    ("xmin", "ymin", "w", "h"),
    ("cx", "cy", "w", "h"),
    ("bbox",),
    ("x", "y"),  # dots
    ("cx", "cy"),
)
# Without a header: a pattern of image (i), text (t) and number (n) cells -> its columns.
_HEADERLESS = {
    "inn": "image x y",
    "innt": "image x y class",
    "itnn": "image class x y",
    "innnn": "image xmin ymin xmax ymax",
    "innnn[tn]": "image xmin ymin xmax ymax class",
    "itnnnn": "image class xmin ymin xmax ymax",
    "innnntn": "image xmin ymin xmax ymax class score",
    "innnntnn": "image xmin ymin xmax ymax class width height",
    "inntnnnn": "image width height class xmin ymin xmax ymax",
    "[tn]nnnninn": "class x y w h image width height",
}
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # how a cell that a spreadsheet would run starts


def evidence(head: Head) -> Evidence:
    rows = list(map(cells_of, head.lines[:30]))
    if header := next(filter(_is_header, rows), None):
        columns = _named_columns(header)
        if len(_layout(columns)) != 2:
            return Evidence.CLEAR
        # An x and a y may also say where each photo was taken, or where each tree of a map stands.
        is_vague = column_name(header[columns["image"]]) in ("name", "id")
        return Evidence.hint_if(not is_vague or any(map(is_image_name, chain(*rows))))
    boxes = [cells for cells in rows if sum(map(is_number, cells)) >= 4]
    if 2 * sum(not all(map(is_number, cells[:7])) for cells in boxes) > len(head.rows):
        return Evidence.FITS
    kinds = ("".join(map(_kind, cells)) for cells in rows[:2])
    return Evidence.hint_if(any(re.fullmatch("it?nnt?", each) for each in kinds))


def read(file: LabelFile) -> None:
    rows, mark = read_rows(file.path)
    columns, rows = _columns(rows)
    layout = _layout(columns)
    names = {str(key): name for key, name in label_map_near(file.path, file.builder).items()}
    entries: dict[tuple[str, str | None], Entry] = {}
    for line, cells in rows:
        row = Record((key, cells[index]) for key, index in columns.items() if index < len(cells))
        row.decimal_mark = mark
        key = row.get("image", ""), split_named([row.get("split", "")]) or file.split
        if key not in entries:
            with file.at(f"line {line}"):
                image = _unescaped(row.text("image"))
                entries[key] = file.image(image, "line", row.size(), split=key[1])
                entries[key].ignore_rule = "voc"
        if key in entries and any(row.get(column, "").strip("[]") for column in layout):
            with entries[key].at(line):
                name = _unescaped(row.text("class"))
                name = name if name in names.values() else names.get(name.removesuffix(".0"), name)
                _add(row, layout, name, entries[key])


def _add(row: Record, layout: tuple[str, ...], name: str, entry: Entry) -> None:
    if is_region := row.flag("ignore"):  # whereas a difficult box is one object
        entry.ignore_rule = "coco"
    ignore = is_region or row.flag("difficult")
    if len(layout) == 2:
        entry.point(*row.point(*layout), name, ignore, row.score())
    else:
        entry.box(_corners(row, layout), name, ignore, row.score())


def _unescaped(text: str) -> str:
    """The inverse of `as_text`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _corners(row: Record, layout: tuple[str, ...]) -> Corners:
    if is_number(angle := row.get("angle", "")) and loose_number(angle):
        raise BadValue(
            f"the box is turned by {angle}, and a table does not say in which unit or about which "
            "point. Give the upright box around it, or rename that column if it is no rotation."
        )
    if layout == ("bbox",):
        return corners_of_xywh(re.findall(r"[^\s,;\[\]()]+", row["bbox"]), "bbox")
    a, b, c, d = row.corners(*layout)
    if layout[0] == "cx":
        return around(a, b, c, d)
    return (a, b, a + c, b + d) if layout[2] == "w" else (a, b, c, d)


def _is_header(cells: list[str]) -> bool:
    columns = _named_columns(cells)
    return "image" in columns and bool(_layout(columns))


def _columns(rows: list[Row]) -> tuple[dict[str, int], list[Row]]:
    """Where each column is, and the rows that hold data."""
    for at, (_, header) in enumerate(rows[:30]):
        if _is_header(header):
            columns = _named_columns(header)
            return columns, _data([row for row in rows[at:] if row[1] != header], columns["image"])
    cure = "Start the table with a header such as filename,class,xmin,ymin,xmax,ymax."
    numbers = [sum(map(is_number, cells)) for _, cells in rows[:1000]]
    at = next((i for least in (4, 2) for i, n in enumerate(numbers) if n >= least), -1)
    columns = _guessed_columns(rows[at][1]) if at >= 0 else {}
    # A full row above the first box is a header with names that mean nothing here.
    if not columns or any(len(c) >= len(columns) and all(c) for _, c in rows[:at]):
        raise BadValue(f"cannot tell which columns hold the image and the box. {cure}")
    rows = [row for row in rows[:at] if "i" in map(_kind, row[1])] + rows[at:]
    if "xmin" in columns and (other := _other_reading(rows, columns["xmin"])):
        raise BadValue(f"its numbers may be corners, or {other}. {cure}")
    return columns, _data(rows, columns["image"])


def _guessed_columns(cells: list[str]) -> dict[str, int]:
    if re.search(r"(?i)\.(jpe?g|png) \d+$", cells[0]):  # boxes that spaces set apart
        return {}
    kinds = "".join(map(_kind, cells))
    first = len(kinds) - len(kinds.lstrip())
    kinds = kinds.strip() if "i" in kinds else "i" + kinds.strip()[1:]
    names = next((names for key, names in _HEADERLESS.items() if re.fullmatch(key, kinds)), "")
    return {name: index for index, name in enumerate(names.split(), start=first)}


def _other_reading(rows: list[Row], first: int) -> str:
    """What else the numbers from column `first` on could be, if that fits them as well."""
    runs = [list(takewhile(is_number, cells[first:])) for _, cells in rows[:1000]]
    values = [list(map(loose_number, run)) for run in runs if len(run) > 3]
    swapped = sum(v[2] < v[0] or v[3] < v[1] for v in values)
    if swapped > max(2, len(values) / 2):
        return "x, y, width and height"
    if values and all(len(v) == 5 and v[3] > v[1] and v[4] > v[2] for v in values):
        return "a class and then corners"
    return ""


def _data(rows: list[Row], image: int) -> list[Row]:
    """Without comments, totals and other notes. A lone name can be an image without boxes."""

    def names_image(cells: list[str]) -> bool:
        return image < len(cells) and is_image_name(cells[image])

    has_extensions = any(names_image(cells) for _, cells in rows)

    def is_note(cells: list[str]) -> bool:
        text = "".join(cells)
        wordy = sum(map(bool, cells)) == 1 and (has_extensions or " " in text)
        marked = MARKED_AS_NOTE.match(next(filter(None, cells)))
        return bool(wordy or marked) and not names_image(cells)

    return [row for row in rows if not is_note(row[1])]


def _named_columns(header: list[str]) -> dict[str, int]:
    words = list(map(column_name, header))
    columns: dict[str, int] = {}
    for column, spellings in _SPELLINGS.items():
        found = [words.index(word) for word in spellings.split() if word in words]
        if free := [index for index in found if index not in columns.values()]:
            columns[column] = free[0]
    # Where nothing else gives the box an extent, plain width and height are the box's.
    if len(_layout(columns)) in (0, 2) and {"width", "height"} <= set(words):
        for short, long in (("w", "width"), ("h", "height")):
            columns[short] = words.index(long)
            if columns.get(long) == columns[short]:
                del columns[long]
    return columns


def _layout(columns: dict[str, int]) -> tuple[str, ...]:
    return next((layout for layout in _LAYOUTS if columns.keys() >= set(layout)), ())


def _kind(cell: str) -> str:
    if not cell or is_number(cell):
        return "n" if cell else " "
    return "i" if is_image_name(cell) else "t"


def write(dataset: Dataset, out: Path) -> None:
    """TensorFlow Object Detection's columns, then score, ignore and split where used."""
    images, folder = dataset.annotations, out.parent.resolve()
    header = ["filename", "width", "height", "class", *_LAYOUTS[0]]
    header += ["score"] * any(each.scores is not None for each in images)
    header += ["ignore"] * any(each.ignore.any() for each in images)
    header += ["split"] * (len({each.split for each in images}) > 1)
    with writing(out) as file:
        writer = csv.DictWriter(file, header, extrasaction="ignore")
        writer.writeheader()
        for annotation in images:
            image = {"filename": as_text(relative_name(annotation.path, folder))}
            size = dict(zip(("width", "height"), size_of(annotation) or (), strict=False))
            boxes = [
                {
                    "class": "" if box.label == ANY_CLASS else as_text(dataset.classes[box.label]),
                    "score": box.score,
                    "ignore": int(box.ignore),
                    **dict(zip(_LAYOUTS[0], box.corners, strict=True)),
                }
                for box in boxes_of(annotation)
            ]
            writer.writerows(
                {**image, **size, **box, "split": annotation.split} for box in boxes or [{}]
            )


def as_text(cell: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


FORMAT = Format(
    name="csv",
    title="CSV",
    suffixes=(".csv", ".tsv"),
    evidence=evidence,
    read=each_file(read),
    writer=Writer(write, ("names", "ignore", "sizes", "splits", "coco rule")),
)
