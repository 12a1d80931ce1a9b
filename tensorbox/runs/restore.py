"""Loading a checkpoint's arrays into a network."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox.errors import TensorBoxError
from tensorbox.hypes.settings import ModelSettings
from tensorbox.model.network import Network
from tensorbox.model.quantisation import LearnedRanges
from tensorbox.runs.checkpoints import Checkpoint, candidates
from tensorbox.runs.tensors import read_first_whole
from tensorbox.system.runtime import tf


class Trained(NamedTuple):
    """A network with the weights of a checkpoint."""

    network: Network
    threshold: float  # the lowest score that is counted
    thresholds: dict[str, float]  # the same by class name. Classes not in it use `threshold`
    checkpoint: Checkpoint
    ranges: LearnedRanges  # from quantisation-aware training; otherwise empty


def load_trained(weights: str | Path, settings: ModelSettings) -> Trained:
    """Build a network, and fill it with the averaged weights of a run folder or checkpoint."""
    contents = read_first_whole(candidates(weights))
    network = Network(settings)
    assign_all(network.named_variables(), contents.best_value, contents.checkpoint)
    filters = {name: conv.weights.numpy() for name, conv in network.convolutions().items()}
    ranges = LearnedRanges.of(filters, contents.tensors)
    state = contents.state
    return Trained(network, state.threshold, state.thresholds, contents.checkpoint, ranges)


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
