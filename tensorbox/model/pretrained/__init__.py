"""Finding pretrained weights, downloading them if need be, and reading them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.system.checkpoint_names import prefix_of
from tensorbox.system.folders import cache_folder, expanded

# The original looked in data/ beside train.py. An installed package has neither.
_ROOT = Path(__file__).parents[3]
_CHECKOUT = _ROOT if (_ROOT / "train.py").is_file() else None


class WeightSource(Protocol):
    """Where an encoder's published weights are, and how to read them: see `hub` and `slim`."""

    @property
    def file_name(self) -> str | None:
        """The name under which a copy is first looked for in data/ and in the cache, if any."""

    def fetch(self) -> Path:
        """Return the published file, downloaded on first use. Raises DownloadError."""

    def read(self, path: Path, prefix: str) -> dict[str, np.ndarray]:
        """Return a file's arrays in our layout, by our names, which start with `prefix`."""


class CheckedReader:
    """A `layers.WeightReader` of the arrays of a file, which refuses one that does not fit."""

    def __init__(self, values: Mapping[str, np.ndarray], path: Path, cure: str) -> None:
        self._values, self._path, self._cure = values, path, cure
        self.loaded: set[str] = set()

    def __call__(self, variable: str, shape: Sequence[int]) -> np.ndarray:
        if variable not in self._values:
            raise TensorBoxError(f"{self._path}: has no variable {variable}. {self._cure}")
        value = self._values[variable]
        if value.shape != tuple(shape):
            raise TensorBoxError(
                f"{self._path}: {variable} has shape {list(value.shape)}, "
                f"not {list(shape)}. {self._cure}"
            )
        self.loaded.add(variable)
        return value.astype(np.float32)


def locate(weights: WeightSource, source: str | None, key: str) -> Path:
    """Return the file that `source`, the value of `key`, names. For None, download `weights`."""
    published = weights.file_name
    if not source or source == published:
        try:
            return (_local_file(published) if published else None) or weights.fetch()
        except DownloadError as error:
            raise DownloadError(
                f"{error} Or fetch the file elsewhere and add --set {key}=FILE. To do without any "
                "download, less accurately, add --set slim_ckpt=random."
            ) from error
    path = _local_file(source)
    if path is None:
        raise TensorBoxError(
            f"{source}: no such file here, in data/ or in {cache_folder()}. Correct "
            f"{key}, or set it to null for the published weights."
        )
    return path


def _local_file(source: str) -> Path | None:
    """A file, or the prefix of a V2 checkpoint, for which any one of its files may stand."""
    beside_scripts = [_CHECKOUT / "data"] if _CHECKOUT else []
    for folder in (Path(), Path("data"), *beside_scripts, cache_folder()):
        with suppress(OSError):  # a name that is too long
            path = folder / prefix_of(expanded(source))
            if path.is_file() or Path(f"{path}.index").is_file():
                return path
    return None
