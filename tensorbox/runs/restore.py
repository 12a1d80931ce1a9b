"""A trained network from a checkpoint."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox.annotations.dataset import UNNAMED
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import Hypes, updated
from tensorbox.model.network import Network
from tensorbox.runs.checkpoints import Checkpoint, candidates, read_run_hypes
from tensorbox.runs.tensors import read_first_whole
from tensorbox.runtime import tf


class Trained(NamedTuple):
    network: Network
    hypes: Hypes
    threshold: float
    checkpoint: Checkpoint


def load_trained(weights: str | Path, hypes: Hypes | None = None) -> Trained:
    """The network with its averaged weights. `hypes` are from `checkpoint_hypes`."""
    checkpoints = candidates(weights)
    hypes = with_class_names(hypes or read_run_hypes(checkpoints[0].folder))
    contents = read_first_whole(checkpoints)
    network = Network(hypes)
    assign_all(network.named_variables(), contents.best_value, contents.checkpoint)
    return Trained(network, hypes, contents.state.threshold, contents.checkpoint)


def with_class_names(hypes: Hypes) -> Hypes:
    """The original's hypes only count their classes."""
    if hypes.data.classes:
        return hypes
    numbers = [str(number) for number in range(1, hypes.num_classes)]
    return updated(hypes, {"data.classes": numbers if len(numbers) > 1 else [UNNAMED]})


def assign_all(
    variables: Mapping[str, tf.Variable],
    stored: Callable[[str], np.ndarray | None],
    checkpoint: Checkpoint,
) -> None:
    """Give every variable its stored value, or name the first that does not fit."""
    for name, variable in variables.items():
        value = stored(name)
        if value is None or value.shape != variable.shape:
            found = "is not in it" if value is None else f"has shape {list(value.shape)}"
            raise TensorBoxError(
                f"{checkpoint.prefix}: does not fit the hypes. They need {name} of shape "
                f"{variable.shape.as_list()}, which {found}. Use the hypes it was trained with."
            )
        variable.assign(value)
