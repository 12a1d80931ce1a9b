"""`tensorbox.train`, and the order in which a request is carried out."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tensorbox import console
from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.plan.request import Request, requested_stages
from tensorbox.runs import is_running
from tensorbox.runs.checkpoints import HYPES_FILE
from tensorbox.system.hardware import use_gpus
from tensorbox.training.cluster.launch import find_task

_OFFLINE_DEMO = {"slim_ckpt": "random", "semantic_model": None}


def train(
    hypes: str | Path | dict[str, Any] | None = None,
    *,
    train_boxes: str | Path | Sequence[str | Path] | None = None,
    test_boxes: str | Path | None = None,
    find: str | Sequence[str] | None = None,
    images: str | Path | Sequence[str | Path] | None = None,
    logdir: str | Path = "output",
    weights: str | Path | None = None,
    max_iter: int | None = None,
    max_minutes: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    resume: str | Path | None = None,
    tpu: str | None = None,
) -> Path:
    """Train a detector and return its run folder, which `Detector.load` takes.

    Args:
        hypes: A file, a shipped name or a dictionary. By default, those of the run that `weights`
            names, or else `lstm_rezoom`.
        train_boxes: Labels in any supported format, or a list of them to merge. Without any, it
            trains on a demo set.
        test_boxes: By default, the data set's own validation split, or a held-out share.
        find: In place of `train_boxes`, the names of things that a ready-made model labels.
        images: The videos, images or folders in which it labels them.
        logdir: Where the run folder is made.
        weights: A run folder or checkpoint to fine-tune.
        max_iter: The length in steps. Alone, it cancels the hypes' time budget.
        max_minutes: The length in wall time, counted from this call.
        overrides: Any hypes keys, such as `{"solver.learning_rate": 0.01}`.
        resume: A run folder to go on with, instead of starting a new run.
        tpu: A TPU to train on: `local`, its name, or `grpc://HOST:PORT`.

    Raises:
        TensorBoxError: With a message that names the problem and its cure.
        KeyboardInterrupt: On Ctrl-C, once the run is saved.
    """
    request = Request.of(
        overrides, hypes=hypes, train_boxes=train_boxes, test_boxes=test_boxes, logdir=logdir,
        weights=weights, max_iter=max_iter, max_minutes=max_minutes, resume=resume, tpu=tpu,
        find=find, images=images,
    )  # fmt: skip
    return carry_out(request) or request.logdir


def carry_out(request: Request) -> Path | None:
    """Train, and return the run folder. A new run's is known to its chief alone.

    The hypes and the data are checked first, so that bad input never waits for TensorFlow.
    """
    stages = requested_stages(request)
    solver = stages.hypes[0].solver
    if solver.gpu != "":
        use_gpus(solver.gpu)
    task = find_task(request.logdir, solver.wait_seconds)
    if task.evaluator:
        return _follow(request, solver.wait_seconds)
    if request.workers > 1 and task.addresses:
        raise TensorBoxError("a launcher has already started the workers. Leave out --workers.")
    if request.tpu and (request.workers > 1 or task.addresses):
        raise TensorBoxError(
            "one process drives all of a TPU's cores. Start it without --workers or a launcher."
        )
    if request.find or request.images:
        from tensorbox.teaching import with_taught_labels

        request = with_taught_labels(request, stages, is_alone=not task.addresses)
        with console.muted():  # its warnings have been given
            stages = requested_stages(request)
    if task.servers and not task.is_chief:
        from tensorbox.training.cluster.serving import serve

        serve(task, solver)
        return None

    with ExitStack() as stack:
        if not task.is_chief:
            stack.enter_context(console.muted())
        inputs = stages.read_inputs(is_resumed=bool(request.resume))

        from tensorbox.plan.planning import make_plans
        from tensorbox.training.cluster.joining import joined
        from tensorbox.training.runner import resume_run, start_run

        cluster = stack.enter_context(joined(task, solver, request.tpu, request.workers))
        console.say(cluster.describe())
        if request.resume:
            return resume_run(make_plans(stages, inputs), cluster, request)
        try:
            return start_run(make_plans(stages, inputs), cluster, request)
        except DownloadError:
            if not inputs[0].is_demo:
                raise
        console.warn("the weights could not be downloaded: the demo starts from random ones.")
        return start_run(make_plans(stages, inputs, _OFFLINE_DEMO), cluster, request)


def _follow(request: Request, patience: float) -> Path:
    """An evaluator task scores the checkpoints of the run that the chief has in hand."""
    from tensorbox.evaluation.following import follow

    place = request.resume or request.logdir
    pattern = HYPES_FILE if request.resume else f"*/{HYPES_FILE}"
    earlier, deadline = set(place.glob(pattern)), time.monotonic() + patience
    while time.monotonic() < deadline:
        for path in sorted(place.glob(pattern), key=lambda path: -path.stat().st_mtime):
            if path not in earlier or is_running(path.parent):
                follow(path.parent)
                return path.parent
        time.sleep(0.5)
    raise TensorBoxError(
        f"{place}: no run started there within {patience:g} s. An evaluator task needs to see the "
        "chief's --logdir."
    )
