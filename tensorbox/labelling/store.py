"""Keeps a folder's classes, boxes and trained models in one SQLite file.

Every change is one transaction, so a kill or a full disk leaves the file as it was before it.
"""

import json
import sqlite3
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from tensorbox.annotations.formats.label_store import (
    STORE_NAME,
    STORE_VERSION,
    reading,
    transaction,
)
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size

MAX_CLASS_NAME = 100

Status = Literal["new", "imported", "started", "done"]

_SCHEMA = f"""
BEGIN;
CREATE TABLE tensorbox (format_version INTEGER NOT NULL);
INSERT INTO tensorbox VALUES ({STORE_VERSION});
CREATE TABLE classes (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE images (
    name TEXT PRIMARY KEY, status TEXT NOT NULL, revision INTEGER NOT NULL, counts TEXT NOT NULL,
    size TEXT NOT NULL, boxes TEXT NOT NULL, handled TEXT NOT NULL
);
CREATE TABLE models (
    id INTEGER PRIMARY KEY, weights TEXT NOT NULL, images INTEGER NOT NULL, classes TEXT NOT NULL
);
CREATE TABLE efforts (
    name TEXT PRIMARY KEY, model INTEGER NOT NULL, boxes INTEGER NOT NULL,
    corrections INTEGER NOT NULL
);
COMMIT;
"""


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    class_id: int | None  # None in an ignore region that holds for every class
    ignore: bool


@dataclass(frozen=True)
class Record:
    """All that is stored about one image."""

    status: Status = "new"
    boxes: tuple[Box, ...] = ()
    handled: tuple[Box, ...] = ()  # suggestions that the user has accepted or rejected
    size: Size | None = None  # as imported labels state it, which may undo an EXIF rotation
    revision: int = 0  # each change in the store takes the next number


class Summary(NamedTuple):
    """The part of a record that stays in memory."""

    status: Status
    revision: int
    counts: dict[int, int]  # boxes by class id, without ignore regions


class Model(NamedTuple):
    id: int
    weights: str  # absolute, or relative to the folder
    images: int  # the confirmed images that it was trained from; 0 for one from --weights
    classes: dict[str, int]  # from its class names to class ids, which outlast a renaming


class Effort(NamedTuple):
    """The work that a model's suggestions left to the user."""

    model: int
    boxes: int  # that were confirmed
    corrections: int  # boxes that had to be drawn, fixed or deleted


class SaveFailed(TensorBoxError):
    """The disk refused a change. The store is as it was."""

    http_status = 507


class Conflict(TensorBoxError):
    """An edit was made to a revision that another tab has replaced."""

    http_status = 409


class Store:
    """Threads may share it. Images go by their path below the folder, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / STORE_NAME
        self._lock = threading.RLock()
        self.file.open("ab").close()
        if not self.file.stat().st_size:
            with self._writing() as database:
                database.executescript(_SCHEMA)
        with reading(self.file) as database:
            self.classes: dict[int, str] = dict(database.execute("SELECT id, name FROM classes"))
            rows = database.execute("SELECT name, status, revision, counts FROM images")
            self._summaries = {
                name: Summary(status, revision, dict(json.loads(counts)))
                for name, status, revision, counts in rows
            }
            rows = database.execute("SELECT id, weights, images, classes FROM models ORDER BY id")
            self.models = [Model(*row[:3], json.loads(row[3])) for row in rows]  # type: ignore[call-arg]
            rows = database.execute("SELECT name, model, boxes, corrections FROM efforts")
            self._efforts = {name: Effort(*effort) for name, *effort in rows}
        self.revision = max((each.revision for each in self._summaries.values()), default=0)

    def summaries(self) -> dict[str, Summary]:
        """Of every image that has a record, whether or not its file is still there."""
        with self._lock:
            return self._summaries.copy()

    def efforts(self) -> list[Effort]:
        with self._lock:
            return list(self._efforts.values())

    def record(self, name: str) -> Record:
        with self._lock:
            if name not in self._summaries:
                return Record()
            with reading(self.file) as database:
                return _record(database, name)

    def save(self, name: str, edited: Record, effort: Effort | None = None) -> int:
        """Store `edited`, whose revision is the one it was made from, and return its new one."""
        with self._lock, self._writing() as database:
            stored = _record(database, name)
            edited = replace(edited, size=stored.size)
            if replace(edited, revision=stored.revision) == stored:
                return stored.revision  # a repeated request, whose first answer was lost
            if edited.revision != stored.revision:
                raise Conflict(f"{name} was changed in another tab.")
            if effort:
                insert = "REPLACE INTO efforts VALUES (CAST(? AS TEXT), ?, ?, ?)"
                database.execute(insert, (_key(name), *effort))
            self._commit(database, {name: edited})
            if effort:
                self._efforts[name] = effort
            return self.revision

    def add_imported(self, records: Mapping[str, Record]) -> int:
        """Store labels from a file, but none over the user's work. Returns how many were stored."""
        with self._lock, self._writing() as database:
            worked_on = {n for n, each in self._summaries.items() if each.status != "imported"}
            fresh = {name: record for name, record in records.items() if name not in worked_on}
            self._commit(database, fresh)
            return len(fresh)

    def confirm_imported(self) -> None:
        """Confirm every image that still has its imported labels."""
        with self._lock, self._writing() as database:
            names = [name for name, each in self._summaries.items() if each.status == "imported"]
            self._commit(database, {n: replace(_record(database, n), status="done") for n in names})

    def class_named(self, name: str) -> int | None:
        """The id of the class with this name, in any letter case."""
        wanted = _tidied(name).casefold()
        return next((id for id, own in self.classes.items() if own.casefold() == wanted), None)

    def add_class(self, name: str) -> int:
        """The id of the class with this name, which is added if it is new."""
        with self._lock:
            id = self.class_named(name)
            return self._name_class(len(self.classes), name) if id is None else id

    def rename_class(self, id: int, name: str) -> None:
        with self._lock:
            if id not in self.classes:
                raise TensorBoxError("There is no such class. Reload the page.")
            if self.class_named(name) not in (None, id):
                raise TensorBoxError(f"There is a class '{name}' already. Choose another name.")
            self._name_class(id, name)

    def add_model(self, weights: str, images: int, classes: dict[str, int]) -> Model:
        with self._lock:
            model = Model(len(self.models) + 1, weights, images, classes)
            with self._writing() as database:
                row = (model.id, _key(weights), images, json.dumps(classes))
                database.execute("INSERT INTO models VALUES (?, CAST(? AS TEXT), ?, ?)", row)
            self.models = [*self.models, model]
            return model

    def _name_class(self, id: int, name: str) -> int:
        name = _tidied(name)
        if not 0 < len(name) <= MAX_CLASS_NAME or any(
            unicodedata.category(letter) in ("Cc", "Cs") for letter in name
        ):
            raise TensorBoxError(
                f"A class needs a name of 1 to {MAX_CLASS_NAME} printable characters."
            )
        with self._writing() as database:
            database.execute("REPLACE INTO classes VALUES (?, ?)", (id, name))
        self.classes = self.classes | {id: name}
        return id

    def _commit(self, database: sqlite3.Connection, records: Mapping[str, Record]) -> None:
        """Write records under the next revision. Memory follows only once the disk has them."""
        revision, summaries = self.revision + 1, {}
        for name, record in records.items():
            ids = (box.class_id for box in record.boxes if not box.ignore)
            counts = Counter(id for id in ids if id is not None)
            texts = map(
                json.dumps, (list(counts.items()), record.size, record.boxes, record.handled)
            )
            database.execute(
                "REPLACE INTO images VALUES (CAST(? AS TEXT), ?, ?, ?, ?, ?, ?)",
                (_key(name), record.status, revision, *texts),
            )
            summaries[name] = Summary(record.status, revision, counts)
        database.commit()
        self._summaries |= summaries
        if records:
            self.revision = revision

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with transaction(self.file) as database:
                yield database
        except sqlite3.Error as error:
            raise SaveFailed(
                f"{self.file}: cannot write ({error}). Check the free space and the permissions."
            ) from None


def _record(database: sqlite3.Connection, name: str) -> Record:
    query = "SELECT status, revision, size, boxes, handled FROM images WHERE name = CAST(? AS TEXT)"
    if (row := database.execute(query, (_key(name),)).fetchone()) is None:
        return Record()
    size = json.loads(row[2])
    boxes, handled = (tuple(Box(*box) for box in json.loads(text)) for text in row[3:])
    return Record(row[0], boxes, handled, tuple(size) if size else None, row[1])


def _key(path: str) -> bytes:
    """A path as SQLite takes it even where it is not valid UTF-8."""
    return path.encode("utf-8", "surrogateescape")


def _tidied(name: str) -> str:
    """A class name as the label readers would give it back."""
    return unicodedata.normalize("NFC", " ".join(name.split()))
