"""A backbone's starting weights."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tensorbox.checkpoint_names import prefix_of
from tensorbox.console import count, say
from tensorbox.errors import TensorBoxError
from tensorbox.folders import cache_folder, expanded
from tensorbox.model.pretrained import hub, slim

if TYPE_CHECKING:
    from tensorbox.model.backbones import Backbone

# The original looked in data/ beside train.py. An installed package has neither.
_ROOT = Path(__file__).parents[3]
_CHECKOUT = _ROOT if (_ROOT / "train.py").is_file() else None


def load_pretrained(backbone: "Backbone", source: str | None) -> None:
    """Load what the hypes key `slim_ckpt` names: a file, `random`, or None for the published."""
    name = backbone.architecture.name
    if source == "random":
        say(f"Backbone: {name}, from random weights.")
        return
    path = locate(name, source)
    values = (slim if name in slim.PUBLISHED else hub).read(path, name)
    loaded = set()

    def read(variable: str, shape: Sequence[int]) -> np.ndarray:
        cure = f"Set slim_ckpt to weights of {name}, or slim_basename to the file's network."
        if variable not in values:
            raise TensorBoxError(f"{path}: has no variable {variable}. {cure}")
        if values[variable].shape != tuple(shape):
            raise TensorBoxError(
                f"{path}: {variable} has shape {list(values[variable].shape)}, "
                f"not {list(shape)}. {cure}"
            )
        loaded.add(variable)
        return values[variable].astype(np.float32)

    backbone.load_pretrained(read)
    origin = source or "its published weights"
    say(f"Backbone: {name}, {count(len(loaded), 'variable')} loaded from {origin}.")


def locate(backbone: str, source: str | None) -> Path:
    """The file, without TensorFlow. Only the backbone's own published weights are downloaded."""
    if backbone in slim.PUBLISHED:
        published, _ = slim.PUBLISHED[backbone]
        if not source or source == published:
            return _local_file(published) or slim.fetch(backbone)
    elif not source:
        return hub.fetch(backbone)
    path = _local_file(source)
    if path is None:
        raise TensorBoxError(
            f"{source}: no such file here, in data/ or in {cache_folder()}. Correct "
            f"slim_ckpt, or set it to null for the published weights of {backbone}."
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
