"""How much of the backbone runs and learns, chosen from the device and the length of the run."""

from tensorbox.hypes import Hypes
from tensorbox.model.backbones import ARCHITECTURES
from tensorbox.plan.choices import Choices
from tensorbox.plan.layers import BRIEF_MINUTES, run_minutes
from tensorbox.plan.profiles import LONG_MINUTES
from tensorbox.system.runtime import accelerator


def choose_capacity(hypes: Hypes, images: int) -> tuple[Hypes, list[str]]:
    """Derive the keys that depend on the device and on the run's length over `images` images.

    Returns the hypes with those keys set, and a line of explanation for each choice.
    """
    choices, architecture = Choices(hypes), ARCHITECTURES[hypes.slim_basename]
    minutes = run_minutes(hypes.solver, images, accelerator())

    at_16 = [name for name, stage in architecture.end_points().items() if stage.stride == 16]
    if architecture.is_thin:
        choices.choose("slim_top_lname", architecture.last_at(32).name, "its last blocks are cheap")
    elif hypes.optimise_for == "speed":
        choices.choose("slim_top_lname", at_16[0], "deeper layers would slow prediction down")
    elif architecture.name == "resnet50" and minutes < LONG_MINUTES and not hypes.semantic_model:
        choices.choose("slim_top_lname", at_16[2], "on images like these, later blocks add little")
    elif minutes < BRIEF_MINUTES:
        choices.choose("slim_top_lname", at_16[-2], "one block fewer gives more steps")
    else:
        choices.choose("slim_top_lname", at_16[-1], "deeper layers cost more than they bring")

    if hypes.slim_ckpt == "random" and not hypes.solver.weights:
        choices.choose("freeze_through", None, "a random backbone has everything to learn")
    elif architecture.is_thin:
        choices.choose("freeze_through", architecture.last_at(4).name, "the rest learns quickly")
    elif minutes < LONG_MINUTES or (hypes.semantic_model and not accelerator()):
        top = architecture.end_point(choices.hypes.slim_top_lname or at_16[-1], "slim_top_lname")
        choices.choose("freeze_through", top.name, "frozen layers make each step quicker")
    else:
        choices.choose(
            "freeze_through", architecture.last_at(4).name, "there is time to learn more"
        )

    has_frozen_part = hypes.semantic_model or (
        choices.hypes.freeze_through and not architecture.is_thin
    )
    if has_frozen_part and hypes.recipe == "tuned" and not accelerator():
        choices.choose("solver.frozen_int8", True, "frozen layers run quicker in 8 bits")
    return choices.hypes, choices.lines
