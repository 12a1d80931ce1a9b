"""What can be wrong with labels, and how it is told."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tensorbox.annotations.dataset import Dataset
from tensorbox.console import count, warn
from tensorbox.errors import TensorBoxError


@dataclass(frozen=True, slots=True)
class Problem:
    """One error (`fatal`) or warning about a data set."""

    kind: str  # a noun phrase that can be counted: "empty box"
    place: str  # the file and the place in it
    message: str  # what is wrong, and the cure or what was done about it
    fatal: bool = False

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class Unreadable(TensorBoxError):
    """A whole file cannot be read."""

    def __init__(self, place: object, message: str) -> None:
        self.problem = Problem("unreadable label file", str(place), message, fatal=True)
        super().__init__(str(self.problem))


class BadValue(Exception):
    """One value or row is wrong. Whoever catches it knows the place."""


class Log:
    """Collects problems. An error is raised at once, unless it is to `read_on`."""

    def __init__(self, read_on: bool) -> None:
        self.problems: list[Problem] = []
        self._read_on = read_on

    def warn(self, kind: str, place: object, message: str) -> None:
        self.problems.append(Problem(kind, str(place), message))

    def fail(self, place: object, message: object, kind: str = "malformed label") -> None:
        problem = Problem(kind, str(place), str(message), fatal=True)
        if not self._read_on:
            raise TensorBoxError(str(problem)) from None
        self.problems.append(problem)

    @contextmanager
    def at(self, place: object) -> Iterator[None]:
        """Report a fault of the block at `place`, and leave the block."""
        try:
            yield
        except BadValue as error:
            self.fail(place, error)
        except Unreadable as error:
            self.fail(error.problem.place, error.problem.message, error.problem.kind)


def warn_once_per_kind(problems: Sequence[Problem]) -> None:
    """Print a warning for each kind of problem, with their number and the first of them."""
    for kind, number in Counter(problem.kind for problem in problems).items():
        first = next(problem for problem in problems if problem.kind == kind)
        warn(f"{count(number, kind)}{', the first' if number > 1 else ''} at {first}")


def report(found: Sequence[Problem], problems: list[Problem] | None) -> None:
    """Add `found` to `problems`. Without that list, raise the first error or print the warnings."""
    if problems is not None:
        problems += found
    elif error := next((problem for problem in found if problem.fatal), None):
        raise TensorBoxError(str(error))
    else:
        warn_once_per_kind(found)


def refuse_lost_boxes(dataset: Dataset) -> None:
    """Raise if an image's boxes could not be put into pixels, because it cannot be read."""
    if lost := next((each for each in dataset.annotations if each.boxes_lost), None):
        raise TensorBoxError(
            f"{lost.origin}: its boxes are fractions of {lost.path}, which cannot be read. "
            "Restore the image, or remove it from the labels."
        )
