"""Choosing a run's best checkpoint by validation, and giving it a final score."""

import hashlib
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from statistics import fmean

from tensorbox.annotations import Annotation, Dataset
from tensorbox.console import count, say, warn
from tensorbox.data.subsets import stratified_order
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.metrics import Scores, score
from tensorbox.evaluation.uncertainty import Bootstrap, cautions, difference_noise
from tensorbox.hypes.settings import ValidationSettings
from tensorbox.hypes.sizing import network_size
from tensorbox.runs.state import FinalScore, Position, Validations
from tensorbox.training.monitoring.validation_budget import (
    FINAL_SHARE_IF_WHOLE,
    LONGEST_UNVALIDATED,
    VALIDATIONS,
    ValidationBudget,
)

GiveUp = Callable[[], bool]  # asked before each image
# The prediction for each of the first images in order, or None for one that has been skipped.
_Predictions = list[Annotation | None]
# The best threshold is the score of one box, which another runtime may round a little lower.
_ROUNDING = 1e-5

_COST_OF_LEARNING = 2  # a pixel in a training step, against one in a prediction
_TIMED_IMAGES = 4  # that the network's speed is judged by


class Selector:
    """Validates on a fixed subset of the test set, and keeps the `record` of what that found.

    `predict` gives the boxes of one image. `weights` is a context in which it uses the weights of
    the checkpoint of a step, or for None those that would be saved now.
    """

    def __init__(
        self,
        test: Dataset,
        predict: Callable[[Annotation], Annotation],
        weights: Callable[[int | None], AbstractContextManager[None]],
        settings: ValidationSettings,
        record: Validations,
    ) -> None:
        self.record, self.test_images = record, len(test.annotations)
        self._test, self._predict, self._weights, self._settings = test, predict, weights, settings
        order, cover = stratified_order(test)
        self._images = [test.annotations[index] for index in order]
        self._budget = ValidationBudget(self.test_images, cover, bool(settings.minutes))
        self._latest: _Predictions = []  # of the latest validation
        # How long each image took when it was first predicted, and the latest time. Caches make
        # the second shorter.
        self._first_seconds: dict[int, float] = {}
        self._latest_seconds: dict[int, float] = {}
        self._follow_changes()

    @property
    def closing_seconds(self) -> float:
        """How long the last validation and the final score of a timed run will take."""
        if not self._settings.minutes or not self._first_seconds:
            return 0
        images = self._budget.final_images(60 * self._settings.minutes / self._seconds_per_image)
        fewest = self.record.validation_images or self._subset_size(0, VALIDATIONS)
        known = self._latest_seconds.values()
        return sum(known) + max(max(images, fewest) - len(known), 0) * self._seconds_per_image

    @property
    def _seconds_per_image(self) -> float:
        """The mean time for an image that has not been predicted before."""
        return max(fmean(self._first_seconds.values() or [0]), 1e-6)

    def start_afresh(self) -> None:
        """Let only later checkpoints be the best."""
        record = self.record
        record.best_step = record.best_ap = record.best_ap50 = None
        record.curve, record.stale_validations = [], 0

    def measure_speed(self) -> None:
        """Time one image, so that there is a `closing_seconds` before the first validation."""
        with suppress(TensorBoxError):  # the validation itself will report it
            self._predict(self._images[-1])  # the first call also optimises the graph
            self._predict_up_to(1, [], lambda: False)

    def validate(self, position: Position, give_up: GiveUp) -> Scores | None:
        """Score the present weights on the subset, and see whether they are the best.

        Returns None if it gave up, or if a tight budget leaves this validation out.
        """
        record, self._latest = self.record, []
        if not record.validation_is_planned:
            with self._weights(None):
                if not self._choose_subset(position, give_up):
                    return None
        if record.validates_by_halves and position.progress // 0.25 != 2 and not position.ended:
            return None
        if not record.curve and record.best_step not in (None, position.step):
            self._score_best_again(give_up)
        with self._weights(None):
            images = record.validation_images
            if give_up() or not self._predict_up_to(images, self._latest, give_up):
                return None
        scores = score(*self._datasets(self._latest))
        self._note(position.step, scores)
        return scores

    def finish(self, position: Position, seconds_left: Callable[[], float]) -> FinalScore | None:
        """Score the best checkpoint on as much of the test set as can be afforded.

        When no seconds are left, the images done count. It returns None if they are fewer than a
        validation's.
        """
        record = self.record
        is_latest = record.best_step == position.step
        predictions = self._latest if is_latest else []
        images = max(self._budget.final_images(self._length(position)), record.validation_images)
        if minutes := self._settings.minutes:  # there may be more time left than was planned
            needed = (self.test_images - len(predictions)) * self._seconds_per_image
            if needed <= min(seconds_left(), FINAL_SHARE_IF_WHOLE * 60 * minutes):
                images = self.test_images
        with self._weights(None if is_latest else record.best_step):
            self._predict_up_to(images, predictions, lambda: seconds_left() <= 0)
        if not any(predictions) or len(predictions) < record.validation_images:
            return None
        truth, found = self._datasets(predictions)
        bootstrap = Bootstrap.of(truth)
        scores = score(truth, found, bootstrap=bootstrap)
        if is_latest and scores.f1 > 0:
            record.threshold = scores.threshold - _ROUNDING
        is_whole = len(predictions) == self.test_images
        record.final = FinalScore(
            images=len(predictions),
            ap50=scores.ap50,
            ap=scores.ap,
            ap_interval=scores.ap_interval,
            class_ap50s={name: figures.ap50 for name, figures in scores.classes.items()},
            cautions=cautions(truth, bootstrap) if is_whole else [],
        )
        return record.final

    def _follow_changes(self) -> None:
        """Forget the scores that later ones cannot be compared with, as after a resume."""
        record, given = self.record, self._settings.images
        fingerprint = _fingerprint(self._test, self._settings)
        if record.fingerprint not in ("", fingerprint):
            say("The test set or its scoring has changed, so the best checkpoint is scored again.")
            record.best_ap = record.best_ap50 = None
            record.validation_images, record.curve, record.stale_validations = 0, [], 0
            record.validation_is_planned = False
        if given and min(given, self.test_images) != record.validation_images:
            record.validation_is_planned = False
        record.fingerprint, record.final = fingerprint, None

    def _choose_subset(self, position: Position, give_up: GiveUp) -> bool:
        """Decide on the number of images, once the pace of training is known."""
        settings, record = self._settings, self.record
        first = min(_TIMED_IMAGES, settings.images or _TIMED_IMAGES)
        if not self._predict_up_to(first, self._latest, give_up):
            return False
        length = self._length(position)
        steps = position.stage_step / max(position.progress, 1e-9)
        validations = math.ceil(steps / (settings.every or LONGEST_UNVALIDATED))
        if not settings.every:
            validations = max(validations, VALIDATIONS)
        record.validates_by_halves = (
            not (settings.every or settings.images)
            and validations == VALIDATIONS
            and self._budget.is_tight(length)
        )
        images = self._subset_size(length, 2 if record.validates_by_halves else validations)
        if not settings.images:  # a run that is extended keeps what it had, at least
            images = max(images, record.validation_images)
        if images != record.validation_images:
            record.validation_images, record.curve = images, []
        record.validation_is_planned = True
        if images < self.test_images:
            say(
                f"Validation uses a fixed {images:,} of the {count(self.test_images, 'test image')}"
                ", so its AP is a rough guide."
            )
        return True

    def _subset_size(self, length: float, validations: int) -> int:
        chosen = self._budget.validation_images(length, validations)
        return min(self._settings.images or chosen, self.test_images)

    def _length(self, position: Position) -> float:
        """The length of the run or stage, as the number of images that it could predict instead."""
        done = max(position.progress, 1e-9)
        if not self._settings.minutes:  # then nothing may depend on the clock
            sizing = self._settings.sizing
            crop = sizing.image_width, sizing.image_height
            width, height = sizing.typical_size or crop
            crops = math.prod(network_size(sizing, (width, height))) / math.prod(crop)
            steps = position.stage_step / done
            return steps * self._settings.crops_per_step * _COST_OF_LEARNING / crops
        seconds = (position.seconds - position.first_second) / done
        return min(seconds, 60 * self._settings.minutes) / self._seconds_per_image

    def _score_best_again(self, give_up: GiveUp) -> None:
        """Score the best checkpoint so far on a subset that it has not been scored on."""
        record, step = self.record, self.record.best_step or 0
        predictions: _Predictions = []
        with ExitStack() as stack:
            try:
                stack.enter_context(self._weights(step))
            except TensorBoxError as error:
                warn(f"step {step} is no longer a candidate for the best checkpoint. {error}")
                return
            if self._predict_up_to(record.validation_images, predictions, give_up):
                scores = score(*self._datasets(predictions))
                say(f"The best so far, step {step}, has AP {scores.ap:.3f} on these images.")
                self._note(step, scores)

    def _note(self, step: int, scores: Scores) -> None:
        """Add a validation to the record.

        Later weights are usually better, so they lose only by more than the luck of the subset.
        """
        record = self.record
        highest = max((ap for _, ap in record.curve), default=0)
        if scores.ap >= highest - difference_noise(record.validation_images, self.test_images):
            record.best_step, record.best_ap, record.best_ap50 = step, scores.ap, scores.ap50
        record.stale_validations = 0 if scores.ap > highest else record.stale_validations + 1
        record.curve = [*record.curve, (step, scores.ap)]
        if scores.f1 > 0:
            record.threshold = scores.threshold - _ROUNDING

    def _predict_up_to(self, images: int, predictions: _Predictions, give_up: GiveUp) -> bool:
        """Extend `predictions` to the first `images` images. Returns False if it gave up."""
        for index in range(len(predictions), min(images, self.test_images)):
            if give_up():
                return False
            start = time.perf_counter()
            try:
                predictions.append(self._predict(self._images[index]))
            except TensorBoxError:
                if not self._settings.skip_bad_images:
                    raise
                predictions.append(None)
            self._latest_seconds[index] = time.perf_counter() - start
            self._first_seconds.setdefault(index, self._latest_seconds[index])
        return True

    def _datasets(self, predictions: _Predictions) -> tuple[Dataset, Dataset]:
        """The truth and the predictions of the images that were predicted, in the set's order."""
        found = dict(zip(self._images, predictions, strict=False))
        images = tuple(image for image in self._test.annotations if found.get(image))
        return (
            replace(self._test, annotations=images),
            replace(self._test, annotations=tuple(filter(None, map(found.get, images)))),
        )


def _fingerprint(test: Dataset, settings: ValidationSettings) -> str:
    """A digest of all that a score depends on but the weights. Moving the images leaves it."""
    digest = hashlib.sha256(settings.stitch.model_dump_json().encode())
    for image in test.annotations:
        labels = (image.boxes + 0.0).tolist(), image.labels.tolist(), image.ignore.tolist()
        digest.update(ascii((image.path.name, labels)).encode())
    return digest.hexdigest()[:16]
