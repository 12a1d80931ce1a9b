"""Which pretrained networks a run uses and how wide its own layers are, by its data and length."""

import math
import re
from collections.abc import Callable

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.feed.precomputed import TOKEN_CHANNELS
from tensorbox.hypes.groups import NetworkSettings
from tensorbox.hypes.sections import Solver
from tensorbox.plan.choices import Choices
from tensorbox.plan.profiles import LEAN_MINUTES, Profile, profile_for
from tensorbox.plan.survey import Survey
from tensorbox.runs.checkpoints import HYPES_FILE, find_checkpoint
from tensorbox.runs.hypes_file import read_run_hypes

# The keys that decide which variables a network has, apart from its cells and classes.
LAYER_KEYS = (
    *("slim_basename", "slim_top_lname", "semantic_model"),
    *("later_feat_channels", "lstm_size", "rezoom_context"),
)
BRIEF_MINUTES = 1.5  # in less, starting the larger networks costs more than they bring

Slowness = Callable[[], float]  # times this CPU: how many times as long it takes as a recent one

_STEPS_PER_MINUTE = 400  # so that a length in steps gives the same network on every CPU
_USUAL_BATCH = 4
_VARIED, _TWO_TONED = 15, 0.9  # see `survey.Look`
_FEWEST_PATCHES = 16  # along one side of the semantic grid
_LEAST_PATCH_SHARE = 0.8  # smaller boxes lose more in its coarse cells than they gain from tokens
_REPEATS = 8
_IMAGES_PER_MINUTE = 150  # that the semantic model can see in a quarter of the time
END_POINT_KEYS = ("slim_top_lname", "slim_attention_lname", "freeze_through")
_OWN_END_POINTS = {"resnet50": r"layer\d\.[2-5]", "mobilenetv4": r"blocks\.\d\.\d"}


def run_minutes(solver: Solver, images: int, accelerator: str | None, slowness: float = 1) -> float:
    """About how long the run is, in minutes of a laptop's CPU. An accelerator has no limit.

    `slowness` divides a length in minutes, for a CPU that does less in each.
    """
    epoch_steps = (solver.max_epochs or math.inf) * images / _USUAL_BATCH
    steps = min(solver.max_iter or math.inf, epoch_steps)
    minutes = min((solver.max_minutes or math.inf) / slowness, steps / _STEPS_PER_MINUTE)
    return math.inf if accelerator else minutes


def choose_layers(
    choices: Choices, survey: Survey, images: int, accelerator: str | None, slowness: Slowness
) -> Profile:
    """Choose for a training set of `images` images. Starting weights keep their own layers.

    Returns the constants with which the other keys are to be derived for these layers.
    """
    solver = choices.hypes.solver
    minutes, is_new = run_minutes(solver, images, accelerator), not solver.weights
    # A resumed run has all its layers already, and its starting weights may be gone by now.
    weights = "" if all(map(choices.is_given, LAYER_KEYS)) else solver.weights
    if is_new:
        _choose_semantic_model(choices, survey, minutes)
    elif earlier := _layers_of_weights(weights, choices.hypes.recipe):
        same_backbone = not choices.is_given("slim_basename") or (
            earlier.slim_basename == choices.hypes.slim_basename
        )
        for key in LAYER_KEYS:
            if same_backbone or key != "slim_top_lname":
                choices.choose(key, getattr(earlier, key), "as in the run that gives the weights")

    is_brief = minutes < BRIEF_MINUTES
    if choices.hypes.semantic_model and solver.max_minutes and not accelerator:
        # Most of such a run is 8-bit arithmetic, at which CPUs differ the most.
        minutes = run_minutes(solver, images, accelerator, slowness())
    profile = profile_for(choices.hypes.optimise_for, choices.hypes.semantic_model, minutes)
    if is_new:
        _choose_backbone(choices, is_brief, is_lean=minutes < LEAN_MINUTES)
        choices.choose("later_feat_channels", profile.neck_width, f"suits {profile.purpose}")
        choices.choose("lstm_size", profile.decoder_width, f"suits {profile.purpose}")
        if choices.hypes.use_rezoom:
            choices.choose("rezoom_context", True, "helps the second stage to tell classes apart")
    if choices.hypes.semantic_model:
        _choose_tokens(choices, survey, profile.most_patches, images, minutes)
    return profile


def implied_backbone(*networks: NetworkSettings) -> str | None:
    """The backbone that the end points and the file named by the user belong to, if they name any.

    A file, or an end point that both ResNets have, is taken to be the ResNet-18's.
    """
    names = [getattr(each, key) or "" for each in networks for key in END_POINT_KEYS]
    for backbone, pattern in _OWN_END_POINTS.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return backbone
    return "resnet18" if any(names) or any(each.slim_ckpt for each in networks) else None


def _choose_semantic_model(choices: Choices, survey: Survey, minutes: float) -> None:
    hypes = choices.hypes
    # Whoever brings the backbone's weights as a file may have no connection to fetch more.
    can_load = hypes.semantic_ckpt or not hypes.slim_ckpt
    fills_a_patch = _small_box_share(survey) * Profile().most_patches >= _LEAST_PATCH_SHARE
    is_affordable = minutes >= BRIEF_MINUTES and hypes.optimise_for == "accuracy"
    look = survey.look() if can_load and fills_a_patch and is_affordable else None
    if look and look.variety > _VARIED and look.plainness < _TWO_TONED:
        choices.choose("semantic_model", "dinov2_small", "the photographs differ widely")


def _choose_backbone(choices: Choices, is_brief: bool, is_lean: bool) -> None:
    hypes = choices.hypes
    if implied := implied_backbone(hypes.network):
        choices.choose("slim_basename", implied, "the given weights and end points are its own")
    elif hypes.optimise_for == "speed":
        choices.choose("slim_basename", "mobilenetv4", "it predicts quickly")
    elif is_brief:
        choices.choose("slim_basename", "resnet18", "it starts and runs quickly")
    elif is_lean and hypes.semantic_model:
        reason = "this CPU has too little time for a ResNet-50 as well"
        choices.choose("slim_basename", "mobilenetv4", reason)
    else:
        choices.choose("slim_basename", "resnet50", "it has learned to find things in photographs")


def _choose_tokens(
    choices: Choices, survey: Survey, most_patches: int, images: int, minutes: float
) -> None:
    side = np.clip(1.4 / _small_box_share(survey), _FEWEST_PATCHES, most_patches)
    stretch = np.exp(np.log(np.divide(*survey.image_sizes.T)).mean() / 2).clip(0.5, 2)
    grid = [round(side * stretch), round(side / stretch)]
    choices.choose("semantic_grid", grid, "about one patch for each of the smaller boxes")

    hypes = choices.hypes
    cached = hypes.data.cache_mb * 2**20 / (TOKEN_CHANNELS * math.prod(hypes.semantic_grid))
    if images > min(cached, _IMAGES_PER_MINUTE * minutes):
        repeats = int(np.clip(hypes.solver.max_epochs or _REPEATS, 1, _REPEATS))  # none is unseen
        choices.choose(
            "data.repeats", repeats, "too many images to see each one and keep its tokens"
        )


def _small_box_share(survey: Survey) -> float:
    """The shorter side of the smaller boxes, as a share of their image's mean side."""
    sides = np.sqrt(survey.image_sizes.prod(axis=1))[survey.image_of]
    return survey.quantile(geometry.sizes(survey.boxes).min(axis=1) / sides, 0.15)


def _layers_of_weights(weights: str, recipe: str) -> NetworkSettings | None:
    folder = find_checkpoint(weights).folder if weights else None
    if folder is None or not (folder / HYPES_FILE).is_file():
        return None
    earlier = read_run_hypes(folder)
    return earlier.network if earlier.recipe == recipe else None
