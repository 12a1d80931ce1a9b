"""`tensorbox.evaluate`: check the arguments, get the predictions, score them, write the files."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from tensorbox.annotations import Dataset, absolute_path, used_classes
from tensorbox.console import count, is_terminal, say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.detecting import cuts_of, detect
from tensorbox.evaluation.metrics import Scores
from tensorbox.evaluation.outputs import OutputFiles
from tensorbox.evaluation.pairing import paired_with, read_predictions, with_same_classes
from tensorbox.evaluation.pictures import write_pictures
from tensorbox.evaluation.result import Evaluation
from tensorbox.evaluation.summary import summary_lines
from tensorbox.evaluation.table import table_summary
from tensorbox.evaluation.truth import (
    GivenLabels,
    checkpoint_of,
    leak_cautions,
    read_truth,
    truth_for,
)
from tensorbox.inference.detector import Detector, description_of
from tensorbox.system.folders import expanded
from tensorbox.system.outputs import REPORT

_WORD_LENGTH = 48  # four such names and `expname` must fit in one file name
_MANY_BOXES = 10_000


def evaluate(
    weights: str | Path | None = None,
    test_boxes: str | Path | None = None,
    *,
    predictions: str | Path | None = None,
    find: Sequence[str] | None = None,
    out: str | Path | None = None,
    iou_threshold: float = 0.5,
    min_conf: float | None = None,
    tau: float | None = None,
    max_boxes: int | None = None,
    tile: bool = False,
    show_suppressed: bool | None = None,
    expname: str = "",
    label_format: str = "",
    point_size: str | float = "",
    raster: str | Path = "",
    plots: str | Path = "",
) -> Scores:
    """Score a model, or saved predictions, against labelled images, and write the report.

    Args:
        weights: A run folder, a checkpoint or an export.
        test_boxes: The labels, in any supported format. Default: the run's own test set.
        predictions: Saved predictions, or a COCO results list, to score instead of `weights`.
        find: The names of things, to score the ready-made model instead of `weights`.
        out: The folder for the files. Default: the original TensorBox's places beside a
            checkpoint, and otherwise a folder in `output`.
        iou_threshold: The IoU that makes a match, for all figures but AP.
        min_conf: The lowest score that is drawn and counted. Default: the model's threshold for
            each class, or the one with the best F1 for saved predictions.
        tau: The IoU above which stitching takes two boxes for one object. Default: the model's.
        max_boxes: The most boxes from one image or tile. Default: the model's.
        tile: Cut large images into tiles at the training scale.
        show_suppressed: Also draw the candidates before stitching, in red.
        expname: A name to put in the default file names.
        label_format: The format of `test_boxes`, needed only where a message asks for it.
        point_size: The size of an object that a dot marks. Dots are matched by distance.
        raster: The image that a layer of shapes lies on. Default: the one beside it.
        plots: A layer of polygons that says which ground is labelled.

    Raises:
        TensorBoxError: For bad input. Its message names the file and the cure.
    """
    check_ranges(iou_threshold, min_conf, tau, max_boxes, any_scores=predictions is not None)
    if re.search(r'[<>:"/\\|?*\x00-\x1f]', expname):
        raise TensorBoxError(f"--expname '{expname}' cannot be part of a file name. Simplify it.")
    if [weights, find, predictions].count(None) != 2:
        raise TensorBoxError("Give one of --weights, --find and --predictions.")
    if weights is None and test_boxes is None:
        flag = "--predictions" if find is None else "--find"
        raise TensorBoxError(f"{flag} needs --test_boxes, the labels to score against.")

    how = {"label_format": label_format, "point_size": point_size, "raster": raster, "plots": plots}
    reading = {key: str(value) for key, value in how.items()}
    if predictions is not None and test_boxes is not None:
        if tau is not None or max_boxes is not None or tile or show_suppressed:
            raise TensorBoxError(
                "--tau, --max_boxes, --tile and --show_suppressed need a model to run. "
                "Leave them out, or give --weights instead of --predictions."
            )
        truth = read_truth(test_boxes, reading)
        truth, saved = with_same_classes(truth, read_predictions(predictions, truth))
        found = paired_with(truth, saved)
        outputs = _output_files(out, found.source, truth, expname, iou_threshold)
        outputs.prepare(truth)
        result = _score_and_write(truth, found, outputs, iou_threshold, min_conf)
        write_pictures(result, outputs.picture_paths(truth))
        return result.scores

    given = None if test_boxes is None else GivenLabels(test_boxes, reading)
    if find is None:
        detector = Detector.load(str(weights), tau=tau, max_boxes=max_boxes)
    else:
        names = [find] if isinstance(find, str) else find
        detector = Detector.find(*names, tau=tau, max_boxes=max_boxes)
    truth = truth_for(detector, given)
    source, checkpoint, size = detector.source, checkpoint_of(detector), None
    if show_suppressed and (checkpoint is None or tile):
        raise TensorBoxError("--show_suppressed needs a checkpoint, and no --tile. Leave it out.")
    if out is None and checkpoint:
        outputs = OutputFiles.beside(checkpoint, truth.source, expname, iou_threshold)
        size = None if tile else description_of(detector).preprocessing.stretch_to
    else:
        model = source if find is None else Path("/ready-made")
        outputs = _output_files(out, model, truth, expname, iou_threshold)
    outputs.prepare(truth)

    found = detect(detector, truth, tile)
    cuts, leaks = cuts_of(detector, min_conf), leak_cautions(detector, truth)
    result = _score_and_write(truth, found, outputs, iou_threshold, *cuts, leaks)
    show_suppressed = size is not None if show_suppressed is None else show_suppressed
    candidates = detector.candidates if show_suppressed else None
    write_pictures(result, outputs.picture_paths(truth), candidates, size)
    return result.scores


def check_ranges(
    iou_threshold: float,
    min_conf: float | None,
    tau: float | None,
    max_boxes: int | None,
    any_scores: bool = False,
) -> None:
    """Refuse values out of range. With `any_scores`, `min_conf` may be on another tool's scale."""
    if not 0 < iou_threshold <= 1:
        raise TensorBoxError(f"--iou_threshold is {iou_threshold}. Give a value above 0, up to 1.")
    if min_conf is not None and not (math.isfinite(min_conf) if any_scores else 0 <= min_conf <= 1):
        raise TensorBoxError(f"--min_conf is {min_conf}. Give a score from 0 to 1.")
    if tau is not None and not 0 <= tau <= 1:
        raise TensorBoxError(f"--tau is {tau}. Give an IoU from 0 to 1.")
    if max_boxes is not None and max_boxes < 1:
        raise TensorBoxError(f"--max_boxes is {max_boxes}. Give 1 or more.")


def _output_files(
    out: str | Path | None, source: Path, truth: Dataset, expname: str, iou_threshold: float
) -> OutputFiles:
    """The files in `out`, or else in a folder in `output` named after the model and the labels."""
    model, labels = (absolute_path(path) for path in (source, truth.source))
    words = [model.parent.name, model.name, "on", labels.parent.name, labels.name]
    words = ["evaluation", *(word[-_WORD_LENGTH:] for word in words), expname]
    folder = Path("output", "_".join(filter(None, words))) if out is None else expanded(out)
    return OutputFiles.inside(folder, iou_threshold)


def _score_and_write(
    truth: Dataset,
    found: Dataset,
    outputs: OutputFiles,
    iou_threshold: float,
    min_conf: float | None,
    thresholds: dict[str, float] | None = None,
    leaks: Sequence[str] = (),
) -> Evaluation:
    """Score the predictions, write the files and print the summary."""
    if not used_classes(truth):
        warn(f"{truth.source} has no objects to find, so AP and recall are given as 0.")
    boxes, objects = (sum(len(a.boxes) for a in each.annotations) for each in (found, truth))
    if boxes + objects > _MANY_BOXES and not is_terminal():  # which would show a progress bar
        say(f"Scoring {count(boxes, 'prediction')} against {count(objects, 'labelled box')}.")
    result = Evaluation.of(truth, found, iou_threshold, min_conf, thresholds, leaks)
    outputs.write(result)
    old_lines = [*table_summary(result.table), ""] if outputs.old_files else []
    for line in [*old_lines, *summary_lines(result), f"Report: {outputs.folder / REPORT}"]:
        say(line)
    return result
