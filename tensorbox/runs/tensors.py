"""A checkpoint's contents: arrays by name, in the format that TensorFlow 1's `Saver` wrote."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import FORMAT_VERSION
from tensorbox.hypes.loading import check_format_version
from tensorbox.model.checkpoint_reader import READ_ERRORS, opened_checkpoint
from tensorbox.runs.checkpoints import Checkpoint
from tensorbox.runs.legacy import modernised
from tensorbox.runs.state import State
from tensorbox.system.runtime import tf

AVERAGE = "/ExponentialMovingAverage"  # after a variable's name

_STEP, _STATE, _VERSION = "global_step", "tensorbox/state", "tensorbox/format_version"


class Contents(NamedTuple):
    """All that a checkpoint holds: arrays by name, and the state of its run."""

    checkpoint: Checkpoint
    tensors: dict[str, np.ndarray]
    state: State

    def best_value(self, name: str) -> np.ndarray | None:
        """A variable's moving average, if training kept one, or else the variable."""
        return self.tensors.get(name + AVERAGE, self.tensors.get(name))


def write_contents(prefix: Path, tensors: Mapping[str, np.ndarray], state: State) -> None:
    """Write a checkpoint's files under `prefix`. Raises OSError if that fails."""
    extras = {_STEP: state.step, _STATE: state.model_dump_json(), _VERSION: FORMAT_VERSION}
    values = {**tensors, **extras}
    try:
        with tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=str(prefix),
                tensor_names=list(values),
                shape_and_slices=[""] * len(values),
                tensors=[tf.constant(value) for value in values.values()],
            )
    except tf.errors.OpError as error:  # its reason stands between the path and the operations
        reason = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise OSError(reason.splitlines()[0]) from error


def read_contents(checkpoint: Checkpoint) -> Contents:
    """Read and verify every tensor. A checkpoint of the original comes back under our names."""
    name, tensors = None, {}
    try:
        with opened_checkpoint(checkpoint.prefix) as reader:
            for name in sorted(reader.get_variable_to_shape_map()):
                tensors[name] = reader.get_tensor(name)
    except READ_ERRORS as error:
        place = f"at {name}" if name else "in its index"
        raise TensorBoxError(
            f"{checkpoint.prefix}: the checkpoint is cut short or damaged {place}. "
            "Copy all of its files again, or use an earlier one."
        ) from error
    if _VERSION not in tensors:
        tensors = modernised(tensors, checkpoint.prefix)
        return Contents(checkpoint, tensors, State(step=int(tensors.pop(_STEP, 0))))
    check_format_version(int(tensors.pop(_VERSION)), checkpoint.prefix)
    del tensors[_STEP]
    return Contents(checkpoint, tensors, State.model_validate_json(bytes(tensors.pop(_STATE))))


def read_first_whole(checkpoints: Sequence[Checkpoint]) -> Contents:
    """Read the first undamaged one of `checkpoints`, with a warning for each one before it."""
    failures: list[tuple[Checkpoint, TensorBoxError]] = []
    for checkpoint in checkpoints:
        try:
            contents = read_contents(checkpoint)
        except TensorBoxError as error:
            failures.append((checkpoint, error))
            continue
        for damaged, _ in failures:
            warn(f"{damaged.prefix} is damaged; using {checkpoint.prefix.name} instead.")
        return contents
    raise failures[0][1]
