"""The training loop."""

import itertools
import math
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from tensorbox.console import progress_bar, say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.feed.queues import Feed
from tensorbox.feed.samples import Samples, ViewCache
from tensorbox.feed.splits import Splits
from tensorbox.runs import Checkpoint
from tensorbox.runs import folder as run_folder
from tensorbox.runs.state import State
from tensorbox.runs.tensors import write_contents
from tensorbox.training.clock import Clock
from tensorbox.training.profiling import Profiler
from tensorbox.training.schedules import learning_rate
from tensorbox.training.signals import Interrupted, StopRequest
from tensorbox.training.step import Learner
from tensorbox.training.summaries import Summaries
from tensorbox.training.validation import Validator

_VALIDATIONS, _LONGEST_UNVALIDATED = 4, 2000  # unless `logging.validate_iter` says otherwise
_MOST_BAD_STEPS = 10
_ABSURD_LOSS = 1e7  # finite, but only a diverged network gets there


class Loop:
    def __init__(
        self, learner: Learner, splits: Splits, state: State, folder: Path, started: float
    ) -> None:
        self.learner, self.hypes, self.state, self.folder = learner, learner.hypes, state, folder
        cache = ViewCache(self.hypes)
        self.train_samples = Samples(splits.train, self.hypes, "train", cache)
        self.test_samples = Samples(splits.test, self.hypes, "test", cache)
        self.validator = Validator(learner.network, self.hypes, splits.test, cache)
        self.clock = Clock(self.hypes.solver, state, len(splits.train.annotations), started)
        self.stop = StopRequest()
        self.summaries = Summaries(folder, state)
        self.samples_per_step = self.hypes.batch_size * self.hypes.solver.accumulate
        self.stepping_seconds = 0.0  # of this start, waiting for data included

        capacity = self.hypes.data.queue_capacity
        glimpses = math.ceil(state.step / self.hypes.logging.display_iter)
        test_numbers = itertools.count(glimpses * self.hypes.batch_size)
        self.train_feed = Feed(self.train_samples, itertools.count(state.samples), capacity)
        self.test_feed = Feed(self.test_samples, test_numbers, capacity)
        self._displayed = (state.samples, 0.0, 0.0)  # samples, seconds stepping, seconds waited

    def run(self, profile: bool = False) -> None:
        """Train until the run ends. Every way out closes the queues and ends their threads."""
        state, logging = self.state, self.hypes.logging
        with ExitStack() as stack:
            for context in (self.stop, self.summaries, self.train_feed, self.test_feed):
                stack.enter_context(context)
            profiler = stack.enter_context(Profiler(self.folder, enabled=profile))
            show_progress = stack.enter_context(progress_bar("Training", total=1))

            first_step = state.step
            while not state.ended:
                before = state.model_copy()
                rate = learning_rate(self.hypes.solver, state.step, state.progress)
                figures = self._step(rate)
                if before.step == first_step:
                    self._warm_up()
                if before.step % logging.display_iter == 0:
                    self._display(before.step, rate, figures)
                profiler.after_step()

                state.seconds = self.clock.seconds
                state.progress = max(state.progress, self.clock.progress(state))
                show_progress(state.progress)
                if state.progress >= 1:
                    state.ended = "finished"
                if state.step % self.learner.averages.EVERY == 0 or state.ended:
                    self.learner.averages.update(state.step)
                if self._validation_is_due(before):
                    self._validate()
                if self._save_is_due(before) or self.stop.number:
                    self._save()
                if self.stop.number and not state.ended:
                    raise Interrupted(self.stop.number)

    def _step(self, rate: float) -> dict[str, float]:
        state, start = self.state, time.perf_counter()
        try:
            batch = self.train_feed.take(self.samples_per_step)
        except TensorBoxError:
            if state.step:
                self._save()
            raise
        figures = self.learner.step(batch, state.step, rate)
        self.stepping_seconds += time.perf_counter() - start

        skipped = not math.isfinite(figures["loss"] + figures["gradient_norm"])
        state.bad_steps = state.bad_steps + 1 if skipped or figures["loss"] > _ABSURD_LOSS else 0
        if state.bad_steps >= _MOST_BAD_STEPS:
            raise self._diverged(figures["loss"])
        if skipped and state.bad_steps == 1:
            warn(f"skipping step {state.step}: its loss or gradient is not finite.")
        state.step += 1
        state.samples += self.samples_per_step
        return figures

    def _warm_up(self) -> None:
        """Leave the first step's tracing out of the speed, and see how long validation takes."""
        self.stepping_seconds = self.train_feed.seconds_waited = 0
        self._displayed = (self.state.samples, 0.0, 0.0)
        if self.hypes.solver.max_minutes:
            self.clock.closing_seconds = self.validator.estimate_seconds()

    def _display(self, step: int, rate: float, train: dict[str, float]) -> None:
        now = (self.state.samples, self.stepping_seconds, self.train_feed.seconds_waited)
        images, seconds, waited = np.subtract(now, self._displayed)
        self._displayed = now
        batch = self.test_feed.take(self.hypes.batch_size)
        test = self.validator.glimpse(batch, self.state.threshold)
        say(
            f"Step: {step}, lr: {rate:f}, Train Loss: {train['loss']:.2f}, "
            f"Softmax Test Accuracy: {test.figures['accuracy']:.1%}, "
            f"Time/image (ms): {1000 * seconds / max(images, 1):.1f}"
        )
        scalars = {f"train/{name}": value for name, value in train.items()}
        scalars |= {f"test/{name}": value for name, value in test.figures.items()}
        scalars["train/learning_rate"] = rate
        scalars["system/memory_mb"] = psutil.Process().memory_info().rss / 2**20
        scalars["system/queue_fill"] = self.train_feed.fill
        if images:
            scalars["system/images_per_second"] = images / seconds
            scalars["system/data_wait"] = waited / seconds
        self.summaries.scalars(step, scalars)
        turn = step // self.hypes.logging.display_iter % 10
        for kind, picture in test.pictures.items():
            self.summaries.picture(step, f"test/{kind}_boxes", picture, f"{turn}_{kind}.jpg")
        if test.corrections is not None:
            for axis, values in zip("xywh", test.corrections.T, strict=True):
                self.summaries.histogram(step, f"test/delta_hist0_{axis}", values)

    def _validation_is_due(self, before: State) -> bool:
        state, every = self.state, self.hypes.logging.validate_iter
        by_progress = not every and _crossed(before.progress, state.progress, 1 / _VALIDATIONS)
        return bool(state.ended) or by_progress or state.step % (every or _LONGEST_UNVALIDATED) == 0

    def _validate(self) -> None:
        state, start = self.state, time.perf_counter()
        with self.learner.averages.applied():
            scores = self.validator.validate(stop=lambda: self.stop.number > 0)
        if scores is None:
            return
        self.clock.closing_seconds = time.perf_counter() - start
        say(
            f"Validation at step {state.step}: AP50 {scores.ap50:.3f}, AP {scores.ap:.3f}, "
            f"precision {scores.precision:.3f}, recall {scores.recall:.3f}"
        )
        figures = {"AP50": scores.ap50, "AP": scores.ap}
        figures |= {"precision": scores.precision, "recall": scores.recall}
        self.summaries.scalars(state.step, {f"test/{name}": v for name, v in figures.items()})

        if scores.f1 > 0:
            state.threshold = scores.threshold
        state.stale_validations = 0 if scores.ap > state.best_ap else state.stale_validations + 1
        if scores.ap >= state.best_ap:
            state.best_step, state.best_ap, state.best_ap50 = state.step, scores.ap, scores.ap50
        if state.stale_validations >= (self.hypes.solver.patience or math.inf) and not state.ended:
            state.ended = "stopped early"

    def _save_is_due(self, before: State) -> bool:
        state, logging = self.state, self.hypes.logging
        epoch = len(self.train_samples.dataset.annotations)
        return (
            bool(state.ended)
            or state.best_step == state.step
            or state.step % logging.save_iter == 0
            or _crossed(before.samples / epoch, state.samples / epoch, logging.save_epochs)
            or _crossed(before.seconds / 60, state.seconds / 60, logging.save_minutes)
        )

    def _save(self) -> None:
        state = self.state
        tensors = {name: variable.numpy() for name, variable in self.learner.variables().items()}
        if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
            raise self._diverged(math.nan)
        state.log_sizes = self.summaries.sizes()
        write = partial(write_contents, tensors=tensors, state=state)
        run_folder.add_checkpoint(Checkpoint.at(self.folder, state.step), write)
        if state.best_step is not None:
            run_folder.write_best(self.folder, state.best_step, state.best_ap)
        run_folder.prune(self.folder, self.hypes.logging.keep_checkpoints, state.best_step)

    def _diverged(self, loss: float) -> TensorBoxError:
        numbers = range(self.state.samples, self.state.samples + self.samples_per_step)
        paths = dict.fromkeys(str(self.train_samples.annotation(n).path) for n in numbers[:4])
        return TensorBoxError(
            f"training diverged at step {self.state.step}: the loss is {loss:.3g}, on "
            f"{', '.join(paths)}. Most likely solver.learning_rate "
            f"({self.hypes.solver.learning_rate:g}) is too high: try a tenth of it or less. "
            "Otherwise run `tensorbox check` on the labels."
        )


def _crossed(before: float, after: float, every: float | None) -> bool:
    """Whether a multiple of `every` lies after `before` and not past `after`."""
    return every is not None and after // every > before // every
