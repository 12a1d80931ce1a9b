"""Keeps a folder's classes, boxes and trained models in one SQLite file.

Every change is one transaction, so a kill or a full disk leaves the file as it was before it.
"""

import json
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tensorbox.annotations.formats.label_store import STORE_NAME, reading, transaction
from tensorbox.errors import TensorBoxError
from tensorbox.labelling.classes import Classes, Former
from tensorbox.labelling.records import Box, Record, Status

# Each script makes the next format version from the one before. A new file gets them all.
_MIGRATIONS = (
    """
    CREATE TABLE tensorbox (format_version INTEGER NOT NULL);
    INSERT INTO tensorbox VALUES (1);
    CREATE TABLE classes (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
    CREATE TABLE images (
        name TEXT PRIMARY KEY, status TEXT NOT NULL, revision INTEGER NOT NULL,
        counts TEXT NOT NULL, size TEXT NOT NULL, boxes TEXT NOT NULL, handled TEXT NOT NULL
    );
    CREATE TABLE models (
        id INTEGER PRIMARY KEY, weights TEXT NOT NULL, images INTEGER NOT NULL,
        classes TEXT NOT NULL
    );
    CREATE TABLE efforts (
        name TEXT PRIMARY KEY, model INTEGER NOT NULL, boxes INTEGER NOT NULL,
        corrections INTEGER NOT NULL
    );
    """,
    """
    UPDATE tensorbox SET format_version = 2;
    ALTER TABLE tensorbox ADD point_size REAL;
    CREATE TABLE former_classes (name TEXT NOT NULL, id INTEGER NOT NULL, successor INTEGER);
    ALTER TABLE images ADD finished INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE images ADD reviewed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE images ADD writer TEXT NOT NULL DEFAULT '';
    ALTER TABLE images ADD serial INTEGER NOT NULL DEFAULT 0;
    UPDATE images SET finished = (status = 'done' OR boxes != '[]');
    """,
)
_NAMED = "name = CAST(? AS TEXT)"


class Summary(NamedTuple):
    """The part of a record that stays in memory."""

    status: Status
    revision: int
    counts: dict[int, int]  # boxes by class id, without ignore regions
    reviewed: bool


class Model(NamedTuple):
    id: int
    weights: str  # absolute, or relative to the folder; empty for --find and --predictions
    images: int  # the confirmed images that it was trained from; 0 for one that was given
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
    """An edit was made without knowing of another one."""


class Store:
    """Threads may share it. Images go by their path below the folder, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / STORE_NAME
        self._lock = threading.RLock()
        self._migrate()
        with reading(self.file) as database:
            query = database.execute
            (self.point_size,) = query("SELECT point_size FROM tensorbox").fetchone()
            self.classes = Classes(
                dict(query("SELECT id, name FROM classes ORDER BY id")),
                tuple(Former(*row) for row in query("SELECT * FROM former_classes")),
            )
            rows = query("SELECT name, status, revision, counts, reviewed FROM images")
            self._summaries = {
                name: Summary(status, revision, dict(json.loads(counts)), bool(reviewed))
                for name, status, revision, counts, reviewed in rows
            }
            rows = query("SELECT id, weights, images, classes FROM models ORDER BY id")
            self.models = [Model(id, path, n, json.loads(names)) for id, path, n, names in rows]
            rows = query("SELECT name, model, boxes, corrections FROM efforts")
            self._efforts = {name: Effort(*effort) for name, *effort in rows}
        self.revision = max((each.revision for each in self._summaries.values()), default=0)

    def summaries(self) -> dict[str, Summary]:
        """Of every image that has a record, whether or not its file is still there."""
        with self._lock:
            return self._summaries.copy()

    def efforts(self) -> list[Effort]:
        """On the images that are done."""
        with self._lock:
            return [e for n, e in self._efforts.items() if self._summaries[n].status == "done"]

    def record(self, name: str) -> Record:
        with self._lock, reading(self.file) as database:
            return _record(database, name)

    def save(self, name: str, edited: Record, effort: Effort | None = None) -> Record:
        """Store `edited`, whose revision is the one it was made from. Returns what is stored now.

        A tab may never hear that an edit of its own has arrived, as when it is reloaded. So its
        edits are ordered by their serial numbers alone, and only another's can be in conflict.
        """
        with self._lock, self._writing() as database:
            stored, edited = _record(database, name), self.classes.applied_to(edited)
            if edited.writer and edited.writer == stored.writer:
                if edited.serial <= stored.serial:
                    return stored
            elif edited.revision != stored.revision:
                if (edited.status, edited.boxes) == (stored.status, stored.boxes):
                    return stored
                raise Conflict(f"{name} was changed elsewhere.")
            if effort:
                insert = "REPLACE INTO efforts VALUES (CAST(? AS TEXT), ?, ?, ?)"
                database.execute(insert, (_key(name), *effort))
            self._commit(database, {name: edited})
            if effort:
                self._efforts[name] = effort
            return replace(edited, revision=self.revision)

    def change(self, names: Iterable[str], changed: Callable[[str, Record], Record]) -> int:
        """Replace each named image's record by `changed(name, record)`. Returns how many differ."""
        with self._lock, self._writing() as database:
            return self._change(database, names, changed)

    def add_imported(self, records: Mapping[str, Record]) -> int:
        """Store labels from a file, but none over the user's work. Returns how many were stored."""
        with self._lock:
            worked_on = self._named("started", "done", "changed")
            names = [name for name in records if name not in worked_on]
            self.change(names, lambda name, old: replace(records[name], revision=old.revision))
            return len(names)

    def confirm_imported(self, among: Iterable[str]) -> None:
        """Confirm those of these images that still have their imported labels."""
        with self._lock:
            names = self._named("imported").intersection(among)
            self.change(names, lambda _, record: replace(record, status="done", finished=True))

    def add_class(self, name: str) -> int | None:
        """The id of the class that has or had this name, or else of a new one. None if removed."""
        with self._lock:
            if not self.classes.knows(name):
                self.change_classes(lambda classes: classes.added(name))
            return self.classes.id_of(name)

    def change_classes(self, changed: Callable[[Classes], Classes]) -> None:
        """The boxes of a class that is merged or removed go with it."""
        with self._lock, self._writing() as database:
            classes = changed(self.classes)
            database.execute("DELETE FROM classes")
            database.executemany("INSERT INTO classes VALUES (?, ?)", classes.names.items())
            database.execute("DELETE FROM former_classes")
            database.executemany("INSERT INTO former_classes VALUES (?, ?, ?)", classes.former)
            names = list(self._summaries) if self.classes.names.keys() - classes.names else []
            self._change(database, names, lambda _, record: classes.applied_to(record))
            self.classes = classes

    def use_dots(self, size: float) -> None:
        """From now on, each label stands for the dot at its centre, on an object of this size."""
        if not self.point_size and any(each.counts for each in self.summaries().values()):
            raise TensorBoxError(
                f"{self.file}: holds boxes, which dots cannot join. Leave out --point_size, or "
                "move this file away to start afresh with dots."
            )
        with self._lock, self._writing() as database:
            database.execute("UPDATE tensorbox SET point_size = ?", [size])
        self.point_size = size

    def add_model(self, weights: str, images: int, classes: dict[str, int]) -> Model:
        with self._lock:
            model = Model(len(self.models) + 1, weights, images, classes)
            with self._writing() as database:
                row = (model.id, _key(weights), images, json.dumps(classes))
                database.execute("INSERT INTO models VALUES (?, CAST(? AS TEXT), ?, ?)", row)
            self.models = [*self.models, model]
            return model

    def _migrate(self) -> None:
        self.file.open("ab").close()
        version = 0
        if self.file.stat().st_size:
            with reading(self.file) as database:
                (version,) = database.execute("SELECT format_version FROM tensorbox").fetchone()
        if scripts := _MIGRATIONS[version:]:
            with self._writing() as database:
                database.executescript(f"BEGIN; {''.join(scripts)} COMMIT;")

    def _named(self, *statuses: Status) -> set[str]:
        return {name for name, each in self._summaries.items() if each.status in statuses}

    def _change(
        self,
        database: sqlite3.Connection,
        names: Iterable[str],
        changed: Callable[[str, Record], Record],
    ) -> int:
        records = {}
        for name in names:
            if (new := changed(name, old := _record(database, name))) != old:
                records[name] = replace(new, writer="", serial=0)
        self._commit(database, records)
        return len(records)

    def _commit(self, database: sqlite3.Connection, records: Mapping[str, Record]) -> None:
        """Write records under the next revision. Memory follows only once the disk has them."""
        revision, summaries = self.revision + 1, {}
        for name, each in records.items():
            ids = (box.class_id for box in each.boxes if not box.ignore)
            counts = Counter(id for id in ids if id is not None)
            texts = map(json.dumps, (list(counts.items()), each.size, each.boxes, each.handled))
            rest = (each.finished, each.reviewed, each.writer, each.serial)
            database.execute(
                "REPLACE INTO images VALUES (CAST(? AS TEXT), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (_key(name), each.status, revision, *texts, *rest),
            )
            summaries[name] = Summary(each.status, revision, counts, each.reviewed)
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
    row = database.execute(f"SELECT * FROM images WHERE {_NAMED}", (_key(name),)).fetchone()
    if row is None:
        return Record()
    _, status, revision, _, size, *texts, finished, reviewed, writer, serial = row
    boxes, handled = (tuple(Box(*box) for box in json.loads(text)) for text in texts)
    size = tuple(json.loads(size) or ()) or None
    flags = bool(finished), bool(reviewed)
    return Record(status, boxes, handled, size, *flags, revision, writer, serial)


def _key(path: str) -> bytes:
    """A path as SQLite takes it even where it is not valid UTF-8."""
    return path.encode("utf-8", "surrogateescape")
