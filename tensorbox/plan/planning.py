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
from tensorbox.hypes.lengths import Length, StageLengths
from tensorbox.hypes.loading import derived_keys, given_values
from tensorbox.hypes.settings import ValidationSettings
from tensorbox.model.backbones import ARCHITECTURES
from tensorbox.model.pretrained.hub import HubWeights
from tensorbox.plan.capacity import choose_capacity
from tensorbox.plan.derive import derive_settings
from tensorbox.plan.inputs import Inputs
from tensorbox.plan.layers import END_POINT_KEYS, LAYER_KEYS, Slowness, implied_backbone
from tensorbox.plan.request import Stages
from tensorbox.runs.checkpoints import stage_folder
from tensorbox.runs.state import Position
from tensorbox.system.runtime import accelerator

SMALLEST_NETWORKS: dict[str, Any] = {"slim_basename": "resnet18", "semantic_model": None}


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
        title = f"Stage {self.stage + 1} of {self.stages} ends "
        new = [line for line in self.choices if previous and line not in previous.choices]
        return "\n".join([f"{title}{' or '.join(str(end) for end in ends if end)}.", *new])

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
    stages: Stages,
    inputs: Sequence[Inputs],
    fallback: Mapping[str, Any] = {},
    slowness: Slowness = lambda: 1,
) -> list[Plan]:
    """Plan each of a run's stages with `make_plan`. `inputs` has the data of each."""
    plans: list[Plan] = []
    first, *later = stages.hypes
    implied = implied_backbone(*(hypes.network for hypes in stages.hypes))
    if later and implied and first.derive_settings and not first.solver.weights:
        fallback = {"slim_basename": implied, **fallback}
    for index, (hypes, data) in enumerate(zip(stages.hypes, inputs, strict=True), stages.first):
        if plans and hypes.derive_settings:  # other data adds or drops no layers
            kept = [key for key in LAYER_KEYS if key not in given_values(hypes)]
            values = {key: getattr(plans[-1].hypes, key) for key in kept}
            hypes = updated(hypes, values | {"derived": [*(hypes.derived or []), *kept]})
        plan = make_plan(hypes, data, fallback, slowness)
        for key in END_POINT_KEYS:
            if name := getattr(plan.hypes, key):  # a later stage's network is not built yet
                ARCHITECTURES[plan.hypes.slim_basename].end_point(name, key)
        plans.append(replace(plan, stage=index, lengths=stages.lengths))
    return plans


def make_plan(
    hypes: Hypes, inputs: Inputs, fallback: Mapping[str, Any] = {}, slowness: Slowness = lambda: 1
) -> Plan:
    """Choose every derived key that `hypes` leaves open, and record where the inputs are.

    `fallback` has keys that stand in for derived ones, whose weights cannot be downloaded.
    `slowness` is the CPU's, as `derive_settings` takes it.
    """
    facts: dict[str, Any] = {**inputs.paths, "format_version": FORMAT_VERSION}
    if hypes.solver.weights:
        facts["solver.weights"] = str(absolute_path(hypes.solver.weights))
    if hypes.derived is not None:  # a resumed run of release 1.0 cannot tell
        facts["derived"] = _derived_keys(hypes)
    if inputs.is_demo and hypes.recipe == "tuned" and hypes.optimise_for == "accuracy":
        backbone = implied_backbone(hypes.network) or SMALLEST_NETWORKS["slim_basename"]
        # A first try should not wait for large downloads.
        fallback = {**SMALLEST_NETWORKS, "slim_basename": backbone, **fallback}
    facts |= {key: value for key, value in fallback.items() if not given_values(hypes).get(key)}
    train = inputs.splits.train
    counted = len(train.classes) + 1
    if hypes.format_version is None and given_values(hypes).get("num_classes", counted) != counted:
        warn(f"num_classes has no effect: with the background, the labels have {counted} classes.")
    hypes, from_data = derive_settings(updated(hypes, facts), train, accelerator(), slowness)
    hypes, from_device = choose_capacity(hypes, len(train.annotations))
    return Plan(hypes, inputs.splits, from_data + from_device)


def can_do_with_less(plan: Plan) -> bool:
    """Whether `SMALLEST_NETWORKS` are in the cache, and would replace only derived choices."""
    hypes, smallest = plan.hypes, ARCHITECTURES["resnet18"]
    derived, weights = set(hypes.derived or []), smallest.weights
    changed = {key for key, value in SMALLEST_NETWORKS.items() if getattr(hypes, key) != value}
    is_ours = bool(changed) and changed <= derived and not hypes.solver.weights
    named = {getattr(hypes, key) for key in END_POINT_KEYS if key not in derived}
    fits = named <= {None, *smallest.end_points()}
    return is_ours and fits and isinstance(weights, HubWeights) and weights.is_cached()


def _derived_keys(hypes: Hypes) -> list[str]:
    """The keys that the user leaves to training, now or in the run that gave these hypes."""
    keys = derived_keys() - given_values(hypes).keys() if hypes.derive_settings else set()
    if not hypes.data.classes:
        keys.add("data.classes")
    return sorted({*keys, *(hypes.derived or [])})
