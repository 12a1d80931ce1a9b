"""Finding the images of a data set that are copies, near-duplicates or frames of one video.

Such images are not independent evidence. A hold-out must keep them on one side, and an interval
must count them once.
"""

import heapq
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np
from PIL import Image, ImageOps

from tensorbox.annotations import Annotation
from tensorbox.boxes import ious
from tensorbox.data.identity import ImageId
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_image

# How strongly two images are tied. Between ALIKE and 1, it is the correlation of their thumbnails.
ALIKE = 0.9  # also neighbouring frames
NEAR_COPY = 0.98  # also two images with the very same boxes
COPY = 2.0

_SIDE = 16  # of a thumbnail
MOST_THUMBNAILS, _MOST_WORK = 6000, 500_000_000  # work is in bytes of JPEG
_NEIGHBOURS = 4  # ties that an image makes with the earlier ones that look most like it
_ROBOFLOW_COPY = re.compile(r"(?i)(_(jpe?g|png|bmp|webp))?\.rf\.[0-9a-z]+$")
_NUMBERED = re.compile(r"(.*?)(\d{1,18})(\D*)")
_VIDEO_WORDS = re.compile(r"(?i)frame|mp4")

Tie = tuple[int, int, float]


@dataclass(frozen=True)
class Similarity:
    """The images in an order in which each follows the one that it is most strongly tied to.

    A video is listed from its last frame back. To part the images with the least leak, cut the
    order where the tie is weak.
    """

    order: np.ndarray  # [images] indices
    ties: np.ndarray  # [images] the strongest tie across a cut just before each; 0 for none

    @classmethod
    def of(cls, images: Sequence[Annotation], ids: Sequence[ImageId]) -> Self:
        """Compare the images' files, names, boxes and, for up to 6,000 of them, their pixels."""
        neighbours: list[list[tuple[float, int]]] = [[] for _ in images]
        seen = list(affordable(images, ids))
        places = [_place(known.path, image.frame) for image, known in zip(images, ids, strict=True)]
        for first, second, strength in chain(
            _copies(images, ids, set(seen)), _frames(images, places), _lookalikes(images, seen)
        ):
            neighbours[first].append((-strength, second))
            neighbours[second].append((-strength, first))

        # Prim's algorithm, which keeps together whatever is tied above any given strength.
        reached: dict[int, float] = {}
        for start in sorted(range(len(images)), key=places.__getitem__, reverse=True):
            frontier = [(0.0, start)]
            while frontier:
                weakness, image = heapq.heappop(frontier)
                if image not in reached:
                    reached[image] = -weakness
                    for neighbour in neighbours[image]:
                        heapq.heappush(frontier, neighbour)
        return cls(np.array(list(reached), int), np.array(list(reached.values())))

    def groups(self, strength: float = ALIKE) -> list[slice]:
        """The stretches of `order` whose images are chained by ties of at least this strength."""
        starts = np.flatnonzero(self.ties < strength).tolist()
        return [slice(*ends) for ends in pairwise([*starts, len(self.order)])]

    def blocks(self, most: int) -> np.ndarray:
        """A number [images] for each image's group, with groups cut to about `most` images.

        Copies of one file stay together, however many they are.
        """
        numbers, number, size = np.zeros(len(self.order), int), -1, 0
        for image, tie in zip(self.order.tolist(), self.ties.tolist(), strict=True):
            if tie < ALIKE or (size >= most and tie < COPY):
                number, size = number + 1, 0
            numbers[image], size = number, size + 1
        return numbers


def _copies(images: Sequence[Annotation], ids: Sequence[ImageId], seen: set[int]) -> Iterator[Tie]:
    """Copies of one file, and Roboflow's altered copies of one original.

    For images whose pixels are not `seen`, having the very same boxes is evidence too.
    """
    first: dict[Hashable, int] = {}
    for index, (image, known) in enumerate(zip(images, ids, strict=True)):
        keys: dict[Hashable, float] = {(known.digest or known.path, image.frame): COPY}
        if ".rf." in known.path and (copy := _ROBOFLOW_COPY.search(image.path.stem)):
            keys[image.path.parent / image.path.stem[: copy.start()]] = NEAR_COPY
        if len(image.boxes) and known.size:
            # One box may be the same by chance, but not together with the size of the file.
            boxes = image.boxes.tobytes(), known.size * (len(image.boxes) == 1)
            keys[boxes] = 0 if index in seen else NEAR_COPY
        for key, strength in keys.items():
            if (earlier := first.setdefault(key, index)) != index and strength:
                yield earlier, index, strength


def _place(path: str, frame: int | None) -> tuple[str, int]:
    """The series that an image's name puts it in, and its number there."""
    if frame is not None:
        return path, frame
    folder, _, name = path.rpartition(os.sep)
    stem = _ROBOFLOW_COPY.sub("", name.rpartition(".")[0] or name)
    if parts := _NUMBERED.fullmatch(stem):
        return f"{folder}/{parts[1]}#{parts[3]}", int(parts[2])
    return f"{folder}/{stem}", 0


def _frames(images: Sequence[Annotation], places: list[tuple[str, int]]) -> Iterator[Tie]:
    """Neighbours in a numbered series, if its format, its name or its boxes show it to be video."""
    series = defaultdict(list)
    for index, (name, number) in enumerate(places):
        series[name].append((number, index))
    for members in (each for each in series.values() if len(each) > 1):
        indices = [index for _, index in sorted(members)]
        first = images[indices[0]]
        is_named = _VIDEO_WORDS.search(first.path.stem)
        if first.frame is not None or first.ignore_rule == "mot" or is_named:
            yield from ((a, b, ALIKE) for a, b in pairwise(indices))
        elif _boxes_move_smoothly([images[index] for index in indices]):
            # One series may hold many clips, which are parted where the boxes jump.
            pairs = pairwise(indices)
            yield from ((a, b, ALIKE) for a, b in pairs if _overlap(images[a], images[b]) > 0.2)


def _boxes_move_smoothly(series: list[Annotation]) -> bool:
    """Whether each image's boxes lie on those of the next, more than on those of a distant one."""
    labelled = [image for image in series if len(image.boxes)]
    if len(labelled) < 4:
        return False
    sampled = range(0, len(labelled) - 1, max(len(labelled) // 15, 1))
    near, far = (
        np.median([_overlap(labelled[i], labelled[(i + gap) % len(labelled)]) for i in sampled])
        for gap in (1, len(labelled) // 2)
    )
    return bool(near >= 0.5 and near >= far + 0.1)


def _overlap(first: Annotation, second: Annotation) -> float:
    """The mean IoU of some of one image's boxes with the nearest in another. 1 without boxes."""
    if not len(first.boxes) or not len(second.boxes):
        return 1.0
    return float(ious(first.boxes[:20], second.boxes).max(axis=1).mean())


def _lookalikes(images: Sequence[Annotation], chosen: list[int]) -> Iterator[Tie]:
    """Those of the `chosen` images whose thumbnails correlate, as they are or mirrored."""
    with ThreadPoolExecutor(4) as pool:
        thumbnails = list(pool.map(thumbnail, [images[index] for index in chosen]))
    if len(chosen) < 2:
        return
    # What all images share, such as the background of a fixed camera, is no sign of a copy.
    grey = np.array(thumbnails)
    plain, mirrored = _standardised(grey), _standardised(grey[:, :, ::-1])
    shared, has_contrast = plain.mean(axis=0), plain.any(axis=1, keepdims=True)
    plain, mirrored = (_standardised(each - shared) * has_contrast for each in (plain, mirrored))
    for start in range(0, len(chosen), 500):
        rows = slice(start, start + 500)
        earlier = plain[: rows.stop].T
        table = np.tril(np.maximum(plain[rows] @ earlier, mirrored[rows] @ earlier), start - 1)
        for row in np.flatnonzero(table.max(axis=1) >= ALIKE):
            alike = np.flatnonzero(table[row] >= ALIKE)
            for column in alike[np.argsort(-table[row, alike])[:_NEIGHBOURS]]:
                # Rounding keeps the order the same on machines that add in another order.
                yield chosen[start + row], chosen[column], round(float(table[row, column]), 4)


def affordable(images: Sequence[Annotation], ids: Sequence[ImageId]) -> Iterable[int]:
    """The first images whose thumbnails can be made in a few seconds."""
    stills = [index for index, image in enumerate(images) if ids[index].size and not image.frame]
    work = 0
    for index in stills[:MOST_THUMBNAILS]:
        width, height = images[index].size or (0, 0)
        work += ids[index].size + width * height // 20
        if work > _MOST_WORK:
            return
        yield index


def thumbnail(
    image: Annotation, side: int = _SIDE, how: Image.Resampling = Image.Resampling.BOX
) -> np.ndarray:
    """The image in grey, [side, side]. An unreadable one is blank, and so is like no other."""
    picture = Image.new("F", (side, side))
    try:
        with Image.open(image.path, formats=["JPEG"]) as jpeg:
            _, whole = jpeg.draft("L", (4 * side, 4 * side)) or (None, None)  # decodes a fraction
            picture = ImageOps.exif_transpose(jpeg.convert("F").resize((side, side), how, whole))
    except Exception:  # any other format, or damage, which decoders report in many ways
        with suppress(TensorBoxError):
            picture = Image.fromarray(read_image(image.path)).convert("F").resize((side, side), how)
    return np.asarray(picture)


def _standardised(images: np.ndarray) -> np.ndarray:
    """Each image as a row with mean 0 and length 1, or of zeros if it is all one shade."""
    rows = images.reshape(len(images), -1)
    rows = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.where(lengths > 1e-2, rows / np.maximum(lengths, 1e-2), 0).astype(np.float32)
