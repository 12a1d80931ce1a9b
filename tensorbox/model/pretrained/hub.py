"""Pretrained weights in a safetensors file, on huggingface.co or on this machine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorbox.errors import TensorBoxError
from tensorbox.system.downloads import hub_file

Arrays = Mapping[str, np.ndarray]

_NORM_LEAVES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


@dataclass(frozen=True)
class HubWeights:
    """A `WeightSource`. `convert` gives the file's arrays our layout and our names."""

    repository: str
    revision: str
    megabytes: int
    convert: Callable[[Arrays], Arrays]
    file_name = None  # the hub's own cache finds it

    def fetch(self) -> Path:
        return hub_file(self.repository, self.revision, "model.safetensors", self.megabytes)

    def read(self, path: Path, prefix: str) -> dict[str, np.ndarray]:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        try:
            stored = load_file(path)
        except (SafetensorError, OSError, TypeError) as error:
            raise TensorBoxError(
                f"{path}: not a whole safetensors file ({error}). Delete it and download it again."
            ) from error
        return {f"{prefix}/{name}": value for name, value in self.convert(stored).items()}


def convolutions_and_norms(our_name: Callable[[str], str], stored: Arrays) -> Arrays:
    """Convert PyTorch's convolutions and batch norms to the variables of `layers.Conv`.

    `our_name` maps the name of a convolution, and that of its norm, to the `Conv`'s scope.
    """
    values = {}
    for key, value in stored.items():
        layer, _, leaf = key.rpartition(".")
        if value.ndim == 4:
            values[f"{our_name(layer)}/weights"] = value.transpose(2, 3, 1, 0)
        elif leaf in _NORM_LEAVES:
            values[f"{our_name(layer)}/BatchNorm/{_NORM_LEAVES[leaf]}"] = value
    return values
