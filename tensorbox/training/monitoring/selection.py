"""Validating on a fixed subset of the test set, and scoring the best checkpoint on all of it."""

import hashlib
import math
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial

from tensorbox.annotations import Annotation, Dataset
from tensorbox.console import count, say
from tensorbox.data.subsets import stratified_order
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.metrics import Scores, score
from tensorbox.evaluation.thresholds import (
    PRIOR_THRESHOLD,
    counting_thresholds,
    prior_from_training,
)
from tensorbox.evaluation.uncertainty import Bootstrap, cautions, repetition
from tensorbox.hypes.settings import ValidationSettings
from tensorbox.runs.state import FinalScore, Validations
from tensorbox.runs.teacher import STUDENT_THRESHOLD, is_student

Predict = Callable[[Annotation], Annotation]
GiveUp = Callable[[], bool]  # asked before each image

VALIDATIONS, LONGEST_UNVALIDATED = 4, 5000  # unless `logging.validate_iter` says otherwise
SUBSET_IMAGES, FINAL_IMAGES = 24, 300

_FEWEST_IMAGES = 4
# Where the test set is under a subset, so many training images help to fit the thresholds.
_TRAINING_IMAGES, _TILT = 12, 15  # turned by so many degrees
_VALIDATIONS_SHARE, _FINAL_SHARE = 0.05, 0.2  # the most that they take of a time limit
_CLEAR_LEAD = 0.2  # in AP on one image; on n, it is that over the root of n
# Prediction's engine against training's graph: its time to start, and its time for an image.
_ENGINE_START, _ENGINE_PACE = 8, 0.8


class Selector:
    """Keeps the `record` of the best checkpoint and its thresholds.

    `predict` is `Validator.predict`, which runs the weights in training.
    """

    def __init__(
        self,
        test: Dataset,
        predict: Callable[..., Annotation],
        settings: ValidationSettings,
        record: Validations,
        train: Dataset,
    ) -> None:
        self.record, self._test, self._predict, self._settings = record, test, predict, settings
        order, self._images_for_every_class = stratified_order(test)
        self._images = [test.annotations[index] for index in order]
        self._train, self._prior = train, PRIOR_THRESHOLD
        self._latest: dict[Annotation, Annotation | None] = {}  # of the latest validation
        self._tracing_seconds = self._image_seconds = 0.0

        fingerprint = _fingerprint(test, settings)
        if record.fingerprint not in ("", fingerprint):
            say("The test set or its scoring has changed, so the best checkpoint is chosen anew.")
            record.best_ap = record.best_ap50 = None
            record.validation_images = 0
        if record.best_step is None:
            record.threshold, record.thresholds = PRIOR_THRESHOLD, {}
        record.fingerprint, record.final = fingerprint, None

    @property
    def closing_seconds(self) -> float:
        """How long the last validation and the final score will take, once that is measured."""
        subset, whole = self._subset_size, min(len(self._images), FINAL_IMAGES)
        final = self._engine_seconds(whole) if whole > subset else 0
        most = _FINAL_SHARE * 60 * (self._settings.minutes or math.inf)
        return (subset + len(self._helpers)) * self._image_seconds + min(final, most)

    def measure_speed(self) -> None:
        """Time the network, before anything else has run it on test images."""
        with suppress(TensorBoxError):  # the validation itself will report it
            start = time.perf_counter()
            self._predict(self._images[-1])
            traced, timed = time.perf_counter(), self._images[:2]
            for image in timed:
                self._predict(image)
            self._tracing_seconds = traced - start
            self._image_seconds = (time.perf_counter() - traced) / len(timed)

    def start_afresh(self) -> None:
        """Let only later checkpoints be the best."""
        record = self.record
        record.best_step = record.best_ap = record.best_ap50 = None
        record.curve, record.stale_validations = [], 0

    def validate(self, step: int, give_up: GiveUp, is_last: bool = False) -> Scores | None:
        """Score the present weights on the subset and fit their thresholds. None if it gave up.

        Later weights are usually better, so they are the best unless earlier ones clearly lead.
        """
        record, size, start = self.record, self._subset_size, time.perf_counter()
        self._latest = self._predictions(self._predict, self._images[:size], give_up)
        self._image_seconds = (time.perf_counter() - start) / size
        helpers = self._helpers if is_last else []
        trained = self._predictions(partial(self._predict, tilt=_TILT), helpers, give_up)
        if len(self._latest) < size or len(trained) < len(helpers):
            return None
        if any(trained.values()):
            self._prior = prior_from_training(*self._datasets(trained))
        if size != record.validation_images:  # earlier scores cannot be compared with these
            self.start_afresh()
            record.validation_images = size
            if size < len(self._images):
                whole = count(len(self._images), "test image")
                say(f"Validation uses a fixed {size:,} of the {whole}, so its AP is a rough guide.")
        truth, found = self._datasets(self._latest)
        record.threshold, record.thresholds = self._thresholds(truth, found)
        scores = score(truth, found)
        earlier = [point for point in record.curve if point[0] < step]
        highest = max((ap for _, ap in earlier), default=0)
        if highest - scores.ap <= _CLEAR_LEAD / math.sqrt(max(size / repetition(truth), 1)):
            record.best_step, record.best_ap, record.best_ap50 = step, scores.ap, scores.ap50
        record.stale_validations = 0 if scores.ap > highest else record.stale_validations + 1
        record.curve = [*earlier, (step, scores.ap)]
        return scores

    def finish(
        self, step: int, load_best: Callable[[], Predict], seconds_left: Callable[[], float]
    ) -> FinalScore | None:
        """Score the best checkpoint on the whole test set, and fit its thresholds to that.

        It follows the validation of `step`, whose images come last, as they have boxes already if
        that step is the best. When time is up, the images done count, unless they are too few.
        """
        record, subset = self.record, self.record.validation_images
        predictions = self._latest if record.best_step == step else {}
        wanted = max(min(len(self._images), FINAL_IMAGES), subset)
        if len(predictions) < wanted and seconds_left() > self._engine_seconds(0):
            images = sorted(self._images[:wanted], key=predictions.__contains__)
            more = predictions | self._predictions(load_best(), images, lambda: seconds_left() <= 0)
            predictions = more if len(more) >= subset else {}
        if not any(predictions.values()):
            return None
        truth, found = self._datasets(predictions)
        threshold, thresholds = self._thresholds(truth, found)
        bootstrap = Bootstrap.of(truth)
        scores = score(truth, found, 0.5, threshold, bootstrap, thresholds)
        record.final = FinalScore(
            images=len(predictions),
            ap50=scores.ap50,
            ap=scores.ap,
            ap_interval=scores.ap_interval,
            count_bias=scores.relative_count_bias,
            count_bias_interval=scores.relative_count_bias_interval,
            count_error=scores.relative_count_error,
            count_error_interval=scores.relative_count_error_interval,
            threshold=threshold,
            thresholds=thresholds,
            class_ap50s={name: figures.ap50 for name, figures in scores.classes.items()},
            cautions=cautions(truth, bootstrap) if len(predictions) == wanted else [],
        )
        return record.final

    def _thresholds(self, truth: Dataset, found: Dataset) -> tuple[float, dict[str, float]]:
        overall, by_class = counting_thresholds(truth, found, self._prior)
        share = STUDENT_THRESHOLD if is_student(self._train, truth) else 1
        return share * overall, {name: share * each for name, each in by_class.items()}

    @cached_property
    def _subset_size(self) -> int:
        settings, whole, kept = self._settings, len(self._images), self.record.validation_images
        if settings.images:
            return min(settings.images, whole)
        size = max(SUBSET_IMAGES, self._images_for_every_class)
        size = int(min(size, whole, max(self._affordable_images / VALIDATIONS, _FEWEST_IMAGES)))
        return kept if size < 2 * kept else size  # a resume keeps its own

    @cached_property
    def _helpers(self) -> list[Annotation]:
        """The training images that make up for a small test set."""
        if len(self._images) >= SUBSET_IMAGES:
            return []
        tested = {image.path for image in self._images}
        order, _ = stratified_order(self._train)
        images = [self._train.annotations[index] for index in order[:_TRAINING_IMAGES]]
        most = int(min(self._affordable_images, len(images)))
        return [image for image in images[:most] if image.path not in tested]

    @cached_property
    def _affordable_images(self) -> float:
        """In the validations' share of the time limit. Without one, the clock has no say."""
        if not self._settings.minutes:
            return math.inf
        if not self._image_seconds:
            self.measure_speed()
        return _VALIDATIONS_SHARE * 60 * self._settings.minutes / max(self._image_seconds, 1e-6)

    def _engine_seconds(self, images: int) -> float:
        return _ENGINE_START * self._tracing_seconds + _ENGINE_PACE * images * self._image_seconds

    def _predictions(
        self, predict: Predict, images: list[Annotation], give_up: GiveUp
    ) -> dict[Annotation, Annotation | None]:
        """The boxes of each image until it gives up, or None for one that is skipped."""
        predictions: dict[Annotation, Annotation | None] = {}
        for image in images:
            if give_up():
                break
            predictions[image] = None
            with suppress(TensorBoxError) if self._settings.skip_bad_images else nullcontext():
                predictions[image] = predict(image)
        return predictions

    def _datasets(self, found: dict[Annotation, Annotation | None]) -> tuple[Dataset, Dataset]:
        """The truth and the predictions of the images that were predicted, in the set's order."""
        place = {image: index for index, image in enumerate(self._test.annotations)}
        images = tuple(sorted(filter(found.get, found), key=lambda image: place.get(image, 0)))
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
