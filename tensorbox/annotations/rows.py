"""Delimited text, with whichever delimiter and decimal mark it was saved."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from tensorbox.annotations.files import read_text, text_blocks
from tensorbox.annotations.problems import Unreadable
from tensorbox.annotations.values import Record, decimal_mark_of, is_number

Row = tuple[int, list[str]]  # the line's number, its stripped cells

MARKED_AS_NOTE = re.compile(r"(?i)# |(sub|grand )?totals?:?$")  # by a row's first cell
_DATA = re.compile(r"\.\w{3,4}$|(?i:point|polygon|string)[ zZmM]*\(")  # a file's name, or WKT
_LONGEST_CELL = 2**26  # some tools put all boxes of an image into one cell


def read_rows(file: Path) -> tuple[list[Row], str]:
    """The rows that are not blank, and the decimal mark to give `number`."""
    text = read_text(file)
    delimiter = _delimiter_of(text[: 2**16], file)
    rows = list(_rows(text, delimiter, file))
    return rows, _mark_of(rows, delimiter)


def rows_in_blocks(file: Path) -> Iterator[tuple[list[Row], str]]:
    """`read_rows` for a file that may be too long to hold, some thousand rows at a time."""
    delimiter, mark, rest, before = "", "", "", 0
    for block in chain(text_blocks(file), ["\n"]):
        text, _, rest = re.sub(r"\r\n|\r(?!\Z)", "\n", rest + block).rpartition("\n")
        if len(rest) > 2**20:
            raise Unreadable(f"{file}, line {before + 1}", "it is too long for a row of numbers.")
        if text:
            delimiter = delimiter or _delimiter_of(text, file)
            rows = [(before + line, cells) for line, cells in _rows(text, delimiter, file)]
            mark = mark if mark in (".", ",") else _mark_of(rows, delimiter)
            before += text.count("\n") + 1
            yield rows, mark


def _delimiter_of(head: str, file: Path) -> str:
    def table_rows(delimiter: str) -> int:
        return sum(len(cells) > 2 for _, cells in islice(_rows(head, delimiter, file), 50))

    delimiter = max("\t;|,", key=table_rows)  # a tie goes against the comma: it may be decimal
    return delimiter if table_rows(delimiter) else " "


def _mark_of(rows: Iterable[Row], delimiter: str) -> str:
    cells = (cell for _, cells in rows for cell in cells if "." in cell or "," in cell)
    return decimal_mark_of(cells, otherwise="?" if delimiter == ";" else "")


def read_table(file: Path, columns: Sequence[str]) -> Iterator[tuple[int, Record]]:
    """Each row below the header that has `columns`, with its line's number, by `column_name`."""
    text = read_text(file)
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter, file)
        for _, header in islice(rows, 30):
            names = list(map(column_name, header))
            if set(columns) <= set(names):
                mark = _mark_of(_rows(text, delimiter, file), delimiter)
                for line, cells in rows:
                    if cells != header and not _is_note(cells):
                        row = Record(zip(names, [*cells, *[""] * len(names)], strict=False))
                        row.decimal_mark = mark
                        yield line, row
                return
    raise Unreadable(file, f"it has no header with the columns {', '.join(columns)}. Add one.")


def _is_note(cells: list[str]) -> bool:
    """Whether a row is a comment, a total, or units or a remark without any data."""
    first, *others = filter(None, cells)
    if MARKED_AS_NOTE.match(first):
        return True
    return (first == "-" or not others) and not any(is_number(c) or _DATA.search(c) for c in cells)


@lru_cache(maxsize=1024)
def column_name(cell: str) -> str:
    """A header's cell without letter case, punctuation and a unit in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", cell[:100].lower())


def cells_of(line: str) -> list[str]:
    """A line's cells that are not empty, split at semicolons, tabs or bars, or else at commas."""
    cells = re.split(r"[;\t|]" if re.search(r"[;\t|]", line) else ",", line)
    return [text for cell in cells if (text := cell.strip("\"' "))]


def split_row(line: str) -> list[str]:
    """The cells of a row of numbers, whether spaces or a delimiter set them apart."""
    spaced = [text for cell in line.split() if (text := cell.strip(",;\"'"))]
    if len(spaced) == 1 or not re.search("[,;|]", line):
        return cells_of(line) if len(spaced) == 1 else spaced
    return max(spaced, cells_of(line), key=lambda cells: sum(map(is_number, cells)))


def _rows(text: str, delimiter: str, file: Path) -> Iterator[Row]:
    if delimiter == " ":
        text = re.sub(r"(?m)^ +", "", text)
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))  # StringIO would copy the text
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        place = f"{file}, line {reader.line_num}"
        raise Unreadable(place, f"malformed table ({error}). Look for an open quote.") from None
