"""The classes that label files declare, name or only number, gathered into one list."""

import unicodedata
from collections.abc import Iterable

import numpy as np

from tensorbox.annotations.dataset import ANY_CLASS, UNNAMED
from tensorbox.annotations.problems import BadValue, Log

MAX_CLASS_NUMBER = 100_000


class ClassNames:
    """Boxes get provisional labels while they are read, and `settled` maps those to the list."""

    def __init__(self) -> None:
        self.ids: dict[str, int | str] = {}  # COCO's
        self.first_unnamed = ""  # the place of a box without a class
        self._labels: dict[str, int] = {}  # by the name as written
        self._declared: list[str] = []
        self._numbers = range(0)

    def declare(self, names: Iterable[str]) -> None:
        """A file's own list of classes, used or not. It sets their order."""
        self._declared += filter(None, map(tidy, names))

    def numbered(self, number: int, first: int) -> str:
        """The name of a class that the labels only number, counting from `first`."""
        if not first <= number <= MAX_CLASS_NUMBER:
            raise BadValue(f"the class is {number}. It must be {first} to {MAX_CLASS_NUMBER:,}.")
        self._numbers = range(first, max(number + 1, self._numbers.stop))
        return str(number)

    def label_of(self, name: str) -> int:
        return self._labels.setdefault(name or UNNAMED, len(self._labels))

    def settled(self, log: Log) -> tuple[tuple[str, ...], np.ndarray, bool]:
        """The classes, the index there of each provisional label, and whether all are numbers."""
        numbers = tuple(map(str, self._numbers))
        if self.first_unnamed and len(self._labels) > 1 and not numbers:
            message = f"it has no class, unlike other boxes. All such are of the class '{UNNAMED}'."
            log.warn("partly named set", self.first_unnamed, message)
        # Among numbered classes, a box without a number is of the first.
        names = [numbers[0] if numbers and n == UNNAMED else tidy(n) for n in self._labels]
        classes = tuple(dict.fromkeys([*self._declared, *numbers, *sorted(names)]))
        position = {name: index for index, name in enumerate(classes)}
        labels = np.array([*(position[name] for name in names), ANY_CLASS], np.int32)
        return classes, labels, bool(numbers) and classes == numbers


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))
