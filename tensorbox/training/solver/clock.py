"""How far a run has come, in steps, epochs or minutes."""

import math
import time
from dataclasses import dataclass

from tensorbox.hypes.sections import Solver
from tensorbox.runs.state import Position, State

_EXIT_SECONDS = 3.0  # kept back for the last save and for Python to shut down


class Clock:
    """Tells what share of the solver's length is done, for a training set of `images` images.

    `started` is the `time.monotonic` at which the run had used `position.seconds`.
    """

    def __init__(self, solver: Solver, position: Position, images: int, started: float) -> None:
        self._solver, self._images = solver, images
        self._origin = started - position.seconds
        self._budget = 60 * (solver.max_minutes or math.inf)
        self._anchor = (self.seconds, position.progress)  # the rest is spread over the time left
        self.closing_seconds = 0.0  # what the last validation and the final score should take

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    @property
    def seconds_left(self) -> float:
        """The rest of the budget, less the time to score the last predictions, save and exit."""
        return self._budget - self.seconds - _EXIT_SECONDS - 0.1 * self.closing_seconds

    def counted_progress(self, position: Position) -> float:
        """By steps and epochs alone, on which all workers agree without asking each other."""
        return min(_counted_share(self._solver, position, self._images), 1)

    def progress(self, position: Position) -> float:
        """From 0 to 1. Without a time budget it depends on `position` alone."""
        shares = [self.counted_progress(position)]
        if self._solver.max_minutes:
            since, done = self._anchor
            span = self._budget - _EXIT_SECONDS - 1.2 * self.closing_seconds - since
            shares.append(done + (1 - done) * (self.seconds - since) / span if span > 0 else 1)
        return min(max(shares), 1)


@dataclass
class Pace:
    """How fast the steps go. `seconds` includes `waited`, the time spent waiting for data."""

    images: int = 0
    seconds: float = 0
    waited: float = 0
    _last_lap: tuple[int, float, float] = (0, 0, 0)

    @property
    def waiting_share(self) -> float:
        return self.waited / self.seconds if self.seconds else 0

    def add(self, images: int, seconds: float, waited: float) -> None:
        self.images += images
        self.seconds += seconds
        self.waited += waited

    def lap(self) -> "Pace":
        """The pace since the last lap."""
        images, seconds, waited = self._last_lap
        self._last_lap = (self.images, self.seconds, self.waited)
        return Pace(self.images - images, self.seconds - seconds, self.waited - waited)


def run_length(solver: Solver) -> list[float | None]:
    """The solver's limits in steps, epochs and minutes, as `Position.length` stores them."""
    return [solver.max_iter, solver.max_epochs, solver.max_minutes]


def with_length(state: State, solver: Solver, images: int) -> State:
    """Return `state` as a point in a run of the solver's length. A longer one reopens the run."""
    if state.length == run_length(solver):
        return state
    budget = max(60 * (solver.max_minutes or math.inf) - state.first_second, _EXIT_SECONDS)
    timed = (state.seconds - state.first_second + _EXIT_SECONDS) / budget
    progress = max(_counted_share(solver, state, images), timed)
    ended = "" if progress < 1 else state.ended or "reached that length"
    anew = {"stale_validations": 0, "validation_is_planned": False}
    return state.model_copy(update={"progress": progress, "ended": ended, **anew})


def _counted_share(solver: Solver, position: Position, images: int) -> float:
    steps = max((solver.max_iter or math.inf) - position.first_step, 1)
    epochs = (position.samples - position.first_sample) / images
    return max(position.stage_step / steps, epochs / (solver.max_epochs or math.inf))
