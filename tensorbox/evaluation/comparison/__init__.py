"""`tensorbox compare`: several models on the same images, and whether they really differ."""

import os
from collections.abc import Sequence
from pathlib import Path

from tensorbox.console import count, say
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.comparison.common_images import common_test_set, detect_common
from tensorbox.evaluation.comparison.output import comparison_lines, write_comparison
from tensorbox.evaluation.comparison.ranking import Comparison
from tensorbox.evaluation.truth import GivenLabels, Reading
from tensorbox.inference import Detector
from tensorbox.system.folders import expanded


def compare(runs: Sequence[str], test_boxes: str | None, out: Path, reading: Reading) -> None:
    """Score run folders, checkpoints or exports on one test set, print the table and save it.

    Without `test_boxes`, the test set is every test image of the runs that none of them trained on.
    """
    if len(runs) < 2:
        raise TensorBoxError("compare needs two runs or more. To score one, use evaluate.")
    given = None if test_boxes is None else GivenLabels(test_boxes, reading)
    names = short_names(runs)
    detectors = {name: Detector.load(run) for name, run in zip(names, runs, strict=True)}
    truth, cautions = common_test_set(detectors, given)

    predictions = {}
    for name, detector in detectors.items():
        say(f"Running {name} on {count(len(truth.annotations), 'image')}.")
        predictions[name] = detect_common(detector, truth)
    comparison = Comparison.of(truth, detectors, predictions, cautions)
    report = write_comparison(comparison, out)
    for line in ["", *comparison_lines(comparison), f"Report: {report}"]:
        say(line)


def short_names(runs: Sequence[str]) -> list[str]:
    """Each path without the folders that they all share."""
    paths = [Path(os.path.abspath(expanded(run))) for run in runs]  # noqa: PTH100 (keeps links)
    if repeated := [path for index, path in enumerate(paths) if path in paths[:index]]:
        raise TensorBoxError(f"{repeated[0]} is given twice. Name each run once.")
    for folder in paths[0].parents:
        if all(folder in path.parents for path in paths):
            return [path.relative_to(folder).as_posix() for path in paths]
    return [path.as_posix() for path in paths]  # on different drives
