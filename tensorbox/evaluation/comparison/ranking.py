"""Ranking models by AP, and testing each against the best with a paired bootstrap."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from tensorbox.annotations import Dataset
from tensorbox.evaluation.aligned import AlignedBoxes
from tensorbox.evaluation.average_precision import COCO_IOUS, average_precisions
from tensorbox.evaluation.matching import match
from tensorbox.evaluation.metrics import Scores, score
from tensorbox.evaluation.uncertainty import Bootstrap, Interval, cautions
from tensorbox.hypes.keys import all_values
from tensorbox.inference.detector import Detector
from tensorbox.inference.engines import format_of
from tensorbox.inference.provenance import hypes_of
from tensorbox.runs import Checkpoint

_NOT_SETTINGS = ("save_dir", "exp_name", "format_version", "derived", "data.test_idl")
_NOT_IN_EXPORTS = (
    "jitter.",
    "logging.",
    "solver.",
    "data.train_idl",
    "data.more_train_idl",
    "slim_ckpt",
)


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
        scores = {
            name: score(truth, found, min_conf=detectors[name].threshold, bootstrap=bootstrap)
            for name, found in predictions.items()
        }
        ranked = sorted(scores, key=lambda name: -scores[name].ap)
        resampled = {name: _resampled_ap(truth, predictions[name], bootstrap) for name in ranked}
        labelled = np.flatnonzero([not image.ignore.all() for image in truth.annotations])
        settings = {name: _settings(detector) for name, detector in detectors.items()}
        keys = _differing_keys(list(settings.values()))

        def entry(name: str) -> RankedModel:
            # Both models see the same resamples, so the luck of easy or hard images cancels out.
            difference = scores[name].ap - scores[ranked[0]].ap
            margin = bootstrap.margin(resampled[name] - resampled[ranked[0]], labelled)
            if name == ranked[0] or margin is None:
                interval, verdict = None, "best" if name == ranked[0] else "too few images"
            else:
                interval = difference - margin, difference + margin
                verdict = "worse" if interval[1] < 0 else "within noise"
            source = detectors[name].source
            step = None if format_of(source) else Checkpoint(source).step
            own = {key: settings[name][key] for key in keys if key in settings[name]}
            return RankedModel(name, source, step, scores[name], difference, interval, verdict, own)

        return cls(
            truth, list(map(entry, ranked)), keys, [*fairness_cautions, *cautions(truth, bootstrap)]
        )

    def conclusion(self) -> str:
        """One sentence that says what the table shows."""
        best, *others = self.entries
        if others[0].difference_interval is None:
            return "The test images are too few to tell whether these models differ."
        if close := [entry.name for entry in others if entry.verdict != "worse"]:
            rivals = " and ".join(close)
            return f"{best.name} has the highest AP, but its lead over {rivals} is within noise."
        return f"{best.name} has the highest AP, and its lead is beyond noise."


def _resampled_ap(truth: Dataset, predictions: Dataset, bootstrap: Bootstrap) -> np.ndarray:
    """The AP [resamples] of the predictions on each resample of the test set."""
    aligned = AlignedBoxes.of(truth, predictions)
    _, aps = average_precisions(aligned, match(aligned, COCO_IOUS.tolist()), bootstrap.repeats)
    return aps[1:].mean(axis=1)  # [resamples]


def _settings(detector: Detector) -> dict[str, Any]:
    unknown = _NOT_IN_EXPORTS if format_of(detector.source) else ()
    hypes = hypes_of(detector)
    values = all_values(hypes).items() if hypes else ()
    return {key: v for key, v in values if key not in _NOT_SETTINGS and not key.startswith(unknown)}


def _differing_keys(settings: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    known = {key: [each[key] for each in settings if key in each] for key in keys}
    return [key for key, values in known.items() if any(value != values[0] for value in values)]
