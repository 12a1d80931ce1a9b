"""Ranking models by AP, and testing their AP and counts against the best's by paired bootstrap."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorbox.annotations import Dataset
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.average_precision import COCO_IOUS, average_precisions
from tensorbox.evaluation.detecting import cuts_of
from tensorbox.evaluation.matching import match
from tensorbox.evaluation.metrics import Scores, Tally, class_cuts, score
from tensorbox.evaluation.uncertainty import Bootstrap, Interval, bias_text, cautions, error_text
from tensorbox.hypes.keys import all_values
from tensorbox.inference.detector import Detector
from tensorbox.inference.engines import format_of
from tensorbox.inference.provenance import hypes_of
from tensorbox.runs import Checkpoint

_ANY = -np.inf, np.inf
_NOT_SETTINGS = ("save_dir", "exp_name", "format_version", "derived", "data.test_idl")
_TRAINING_FILES = "data.train_idl", "data.more_train_idl", "slim_ckpt"
_NOT_IN_EXPORTS = "jitter.", "logging.", "solver.", *_TRAINING_FILES


@dataclass(frozen=True)
class RankedModel:
    """One model's row in a comparison."""

    name: str
    source: Path  # the checkpoint's prefix, or the export
    step: int | None  # None for an export
    scores: Scores
    difference: float  # its AP less the best model's
    difference_interval: Interval | None  # None for the best, and where the images are too few
    verdict: str  # "best", "worse", "within noise" or "too few images"
    error_difference: float  # its relative count error less the best model's
    error_difference_interval: Interval | None
    settings: dict[str, Any]  # of the keys in which the models differ


@dataclass(frozen=True)
class Comparison:
    """The scores of several models on one test set, and the settings in which they differ."""

    truth: Dataset
    entries: list[RankedModel]  # by falling AP
    keys: list[str]  # of the hypes, in which the models differ
    cautions: list[str]

    @classmethod
    def of(
        cls,
        truth: Dataset,
        detectors: Mapping[str, Detector],
        predictions: Mapping[str, Dataset],
        fairness_cautions: list[str],
    ) -> Self:
        """Score and rank the models. `detectors` and `predictions` are keyed by their names."""
        bootstrap = Bootstrap.of(truth)
        scores, resampled = {}, {}
        for name, found in predictions.items():
            min_conf, thresholds = cuts_of(detectors[name])
            scores[name] = score(truth, found, 0.5, min_conf, bootstrap, thresholds)
            aligned = AlignedBoxes.of(truth, found)
            cuts = class_cuts(aligned.classes, min_conf, thresholds)
            resampled[name] = _resampled(aligned, cuts, bootstrap)
        ranked = sorted(scores, key=lambda name: -scores[name].ap)
        labelled = np.flatnonzero([not image.ignore.all() for image in truth.annotations])
        settings = {name: _settings(detector) for name, detector in detectors.items()}
        keys = _differing_keys(list(settings.values()))

        def entry(name: str) -> RankedModel:
            # Both models see the same resamples, so the luck of easy or hard images cancels out.
            ours, best = scores[name], scores[ranked[0]]
            gaps = ours.ap - best.ap, ours.relative_count_error - best.relative_count_error
            interval, error_interval = (
                None if ours is best else bootstrap.interval(gap, each, labelled, _ANY)
                for gap, each in zip(gaps, resampled[name] - resampled[ranked[0]], strict=True)
            )
            if interval is None:
                verdict = "best" if ours is best else "too few images"
            else:
                verdict = "worse" if interval[1] < 0 else "within noise"
            source = detectors[name].source
            step = None if format_of(source) else Checkpoint(source).step
            own = {key: settings[name][key] for key in keys if key in settings[name]}
            return RankedModel(
                name, source, step, ours, gaps[0], interval, verdict, gaps[1], error_interval, own
            )

        sentences = [*fairness_cautions, *cautions(truth, bootstrap)]
        return cls(truth, list(map(entry, ranked)), keys, sentences)

    def conclusion(self) -> str:
        """What the tables show of AP and, where the best counts worse, of the counts."""
        best, counter = self.entries[0], min(self.entries, key=lambda each: each.error_difference)
        if counter.error_difference > -0.005:  # less would not show in whole percents
            return self._on_ap()
        interval = counter.error_difference_interval
        noise = "is beyond noise" if interval and interval[1] < 0 else "may be noise"
        ours, theirs = (
            f"error {error_text(each.scores.relative_count_error)} and bias "
            f"{bias_text(each.scores.relative_count_bias)}"
            for each in (best, counter)
        )
        return (
            f"{self._on_ap()} But {best.name} counts worse than {counter.name}: {ours}, against "
            f"{theirs}. That gap {noise}."
        )

    def _on_ap(self) -> str:
        best, *others = self.entries
        if others[0].difference_interval is None:
            return "The test images are too few to tell whether these models differ."
        if close := [entry.name for entry in others if entry.verdict != "worse"]:
            rivals = " and ".join(close)
            return f"{best.name} has the highest AP, but its lead over {rivals} is within noise."
        return f"{best.name} has the highest AP, and its lead is beyond noise."


def _resampled(aligned: AlignedBoxes, cuts: np.ndarray, bootstrap: Bootstrap) -> np.ndarray:
    """The AP and the relative count error on each resample of the test set, as [2, resamples]."""
    matches = match(aligned, COCO_IOUS.tolist())
    _, aps = average_precisions(aligned, matches, bootstrap.repeats)
    tally = Tally.of(aligned, matches[0], cuts)
    return np.array([aps[1:].mean(axis=1), tally.relative(bootstrap.repeats)[1]])


def _settings(detector: Detector) -> dict[str, Any]:
    unknown = _NOT_IN_EXPORTS if format_of(detector.source) else ()
    hypes = hypes_of(detector)
    values = all_values(hypes).items() if hypes else ()
    return {key: v for key, v in values if key not in _NOT_SETTINGS and not key.startswith(unknown)}


def _differing_keys(settings: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    known = {key: [each[key] for each in settings if key in each] for key in keys}
    return [key for key, values in known.items() if any(value != values[0] for value in values)]
