"""The run folder and its checkpoints. Only `tensors` and `restore` need TensorFlow."""

from tensorbox.runs.checkpoints import Checkpoint, find_checkpoint, list_checkpoints
from tensorbox.runs.folder import is_running

__all__ = ["Checkpoint", "find_checkpoint", "is_running", "list_checkpoints"]
