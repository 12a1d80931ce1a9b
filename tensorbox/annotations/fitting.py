"""Laying boxes on images that have been resized since, or that a tool showed another way up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tensorbox.annotations.dataset import Annotation, Dataset
from tensorbox.annotations.problems import Problem
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size, read_sizes

_SAMPLE = 5000  # headers; the rest of a larger set is opened only if one of these is in doubt
_SLACK = 1.02  # boxes that fit an image may reach this far

_Sizes = dict[Annotation, tuple[Size, Size]]  # upright, and as stored


def fitted(
    dataset: Dataset,
    problems: list[Problem],
    skip_bad: bool = False,
    drawn_upright: bool = False,
    sample: int | None = _SAMPLE,
) -> Dataset:
    """The boxes in the pixels of the images as they are now, each with the size to read it at.

    An image that the boxes cannot be laid on is an error, or with `skip_bad` is left out.
    """
    images = [a for a in dataset.annotations if a.size or (len(a.boxes) and a.scores is None)]
    step = max(math.ceil(len(images) / sample), 1) if sample else 1
    sizes = _doubtful(images[::step])
    if sizes and step > 1:
        sizes = _doubtful(images)
    changed: dict[Annotation, Annotation | None] = {}
    turned = [image for image in sizes if image.size in (None, *sizes[image])]
    changed |= _the_right_way_up(turned, sizes, drawn_upright, problems)

    alike = defaultdict(list)  # images that were resized in the same way are judged together
    for image, (upright, stored) in sizes.items():
        if image.size and image not in changed:
            is_stored = not drawn_upright and _has_shape(image.size, stored)
            size = stored if is_stored else upright
            ratios = tuple(np.round(np.divide(size, image.size), 1))
            way = "turned" if size == image.size[::-1] else ratios
            alike[way].append((image, image.size, size))
    for group in alike.values():
        changed |= _resized(group, skip_bad, drawn_upright, problems)
    kept = (changed.get(image, image) for image in dataset.annotations)
    return replace(dataset, annotations=tuple(filter(None, kept))) if changed else dataset


def _doubtful(images: Iterable[Annotation]) -> _Sizes:
    """Those that lie sideways in their files, or have not the size that the labels state."""
    sizes = {}
    for image in images:
        with suppress(TensorBoxError):  # which is for the check of the images to report
            upright, stored = read_sizes(image.path)
            if upright != stored or image.size not in (None, upright):
                sizes[image] = upright, stored
    return sizes


def _fits(image: Annotation, size: Size) -> bool:
    return bool((image.boxes[:, 2:] <= np.multiply(size, _SLACK) + 1).all())


def _has_shape(first: Size, second: Size) -> bool:
    """Whether one size is the other scaled, to within rounding."""
    across, down = np.divide(first, second)
    return abs(math.log(across / down)) <= 0.005 + 1.5 / min(*first, *second)


def _the_right_way_up(
    photos: Sequence[Annotation], sizes: _Sizes, drawn_upright: bool, problems: list[Problem]
) -> dict[Annotation, Annotation]:
    """Tools show a sideways photo upright or as stored, and may state either size.

    So the boxes that fit only one way decide for the whole set, and the stated size if none does.
    """
    fits = [tuple(_fits(photo, size) for size in sizes[photo]) for photo in photos]
    only_upright, only_stored = fits.count((True, False)), fits.count((False, True))
    changed = {}
    for photo in photos:
        upright, stored = sizes[photo]
        size = photo.size or upright
        if drawn_upright or only_upright > 4 * only_stored:
            size = upright
        elif only_stored > 4 * only_upright and size != stored:
            size = stored
            message = (
                f"the boxes fit {photo.path.name} and other such photos only without their EXIF "
                "rotation, so it is read unrotated."
            )
            problems.append(Problem("unrotated photo", photo.origin, message))
        changed[photo] = replace(photo, size=size)
    return changed


def _resized(
    group: list[tuple[Annotation, Size, Size]],
    skip_bad: bool,
    drawn_upright: bool,
    problems: list[Problem],
) -> dict[Annotation, Annotation | None]:
    """Each member is an image, the size that its labels state, and the size that it has."""
    if drawn_upright:
        group = [
            (a, old[::-1] if _has_shape(old[::-1], new) else old, new) for a, old, new in group
        ]
    # The labels may only misstate the size: the boxes then reach beyond it, or more of them keep
    # to a smaller image than chance allows.
    boxes = np.concatenate([image.boxes for image, _, _ in group])
    room = float(np.prod(np.minimum(np.divide(group[0][2], group[0][1]), 1)))
    is_misstated = all(_fits(image, size) for image, _, size in group) and (
        not all(_fits(image, stated) for image, stated, _ in group)
        or room ** len(np.unique(boxes, axis=0)) < 1e-15
    )
    changed: dict[Annotation, Annotation | None] = {}
    for image, stated, size in group:
        fact = "the labels say {}x{}, but {} is {}x{}.".format(*stated, image.path.name, *size)
        changed[image], kind, is_error = replace(image, size=size), "wrong image size", False
        if is_misstated or not len(image.boxes):
            outcome = "The boxes fit it, and are taken as they are."
        elif _has_shape(stated, size):
            scaled = image.boxes * np.tile(np.divide(size, stated), 2)
            changed[image] = replace(image, size=size, boxes=scaled)
            kind, outcome = "resized image", "Its boxes are scaled to it."
        else:
            changed[image], is_error = None, not skip_bad
            outcome = "It may have been cropped, stretched or turned since. " + (
                "It is left out."
                if skip_bad
                else "Use the image that was labelled, or correct its size in the labels. To "
                "leave such images out, use --set data.skip_bad_images=true."
            )
        place = image.origin or str(image.path)
        problems.append(Problem(kind, place, f"{fact} {outcome}", is_error))
    return changed
