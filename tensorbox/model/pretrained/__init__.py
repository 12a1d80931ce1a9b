"""A backbone's starting weights."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorbox.console import count, say
from tensorbox.errors import TensorBoxError
from tensorbox.model.backbones import Backbone
from tensorbox.model.pretrained import timm


def load_pretrained(backbone: Backbone, source: str | None) -> None:
    """Load what the hypes key `slim_ckpt` names: a file, `random`, or None for the published."""
    name = backbone.architecture.name
    if source == "random":
        say(f"Backbone: {name}, from random weights.")
        return
    path = _local_file(source) if source else timm.fetch(name)
    values = timm.read(path, name)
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
    say(f"Backbone: {name}, {count(len(loaded), 'variable')} loaded from {source or 'ImageNet'}.")


def _local_file(source: str) -> Path:
    for path in (Path(source).expanduser(), Path("data") / source):
        if path.is_file():
            return path
    raise TensorBoxError(
        f"{source}: no such file here or in data/. Correct slim_ckpt, or set it to null for the "
        "published weights."
    )
