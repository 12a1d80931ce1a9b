"""Resolving the requested hypes, the data and the device into one frozen plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tensorbox.annotations import absolute_path
from tensorbox.console import say, warn
from tensorbox.data.holdout import HELD_OUT_FILE
from tensorbox.data.splits import Splits
from tensorbox.hypes import FORMAT_VERSION, Hypes, updated
from tensorbox.hypes.keys import derived_keys, given_values
from tensorbox.hypes.lengths import Length, StageLengths
from tensorbox.hypes.settings import ValidationSettings
from tensorbox.plan.derive import derive_settings
from tensorbox.plan.inputs import Inputs
from tensorbox.plan.layers import choose_layers
from tensorbox.plan.stages import Stages
from tensorbox.runs.checkpoints import stage_folder
from tensorbox.runs.state import Position
from tensorbox.system.runtime import accelerator


@dataclass(frozen=True)
class Plan:
    """A training's data, and its hypes with every key resolved."""

    hypes: Hypes
    splits: Splits
    choices: list[str]  # a line of explanation for each derived setting
    stage: int = 0  # its index among the run's stages
    lengths: StageLengths | None = None  # of the stages, if the run has any

    @property
    def stages(self) -> int:
        return len(self.lengths.own) if self.lengths else 1

    @property
    def is_last(self) -> bool:
        return self.stage == self.stages - 1

    def folder_in(self, run: Path) -> Path:
        """Where in a run folder this training keeps its hypes and checkpoints."""
        return stage_folder(run, self.stage, self.stages)

    def describe_stage(self, previous: "Plan | None") -> str:
        """Lines on where a stage that has `begun` ends, and on the choices that are new in it."""
        steps, epochs, minutes = Length.of(self.hypes.solver)
        ends = [steps and f"at step {steps}", epochs and f"after {epochs:.3g} epochs"]
        ends.append(minutes and f"{minutes:.1f} minutes into the run")
        when = " or ".join(str(end) for end in ends if end) or "after its share of the run"
        new = [line for line in self.choices if previous and line not in previous.choices]
        return "\n".join([f"Stage {self.stage + 1} of {self.stages} ends {when}.", *new])

    def begun(self, position: Position) -> Self:
        """Give a stage its share of the run's length, by where `position` says that it began."""
        if self.lengths is None:
            return self
        end = self.lengths.end_of(self.stage, position.first_step, position.first_second / 60)
        return replace(self, hypes=updated(self.hypes, end.as_keys))

    def validation(self, position: Position) -> ValidationSettings:
        """The settings of validation, whose share of the time is that of this stage alone."""
        settings = self.hypes.validation
        minutes = settings.minutes and settings.minutes - position.first_second / 60
        return replace(settings, minutes=minutes)

    def after(self, previous: Path) -> Self:
        """Have a stage start from the best checkpoint in the folder of the one before."""
        return replace(self, hypes=updated(self.hypes, {"solver.weights": str(previous)}))

    def placed(self, folder: Path | None, first_step: int) -> Self:
        """Add the two facts that only the start of a run gives: its folder and its first step."""
        solver, facts = self.hypes.solver, dict[str, Any]()
        if solver.max_iter is not None and solver.max_iter <= first_step:
            say(f"max_iter is not past step {first_step}, so it counts {solver.max_iter} more.")
            facts["solver.max_iter"] = first_step + solver.max_iter
            facts["solver.max_epochs"] = solver.max_epochs
            facts["solver.max_minutes"] = solver.max_minutes
        if folder:
            facts["save_dir"] = str(folder)
            if self.splits.held_out:
                facts["data.test_idl"] = str(folder / HELD_OUT_FILE)
        return replace(self, hypes=updated(self.hypes, facts))


def make_plans(
    stages: Stages, inputs: Sequence[Inputs], changes: Mapping[str, Any] = {}
) -> list[Plan]:
    """Plan each of a run's stages, with `changes` to its hypes. `inputs` has the data of each."""
    numbered = enumerate(zip(stages.hypes, inputs, strict=True), stages.first)
    return [
        replace(make_plan(updated(hypes, changes), data), stage=index, lengths=stages.lengths)
        for index, (hypes, data) in numbered
    ]


def make_plan(hypes: Hypes, inputs: Inputs) -> Plan:
    """Choose every derived key that `hypes` leave open, and record where the inputs are."""
    train, given = inputs.splits.train, given_values(hypes)
    counted = len(train.classes) + 1
    if hypes.format_version is None and given.get("num_classes", counted) != counted:
        warn(f"num_classes has no effect: with the background, the labels have {counted} classes.")

    derived = derived_keys() - given.keys() if hypes.derive_settings else set()
    derived |= {*hypes.derived, *([] if hypes.data.classes else ["data.classes"])}
    facts = {**inputs.paths, "format_version": FORMAT_VERSION, "derived": sorted(derived)}
    if hypes.solver.weights:
        facts["solver.weights"] = str(absolute_path(hypes.solver.weights))
    hypes, of_layers = choose_layers(updated(hypes, facts), accelerator())
    hypes, of_geometry = derive_settings(hypes, train, accelerator())
    return Plan(hypes, inputs.splits, of_layers + of_geometry)
