"""Reads a hand tally: a table with a row for each interval, as a person types it.

A count's meaning is the words that lead to it: those in its row's columns for the line, the
direction and the class, and that of its own column unless that is just called "count".
"""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, permutations, product
from pathlib import Path
from typing import NamedTuple

from tensorbox.annotations.files import read_text
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.values import is_number, whole_number
from tensorbox.console import warn
from tensorbox.counting.counter import Event
from tensorbox.counting.recording import Recording
from tensorbox.counting.regions import DIRECTIONS, Regions
from tensorbox.counting.tally_times import Typed, intervals_of

_ROLES = {
    "start": r"(interval|period|time)?(start(ing)?|from|begin)(time)?|(date)?time(stamp)?"
    r"|(time)?(interval|period|slot)|hour|minutes?|seconds",
    "end": r"(interval|period|time)?(end(ing)?|to|until|stop|finish)(time)?",
    "date": r"date|day",
    "name": r"name|(line|zone)(name)?|region|location|site|door|gate|entrance",
    "event": r"event|dir(ection)?|way",
    "label": r"class|type|label|category|vehicle(type|class)?",
    "count": r"(hand|manual|true)?(count|tally)|true|truth|actual|manual|total|number|n|people",
    "": r"secondsobserved|notes?|comments?|remarks?|weather|observer|no|",
}
_OF_TIME = "date", "start", "end"
_FILLERS = r"\b(counts?|tally|total|number|no|of|people|persons|line|zone|going)\b"
_ALSO = {"enter": ("entered", "entries", "in"), "leave": ("left", "exits", "out")}
_TOTAL = r"(?i)(sub|grand )?\W*(totals?|sum|average|mean)\b.*"

_Row = tuple[int, list[str]]


class _Table(NamedTuple):
    above: list[str]  # the row above the header, whose titles may each span several columns
    header: list[str]
    rows: list[_Row]


class Series(NamedTuple):
    """What is counted: at a line or zone, one kind of event or both directions, and some class."""

    name: str
    kind: str | None
    label: str | None = None

    def has(self, event: Event) -> bool:
        kinds = (self.kind,) if self.kind else DIRECTIONS
        is_of_class = self.label in (None, event.class_name)
        return event.name == self.name and event.kind in kinds and is_of_class


class Tallied(NamedTuple):
    start: float  # in seconds since the start of the recording
    end: float
    series: Series
    true: int


def read_tally(
    file: Path, recording: Recording, regions: Regions, classes: Sequence[str], every: float | None
) -> list[Tallied] | None:
    """None if the file has no tally's header. One without times is of the whole recording."""
    meanings = _Meanings(regions, classes)
    if not (table := _table(file, meanings)):
        return None
    roles, counts = _columns(file, table, meanings)

    typed, found = [], []
    for line, cells, said in _counted_rows(file, table, roles, counts):
        words = [text for role, text in said.items() if role not in _OF_TIME]
        when = Typed(line, said.get("date", ""), said.get("start", ""), said.get("end"))
        for column, title in counts.items():
            try:
                if cells[column].lower() not in ("", "n/a", "na"):
                    found.append((meanings.one([*words, title]), _count(cells[column])))
                    typed.append(when)
            except BadValue as error:
                raise Unreadable(f"{file}, line {line}", str(error)) from None
    if not found:
        raise Unreadable(file, "it has no counts. Type each beside its interval.")

    spans = [(0.0, recording.duration or 86400)] * len(found)
    if "start" in roles:
        spans = intervals_of(file, typed, recording, every, table.header[roles["start"]])
    tally: dict[object, Tallied] = {}
    for row, span, (series, number) in zip(typed, spans, found, strict=True):
        if (span, series) in tally:
            problem = "it tallies again what is above. Add the two up, or say how they differ."
            raise Unreadable(f"{file}, line {row.line}", problem)
        tally[span, series] = Tallied(*span, series, number)
    return list(tally.values())


def _counted_rows(
    file: Path, table: _Table, roles: dict[str, int], counts: dict[int, str]
) -> Iterator[tuple[int, list[str], dict[str, str]]]:
    """The line and the cells of each row of counts that is no total, with what each role says."""
    width, before = len(table.header), dict[str, str]()
    for line, cells in table.rows:
        if any(map(is_number, cells[width:])):
            problem = "it has more numbers than the header has titles. Write 1,241 as 1241."
            raise Unreadable(f"{file}, line {line}", problem)
        cells = cells + [""] * width
        if cells[:width] == table.header or not any(cells[column] for column in counts):
            continue
        said = {role: cells[column] for role, column in roles.items()}
        marks = [cell for column, cell in enumerate(cells) if cell and column not in counts]
        is_bare_sum = before and not marks and line == table.rows[-1][0]
        if is_bare_sum or any(re.fullmatch(_TOTAL, cell) for cell in [*marks[:1], *said.values()]):
            continue
        # Where cells were merged, or their text not repeated, the row above tells.
        inherited = ("date", "name") if said.get("start") else ("name", *_OF_TIME)
        before = said | {k: before[k] for k in inherited if k in before and not said[k]}
        yield line, cells, before


class _Meanings:
    """Finds a series by any of its words, in any order, letter case and punctuation."""

    def __init__(self, regions: Regions, classes: Sequence[str]) -> None:
        self._words, self._series = regions.words, defaultdict[str, set[Series]](set)
        kinds: list[tuple[str, str | None, str]] = []
        for (name, kind), word in self._words.items():
            own = {each for (other, _), each in self._words.items() if other == name}
            spare = {kind, *_ALSO.get(kind, ())} - own
            kinds += [(name, kind, each) for each in (word, *spare)]
        kinds += [(line.name, None, word) for line in regions.lines for word in ("", "both")]
        kinds += [(zone.name, "enter", "") for zone in regions.zones]
        labels: list[tuple[str | None, str]] = [(None, ""), (None, "all")]
        labels += [(each, each + end) for each in classes for end in ("", "s", "es")]
        for (name, way, word), (label, text) in product(kinds, labels):
            series = Series(name, way, label if classes[1:] else None)
            is_line = way not in _ALSO
            for place in (name, "") if is_line or not regions.lines else (name,):
                for words in permutations((place, word, text)):
                    self._series[_folded("".join(words))].add(series)

    def of(self, words: Sequence[str]) -> set[Series]:
        text = " ".join(map(_folded, re.split(r"[\s_/-]+", " ".join(words))))
        plain = re.sub(_FILLERS, "", text)
        return self._series.get(_folded(text)) or self._series.get(_folded(plain), set())

    def one(self, words: Sequence[str]) -> Series:
        if len(found := self.of(words)) == 1:
            return next(iter(found))
        given = " ".join(filter(None, words))
        if found:
            one, other = sorted(f"{each.name} {each.kind or ''}".strip() for each in found)[:2]
            raise BadValue(f"'{given or 'the count'}' may mean {one} or {other}. Name the line.")
        raise BadValue(f"'{given}' is nothing that is counted. {self.choices()}")

    def choices(self) -> str:
        known = ", ".join(f"{name} {word}" for (name, _), word in list(self._words.items())[:12])
        return f"There are: {known}. --line NAME=x1,y1,x2,y2:in,out names a line's directions."


def _table(file: Path, meanings: _Meanings) -> _Table | None:
    """The header is the first row that names the start, or else the first of known titles only."""

    def is_known(titles: list[str]) -> bool:
        roles = (_role(title) for title in titles if not meanings.of([title]))
        return all(role not in (None, *_OF_TIME) for role in roles)

    lines = read_text(file).split("\n")
    for is_header, delimiter in product((_has_start, is_known), ",;\t|"):
        rows, above = _rows(lines, delimiter, file), list[str]()
        for _, cells in islice(rows, 30):
            has_numbers = any(re.match(r"\d", cell) and not cell[-1].isalpha() for cell in cells)
            if sum(map(bool, cells)) > 1 and not has_numbers and is_header(cells):
                return _Table(above, cells, list(rows))
            above = cells
    return None


def _rows(lines: list[str], delimiter: str, file: Path) -> Iterator[_Row]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]) and stripped[0][:2] != "# ":
                yield reader.line_num, stripped
    except csv.Error as error:
        raise Unreadable(file, f"it is no table ({error}). Save it as CSV.") from None


def _columns(
    file: Path, table: _Table, meanings: _Meanings
) -> tuple[dict[str, int], dict[int, str]]:
    """The column of each role, and the columns of counts with the words that they add."""
    roles, titles, unknown, group = dict[str, int](), dict[int, str](), list[str](), ""
    for column, title in enumerate(table.header):
        if over := "".join(table.above[column : column + 1]):
            group = over if meanings.of([over]) else ""
        role = _role(title)
        cells = [row[column] for _, row in table.rows if row[column:] and row[column]]
        is_series = _folded(re.sub(_FILLERS, "", title.casefold())) and meanings.of([group, title])
        has_words = role and cells and cells[0][0].isalpha()  # as a column "door" may have
        if is_series and not has_words and role not in ("start", "end"):
            titles[column] = f"{group} {title}"
        elif role in ("start", "end") and role in roles:
            other = table.header[roles[role]]
            raise Unreadable(file, f"'{other}' and '{title}' both give the {role}. Remove one.")
        elif role:
            roles.setdefault(role, column)
        elif role is None and any(map(is_number, cells)):
            unknown.append(title)
        elif role is None or not title:
            if any(_folded(cell) and meanings.of([cell]) for cell in cells):
                roles[f"column {column}"] = column  # whatever its title, it says what was counted
            elif not _has_start(table.header) and any(re.match(r"\d+:", cell) for cell in cells):
                raise Unreadable(file, f"its column {column + 1} has times. Head it 'start'.")
    total = roles.pop("count", None)
    counts = titles or ({} if total is None else {total: ""})
    if unknown and not titles:
        problem = f"its column '{unknown[0]}' is nothing that is counted."
        raise Unreadable(file, f"{problem} {meanings.choices()}")
    if not counts:
        raise Unreadable(file, "it has no column of counts. Head one 'count', or with a direction.")
    for title in unknown:
        warn(f"{file}: passed over the column '{title}'. {meanings.choices()}")
    return roles, counts


def _count(cell: str) -> int:
    is_grouped = re.fullmatch(r"[1-9]\d{0,2}[.,](?!000)\d{3}", cell)  # no count has a fraction
    number = whole_number(re.sub("[.,]", "", cell) if is_grouped else cell, "the count", "?")
    if number < 0:
        raise BadValue(f"the count is {number}. It cannot be negative.")
    return number


def _has_start(titles: list[str]) -> bool:
    return "start" in map(_role, titles)


def _role(title: str) -> str | None:
    word = _folded(re.sub(r"(?i)[(\[].*|[ _](s|secs?|min(ute)?s?)$", "", title))
    return next((role for role, words in _ROLES.items() if re.fullmatch(words, word)), None)


def _folded(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())
