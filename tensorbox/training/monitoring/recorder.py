"""All that the chief prints and writes while it trains: summaries, validations, checkpoints."""

import itertools
import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import psutil

from tensorbox.annotations import Dataset
from tensorbox.console import is_terminal, muted, say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.detecting import detect_one
from tensorbox.feed.queues import Feed
from tensorbox.feed.samples import Samples
from tensorbox.hypes.sections import Logging
from tensorbox.hypes.settings import Sampling
from tensorbox.inference import Detector
from tensorbox.runs import Checkpoint
from tensorbox.runs import folder as run_folder
from tensorbox.runs.state import Position, Stability, State, Validations
from tensorbox.runs.tensors import read_contents, write_contents
from tensorbox.training.monitoring.selection import GiveUp, Predict, Selector
from tensorbox.training.monitoring.summaries import Summaries
from tensorbox.training.monitoring.validation import Validator
from tensorbox.training.solver.clock import Pace
from tensorbox.training.step import Learner


class Recorder:
    """The only writer of a run's logs and checkpoints. Use it as a context manager.

    Checkpoints go into `folder`. `test` gives the test batches of the summaries, and `state` is
    where the run starts from.
    """

    def __init__(
        self,
        folder: Path,
        summaries: Summaries,
        learner: Learner,
        validator: Validator,
        test: Samples,
        sampling: Sampling,
        logging: Logging,
        state: State,
        train: Dataset,
    ) -> None:
        self.folder, self.validator = folder, validator
        self.validations = state.part(Validations)
        self._learner, self._logging, self._batch_size = learner, logging, sampling.batch_size
        self._summaries = summaries
        shown = math.ceil(state.step / logging.display_iter) * sampling.batch_size
        self._feed = Feed(test, itertools.count(shown), sampling.queue_capacity)
        self.selector = Selector(
            test.dataset, validator.predict, validator.settings, self.validations, train
        )

    def __enter__(self) -> Self:
        self._point_at_best()  # a kill may have come between a checkpoint and this pointer
        with ExitStack() as stack:
            stack.enter_context(self._summaries)
            stack.enter_context(self._feed)
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def display(
        self, step: int, rate: float, train: dict[str, float], pace: Pace, queue_fill: float
    ) -> None:
        """Print the original's console line, and log this step's figures and one test batch."""
        batch = self._feed.take(self._batch_size)
        test = self.validator.summarise(batch, self.validations.threshold)
        if self._logging.step_lines or not is_terminal():  # which shows a progress bar
            say(
                f"Step: {step}, lr: {rate:f}, Train Loss: {train['loss']:.2f}, "
                f"Softmax Test Accuracy: {test.figures['accuracy']:.1%}, "
                f"Time/image (ms): {1000 * pace.seconds / max(pace.images, 1):.1f}"
            )
        scalars = {f"train/{name}": value for name, value in train.items()}
        scalars |= {f"test/{name}": value for name, value in test.figures.items()}
        scalars["train/learning_rate"] = rate
        scalars["system/memory_mb"] = psutil.Process().memory_info().rss / 2**20
        scalars["system/queue_fill"] = queue_fill
        if pace.images:
            scalars["system/images_per_second"] = pace.images / pace.seconds
            scalars["system/data_wait"] = pace.waiting_share
        self._summaries.scalars(step, scalars)

        turn = step // self._logging.display_iter % 10
        for kind, picture in test.pictures.items():
            self._summaries.picture(step, f"test/{kind}_boxes", picture, f"{turn}_{kind}.jpg")
        if test.corrections is not None:
            for axis, values in zip("xywh", test.corrections.T, strict=True):
                self._summaries.histogram(step, f"test/delta_hist0_{axis}", values)

    def validate(self, position: Position, give_up: GiveUp) -> bool:
        """Score the averaged weights and log the result. Returns False if it gave up."""
        step = position.step
        with self._learner.averages.applied():
            scores = self.selector.validate(step, give_up, bool(position.ended))
        if scores is None:
            return False
        figures = {"AP50": scores.ap50, "AP": scores.ap}
        figures |= {"precision": scores.precision, "recall": scores.recall}
        listed = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
        say(f"Validation at step {step}: {listed}")
        self._summaries.scalars(step, {f"test/{name}": v for name, v in figures.items()})
        return True

    def finish(
        self, position: Position, seconds_left: Callable[[], float], stability: Stability
    ) -> None:
        """Give the best checkpoint its final score and thresholds. A failure costs only those."""
        record = self.validations
        best = Checkpoint.at(self.folder, record.best_step or 0)
        is_last = best.step == position.step

        def load_best() -> Predict:
            self.validator.cache.close()  # to make room for a second copy of the network
            if is_last:  # if the run is killed from here on, a resume comes back to this score
                owed = position.model_copy(update={"validation_owed": True})
                self.save(owed, stability)
            return partial(detect_one, Detector.load(best.prefix))

        try:
            with muted():  # a detector's warnings name the flags of other commands
                final = self.selector.finish(position.step, load_best, seconds_left)
            if final and is_last:
                record.threshold, record.thresholds = final.threshold, final.thresholds
            elif final:
                _, tensors, state = read_contents(best)
                fitted = final.model_dump(include={"threshold", "thresholds"})
                _write(best, tensors, state.model_copy(update=fitted))
        except TensorBoxError as error:
            return warn(f"there is no final score. {error}")
        if final:
            self._summaries.final_score(position.step, final.ap50, final.ap)

    def save(self, position: Position, stability: Stability) -> None:
        """Write a checkpoint, and delete those that are no longer kept."""
        tensors = {name: variable.numpy() for name, variable in self._learner.variables().items()}
        for name, tensor in tensors.items():
            if not np.isfinite(tensor).all():
                raise TensorBoxError(
                    f"training diverged by step {position.step}: {name} has overflowed, and is not "
                    "saved. Set a far lower solver.learning_rate."
                )
        state = State.of(position, stability, self.validations, self._summaries.snapshot())
        _write(Checkpoint.at(self.folder, state.step), tensors, state)
        self._point_at_best()
        run_folder.prune(self.folder, self._logging.keep_checkpoints, state.best_step)

    def _point_at_best(self) -> None:
        seen = self.validations
        if seen.best_step is not None:
            ap = seen.final.ap if seen.final else seen.best_ap
            images = seen.final.images if seen.final else seen.validation_images or None
            run_folder.write_best(self.folder, seen.best_step, ap, images)


def _write(checkpoint: Checkpoint, tensors: dict[str, np.ndarray], state: State) -> None:
    run_folder.add_checkpoint(checkpoint, partial(write_contents, tensors=tensors, state=state))
