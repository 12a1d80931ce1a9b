"""How the length of a run is shared among its stages."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from pydantic import BaseModel

from tensorbox.hypes.keys import LENGTH_KEYS
from tensorbox.hypes.sections import Solver

_UNITS, _EPOCHS = range(3), 1  # positions in a `Length`
_LEAST_MINUTES = 1e-3  # what a stage is left with when the time has run out


class Length(NamedTuple):
    """Up to three limits. Training ends at the first that it reaches."""

    steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None

    @classmethod
    def of(cls, solver: Solver) -> Self:
        return cls(solver.max_iter, solver.max_epochs, solver.max_minutes)

    @property
    def as_keys(self) -> dict[str, float | None]:
        return dict(zip(LENGTH_KEYS, self, strict=True))


class StageLengths(BaseModel, frozen=True):
    """The length of a whole run, and those that its stages ask for. Any of them may be empty."""

    total: Length
    own: list[Length]
    is_exact: bool = False  # `total` is from the command line: it also stretches the stages

    def end_of(self, stage: int, step: int, minute: float) -> Length:
        """Where the stage with this index ends, if it starts at that step and minute of the run.

        Steps and minutes count from the start of the run, and epochs from that of the stage.
        """
        own, total = self._own(), self.total
        left = [total.steps and total.steps - step, total.epochs]
        left.append(total.minutes and total.minutes - minute)
        limits = list[float | None](own[stage])
        for unit in _UNITS:
            if (amount := left[unit]) is not None:
                first = 0 if unit == _EPOCHS else stage  # epochs of different sets do not add up
                weights = _weights(self.own[first:], unit, amount)
                share = amount * weights[stage - first] / sum(weights)
                limits[unit] = share if self.is_exact else min(share, limits[unit] or share)
        steps, epochs, minutes = limits
        return Length(
            None if steps is None else step + max(round(steps), 1),
            epochs,
            None if minutes is None else minute + max(minutes, _LEAST_MINUTES),
        )

    def _own(self) -> list[Length]:
        """`--max_iter` alone cancels every time budget, so that nothing depends on the clock."""
        if self.is_exact and self.total.steps and not self.total.minutes:
            return [length._replace(minutes=None) for length in self.own]
        return self.own


def _weights(stages: Sequence[Length], unit: int, amount: float) -> list[float]:
    """The proportions in which `stages` divide an `amount` of one unit.

    They are their own lengths, if all have one in the same unit. Otherwise a stage with a length
    in this unit claims that, and the others have equal parts of the rest.
    """
    by_unit = [[length[each] or 0.0 for length in stages] for each in (unit, *_UNITS)]
    if common := next((lengths for lengths in by_unit if all(lengths)), None):
        return common
    claims = by_unit[0]
    claimed, others = sum(claims), claims.count(0)
    part = (amount - claimed) / others if amount > claimed else min(filter(None, claims), default=1)
    return [claim or part for claim in claims]
