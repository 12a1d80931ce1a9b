"""What the user asked for, by the command or the function, and the hypes that this amounts to."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from tensorbox.console import warn
from tensorbox.hypes import Hypes, load_hypes, updated
from tensorbox.hypes.keys import all_values, has_length
from tensorbox.hypes.loading import DEFAULT_HYPES, read_keys
from tensorbox.plan.fine_tuning import inherited_values
from tensorbox.plan.resuming import resumed_stages
from tensorbox.plan.stages import Stages, stages_of
from tensorbox.runs.checkpoints import (
    HYPES_FILE,
    find_checkpoint,
)
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.system.folders import expanded


class Request(BaseModel):
    """The arguments of one `train` command or call."""

    hypes: Path | dict[str, Any] | None
    overrides: dict[str, Any]  # hypes keys
    logdir: Path
    resume: Path | None
    find: list[str] | None = None  # names, which a ready-made model labels in `images`
    images: list[str] | None = None
    folder: Path | None = None  # of a new run, if it has been made already
    profile: bool = False
    workers: int = 1
    tpu: str | None = None
    started: float = Field(default_factory=time.monotonic)  # the time budget counts from here

    @classmethod
    def of(cls, overrides: Mapping[str, Any] | None, **arguments: Any) -> Self:
        """Arguments such as `max_iter` are short for hypes keys."""
        changes = dict(overrides or {})
        if isinstance(paths := arguments.get("train_boxes"), list | tuple):
            arguments["train_boxes"] = paths[0] if paths else None
            changes |= {"data.more_train_idl": list(map(str, paths[1:]))} if paths[1:] else {}
        for argument in ("find", "images"):
            if (value := arguments.get(argument)) is not None:
                several = [value] if isinstance(value, str | Path) else value
                arguments[argument] = list(map(str, several))
        for argument, key in _SHORT_FOR.items():
            if (value := arguments.pop(argument, None)) is not None:
                changes[key] = str(value) if isinstance(value, Path) else value
        if "data.train_idl" in changes:  # it replaces all of a file's or an earlier run's labels
            changes.setdefault("data.more_train_idl", [])
        if arguments.get("tpu"):
            changes = {"solver.precision": "bf16"} | changes | {"solver.xla": True}
        return cls(overrides=changes, **arguments)


_SHORT_FOR = {
    "train_boxes": "data.train_idl",
    "test_boxes": "data.test_idl",
    "label_format": "data.label_format",
    "point_size": "data.point_size",
    "raster": "data.raster",
    "plots": "data.plots",
    "weights": "solver.weights",
    "max_iter": "solver.max_iter",
    "max_minutes": "solver.max_minutes",
    "gpu": "solver.gpu",
}


def requested_stages(request: Request) -> Stages:
    """The hypes of each training that a request asks for, or that its resumed run has left."""
    if not request.resume:
        return stages_of(requested_hypes(request), has_length(request.overrides))
    if request.hypes is not None:
        warn("--hypes is not used: a resumed run keeps its own. Change keys with --set.")
    return resumed_stages(expanded(request.resume).resolve(), request.overrides)


def requested_hypes(request: Request) -> Hypes:
    """The hypes of a new run, with the request's overrides. Derived keys are not chosen yet."""
    overrides = request.overrides
    if "data.train_idl" in overrides and request.hypes is None:
        overrides = {"data.test_idl": ""} | overrides

    weights = overrides.get("solver.weights")
    earlier = find_checkpoint(weights).folder if weights and not request.hypes else None
    if earlier and (earlier / HYPES_FILE).is_file():
        inherited = inherited_values(all_values(read_run_hypes(earlier)), overrides)
        return load_hypes(inherited, overrides)

    source = request.hypes or DEFAULT_HYPES
    hypes = load_hypes(source, overrides)
    if "recipe" not in read_keys(source)[1] | overrides:
        steps = f", for {hypes.solver.max_iter:,} steps" if hypes.solver.max_iter else ""
        warn(
            f"the hypes name no recipe, so this trains the original's classic network{steps}. For "
            'the quicker and more accurate one, add "recipe": "tuned". To silence this, add '
            '"recipe": "classic".'
        )
    if hypes.solver.weights:
        find_checkpoint(hypes.solver.weights)  # fail before the slow parts
    return updated(hypes, {"derived": []})
