"""Turns a request with `find` into an ordinary one, whose labels are in its new run folder."""

from contextlib import suppress

from tensorbox.errors import TensorBoxError
from tensorbox.hypes.lengths import Length
from tensorbox.plan.request import Request
from tensorbox.plan.stages import Stages
from tensorbox.runs import folder as run_folder
from tensorbox.system.folders import expanded
from tensorbox.teaching.lesson import teach


def with_taught_labels(request: Request, stages: Stages, is_alone: bool) -> Request:
    """`stages` are the request's. A process `is_alone` unless it is a task of a cluster."""
    if not request.images:
        raise TensorBoxError("--find needs --images, with the videos or images to learn from.")
    if not request.find:
        raise TensorBoxError(
            "--images needs --find, with the names of the things to label. "
            "Give images that have labels to --train_boxes."
        )
    if request.resume or "data.train_idl" in request.overrides:
        other = "--resume" if request.resume else "--train_boxes"
        raise TensorBoxError(f"--find makes labels for a new run. Leave out --find or {other}.")
    if not is_alone:
        raise TensorBoxError(
            "--find labels images in one process. Run it without a launcher, with --max_iter 1, "
            "and give the cluster that run's teacher/model-labelled.json as --train_boxes."
        )
    run = run_folder.create(expanded(request.logdir), stages.hypes[0].exp_name)
    try:
        labels = teach(request.find, request.images, run, _minutes(stages))
    finally:
        with suppress(OSError):
            run.rmdir()  # only if nothing was labelled
    overrides = request.overrides | {"data.train_idl": str(labels), "data.more_train_idl": []}
    return request.model_copy(update={"overrides": overrides, "folder": run})


def _minutes(stages: Stages) -> float | None:
    """The time that the run will take at least, or None if its length is not a matter of time."""
    length = stages.lengths.total if stages.lengths else Length.of(stages.hypes[0].solver)
    if length == Length():
        return sum(hypes.solver.least_minutes for hypes in stages.hypes)
    return length.minutes
