"""The training loop. Every worker runs it; the chief alone has a recorder."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tensorbox.console import progress_bar, say
from tensorbox.errors import TensorBoxError
from tensorbox.feed.samples import Samples
from tensorbox.hypes.sections import Logging, Solver
from tensorbox.hypes.settings import Sampling
from tensorbox.runs.state import Position, Stability, State
from tensorbox.training.dispatch import Figures, open_steps
from tensorbox.training.guard import StepGuard
from tensorbox.training.monitoring.profiling import Profiler
from tensorbox.training.monitoring.recorder import Recorder
from tensorbox.training.monitoring.selection import LONGEST_UNVALIDATED, VALIDATIONS
from tensorbox.training.signals import Interrupted, StopRequest
from tensorbox.training.solver.clock import Clock, Pace, run_length
from tensorbox.training.solver.schedules import learning_rate
from tensorbox.training.step import Learner

_CONFER_SECONDS = 0.5  # how often workers compare clocks and signals, which costs a round trip


class _Running(NamedTuple):
    """A step that has been started, and whose figures have not been read."""

    step: int
    first_sample: int
    loss_scale: float
    result: Callable[[], Figures]


class Loop:
    """Steps `learner` through `samples`, from `state` to the end of the solver's length.

    `started` is when the command began, by `time.monotonic`. Only the loop changes `position`.
    """

    def __init__(
        self,
        learner: Learner,
        recorder: Recorder | None,
        samples: Samples,
        sampling: Sampling,
        solver: Solver,
        logging: Logging,
        state: State,
        started: float,
    ) -> None:
        self.learner, self.recorder, self.cluster = learner, recorder, learner.cluster
        self.samples, self.solver, self.logging = samples, solver, logging
        self.epoch = len(samples.dataset.annotations)
        self.cluster.require_same(
            {
                "training images": self.epoch,
                "variables": len(learner.learned),
                "solver.max_iter": solver.max_iter or 0,
                "the images in solver.max_epochs": round((solver.max_epochs or 0) * self.epoch),
            }
        )
        self.position = state.part(Position)
        self.position.length = run_length(solver)
        self.guard = StepGuard(solver, state.part(Stability))
        self.clock, self.pace = Clock(solver, self.position, self.epoch, started), Pace()
        self.stop = StopRequest()

        self.step_size = sampling.batch_size * solver.accumulate * self.cluster.replicas
        self.steps = open_steps(
            learner, samples, sampling, state.samples, self.step_size, self.stop
        )
        self.figures: Figures = {}  # of the latest step that has finished
        self._running: deque[_Running] = deque()
        self._next_conference = 0  # a step

    def run(self, profile: bool = False) -> None:
        """Train until the run ends. Every way out closes the queues and ends their threads."""
        position, recorder, first_step = self.position, self.recorder, self.position.step
        with ExitStack() as stack:
            stack.enter_context(self.stop)
            stack.enter_context(self.steps)
            if recorder:
                stack.enter_context(recorder)
            traces = recorder.folder if recorder and profile else None
            profiler = stack.enter_context(Profiler(traces, self.learner))
            show_progress = stack.enter_context(progress_bar("Training", total=1))

            if position.validation_owed:
                self._save_or_stop(self._validate(), is_due=True)
            while not position.ended:
                before = position.model_copy()
                replicas = self.cluster.replicas
                rate = learning_rate(self.solver, self.clock.step, position.progress, replicas)
                if self.learner.reach(position.progress) and recorder:
                    recorder.selector.start_afresh()
                seconds = self._step(rate)
                profiler.after_step(seconds)
                if before.step == first_step:
                    self._finish_steps()
                    self.pace = Pace()  # the first step also traced the graph
                    if recorder and self.clock.is_timed:
                        recorder.selector.measure_speed()
                        self.clock.closing_seconds = recorder.selector.closing_seconds
                if forecast := self.clock.forecast(self.pace, self.step_size):
                    say(forecast)

                signal = self._update_progress(seconds)
                show_progress(position.progress)
                if position.ended:
                    self._finish_steps()
                if position.step % self.learner.averages.EVERY == 0 or position.ended:
                    self.learner.averages.update(self.clock.step)

                position.validation_owed = self._validation_is_due(before)
                if recorder and before.step % self.logging.display_iter == 0:
                    self._finish_steps()
                    with self._saving_on_failure():
                        pace, fill = self.pace.lap(), self.steps.queue_fill
                        recorder.display(before.step, rate, self.figures, pace, fill)
                if position.validation_owed and not signal:
                    signal = self._validate()
                self._save_or_stop(signal, self._save_is_due(before))

    def _step(self, rate: float) -> float:
        """Start a step on the next batch, and return the seconds until another can be started."""
        position, scale, start = self.position, self.guard.loss_scale, time.perf_counter()
        with self._saving_on_failure():
            result = self.steps.start(self.clock.step, rate, scale)
        self._running.append(_Running(position.step, position.samples, scale, result))
        position.step += 1
        position.samples += self.step_size
        self._finish_steps(leave=self.steps.lag)
        seconds = time.perf_counter() - start
        self.pace.add(self.step_size, seconds, self.steps.waited)
        return seconds

    def _finish_steps(self, leave: int = 0) -> None:
        """Wait for all but the latest `leave` steps, and judge their figures."""
        start = time.perf_counter()
        while len(self._running) > leave:
            running = self._running.popleft()
            with self._saving_on_failure():
                self.figures = running.result()
            self.guard.observe(running.step, self.figures, running.loss_scale)
            if self.guard.has_diverged:
                raise self._divergence(running)
        if leave < self.steps.lag:
            self.pace.add(0, time.perf_counter() - start, 0)

    def _update_progress(self, step_seconds: float) -> float:
        """Read the clock, and return the number of any signal to stop, or 0.

        Workers must decide alike: by the chief's clock, and on a signal to any of them. They confer
        on those about twice a second, and in between each counts the steps for itself.
        """
        position, clock = self.position, self.clock
        progress, signal = clock.counted_progress, 0.0
        if position.step >= self._next_conference or progress >= 1:
            timing = (clock.seconds, clock.progress) if self.recorder else (0, 0)
            position.seconds, progress, signal, slowest = self.cluster.largest(
                *timing, self.stop.number, step_seconds
            )
            if self.cluster.workers > 1:
                self._next_conference = position.step + int(_CONFER_SECONDS / slowest)
        position.progress = max(position.progress, progress)
        if position.progress >= 1:
            position.ended = "finished"
        return signal

    def _validate(self) -> float:
        """Have the chief validate, and return the number of any signal to stop, or 0.

        A signal cuts a validation short. It is then still owed, and a resume begins with it. The
        last validation is followed by the final score.
        """
        self._finish_steps()
        position, stale, owed = self.position, 0.0, 0.0
        if self.recorder:
            with self._saving_on_failure():
                owed = not self.recorder.validate(position, lambda: self.stop.number > 0)
            stale = self.recorder.validations.stale_validations
            self.clock.closing_seconds = self.recorder.selector.closing_seconds
        stale, owed, signal = self.cluster.largest(stale, owed, self.stop.number)
        position.validation_owed = bool(owed)
        if stale >= (self.solver.patience or math.inf) and not position.ended:
            position.ended = "stopped early"
        if self.recorder and position.ended and not signal:
            self.recorder.finish(
                position,
                lambda: 0 if self.stop.number else self.clock.seconds_left,
                self.guard.stability,
            )
        return signal

    def _save_or_stop(self, signal: float, is_due: bool) -> None:
        """Save when it is due, at a new best and at the last step. Then obey any signal."""
        position, recorder = self.position, self.recorder
        is_last = signal or position.ended
        if recorder and (is_due or is_last or recorder.validations.best_step == position.step):
            self._finish_steps()
            recorder.save(position, self.guard.stability)
        if is_last:
            self.cluster.largest(0)  # nobody leaves before the chief has saved
        if signal and (position.validation_owed or not position.ended):
            raise Interrupted(int(signal))

    @contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        """An image that can no longer be read stops the run, but costs no steps."""
        try:
            yield
        except (TensorBoxError, Interrupted):
            if self.recorder and self.position.step:
                self.recorder.save(self.position, self.guard.stability)
            raise

    def _validation_is_due(self, before: Position) -> bool:
        now, every = self.position, self.logging.validate_iter
        by_progress = not every and _crossed(before.progress, now.progress, 1 / VALIDATIONS)
        return bool(now.ended) or by_progress or now.step % (every or LONGEST_UNVALIDATED) == 0

    def _save_is_due(self, before: Position) -> bool:
        now, logging = self.position, self.logging
        return (
            now.step % logging.save_iter == 0
            or _crossed(before.samples / self.epoch, now.samples / self.epoch, logging.save_epochs)
            or _crossed(before.seconds / 60, now.seconds / 60, logging.save_minutes)
        )

    def _divergence(self, running: _Running) -> TensorBoxError:
        numbers = range(running.first_sample, running.first_sample + self.step_size)[:8]
        paths = dict.fromkeys(str(self.samples.annotation(number).path) for number in numbers)
        return TensorBoxError(
            f"training diverged at step {running.step}: its outputs have blown up (loss "
            f"{self.figures['loss']:.3g}), on {', '.join(paths)}. Most likely solver.learning_rate "
            f"({self.solver.learning_rate:g}) is too high: set a tenth of it or less."
        )


def _crossed(before: float, after: float, every: float | None) -> bool:
    """Whether a multiple of `every` lies after `before` and not past `after`."""
    return every is not None and after // every > before // every
