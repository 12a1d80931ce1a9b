"""The hypes with which a stopped run goes on."""

from pathlib import Path
from typing import Any

from tensorbox.annotations import absolute_path
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import Hypes, load_hypes
from tensorbox.hypes.keys import all_values, has_length
from tensorbox.hypes.lengths import Length, StageLengths
from tensorbox.plan.fine_tuning import still_derived
from tensorbox.plan.stages import Stages
from tensorbox.runs.checkpoints import HYPES_FILE, STAGES_FILE, list_checkpoints, stage_folder
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.runs.stages import read_stage_lengths

# The keys outside the sections that say nothing about the model.
_OF_RUN = ("batch_size", "clip_norm", "exp_name", "save_dir", "derived")


def resumed_stages(run: Path, overrides: dict[str, Any]) -> Stages:
    """The latest stage that has a checkpoint, and those after it. Overrides apply to them all."""
    if run.name.startswith("stage-") and (run.parent / STAGES_FILE).is_file():
        raise TensorBoxError(f"{run}: one stage of a run. Give --resume the run: {run.parent}")
    lengths = read_stage_lengths(run)
    if lengths is None or list_checkpoints(run):  # its last stage is a run like any other
        return Stages([_resumed_hypes(run, overrides)])
    folders = [stage_folder(run, index, len(lengths.own)) for index in range(len(lengths.own))]
    begun = [n for n, each in enumerate(folders) if each.is_dir() and list_checkpoints(each)]
    first = max(begun, default=0)

    # New labels stand in for those that have gone, or else for the current stage's.
    labels = [read_run_hypes(folder).data.train_idl for folder in folders[first:]]
    replaced = next((path for path in labels if not Path(path).exists()), labels[0])
    data_keys = ("data.train_idl", "data.more_train_idl", "data.test_idl")
    others = {key: value for key, value in overrides.items() if key not in data_keys}
    stages = [
        _resumed_hypes(folder, overrides if path == replaced else others)
        for folder, path in zip(folders[first:], labels, strict=True)
    ]
    if has_length(overrides):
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
