"""`tensorbox.train`."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorbox.errors import TensorBoxError
from tensorbox.hypes import Hypes
from tensorbox.runs.checkpoints import HYPES_FILE
from tensorbox.training.planning import HypesSource, plan_new_run, resumed_hypes


def train(
    hypes: HypesSource | None = None,
    *,
    train_boxes: str | Path | None = None,
    test_boxes: str | Path | None = None,
    logdir: str | Path = "output",
    weights: str | Path | None = None,
    max_iter: int | None = None,
    max_minutes: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    profile: bool = False,
) -> Path:
    """Train a detector and return its run folder, which `Detector.load` takes.

    Args:
        hypes: A file, a shipped name or a dictionary. By default, those of the run that `weights`
            names, or else `lstm_rezoom`.
        train_boxes: Labels in any supported format. Without any, it trains on a demo set.
        test_boxes: By default, the data set's own validation split, or a held-out share.
        logdir: Where the run folder is made.
        weights: A run folder or checkpoint to fine-tune.
        max_iter: The length in steps. Alone, it cancels the hypes' time budget.
        max_minutes: The length in wall time, counted from this call.
        overrides: Any hypes keys, such as `{"solver.learning_rate": 0.01}`.
        resume: A run folder to go on with, instead of starting a new run.
        profile: Trace a few steps and print where their time goes.

    Raises:
        TensorBoxError: With a message that names the problem and its cure.
        KeyboardInterrupt: On Ctrl-C, once the run is saved.
    """
    changes = as_overrides(overrides or {}, train_boxes, test_boxes, weights, max_iter, max_minutes)
    return run_training(hypes, changes, logdir, resume, profile, started=time.monotonic())


def as_overrides(
    overrides: Mapping[str, Any],
    train_boxes: str | Path | None,
    test_boxes: str | Path | None,
    weights: str | Path | None,
    max_iter: int | None,
    max_minutes: float | None,
) -> dict[str, Any]:
    """The arguments that are short for hypes keys, under those keys."""
    paths = {"data.train_idl": train_boxes, "data.test_idl": test_boxes, "solver.weights": weights}
    lengths = {"solver.max_iter": max_iter, "solver.max_minutes": max_minutes}
    return (
        dict(overrides)
        | {key: str(path) for key, path in paths.items() if path is not None}
        | {key: length for key, length in lengths.items() if length is not None}
    )


def run_training(
    source: HypesSource | None,
    overrides: dict[str, Any],
    logdir: str | Path,
    resume: str | Path | None,
    profile: bool,
    started: float,
) -> Path:
    """The hypes and the data are checked first, so that bad input never waits for TensorFlow."""
    if resume is None:
        plan = plan_new_run(source, overrides)
        _select_gpu(plan.hypes)
        from tensorbox.training.runner import start_run

        return start_run(plan, Path(logdir).expanduser(), started, profile)

    folder = Path(resume).expanduser().resolve()
    if not (folder / HYPES_FILE).is_file():
        raise TensorBoxError(
            f"{resume}: not a run folder, as it has no {HYPES_FILE}. Give --resume one of the "
            "folders that training made in its --logdir."
        )
    if "solver.weights" in overrides:
        raise TensorBoxError("--resume goes on from the run's own weights. Leave out --weights.")
    hypes = resumed_hypes(folder, overrides)
    _select_gpu(hypes)
    from tensorbox.training.runner import resume_run

    resume_run(folder, hypes, started, profile)
    return folder


def _select_gpu(hypes: Hypes) -> None:
    if hypes.solver.gpu != "":
        os.environ["CUDA_VISIBLE_DEVICES"] = str(hypes.solver.gpu)
