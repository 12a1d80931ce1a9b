"""What the user asked for, by the command or the function, and the hypes that this amounts to."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field

from tensorbox.annotations import absolute_path
from tensorbox.console import say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import Hypes, load_hypes, updated
from tensorbox.hypes.keys import all_values, has_length
from tensorbox.hypes.lengths import Length, StageLengths
from tensorbox.hypes.loading import DEFAULT_HYPES, read_keys, stage_hypes
from tensorbox.plan.fine_tuning import inherited_values, still_derived
from tensorbox.plan.inputs import Inputs, read_inputs
from tensorbox.runs.checkpoints import (
    HYPES_FILE,
    STAGES_FILE,
    find_checkpoint,
    list_checkpoints,
    stage_folder,
)
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.runs.stages import read_stage_lengths
from tensorbox.system.folders import expanded

# The keys outside the sections that say nothing about the model.
_OF_RUN = ("batch_size", "clip_norm", "exp_name", "save_dir", "derived")


class Request(BaseModel):
    """The arguments of one `train` command or call."""

    hypes: Path | dict[str, Any] | None
    overrides: dict[str, Any]  # hypes keys
    logdir: Path
    resume: Path | None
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
    "weights": "solver.weights",
    "max_iter": "solver.max_iter",
    "max_minutes": "solver.max_minutes",
    "gpu": "solver.gpu",
}


class Stages(NamedTuple):
    """The trainings that a request amounts to. Without the key `stages` there is one."""

    hypes: list[Hypes]  # of each stage that has yet to end
    lengths: StageLengths | None = None  # of all stages; None if `hypes` say it all
    first: int = 0  # the index of `hypes[0]` among all stages

    def read_inputs(self, is_resumed: bool) -> list[Inputs]:
        """Read and check the data of every stage, so that none can fail hours into the run."""
        read: list[Inputs] = []
        sources = [(hypes.data, hypes.solver.rnd_seed) for hypes in self.hypes]
        for index, hypes in enumerate(self.hypes):
            if index and sources[index] == sources[index - 1]:
                read.append(read[-1])
                continue
            if len(sources) > 1:
                say(f"The data of stage {self.first + index + 1}:")
            resumed = Path(hypes.save_dir) if is_resumed else None
            previous = read[-1] if read else None
            read.append(read_inputs(*sources[index], hypes.solver.weights, resumed, previous))
        return read


def requested_stages(request: Request) -> Stages:
    """The hypes of each training that a request asks for, or that its resumed run has left."""
    if request.resume:
        return _resumed_stages(request, expanded(request.resume).resolve())
    hypes = requested_hypes(request)
    if not hypes.stages:
        return Stages([hypes])
    stages = stage_hypes(hypes)
    own = [
        Length.of(stage.solver) if has_length(given) else Length()
        for stage, given in zip(stages, hypes.stages, strict=True)
    ]
    is_exact, solver = has_length(request.overrides), hypes.solver
    common = {
        "solver.keep_step": False,
        "solver.least_steps": solver.least_steps // len(stages),
        "solver.least_minutes": solver.least_minutes / len(stages),
    }
    lengths = StageLengths(total=Length.of(solver), own=own, is_exact=is_exact)
    return Stages([updated(stage, common) for stage in stages], lengths)


def requested_hypes(request: Request) -> Hypes:
    """The hypes that a request names, with its overrides. Derived keys are not chosen yet."""
    overrides = request.overrides
    if request.resume:
        if request.hypes is not None:
            warn("--hypes is not used: a resumed run keeps its own. Change keys with --set.")
        return _resumed_hypes(expanded(request.resume).resolve(), overrides)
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


def _resumed_stages(request: Request, run: Path) -> Stages:
    """The latest stage that has a checkpoint, and those after it. Overrides apply to them all."""
    if run.name.startswith("stage-") and (run.parent / STAGES_FILE).is_file():
        raise TensorBoxError(f"{run}: one stage of a run. Give --resume the run: {run.parent}")
    lengths = read_stage_lengths(run)
    if lengths is None or list_checkpoints(run):  # its last stage is a run like any other
        return Stages([requested_hypes(request)])
    folders = [stage_folder(run, index, len(lengths.own)) for index in range(len(lengths.own))]
    begun = [n for n, each in enumerate(folders) if each.is_dir() and list_checkpoints(each)]
    first = max(begun, default=0)

    # New labels stand in for those that have gone, or else for the current stage's.
    labels = [read_run_hypes(folder).data.train_idl for folder in folders[first:]]
    replaced = next((path for path in labels if not Path(path).exists()), labels[0])
    data_keys = ("data.train_idl", "data.test_idl")
    others = {key: value for key, value in request.overrides.items() if key not in data_keys}
    stages = [
        _resumed_hypes(folder, request.overrides if path == replaced else others)
        for folder, path in zip(folders[first:], labels, strict=True)
    ]
    if has_length(request.overrides):
        lengths = StageLengths(total=Length.of(stages[0].solver), own=lengths.own, is_exact=True)
    return Stages(stages, lengths, first)


def _resumed_hypes(folder: Path, overrides: dict[str, Any]) -> Hypes:
    """The run's own hypes, in a folder that may have moved and with data that may have too."""
    if not (folder / HYPES_FILE).is_file():
        raise TensorBoxError(
            f"{folder}: not a run folder, as it has no {HYPES_FILE}. Give --resume one of the "
            "folders that training made in its --logdir."
        )
    if "solver.weights" in overrides:
        raise TensorBoxError("--resume goes on from the run's own weights. Leave out --weights.")
    hypes = read_run_hypes(folder)
    if hypes.format_version is None:
        raise TensorBoxError(
            f"{folder}: a run of the original TensorBox, which is left as it is. Go on from it in "
            "a new folder, with --weights in place of --resume."
        )
    stored = hypes.data
    moved: dict[str, Any] = {"save_dir": str(folder)}
    moved["derived"] = still_derived(hypes.derived, overrides)
    if "data.train_idl" in overrides and stored.test_idl == stored.train_idl:
        moved["data.test_idl"] = overrides["data.train_idl"]
    elif "data.train_idl" in overrides and not Path(stored.test_idl).exists():
        beside = absolute_path(overrides["data.train_idl"]).parent / Path(stored.test_idl).name
        moved["data.test_idl"] = str(beside)
    resumed = load_hypes(all_values(hypes) | moved, overrides)
    _refuse_another_model(hypes, resumed)
    return resumed


def _refuse_another_model(stored: Hypes, resumed: Hypes) -> None:
    """A folder has one `hypes.json`, which must go on describing its earlier checkpoints."""
    before, after = all_values(stored), all_values(resumed)
    for key in sorted(before):
        of_model = key in ("data.classes", "data.rename") or ("." not in key and key not in _OF_RUN)
        if of_model and before[key] != after[key]:
            raise TensorBoxError(
                f"--resume cannot change '{key}', on which the run's checkpoints depend. To train "
                "on with it in a new folder, give --weights in place of --resume."
            )
