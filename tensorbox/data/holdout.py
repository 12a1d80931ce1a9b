"""Holding out test images, and finding the same ones again when a run is resumed."""

import filecmp
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensorbox.annotations import Annotation, Dataset
from tensorbox.console import warn
from tensorbox.data.history import History
from tensorbox.data.identity import ImageId, ImageIndex, identify
from tensorbox.data.image_check import without
from tensorbox.data.similarity import ALIKE, COPY, MOST_THUMBNAILS, NEAR_COPY, Similarity

HELD_OUT_FILE = "held_out.json"  # in the run folder

_FREE, _TRAIN, _TEST = range(3)  # the side that an image is on
_SHORTEST_CLIP = 10  # frames; nearly all of a shorter one would be next to a training frame


def is_held_out(dataset: Dataset) -> bool:
    """Whether this is the test set that a run drew from its own training labels."""
    return dataset.source.name == HELD_OUT_FILE


def hold_out(
    dataset: Dataset, share: float, seed: int, history: History | None = None
) -> tuple[Dataset, Dataset] | None:
    """Split a data set into a training part and a test part of about `share` of its images.

    Near-duplicates and neighbouring frames stay on one side. So does every image of `history`: what
    was tested stays in the test, and what was trained on stays out of it. Every class keeps a
    training image, and gets a test image where there is room. Returns None if the two parts cannot
    both have objects.
    """
    if share == 0:
        return None
    draw = _Draw(dataset, share, history or History())
    groups = draw.groups(ALIKE)
    small = [group for group in groups if draw.is_small(group)]
    if history:
        draw.follow_settled_images([*draw.groups(NEAR_COPY), *small])
    draw.hold_ends([group for group in groups if not draw.is_small(group)])
    draw.hold_whole(small, seed)

    held = draw.on_side(range(len(dataset.annotations)), _TEST)
    if not 0 < draw.with_objects(held) < draw.with_objects(range(len(dataset.annotations))):
        return None
    test = tuple(dataset.annotations[index] for index in held)
    return without(dataset, {image.path for image in test}), replace(dataset, annotations=test)


class _Draw:
    """One hold-out in the making. A group is a list of the indices of similar images."""

    def __init__(self, dataset: Dataset, share: float, history: History) -> None:
        self._images = dataset.annotations
        self._labels = [set(image.labels[~image.ignore].tolist()) for image in self._images]

        # Earlier images that this set lacks are compared too, to find their near-duplicates here.
        self._ids = ids = identify(image.path for image in self._images)
        earlier = _still_there_but_not_among(ids, [*history.tested, *history.trained])
        no_boxes = np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, bool)
        others = [Annotation(Path(image.path), *no_boxes) for image in earlier]
        self._similarity = Similarity.of([*self._images, *others], [*ids, *earlier])

        trained = ImageIndex(history.trained)
        tested = ImageIndex([*history.tested, *_found_again(history.tested, dataset)])
        if sum(each in tested for each in ids) > max(0.5, 1.5 * share) * len(ids):
            warn("most of these images were test images before. They may now be trained on.")
            tested = ImageIndex(())
        self._sides = [
            _TRAIN if each in trained else _TEST if each in tested else _FREE
            for each in [*ids, *earlier]
        ]
        # Where earlier runs trained on most of the images, the new ones must not all be held out.
        held, free = (len(self.on_side(range(len(ids)), side)) for side in (_TEST, _FREE))
        self._share = min(share, (held + 2 * share * free) / len(ids))
        self._wanted = max(round(self._share * len(ids)), 1)
        self._training_images = Counter(label for labels in self._labels for label in labels)
        self._tested_labels: set[int] = set()
        self._hold(self.on_side(range(len(ids)), _TEST))

    def groups(self, strength: float) -> list[list[int]]:
        order = self._similarity.order.tolist()
        return [order[stretch] for stretch in self._similarity.groups(strength)]

    def on_side(self, group: Iterable[int], *sides: int) -> list[int]:
        """The data set's own images among `group` that are on one of these sides."""
        return [i for i in group if i < len(self._images) and self._sides[i] in sides]

    def with_objects(self, images: Iterable[int]) -> int:
        return sum(bool(self._labels[index]) for index in images)

    def is_small(self, group: list[int]) -> bool:
        """Whether the group could be held out as a whole."""
        limit = max(2 * self._wanted, min(len(self._images) // 3, _SHORTEST_CLIP))
        return len(group) == 1 or self._size(group) <= min(limit, len(self._images) // 2)

    def follow_settled_images(self, groups: list[list[int]]) -> None:
        """Put the free images of each group on the side of those that history has placed."""
        for group in groups:
            sides = {self._sides[index] for index in group}
            if _TRAIN in sides:
                for index in self.on_side(group, _FREE):
                    self._sides[index] = _TRAIN
            elif _TEST in sides:
                self._hold(self.on_side(group, _FREE))

    def hold_ends(self, groups: list[list[int]]) -> None:
        """Hold out the share of the large groups, such as long videos, as one end of each."""
        held = sum(len(self.on_side(group, _TEST)) for group in groups)
        missing = max(round(self._share * sum(map(self._size, groups))), 1) - held
        ties = np.empty(len(self._sides))
        ties[self._similarity.order] = self._similarity.ties
        for group in groups:
            free, length = self.on_side(group, _FREE), self._size(group)
            size = min(max(round(self._share * length), _SHORTEST_CLIP), missing, length - 1)
            if size < 1 or not free:
                continue
            last_cut = [ALIKE] * (len(free) < length)  # all may go only if others stay
            for end, cuts in ((free, ties[free[1:]]), (free[::-1], ties[free[:0:-1]])):
                taken, tie = _weakest_cut(np.r_[cuts, last_cut], size)
                if self._hold_if_learnable(end[:taken]):
                    missing -= taken
                    if tie == COPY:
                        warn(
                            f"so many images are copies of {self._images[end[0]].path} that some "
                            "are on both sides of the hold-out: scores will look too good."
                        )
                    break

    def hold_whole(self, groups: list[list[int]], seed: int) -> None:
        """Hold out small groups, in an order that stays the same when the data set grows."""
        free = [members for group in groups if (members := self.on_side(group, _FREE))]
        free.sort(key=lambda members: _lot(min(self._ids[index] for index in members), seed))
        positives = [(members, size) for members in free if (size := self.with_objects(members))]
        everything = range(len(self._images))
        wanted = max(round(self._share * self.with_objects(everything)), 1)
        held = self.with_objects(self.on_side(everything, _TEST))

        # First a group for each class, then any that fit, and last any at all if too few did.
        for only_new_classes, enough, most in [
            (True, wanted, 1.5 * wanted),
            (False, wanted, 1.2 * wanted),
            (False, wanted / 2, np.inf),
        ]:
            for members, size in positives:
                if held >= enough or (only_new_classes and self._has_every_class()):
                    break
                if self._sides[members[0]] != _FREE or held + size > most:
                    continue
                is_new = any(self._labels[index] - self._tested_labels for index in members)
                if (is_new or not only_new_classes) and self._hold_if_learnable(members):
                    held += size
        if not held and positives:  # each has the last image of some class
            self._hold(positives[0][0])

        room = self._wanted - len(self.on_side(everything, _TEST))
        for members in free:
            if len(members) <= room and not self.with_objects(members):
                self._hold(members)
                room -= len(members)

    def _size(self, group: list[int]) -> int:
        return sum(index < len(self._images) for index in group)

    def _has_every_class(self) -> bool:
        return len(self._tested_labels) == len(self._training_images)

    def _hold_if_learnable(self, members: list[int]) -> bool:
        """Hold these images out, unless that would leave a class with no training image."""
        taken = Counter(label for index in members for label in self._labels[index])
        is_learnable = all(self._training_images[label] > taken[label] for label in taken)
        if is_learnable:
            self._hold(members)
        return is_learnable

    def _hold(self, members: list[int]) -> None:
        for index in members:
            self._sides[index] = _TEST
            self._training_images.subtract(self._labels[index])
            self._tested_labels |= self._labels[index]


def _found_again(images: Sequence[ImageId], dataset: Dataset) -> list[ImageId]:
    """The places in `dataset` of those images of which only a former path is known."""
    lost = [Path(image.path) for image in images if not image.size]
    by_name = _by_name(dataset) if lost else {}
    moved = (_moved(path, by_name.get(path.name, ())) for path in lost)
    return identify(annotation.path for annotation in moved if annotation)


def _still_there_but_not_among(ids: list[ImageId], earlier: list[ImageId]) -> list[ImageId]:
    present = ImageIndex(ids if earlier else ())
    absent = [image for image in earlier if image not in present][:MOST_THUMBNAILS]
    return [image for image in absent if Path(image.path).is_file()]


def _weakest_cut(ties: np.ndarray, size: int) -> tuple[int, float]:
    """Choose a cut after about `size` images, at a weak one of the `ties` that follow each image.

    Returns the number of images before the cut, and the tie there.
    """
    counts = np.arange(1, min(len(ties), max(3 * size, _SHORTEST_CLIP)) + 1)
    closeness = -np.log(np.maximum(1 - ties[: len(counts)], 1e-12))
    # A cut between images that differ ten times as much is worth half as many images again.
    best = (closeness + 6 * np.abs(np.log(counts / size))).argmin()
    return int(counts[best]), ties[best]


def _lot(image: ImageId, seed: int) -> bytes:
    """A random key that depends only on the seed and on the name and size of the file."""
    return hashlib.sha256(ascii((seed, image.name, image.size)).encode()).digest()


def hold_out_again(dataset: Dataset, recorded: Dataset) -> tuple[Dataset, Dataset]:
    """`dataset` without the recorded images, and those images as `dataset` labels them now.

    The record's own boxes count only where `dataset` lacks most of its images, and so is not the
    set that they were held out of.
    """
    by_path, by_name = {a.path: a for a in dataset.annotations}, _by_name(dataset)
    found = [
        by_path.get(a.path) or _moved(a.path, by_name[a.path.name]) for a in recorded.annotations
    ]
    test = tuple(dict.fromkeys(filter(None, found)))
    train = without(dataset, {image.path for image in test})
    if 2 * len(test) < len(found):
        return train, recorded
    return train, replace(dataset, annotations=test, source=recorded.source)


def _by_name(dataset: Dataset) -> dict[str, list[Annotation]]:
    by_name = defaultdict(list)
    for annotation in dataset.annotations:
        by_name[annotation.path.name].append(annotation)
    return by_name


def _moved(old: Path, namesakes: Sequence[Annotation]) -> Annotation | None:
    """The namesake whose path ends most like `old`, or None if `old` is another picture."""

    def likeness(annotation: Annotation) -> tuple[int, int]:
        parts = annotation.path.parts
        same = [a == b for a, b in zip(parts[::-1], old.parts[::-1], strict=False)]
        return [*same, False].index(False), -len(parts)

    new = max(namesakes, key=likeness, default=None)
    if new and old.is_file() and new.path.is_file():
        return new if filecmp.cmp(old, new.path, shallow=False) else None
    return new
