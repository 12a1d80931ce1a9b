"""The keys that follow from a run's encoders and its starting weights, and not from its data."""

from tensorbox.hypes import Hypes
from tensorbox.plan.choices import Choices
from tensorbox.runs.checkpoints import HYPES_FILE, find_checkpoint
from tensorbox.runs.hypes_file import read_run_hypes

# The keys that decide which variables a network has, apart from its cells and classes.
LAYER_KEYS = (
    *("slim_basename", "slim_top_lname", "semantic_model"),
    *("later_feat_channels", "lstm_size", "rezoom_context"),
)


def choose_layers(hypes: Hypes, accelerator: str | None) -> tuple[Hypes, list[str]]:
    """Complete what `hypes` leave open, and return them with a line for each choice."""
    from tensorbox.model.encoders import ARCHITECTURES  # which imports TensorFlow

    choices = Choices(hypes)
    if hypes.solver.weights and not choices.are_given(*LAYER_KEYS):
        _follow_weights(choices)
    backbone = ARCHITECTURES[choices.hypes.slim_basename]
    top = backbone.usual_top or backbone.last_at(16).name
    choices.choose("slim_top_lname", top, "deeper layers cost more than they bring")
    if hypes.slim_ckpt == "random" and not hypes.solver.weights:
        choices.choose("freeze_through", None, "a random backbone has everything to learn")
    elif backbone.is_thin:
        choices.choose("freeze_through", backbone.last_at(4).name, "the rest learns quickly")
    else:
        last = choices.hypes.slim_top_lname or top
        choices.choose("freeze_through", last, "frozen layers make each step quicker")

    hypes = choices.hypes
    if not accelerator and (hypes.semantic_model or backbone.last_in_8_bits(hypes.freeze_through)):
        choices.choose("solver.frozen_int8", True, "frozen layers run quicker in 8 bits")
    for key in ("slim_top_lname", "slim_attention_lname", "freeze_through"):
        if name := getattr(hypes, key):  # now, since a later stage's network is built much later
            backbone.end_point(name, key)
    return choices.hypes, choices.lines


def _follow_weights(choices: Choices) -> None:
    """Take the layers of the run that gives the starting weights, so that these fit."""
    hypes = choices.hypes
    folder = find_checkpoint(hypes.solver.weights).folder
    earlier = read_run_hypes(folder) if (folder / HYPES_FILE).is_file() else None
    if earlier and earlier.recipe == hypes.recipe:
        for key in LAYER_KEYS:
            if key != "slim_top_lname" or earlier.slim_basename == choices.hypes.slim_basename:
                choices.choose(key, getattr(earlier, key), "as in the run that gives the weights")
