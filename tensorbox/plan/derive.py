"""Settings chosen from the sizes and the crowding of the training boxes."""

import math
from dataclasses import replace

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.annotations.dataset import Dataset
from tensorbox.console import warn
from tensorbox.feed.grids import LEVEL_CELLS, Grid
from tensorbox.hypes import Hypes, updated
from tensorbox.hypes.sizing import PYRAMID_STEP
from tensorbox.plan.choices import Choices
from tensorbox.plan.layers import Slowness, choose_layers
from tensorbox.plan.profiles import Profile
from tensorbox.plan.survey import Survey

_LEAST_IMAGE = 13  # however large the objects, an image stays as long as this many small boxes
_WIDEST_ZOOM, _NARROWEST_ZOOM = 0.55, 0.8  # bounds on how far jitter zooms out
_LEAST_CROP_PX, _ROOMY_CROP_PX, _MOST_CROP_PX = 160, 320, 640
_OFTEN_COINCIDING = 0.05  # a smaller share of a class's boxes is chance, or slips in labelling
_ACCELERATED_PIXELS = 800_000  # as in 16 ImageNet crops, a usual least for one GPU


def derive_settings(
    hypes: Hypes, train: Dataset, accelerator: str | None = None, slowness: Slowness = lambda: 1
) -> tuple[Hypes, list[str]]:
    """Record the classes and the image size, and choose each derived key that was not given.

    `accelerator` is `GPU` or `TPU`, or None on a CPU. `slowness` is called only where a choice
    depends on that CPU's speed.
    """
    for name in sorted(hypes.solver.class_weights.keys() - set(train.classes)):
        warn(f"solver.class_weights names '{name}', which is not a class of this run.")
    survey = Survey(train)
    by_area = np.argsort(survey.image_sizes.prod(axis=1))
    typical = survey.image_sizes[by_area[len(by_area) // 2]].tolist()
    facts = {"data.classes": list(train.classes), "data.image_size": typical}
    choices = Choices(updated(hypes, facts))
    if hypes.derive_settings:
        images, profile = len(train.annotations), Profile()
        if hypes.recipe == "tuned":
            profile = choose_layers(choices, survey, images, accelerator, slowness)
        _choose_scale(choices, survey, profile)
        _choose_pyramid(choices, survey)
        _choose_grids(choices, survey, profile)
        _choose_crop(choices, survey, profile)
        _choose_crowding(choices, survey, profile)
        _choose_batch(choices, profile, accelerator)
        _choose_class_weights(choices, train)
        _choose_exclusive_classes(choices, survey)
    return choices.hypes, choices.lines


def _choose_scale(choices: Choices, survey: Survey, profile: Profile) -> None:
    long_sides = survey.image_sizes.max(axis=1)
    short = geometry.sizes(survey.boxes).min(axis=1)
    # Where objects grow with their image, as in photos from several cameras, large images are
    # shrunk to the usual size. Otherwise all share one scale.
    relative = short / long_sides[survey.image_of]
    grow_with_image = np.log(relative).std() < 0.9 * np.log(short).std()
    longest = np.quantile(long_sides, 0.5 if grow_with_image else 0.98)
    seen = geometry.sizes(survey.boxes) * np.minimum(longest / long_sides, 1)[survey.image_of, None]
    small = survey.quantile(seen.min(axis=1), 0.15)

    # Objects at many distances gain from zooming far out, and from spare pixels where they fit.
    spread = survey.spread_within_classes(seen.min(axis=1))
    least_zoom = float(np.clip(spread**-1.3, _WIDEST_ZOOM, _NARROWEST_ZOOM).round(2))
    reason = f"the boxes of a class differ in size by a factor of about {spread:.1f}"
    choices.choose("jitter.scale", [least_zoom, 1 / _NARROWEST_ZOOM], reason)

    wanted = choices.hypes.small_box_px
    scale = wanted / small
    if profile.scale:
        scale *= profile.scale
    elif scale * survey.quantile(seen.max(axis=1), 0.95) < _ROOMY_CROP_PX:
        scale *= math.sqrt(_NARROWEST_ZOOM / least_zoom)
    scale = min(scale, math.sqrt(scale), 2)  # enlarging adds work but no detail
    reason = f"the smaller boxes are {small:.0f} px across, and become {small * scale:.0f}"
    least = min(_LEAST_IMAGE * wanted / np.median(long_sides), 2)
    if scale < least:
        scale, reason = (
            least,
            f"the boxes are large; images keep about {_LEAST_IMAGE * wanted:.0f} px",
        )
    choices.choose("image_scale", float(f"{scale:.2g}"), reason)

    side = int(np.clip(math.ceil(longest * choices.hypes.image_scale), 16, 16384))
    kind = "a typical image" if grow_with_image else "the larger images"
    choices.choose("max_image_side", side, f"the longer side of {kind}, at that scale")


def _choose_pyramid(choices: Choices, survey: Survey) -> None:
    largest = survey.quantile(geometry.sizes(survey.network_boxes(choices.hypes)).max(axis=1), 0.98)
    levels = int(np.clip(1 + math.ceil(math.log(largest / _ROOMY_CROP_PX, PYRAMID_STEP)), 1, 4))
    fit = "fit in a crop" if levels == 1 else "are found in a shrunken image"
    choices.choose("pyramid_levels", levels, f"the longest boxes, of {largest:.0f} px, {fit}")


def _choose_grids(choices: Choices, survey: Survey, profile: Profile) -> None:
    sizes = survey.learned_sizes(choices.hypes)
    small = survey.quantile(sizes.min(axis=1), 0.15)
    cell = 8 if small < 40 else 16 if small < 96 else 32
    reason = f"gives a box of {small:.0f} px several cells"
    if cell < profile.least_cell_px:
        cell, reason = profile.least_cell_px, f"fine enough for {profile.purpose}"
    choices.choose("region_size", cell, reason)

    sides = np.sqrt(sizes.prod(axis=1))
    large, limit = survey.quantile(sides, 0.95), LEVEL_CELLS * choices.hypes.region_size
    room = profile.level_room
    levels = int(np.clip(1 + math.ceil(math.log2(large / limit / room)), 1, 5))
    if choices.hypes.has_free_grid:
        choices.choose("grid_levels", levels, f"the larger boxes are {large:.0f} px")

    level = np.clip(np.ceil(np.log2(sides / limit)), 0, choices.hypes.grid_levels - 1)
    prior = np.median(sizes / 2 ** level[:, None], axis=0)
    choices.choose("box_prior", np.maximum(prior.round(), 1).tolist(), "the median box")


def _choose_crop(choices: Choices, survey: Survey, profile: Profile) -> None:
    sizes = survey.learned_sizes(choices.hypes)
    image = np.quantile(survey.network_sizes(choices.hypes), 0.75, axis=0)
    for axis, key in enumerate(("image_width", "image_height")):
        large = survey.quantile(sizes[:, axis], 0.95)
        roomy = np.clip(1.5 * large, _LEAST_CROP_PX, profile.roomy_crop_px)
        wanted = min(max(roomy, large), _MOST_CROP_PX, image[axis])
        reason = f"a crop holds boxes of {large:.0f} px, in images of {image[axis]:.0f}"
        choices.choose(key, max(32, 32 * round(wanted / 32)), reason)


def _choose_batch(choices: Choices, profile: Profile, accelerator: str | None) -> None:
    crop = choices.hypes.image_width * choices.hypes.image_height
    batch = math.ceil(profile.step_pixels / crop)
    reason = "many small steps learn faster than a few large ones"
    if accelerator:
        unit = 8 if accelerator == "TPU" else 1  # a TPU pads any other batch
        batch = unit * math.ceil(_ACCELERATED_PIXELS / crop / unit)
        reason = f"smaller steps would leave the {accelerator} idle"
    choices.choose("batch_size", batch, reason)


def _choose_class_weights(choices: Choices, train: Dataset) -> None:
    counts = train.objects_per_class()
    weights = np.minimum((counts.max() / np.maximum(counts, 1)) ** 0.4, 4).round(1)
    rare = {name: w for name, w in zip(train.classes, weights.tolist(), strict=True) if w > 1.1}
    if rare:
        choices.choose("solver.class_weights", rare, "AP counts a rare class like a common one")


def _choose_exclusive_classes(choices: Choices, survey: Survey) -> None:
    """Allow an object one class, unless the labels often give it two, such as person and rider."""
    per_class, tau = np.bincount(survey.labels), choices.hypes.stitch.tau
    if np.count_nonzero(per_class) < 2:
        return
    coincides = np.zeros(len(survey.boxes), bool)
    for own in np.split(np.arange(len(coincides)), np.flatnonzero(np.diff(survey.image_of)) + 1):
        boxes, labels = survey.boxes[own], survey.labels[own]
        for rows, columns in geometry.nearby_blocks(boxes, boxes):
            same_place = geometry.ious(boxes[rows], boxes[columns]) > tau
            coincides[own[rows]] = (same_place & (labels[rows, None] != labels[columns])).any(1)
    share = float((np.bincount(survey.labels, coincides) / np.maximum(per_class, 1)).max())
    exclusive = share < _OFTEN_COINCIDING
    reason = (
        "the labels seldom or never give one object two classes"
        if exclusive
        else f"{share:.0%} of one class's boxes coincide with a box of another"
    )
    choices.choose("stitch.across_classes", exclusive, reason)


def _choose_crowding(choices: Choices, survey: Survey, profile: Profile) -> None:
    focus = profile.focus_size
    reason = f"each box is learned by the {round(2 * focus) ** 2} cells at its centre"
    choices.choose("focus_size", focus, reason)
    hypes, most = choices.hypes, 8
    boxes, sizes = survey.network_boxes(hypes), survey.network_sizes(hypes)
    filled = np.zeros(most)  # how many cells have at least 1, 2, ... boxes in focus
    for index, (width, height) in enumerate(sizes[:100]):
        own = boxes[survey.image_of == index]
        grid = replace(Grid.of(hypes, (width, height)), rnn_len=most)
        blank = np.zeros(len(own), int)
        filled += (grid.encode(own, blank, blank > 0).objects >= 0).sum(axis=0)
    held = filled.cumsum() / max(filled.sum(), 1)
    rnn_len = int(np.clip(np.searchsorted(held, 0.995) + 1, 2, most))
    if hypes.use_lstm:
        choices.choose("rnn_len", rnn_len, f"holds {held[rnn_len - 1]:.1%} of the cells' targets")

    crowd = int(np.bincount(survey.image_of).max())
    limit = max(300, 100 * math.ceil(3 * crowd / 100))
    choices.choose("stitch.max_boxes", limit, f"the fullest image seen has {crowd} boxes")
