"""Features that no training step changes, which the feed computes and adds to each sample."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tensorbox.hypes.sizing import FRAME

Arrays = dict[str, np.ndarray]


class TokenCache:
    """An encoder's `end_point` for whole images, each computed when it is first asked for.

    Beyond `limit_mb`, the image that was used longest ago is forgotten. Any thread may ask.
    """

    def __init__(
        self,
        end_point: str,
        encode: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, ...],
        limit_mb: int,
    ) -> None:
        self.end_point, self.shape, self._encode = end_point, shape, encode
        self._capacity = max(1, limit_mb * 2**20 // int(np.prod(shape)))
        self._tokens: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, key: Hashable, read: Callable[[], np.ndarray]) -> np.ndarray:
        """The map [rows, columns, channels], in signed bytes, of the image that `key` stands for.

        `read` gives that image, and is called only if it is unknown.
        """
        with self._lock:
            if key in self._tokens:
                self._tokens.move_to_end(key)
                return self._tokens[key]
        tokens = self._encode(read())
        with self._lock:
            self._tokens[key] = tokens
            if len(self._tokens) > self._capacity:
                self._tokens.popitem(last=False)
        return tokens


@dataclass
class Precomputer:
    """Gives a crop its image's `tokens`, and the `maps` of the backbone's frozen part."""

    tokens: TokenCache | None = None
    maps: Callable[[np.ndarray], Arrays] | None = None

    def __call__(self, crop: np.ndarray, tokens: np.ndarray | None, frame: list[float]) -> Arrays:
        """The features of a crop, from its pixels, its image's tokens and where that image lies."""
        features = self.maps(crop) if self.maps else {}
        if self.tokens and tokens is not None:
            features |= {self.tokens.end_point: tokens, FRAME: np.asarray(frame, "f4")}
        return features

    def blank(self, crop: np.ndarray) -> Arrays:
        """Arrays of the shapes and types that a crop like this one gets."""
        tokens = np.zeros(self.tokens.shape, np.int8) if self.tokens else None
        return self(crop, tokens, [0] * 4)
