"""Scoring a run's checkpoints as they appear, from another process."""

import gc
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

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
from tensorbox.system.outputs import REPORT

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
    with ExitStack() as files:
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
            if not scores:  # until there is one, an earlier log stays
                log = _new_log(folder, files)
            scores[checkpoint.step] = result.scores
            log(checkpoint.step, result.scores)
            del detector
            gc.collect()  # a network is full of cycles, and the next one is as large

    if not scores:
        raise TensorBoxError(
            f"{run}: no training is running there, and it has no checkpoint that can be scored. "
            "Start or resume the training first."
        )
    best = max(scores, key=lambda step: scores[step].ap)
    say(f"The run has ended. Its best AP, {scores[best].ap:.3f}, was at step {best}.")
    say(f"Report: {folder / f'step-{best}' / REPORT}")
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


def _new_log(folder: Path, files: ExitStack) -> Callable[[int, Scores], None]:
    """A function that writes a step's scores to the console, `scores.jsonl` and TensorBoard."""
    from tensorbox.runs.events import EVENTS_PREFIX, EventFile  # slow to import

    for path in folder.glob(f"{EVENTS_PREFIX}*{_EVENTS_ENDING}"):
        path.unlink()
    events = files.enter_context(closing(EventFile(folder, _EVENTS_ENDING)))
    lines = files.enter_context((folder / "scores.jsonl").open("w", encoding="ascii"))

    def log(step: int, scores: Scores) -> None:
        figures = named_figures(scores)
        print(json.dumps({"step": step} | figures), file=lines, flush=True)
        names = ("AP50", "AP", "precision", "recall", "f1", "count_error")
        events.scalars(step, {f"test/{name}": figures[name] for name in names})
        say(f"Step {step}: " + ", ".join(f"{name} {figures[name]:.3f}" for name in names[:4]))

    return log
