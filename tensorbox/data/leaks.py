"""Keeping a test set's images, and copies of them, out of training."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice

import numpy as np
from PIL import Image

from tensorbox.annotations import Annotation, Dataset, Problem
from tensorbox.data.identity import identify
from tensorbox.data.image_check import without
from tensorbox.data.similarity import affordable, thumbnail

# In grey levels. Saving an image again changes every part of it a little. Another frame from the
# same camera changes some part a lot.
_COARSE_CHANGE, _FINE_CHANGE, _LEAST_CONTRAST = 3, 14, 2
_FINE_SIDE = 96
_CANDIDATES = 3


def without_test_images(train: Dataset, test: Dataset, problems: list[Problem]) -> Dataset:
    """`train` less every image that `test` has too: as the same file, a copy, or saved anew.

    If that would leave nothing to learn, the user means to test on the training images.
    """
    twins = dict(_twins(train.annotations, test.annotations))
    rest = without(train, {image.path for image in twins})
    is_deliberate = not rest.objects_per_class().any()
    outcome = "scores will look too good" if is_deliberate else "it is not trained on"
    for image, twin in twins.items():
        fact = "is in the test set too" if image.path == twin.path else f"is a copy of {twin.path}"
        message = f"the training image {image.path} {fact}, so {outcome}."
        problems.append(Problem("leaked test image", twin.origin or str(test.source), message))
    return train if is_deliberate else rest


def _twins(
    train: Sequence[Annotation], test: Sequence[Annotation]
) -> Iterator[tuple[Annotation, Annotation]]:
    """Training images, each with the test image that it repeats."""
    images = [*test, *train]
    ids = identify(image.path for image in images)
    keys = [(id.digest or id.path, image.frame) for id, image in zip(ids, images, strict=True)]
    tested = {(id.path, a.frame): a for id, a in zip(ids, test, strict=False)}
    tested |= dict(zip(keys, test, strict=False))
    others, their_ids = [], []
    for image, id, key in islice(zip(images, ids, keys, strict=True), len(test), None):
        if twin := tested.get((id.path, image.frame)) or tested.get(key):
            yield image, twin
        else:
            others.append(image)
            their_ids.append(id)
    yield from _saved_anew(
        [others[index] for index in affordable(others, their_ids)],
        [test[index] for index in affordable(test, ids)],
    )


def _saved_anew(
    train: list[Annotation], test: list[Annotation]
) -> Iterator[tuple[Annotation, Annotation]]:
    """Small thumbnails find the nearest test images, and larger ones decide."""
    if not (train and test):
        return
    blurred = partial(thumbnail, how=Image.Resampling.BILINEAR)  # the same at any size of image
    with ThreadPoolExecutor(4) as pool:
        ours, theirs = (
            np.array([small.ravel() for small in pool.map(blurred, each)]) for each in (train, test)
        )
    fine, lengths = lru_cache(maxsize=1024)(blurred), (theirs**2).sum(axis=1)
    for image, small in zip(train, ours, strict=True):
        for index in np.argsort(lengths - 2 * theirs @ small)[:_CANDIDATES]:
            change = np.abs(theirs[index] - small).mean()
            if change > min(_COARSE_CHANGE, small.std() / 4) or small.std() < _LEAST_CONTRAST:
                break
            sides = (*(image.size or ()), *(test[index].size or ()), 4 * _FINE_SIDE)
            side = max(min(sides) // 4, 8)
            if np.abs(fine(image, side) - fine(test[index], side)).max() <= _FINE_CHANGE:
                yield image, test[index]
                break
