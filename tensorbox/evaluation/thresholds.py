"""Choosing the thresholds at which a model counts without bias.

A test set's own answer is the threshold that keeps as many boxes as it has objects. On few images
that is mostly luck, so it is weighed against a prior, and each class against the overall result.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, stdtr, stdtrit

from tensorbox.annotations.dataset import Dataset
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.matching import IGNORED, match
from tensorbox.evaluation.uncertainty import repetition

PRIOR_THRESHOLD = 0.24  # where trained models count right; see docs/benchmarks.md

# How far, in logits, a model lies from the prior and a class from its model. Both follow Student's
# t, whose long tails let the evidence win where the scores have another scale altogether.
_MODEL_SPREAD, _CLASS_SPREAD, _DEGREES = 0.25, 0.15, 3
_SCENE_SHARE = 0.1  # of an image's objects, by which its light and its kind of scene move its count
_GUESS_IMAGES = 3  # the guess at the noise of a count weighs as much as the errors of so many
# A model of few images lies further from the prior, and a tilt does not undo all of its memory.
_YOUNG_SPREAD, _UNSEEN = 0.5, 0.9
_SCORES = 0.001, 0.999  # the range of thresholds


def counting_thresholds(
    truth: Dataset,
    predictions: Dataset,
    prior: float = PRIOR_THRESHOLD,
    spread: float = _MODEL_SPREAD,
) -> tuple[float, dict[str, float]]:
    """The overall threshold, and that of each class. One without objects gets the overall one."""
    aligned = AlignedBoxes.of(truth, predictions)
    (matches,) = match(aligned, [0.5])
    order = np.argsort(-aligned.predictions.scores, kind="stable")
    order = order[matches[order] != IGNORED]
    found, objects, repeats = aligned.predictions.select(order), aligned.objects, repetition(truth)

    def evidence(predicted: np.ndarray | slice, true: np.ndarray | slice) -> _Evidence:
        counts = np.bincount(objects.images[true], minlength=aligned.image_count)
        is_correct = matches[order][predicted] >= 0
        return _Evidence(found.scores[predicted], found.images[predicted], is_correct, counts)

    overall = evidence(slice(None), slice(None)).threshold(prior, spread, repeats)
    by_class = dict.fromkeys(truth.classes, overall)
    for label, name in enumerate(truth.classes if objects.labels.size else ()):
        if (objects.labels != label).any():  # or else its evidence has been used already
            own = evidence(found.labels == label, objects.labels == label)
            by_class[name] = own.threshold(overall, _CLASS_SPREAD, repeats)
    return overall, by_class


def prior_from_training(truth: Dataset, tilted: Dataset) -> float:
    """A prior for this very model, from its boxes on `tilted` copies of some training images.

    It knows the images themselves by heart, unlabelled objects included, but not those copies.
    """
    return _UNSEEN * counting_thresholds(truth, tilted, spread=_YOUNG_SPREAD)[0]


@dataclass(frozen=True)
class _Evidence:
    """The predictions of one class or of all, by falling score, and the true counts."""

    scores: np.ndarray  # [boxes]
    images: np.ndarray  # [boxes] index of the image
    is_correct: np.ndarray  # [boxes]
    counts: np.ndarray  # [images] of objects

    def threshold(self, centre: float, spread: float, repeats: float) -> float:
        """The posterior median. Each object stands `repeats` times in the images."""
        total = int(self.counts.sum())
        if not total:
            return centre
        # Any threshold between two neighbouring scores keeps the same boxes, so is equally likely.
        edges = np.clip(np.r_[1, self.scores, 0], *_SCORES)
        below = stdtr(_DEGREES, (logit(edges) - logit(centre)) / spread)  # [boxes + 2] falling
        surplus = np.arange(len(self.scores) + 1) - total
        with np.errstate(divide="ignore"):  # no threshold lies between equal scores
            weights = np.log(np.abs(np.diff(below))) - surplus**2 / (2 * self._variance(repeats))
        posterior = np.r_[0, np.exp(weights - weights.max()).cumsum()]
        median = np.interp(posterior[-1] / 2, posterior, below)
        return float(expit(logit(centre) + spread * stdtrit(_DEGREES, median)))

    def _variance(self, repeats: float) -> float:
        """The variance of the total count's error at the right threshold.

        The images' own errors show it only once they are many. Until then it is guessed from the
        missed objects and the false alarms, which need not cancel on other images.
        """
        counts, total = self.counts, int(self.counts.sum())
        errors = np.bincount(self.images[:total], minlength=len(counts)) - counts
        mistakes = 2 * (total - self.is_correct[:total].sum()) + repeats
        guess = mistakes + _SCENE_SHARE**2 * (counts @ counts)
        images = max(len(counts) / repeats, 1)
        pooled = (_GUESS_IMAGES * guess + images * (errors @ errors)) / (_GUESS_IMAGES + images - 1)
        return float(repeats * pooled)
