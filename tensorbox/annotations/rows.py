"""Delimited text, with whichever delimiter and decimal mark it was saved."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tensorbox.annotations.files import read_text
from tensorbox.annotations.problems import Unreadable
from tensorbox.annotations.values import decimal_mark_of

Row = tuple[int, list[str]]  # the line's number, its stripped cells


def read_rows(file: Path) -> tuple[list[Row], str]:
    """The rows that are not blank, and the decimal mark to give `number`."""
    text = read_text(file)
    head = text[: 2**16]

    def table_rows(delimiter: str) -> int:
        return sum(len(cells) > 2 for _, cells in islice(_rows(head, delimiter, file), 50))

    delimiter = max("\t;|,", key=table_rows)  # a tie goes against the comma: it may be decimal
    if not table_rows(delimiter):
        delimiter = " "
    rows = list(_rows(text, delimiter, file))
    cells = (cell for _, cells in rows for cell in cells if "." in cell or "," in cell)
    return rows, decimal_mark_of(cells, otherwise="?" if delimiter == ";" else "")


def _rows(text: str, delimiter: str, file: Path) -> Iterator[Row]:
    if delimiter == " ":
        text = re.sub(r"(?m)^ +", "", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        place = f"{file}, line {reader.line_num}"
        raise Unreadable(place, f"malformed table ({error}). Look for an open quote.") from None
