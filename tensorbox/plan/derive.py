"""A model's geometry, chosen from the sizes and the crowding of the training boxes."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.annotations.dataset import Dataset
from tensorbox.console import warn
from tensorbox.feed.grids import LEVEL_CELLS, Grid
from tensorbox.hypes import Hypes, updated
from tensorbox.hypes.sizing import PYRAMID_STEP
from tensorbox.plan.choices import Choices
from tensorbox.plan.likeness import likenesses, names_a_side
from tensorbox.plan.survey import Survey
from tensorbox.runs.teacher import STUDENT_OVERLAP, is_model_labelled

_LEAST_IMAGE = 13  # however large the objects, an image stays as long as this many small boxes
_FEWEST_PATCHES = 16  # along one side of the semantic grid
_MOST_KEPT_IMAGES, _REPEATS = 750, 8  # seeing more images once each would use up a short run
_KEPT_BYTES = 768  # for each patch
_LEAST_CROP_PX, _ROOMY_CROP_PX, _MOST_CROP_PX = 160, 320, 640
_ALIKE, _TWINS = 0.2, 0.45  # giving up the zoom costs more than giving up the mirror
_VARIED_SIZES, _VARIED_ZOOM = 1.4, [0.5, 1.4]
_LEAST_OVERLAP = 0.35  # neighbours on another day may touch more than any in the labels
_OFTEN_COINCIDING = 0.05  # a smaller share of a class's boxes is chance, or slips in labelling
_ACCELERATED_PIXELS = 800_000  # as in 16 ImageNet crops, a usual least for one GPU


class Grain(NamedTuple):
    """How finely the network looks at an image."""

    box_share: float = 1  # of `small_box_px`
    cell_px: int = 8
    focus_size: float = 1
    level_room: float = 1.5  # how far the larger boxes may outgrow a grid before one is added
    roomy_crop_px: int = _ROOMY_CROP_PX
    step_pixels: int = 100_000  # in a batch on a CPU
    patch_share: float = 0.75  # of `semantic_patches`. Fine cells leave the patches less to do


_FINE, _COARSE = Grain(), Grain(0.82, 16, 1.5, 1, 256, 190_000, 1)


def derive_settings(
    hypes: Hypes, train: Dataset, accelerator: str | None = None
) -> tuple[Hypes, list[str]]:
    """Record the classes and the image size, and choose each key of the geometry that is not given.

    Returns the hypes, and a line of explanation for each choice. Only the size of a batch depends
    on the `accelerator`, which is `GPU` or `TPU`, or None on a CPU.
    """
    for name in sorted(hypes.solver.class_weights.keys() - set(train.classes)):
        warn(f"solver.class_weights names '{name}', which is not a class of this run.")
    survey = Survey(train)
    by_area = np.argsort(survey.image_sizes.prod(axis=1))
    typical = survey.image_sizes[by_area[len(by_area) // 2]].tolist()
    facts = {"data.classes": list(train.classes), "data.image_size": typical}
    choices = Choices(updated(hypes, facts))
    if hypes.derive_settings:
        grain = _COARSE if hypes.semantic_model and _is_varied_and_roomy(survey) else _FINE
        _choose_scale(choices, survey, grain)
        _keep_classes_apart(choices, survey, train.classes)
        _choose_zoom(choices, survey)
        _choose_pyramid(choices, survey)
        _choose_grids(choices, survey, grain)
        _choose_crop(choices, survey, grain)
        _choose_crowding(choices, survey, grain)
        _choose_patches(choices, survey, grain, len(train.annotations))
        _choose_batch(choices, grain, accelerator)
        _choose_class_weights(choices, train)
        _choose_stitching(choices, survey, is_model_labelled(train))
    return choices.hypes, choices.lines


def _is_varied_and_roomy(survey: Survey) -> bool:
    """Whether objects come at many distances, and are neither small nor crowded.

    Such a set gains more from steps that see twice as many pixels than from fine cells.
    """
    is_crowded = (survey.largest_overlaps[0] > 0.3).mean() > 0.1
    return survey.spread_within_classes > 1.6 and survey.small_share > 0.035 and not is_crowded


def _choose_scale(choices: Choices, survey: Survey, grain: Grain) -> None:
    long_sides = survey.image_sizes.max(axis=1)
    short = geometry.sizes(survey.boxes).min(axis=1)
    # Where objects grow with their image, as in photos from several cameras, large images are
    # shrunk to the usual size. Otherwise all share one scale.
    relative = short / long_sides[survey.image_of]
    grow_with_image = np.log(relative).std() < 0.9 * np.log(short).std()
    longest = np.quantile(long_sides, 0.5 if grow_with_image else 0.98)
    seen = geometry.sizes(survey.boxes) * np.minimum(longest / long_sides, 1)[survey.image_of, None]
    small = survey.quantile(seen.min(axis=1), 0.15)

    wanted = grain.box_share * choices.hypes.small_box_px
    scale = wanted / small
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


def _keep_classes_apart(choices: Choices, survey: Survey, names: tuple[str, ...]) -> None:
    """Mirror and zoom only as far as that cannot turn an object of one class into another's."""
    if choices.are_given("jitter.mirror", "jitter.scale", "pyramid_levels"):
        return
    alike = likenesses(survey, _ALIKE)
    for name in filter(names_a_side, names):
        choices.choose("jitter.mirror", False, f"'{name}' names a side")
    for a, b in (pair for pair in alike if alike[pair].is_sided):
        reason = f"'{names[a]}' and '{names[b]}' look alike, and differ by side"
        choices.choose("jitter.mirror", False, reason)

    sides = np.sqrt(geometry.areas(survey.network_boxes(choices.hypes)))
    of_class = [sides[survey.labels == label] for label in range(len(names))]
    spans = {n: np.quantile(own, [0.1, 0.9]) for n, own in enumerate(of_class) if len(own) >= 5}
    twins = [pair for pair in alike if alike[pair].confused >= _TWINS and set(pair) <= spans.keys()]
    gaps = [(spans[b][0] / spans[a][1], a, b) for pair in twins for a, b in (pair, pair[::-1])]
    if apart := [each for each in gaps if each[0] > 1]:
        gap, small, large = min(apart)
        reason = f"'{names[small]}' and '{names[large]}' look alike, and differ by size"
        least, most = choices.hypes.jitter.scale
        zoom = np.clip([gap**-0.5, gap**0.5], least, most)
        choices.choose("jitter.scale", zoom.round(2).tolist(), reason)
        choices.choose("pyramid_levels", 1, reason)


def _choose_zoom(choices: Choices, survey: Survey) -> None:
    """Objects at one distance lose exact boxes to a free zoom. Those at many only gain by it."""
    if (spread := survey.spread_within_classes) > _VARIED_SIZES:
        reason = f"the boxes of a class differ in size by a factor of about {spread:.1f}"
        choices.choose("jitter.scale", _VARIED_ZOOM, reason)
        choices.choose("jitter.own_scale", 0, reason)


def _choose_pyramid(choices: Choices, survey: Survey) -> None:
    largest = survey.quantile(geometry.sizes(survey.network_boxes(choices.hypes)).max(axis=1), 0.98)
    levels = int(np.clip(1 + math.ceil(math.log(largest / _ROOMY_CROP_PX, PYRAMID_STEP)), 1, 4))
    fit = "fit in a crop" if levels == 1 else "are found in a shrunken image"
    choices.choose("pyramid_levels", levels, f"the longest boxes, of {largest:.0f} px, {fit}")


def _choose_grids(choices: Choices, survey: Survey, grain: Grain) -> None:
    sizes = survey.learned_sizes(choices.hypes)
    small = survey.quantile(sizes.min(axis=1), 0.15)
    cell = grain.cell_px if small < 40 else 16 if small < 96 else 32
    choices.choose("region_size", cell, f"suits boxes from {small:.0f} px, as crowded as these")

    sides = np.sqrt(sizes.prod(axis=1))
    large, limit = survey.quantile(sides, 0.95), LEVEL_CELLS * choices.hypes.region_size
    levels = int(np.clip(1 + math.ceil(math.log2(large / limit / grain.level_room)), 1, 5))
    if choices.hypes.has_free_grid:
        choices.choose("grid_levels", levels, f"the larger boxes are {large:.0f} px")

    level = np.clip(np.ceil(np.log2(sides / limit)), 0, choices.hypes.grid_levels - 1)
    prior = np.median(sizes / 2 ** level[:, None], axis=0)
    choices.choose("box_prior", np.maximum(prior.round(), 1).tolist(), "the median box")


def _choose_crop(choices: Choices, survey: Survey, grain: Grain) -> None:
    sizes = survey.learned_sizes(choices.hypes)
    image = np.quantile(survey.network_sizes(choices.hypes), 0.75, axis=0)
    for axis, key in enumerate(("image_width", "image_height")):
        large = survey.quantile(sizes[:, axis], 0.95)
        roomy = np.clip(1.5 * large, _LEAST_CROP_PX, grain.roomy_crop_px)
        wanted = min(max(roomy, large), _MOST_CROP_PX, image[axis])
        reason = f"a crop holds boxes of {large:.0f} px, in images of {image[axis]:.0f}"
        choices.choose(key, max(32, 32 * round(wanted / 32)), reason)


def _choose_patches(choices: Choices, survey: Survey, grain: Grain, images: int) -> None:
    hypes = choices.hypes
    if not hypes.semantic_model:
        return
    side = min(
        max(1.4 / survey.small_share, _FEWEST_PATCHES), grain.patch_share * hypes.semantic_patches
    )
    stretch = np.exp(np.log(np.divide(*survey.image_sizes.T)).mean() / 2).clip(0.5, 2)
    grid = np.clip([round(side * stretch), round(side / stretch)], 2, 64).tolist()
    choices.choose("semantic_grid", grid, "about one patch for each of the smaller boxes")

    kept = hypes.data.cache_mb * 2**20 / (_KEPT_BYTES * math.prod(choices.hypes.semantic_grid))
    if images > min(kept, _MOST_KEPT_IMAGES):
        repeats = int(np.clip(hypes.solver.max_epochs or _REPEATS, 1, _REPEATS))  # none is unseen
        choices.choose("data.repeats", repeats, "too many images to keep the patches of each")


def _choose_batch(choices: Choices, grain: Grain, accelerator: str | None) -> None:
    crop = choices.hypes.image_width * choices.hypes.image_height
    batch = math.ceil(grain.step_pixels / crop)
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


def _choose_stitching(choices: Choices, survey: Survey, is_taught: bool) -> None:
    """Let the predicted boxes overlap as far as the labels do, within a class and across them."""
    of_own_class, of_others = survey.largest_overlaps
    tau = choices.hypes.stitch.tau
    least = STUDENT_OVERLAP if is_taught else _LEAST_OVERLAP
    usual = max(float(np.quantile(of_own_class, 0.98)), least)
    if usual < tau:
        choices.choose("stitch.overlap", round(usual, 2), "labels of a class seldom overlap more")

    per_class = np.bincount(survey.labels)
    if np.count_nonzero(per_class) > 1:
        doubled = (np.bincount(survey.labels, of_others > tau) / np.maximum(per_class, 1)).max()
        reason = f"{doubled:.0%} of a class's boxes, at most, coincide with a box of another"
        choices.choose("stitch.across_classes", bool(doubled < _OFTEN_COINCIDING), reason)

    crowd = int(np.bincount(survey.image_of).max())
    limit = max(300, 100 * math.ceil(3 * crowd / 100))
    choices.choose("stitch.max_boxes", limit, f"the fullest image seen has {crowd} boxes")


def _choose_crowding(choices: Choices, survey: Survey, grain: Grain) -> None:
    reason = f"each box is learned by the {round(2 * grain.focus_size) ** 2} cells at its centre"
    choices.choose("focus_size", grain.focus_size, reason)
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
