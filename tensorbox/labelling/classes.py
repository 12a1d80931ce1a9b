"""A folder's classes, and what became of their earlier names."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorbox.errors import TensorBoxError
from tensorbox.labelling.records import Box, Record

MAX_NAME = 100


class Former(NamedTuple):
    """A name that was given up. A flag, a label file, a model or a tab may still use it."""

    name: str
    id: int
    successor: int | None  # the same id after a renaming, another after a merge, None if removed


@dataclass(frozen=True)
class Classes:
    """Names are compared in any letter case. An id is never used for another class."""

    names: dict[int, str]
    former: tuple[Former, ...] = ()

    def knows(self, name: str) -> bool:
        return _folded(name) in self._ids()

    def id_of(self, name: str) -> int | None:
        """The class that has this name, or else the successor of the last one that had it."""
        return self._ids().get(_folded(name))

    def holder(self, name: str) -> int | None:
        """The class that has this name today."""
        return Classes(self.names).id_of(name)

    def successor(self, id: int | None) -> int | None:
        if id in self.names:
            return id
        return next((each.successor for each in self.former if each.id == id), None)

    def added(self, name: str) -> "Classes":
        if self.holder(name) is not None:
            return self
        id = 1 + max([*self.names, *(each.id for each in self.former)], default=-1)
        return replace(self, names=self.names | {id: _checked(name)})

    def renamed(self, id: int, name: str) -> "Classes":
        if self.holder(name) not in (None, id):
            raise TensorBoxError(f"There is a class '{name}' already. Choose another name.")
        former = Former(self._name(id), id, id)
        return Classes(self.names | {id: _checked(name)}, (*self.former, former))

    def without(self, id: int, successor: int | None) -> "Classes":
        """With one class merged into its `successor`, or removed if it has none."""
        former = (*self.former, Former(self._name(id), id, id))
        rest = Classes({other: name for other, name in self.names.items() if other != id})
        if not rest.names:
            raise TensorBoxError("The only class cannot be removed. Rename it instead.")
        if successor is not None:
            rest._name(successor)
        moved = (e._replace(successor=successor) if e.successor == id else e for e in former)
        return replace(rest, former=tuple(moved))

    def applied_to(self, record: Record) -> Record:
        """A record whose boxes are of today's classes."""
        boxes, handled = (tuple(self._current(rows)) for rows in (record.boxes, record.handled))
        return replace(record, boxes=boxes, handled=handled)

    def _current(self, boxes: Iterable[Box]) -> Iterable[Box]:
        for box in boxes:
            if box.class_id in self.names or (box.ignore and box.class_id is None):
                yield box
            elif all(each.id != box.class_id for each in self.former):
                raise TensorBoxError("A box has a class that does not exist. Reload the page.")
            elif (successor := self.successor(box.class_id)) is not None:
                yield box._replace(class_id=successor)

    def _ids(self) -> dict[str, int | None]:
        former = {_folded(each.name): each.successor for each in self.former}
        return former | {_folded(name): id for id, name in self.names.items()}

    def _name(self, id: int) -> str:
        if id not in self.names:
            raise TensorBoxError("There is no such class. Reload the page.")
        return self.names[id]


def _checked(name: str) -> str:
    name = _tidied(name)
    if not 0 < len(name) <= MAX_NAME or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise TensorBoxError(f"A class needs a name of 1 to {MAX_NAME} printable characters.")
    return name


def _tidied(name: str) -> str:
    """A class name as the label readers would give it back."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def _folded(name: str) -> str:
    return _tidied(name).casefold()
