"""Finding the photos that deserve a look: where the model is unsure, or has seen nothing alike."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import KDTree

from tensorbox.annotations import Dataset
from tensorbox.console import progress_bar
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.aligned import scores_of
from tensorbox.media.images import read_image

_BARELY = 1.25  # a box is doubtful up to this multiple of its class's lowest score
_FEWEST_DOUBTFUL = 2
_MOST_TRAINED, _MOST_PHOTOS = 300, 2000  # that are looked at
_SIDE = 256
_BEYOND_TRAINING = 1.5  # times the distance within which most training images have a neighbour

# The words for less and for more of each trait, and a difference in it that is plain to see.
_TRAITS = [
    ("darker", "brighter", 12),
    ("greener", "redder", 8),
    ("bluer", "yellower", 8),
    ("flatter in contrast", "harder in contrast", 0.5),
    ("blurrier", "sharper", 0.4),
    ("smaller", "larger", 0.5),
]


def unsure_photos(found: Dataset) -> dict[Path, str]:
    """The photos with several boxes that were only just counted, the most first, with why."""
    lowest, highest = np.full((2, len(found.classes)), [[np.inf], [-np.inf]])
    boxes = {
        each.path: (each.labels[~each.ignore], scores_of(each)[~each.ignore])
        for each in found.annotations
    }
    for labels, scores in boxes.values():
        np.minimum.at(lowest, labels, scores)
        np.maximum.at(highest, labels, scores)
    doubt = np.where(highest > _BARELY * lowest, _BARELY * lowest, -np.inf)
    numbers = {
        path: int((scores < doubt[labels]).sum()) for path, (labels, scores) in boxes.items()
    }
    return {
        path: f"{numbers[path]} of its {len(boxes[path][0])} boxes only just reach the threshold"
        for path in sorted(numbers, key=lambda path: -numbers[path])
        if numbers[path] >= _FEWEST_DOUBTFUL
    }


def unlike_photos(photos: Sequence[Path], trained: Sequence[Path]) -> dict[Path, str] | None:
    """The photos whose light, colour, sharpness or size no training image has, the farthest first.

    None if the training images cannot be read.
    """
    known = _traits_of(trained[:: len(trained) // _MOST_TRAINED + 1])
    if len(known) < 2:
        return None
    tree, reasons = KDTree(list(known.values())), []
    usual = np.quantile(tree.query(tree.data, k=2)[0][:, 1], 0.95)
    for path, traits in _traits_of(photos[:_MOST_PHOTOS]).items():
        distance, nearest = tree.query(traits)
        if distance > max(_BEYOND_TRAINING * usual, 1):
            gaps = traits - tree.data[nearest]
            word = _TRAITS[abs(gaps).argmax()][int(gaps[abs(gaps).argmax()] > 0)]
            reasons.append((-distance, path, f"{word} than the training image most like it"))
    return {path: reason for _, path, reason in sorted(reasons)}


def _traits_of(paths: Sequence[Path]) -> dict[Path, np.ndarray]:
    """The traits of each image that can be read, in units of a plain difference."""
    known, pool = dict[Path, np.ndarray](), ThreadPoolExecutor(4)
    try:
        with progress_bar("Looking at the photos", len(paths)) as advance:
            for done, traits in enumerate(pool.map(_traits, paths)):
                if traits is not None:
                    known[paths[done]] = traits
                advance(done + 1)
    finally:
        pool.shutdown(cancel_futures=True)
    return known


def _traits(path: Path) -> np.ndarray | None:
    try:
        image = read_image(path)
    except TensorBoxError:
        return None
    small = cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    contrast, edges = lab[..., 0].std() + 1, abs(cv2.Laplacian(lab[..., 0], -1)).mean() + 0.1
    logs = np.log([contrast, edges / contrast, max(image.shape[:2])])
    return np.r_[lab.mean(axis=(0, 1), dtype=float), logs] / [step for *_, step in _TRAITS]
