"""How far a run has come, in steps, epochs or minutes.

A run ends at the first of its limits that it reaches. One with no limit is *open*: it lasts
`least_steps` or `least_minutes`, whichever is longer.
"""

import math
import time
from dataclasses import dataclass

from tensorbox.console import count
from tensorbox.hypes.sections import Solver
from tensorbox.runs.state import Position, State

_EXIT_SECONDS = 3.0  # kept back for the last save and for Python to shut down
_FORECAST_SECONDS = 3.0  # of steps, by which an open run's length is judged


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


class Clock:
    """Tells what share of the solver's length `position` has done, on a set of `images` images.

    `started` is the `time.monotonic` at which the run had used `position.seconds`.
    """

    def __init__(self, solver: Solver, position: Position, images: int, started: float) -> None:
        self._solver, self._position, self._images = solver, position, images
        self._origin = started - position.seconds
        self._last_second = _last_second(solver, position)
        self._anchor = (self.seconds, position.progress)  # the rest is spread over the time left
        self._owes_forecast = _is_open(solver)
        self.is_timed = self._last_second < math.inf
        self.closing_seconds = 0.0  # what the last validation and the final score should take

    @property
    def step(self) -> int:
        """Steps since the schedule and the optimizer started."""
        return self._position.stage_step

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._origin

    @property
    def seconds_left(self) -> float:
        """The rest of `max_minutes`, less the time to score the last predictions, save and exit."""
        budget = 60 * (self._solver.max_minutes or math.inf)
        return budget - self.seconds - _EXIT_SECONDS - 0.1 * self.closing_seconds

    @property
    def counted_progress(self) -> float:
        """By steps and epochs alone, on which all workers agree without asking each other."""
        return _progress(self._solver, self._position, self._images, timed=0)

    @property
    def progress(self) -> float:
        """From 0 to 1. Unless the run `is_timed`, it depends on the position alone."""
        since, done = self._anchor
        span = self._last_second - _EXIT_SECONDS - 1.2 * self.closing_seconds - since
        timed = done + (1 - done) * (self.seconds - since) / span if span > 0 else 1
        return _progress(self._solver, self._position, self._images, timed if self.is_timed else 0)

    def forecast(self, pace: Pace, step_size: int) -> str | None:
        """A line on how long an open run will be, once only, as soon as `pace` shows that."""
        if not self._owes_forecast or not pace.images or pace.seconds < _FORECAST_SECONDS:
            return None
        self._owes_forecast, needed = False, self._solver.least_steps
        images = max(needed - self.step, 0) * step_size
        uncached = min(max(self._images - pace.images, 0), images)  # only these are waited for
        by_steps = (images * (pace.seconds - pace.waited) + uncached * pace.waited) / pace.images
        by_time = self._last_second - self.seconds
        minutes = count(max(round(max(by_steps, by_time) / 60), 1), "more minute")
        reason = f", for the {needed:,} steps that this network needs" if by_steps > by_time else ""
        return f"Training will take about {minutes}{reason}. --max_minutes sets another length."


def run_length(solver: Solver) -> list[float | None]:
    """All that decides the length of a run, as `Position.length` stores it."""
    least = [solver.least_steps, solver.least_minutes] if _is_open(solver) else []
    return [solver.max_iter, solver.max_epochs, solver.max_minutes, *least]


def with_length(state: State, solver: Solver, images: int) -> State:
    """Return `state` as a point in a run of the solver's length. A longer one reopens the run."""
    if state.length == run_length(solver):
        return state
    budget = max(_last_second(solver, state) - state.first_second, _EXIT_SECONDS)
    timed = (state.seconds - state.first_second + _EXIT_SECONDS) / budget
    progress = _progress(solver, state, images, timed)
    ended = "" if progress < 1 else state.ended or "reached that length"
    anew = {"stale_validations": 0}
    return state.model_copy(update={"progress": progress, "ended": ended, **anew})


def _is_open(solver: Solver) -> bool:
    return not (solver.max_iter or solver.max_epochs or solver.max_minutes)


def _last_second(solver: Solver, position: Position) -> float:
    if _is_open(solver):
        return position.first_second + 60 * solver.least_minutes
    return 60 * (solver.max_minutes or math.inf)


def _progress(solver: Solver, position: Position, images: int, timed: float) -> float:
    """The share of the run that is done, when the share `timed` of its minutes is."""
    if _is_open(solver):
        return min(position.stage_step / max(solver.least_steps, 1), timed, 1)
    steps = max((solver.max_iter or math.inf) - position.first_step, 1)
    epochs = (position.samples - position.first_sample) / images / (solver.max_epochs or math.inf)
    return min(max(position.stage_step / steps, epochs, timed), 1)
