"""Scoring a run's checkpoints as they appear, from another process."""

import gc
import json
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from tensorbox.annotations import Dataset
from tensorbox.console import say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.detecting import cuts_of, detect
from tensorbox.evaluation.evaluator import check_ranges
from tensorbox.evaluation.metrics import Scores
from tensorbox.evaluation.outputs import OutputFiles
from tensorbox.evaluation.result import Evaluation, named_figures
from tensorbox.evaluation.truth import GivenLabels, truth_for
from tensorbox.inference import Detector
from tensorbox.runs import Checkpoint, is_running, list_checkpoints
from tensorbox.runs.checkpoints import HYPES_FILE, checkpoint_folders
from tensorbox.system.folders import expanded

POLL_SECONDS = 1.0
_EVENTS_ENDING = ".follow"


def follow(
    run: str | Path,
    test_boxes: str | Path | None = None,
    *,
    out: str | Path | None = None,
    iou_threshold: float = 0.5,
    min_conf: float | None = None,
    tau: float | None = None,
    max_boxes: int | None = None,
    tile: bool = False,
    **reading: str,
) -> dict[int, Scores]:
    """Score each checkpoint of `run` until its training ends. Returns the scores by step."""
    check_ranges(iou_threshold, min_conf, tau, max_boxes)
    run = expanded(run)
    is_just_made = run.is_dir() and not any(run.glob("[!.]*"))
    if not (run / HYPES_FILE).is_file() and not is_just_made:
        raise TensorBoxError(
            f"{run} is not a run folder: it has no {HYPES_FILE}. Give one that train made."
        )
    given = None if test_boxes is None else GivenLabels(test_boxes, reading)
    folder = run / "evaluation" if out is None else expanded(out)
    say(f"Following {run}. Results go to {folder}")

    truths, scores = dict[Path, Dataset](), dict[int, Scores]()  # each stage has its own test set
    with closing(_ScoreLog(folder)) as log:
        for checkpoint in _new_checkpoints(run):
            detector = _load(checkpoint, tau, max_boxes)
            if detector is None:
                continue
            if checkpoint.folder not in truths:
                truths[checkpoint.folder] = truth_for(detector, given)
            truth = truths[checkpoint.folder]
            outputs = OutputFiles.inside(folder / f"step-{checkpoint.step}", iou_threshold)
            outputs.prepare(truth)
            found = detect(detector, truth, tile, quiet=True)
            result = Evaluation.of(truth, found, iou_threshold, *cuts_of(detector, min_conf))
            outputs.write(result)
            scores[checkpoint.step] = result.scores
            log.add(checkpoint.step, result.scores)
            del detector
            gc.collect()  # a network is full of cycles, and the next one is as large

    if not scores:
        raise TensorBoxError(
            f"{run}: no training is running there, and it has no checkpoint that can be scored. "
            "Start or resume the training first."
        )
    best = max(scores, key=lambda step: scores[step].ap)
    say(f"The run has ended. Its best AP, {scores[best].ap:.3f}, was at step {best}.")
    say(f"Report: {OutputFiles.inside(folder / f'step-{best}', iou_threshold).report}")
    return scores


def _new_checkpoints(run: Path) -> Iterator[Checkpoint]:
    """Each checkpoint once, oldest first, until the run has ended and none is left."""
    seen: set[int] = set()
    while run.is_dir():
        running = is_running(run)  # asked before the listing, so that the last save is not missed
        saved = (each for stage in checkpoint_folders(run) for each in list_checkpoints(stage))
        if new := next((each for each in saved if each.step not in seen), None):
            seen.add(new.step)
            yield new
        elif running:
            time.sleep(POLL_SECONDS)
        else:
            return


def _load(checkpoint: Checkpoint, tau: float | None, max_boxes: int | None) -> Detector | None:
    """Load a checkpoint, or say why it is skipped and return None."""
    try:
        return Detector.load(checkpoint.prefix, tau=tau, max_boxes=max_boxes)
    except Exception as error:  # files that vanish while they are read fail in many ways
        if checkpoint.step not in [each.step for each in list_checkpoints(checkpoint.folder)]:
            say(f"Step {checkpoint.step}: deleted before it could be scored.")
        elif isinstance(error, TensorBoxError):
            warn(f"skipping step {checkpoint.step}. {error}")
        else:
            raise
    return None


class _ScoreLog:
    """Writes scores to the console, `scores.jsonl` and TensorBoard, replacing earlier logs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events: Any = None

    def add(self, step: int, scores: Scores) -> None:
        from tensorbox.runs.events import EVENTS_PREFIX, EventFile  # slow to import

        lines, figures = self._folder / "scores.jsonl", named_figures(scores)
        if self._events is None:
            for path in [lines, *self._folder.glob(f"{EVENTS_PREFIX}*{_EVENTS_ENDING}")]:
                path.unlink(missing_ok=True)
            self._events = EventFile(self._folder, _EVENTS_ENDING)
        with lines.open("a", encoding="ascii") as file:
            file.write(json.dumps({"step": step} | figures) + "\n")
        names = ("AP50", "AP", "precision", "recall", "f1", "count_error")
        self._events.scalars(step, {f"test/{name}": figures[name] for name in names})
        say(
            f"Step {step}: AP50 {scores.ap50:.3f}, AP {scores.ap:.3f}, precision "
            f"{scores.precision:.3f}, recall {scores.recall:.3f}"
        )

    def close(self) -> None:
        if self._events is not None:
            self._events.close()
