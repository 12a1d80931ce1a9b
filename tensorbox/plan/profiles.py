"""How finely a detector looks at its images, by its pretrained networks and its time to learn."""

from typing import NamedTuple

LEAN_MINUTES, LONG_MINUTES = 1, 15


class Profile(NamedTuple):
    """The constants of the rules that choose the widths, the scale, the grids and the crop."""

    purpose: str = "one backbone"
    neck_width: int = 64
    decoder_width: int = 48
    scale: float | None = None  # times what `small_box_px` asks for; None follows the jitter
    least_cell_px: int = 8
    focus_size: float = 1.0
    level_room: float = 1.5  # how far the larger boxes may outgrow a grid before one is added
    roomy_crop_px: int = 320  # the most that a crop grows to leave room around the larger boxes
    step_pixels: int = 100_000  # in a batch on a CPU
    most_patches: int = 23  # along one side of the semantic grid


_QUICK = Profile("quick prediction", scale=1)
# The tokens say what things are and bring the context, so the pixels need only place the boxes.
# Cells finer than a token gain nothing, and coarse ones let a step cover twice the pixels.
_SEMANTIC = Profile(
    "two networks' features",
    neck_width=96,
    decoder_width=64,
    scale=0.9,
    least_cell_px=16,
    focus_size=1.5,
    level_room=1,
    roomy_crop_px=256,
    step_pixels=190_000,
)
_LEAN_SEMANTIC = _SEMANTIC._replace(step_pixels=130_000, most_patches=20)
_LONG_SEMANTIC = _SEMANTIC._replace(neck_width=128, decoder_width=96, scale=1.25, most_patches=32)


def profile_for(optimise_for: str, semantic_model: str | None, minutes: float) -> Profile:
    """The profile for the values of two hypes keys, and a run of about `minutes`."""
    if semantic_model and minutes < LEAN_MINUTES:
        return _LEAN_SEMANTIC
    if semantic_model:
        return _LONG_SEMANTIC if minutes >= LONG_MINUTES else _SEMANTIC
    return _QUICK if optimise_for == "speed" else Profile()
