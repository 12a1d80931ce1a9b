"""Running a training checkpoint."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.hypes import Hypes
from tensorbox.hypes.sizing import network_size, resized
from tensorbox.inference.card import Card, restitched
from tensorbox.inference.engines.base import from_network
from tensorbox.inference.merging import LEAST_SCORE, Found
from tensorbox.inference.serving import IMAGE, detect
from tensorbox.runs.restore import load_trained
from tensorbox.runtime import tf


class CheckpointEngine:
    """Resizes with Pillow, as training does, so it is the measure that exports are held to."""

    def __init__(self, weights: Path, changes: Mapping[str, float], hypes: Hypes | None) -> None:
        trained = load_trained(weights, hypes)
        self.network, self.source = trained.network, Path(trained.checkpoint.prefix)
        self.card = restitched(Card(trained.hypes, trained.threshold), changes)
        self._detect = tf.function(
            lambda images: detect(self.network, self.card.hypes, images), [IMAGE], autograph=False
        )
        self._candidates = tf.function(self.network.candidates, [IMAGE], autograph=False)

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        size = image.shape[1], image.shape[0]
        seen = network_size(self.card.hypes, size)
        found = Found(*(part.numpy() for part in self._detect(resized(image, seen)[None])))
        return from_network(found, seen, size, self.card.hypes)

    def candidates(self, image: np.ndarray) -> Found:
        size = image.shape[1], image.shape[0]
        seen = network_size(self.card.hypes, size)
        boxes, scores = (part.numpy()[0] for part in self._candidates(resized(image, seen)[None]))
        sound = geometry.areas(boxes)[..., None] > 0
        cell, step, label = np.nonzero(sound & (scores >= LEAST_SCORE))
        boxes = geometry.scaled(boxes[cell, step], size[0] / seen[0], size[1] / seen[1])
        return Found(boxes, scores[cell, step, label], label).best_first()
