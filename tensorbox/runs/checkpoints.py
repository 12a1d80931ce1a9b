"""Finding the checkpoint that a run folder, a prefix or one of its files stands for."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from tensorbox.errors import TensorBoxError
from tensorbox.system.checkpoint_names import prefix_of
from tensorbox.system.folders import expanded

HYPES_FILE = "hypes.json"
BEST_FILE = "best.json"
STAGES_FILE = "stages.json"

_SAVED = re.compile(r"save\.ckpt-\d+(\.index)?")  # without `.index`, TensorFlow's old single file
_NOT_CHECKPOINTS = (".json", ".jsonl", ".onnx", ".tflite", ".pb")


@dataclass(frozen=True)
class Checkpoint:
    """One checkpoint, named by the prefix that its files share, such as `RUN/save.ckpt-500`."""

    prefix: Path

    @classmethod
    def at(cls, folder: Path, step: int) -> "Checkpoint":
        return cls(folder / f"save.ckpt-{step}")

    @property
    def folder(self) -> Path:
        return self.prefix.parent

    @property
    def step(self) -> int:
        number = re.search(r"-(\d+)$", self.prefix.name)
        return int(number[1]) if number else 0

    @property
    def files(self) -> list[Path]:
        """Its files, with the index first: a checkpoint is listed exactly while that exists."""
        found = [path for path in self.folder.iterdir() if prefix_of(path) == self.prefix]
        return sorted(found, key=lambda path: path.suffix != ".index")


def list_checkpoints(folder: Path) -> list[Checkpoint]:
    """The completely written checkpoints of a run, oldest first."""
    found = {Checkpoint(prefix_of(p)) for p in Path(folder).iterdir() if _SAVED.fullmatch(p.name)}
    return sorted(found, key=lambda checkpoint: checkpoint.step)


def stage_folder(run: Path, stage: int, stages: int) -> Path:
    """Where the stage with this index keeps its hypes and checkpoints. The last is the run."""
    return run if stage == stages - 1 else run / f"stage-{stage + 1}"


def checkpoint_folders(run: Path) -> list[Path]:
    """The folders of a run's stages, in order. A run without stages has only its own."""
    numbers = (path.name.removeprefix("stage-") for path in run.glob("stage-*") if path.is_dir())
    earlier = sorted(int(n) for n in numbers if n.isdecimal() and (run / STAGES_FILE).is_file())
    return [*(run / f"stage-{number}" for number in earlier), run]


def find_checkpoint(weights: str | Path) -> Checkpoint:
    """The checkpoint that a run folder (its best), a prefix or any one of its files names."""
    return candidates(weights)[0]


def candidates(weights: str | Path) -> list[Checkpoint]:
    """What `weights` names and, for a run folder, the others to fall back on, newest first.

    Of a run with stages, they are those of the latest stage that has any.
    """
    path = expanded(weights).absolute()
    if path.is_dir():
        path = next(filter(list_checkpoints, checkpoint_folders(path)[::-1]), path)
        found = list_checkpoints(path)[::-1]
        if not found:
            runs = sorted(each.parent for each in path.glob(f"*/{HYPES_FILE}"))
            cure = f"Name one run, such as {runs[-1]}." if runs else "Name a trained run's folder."
            raise TensorBoxError(f"{weights}: holds no checkpoint (save.ckpt-N). {cure}")
        best = _best_step(path)
        return sorted(found, key=lambda checkpoint: checkpoint.step != best)

    if path.suffix.lower() in _NOT_CHECKPOINTS or path.name == "checkpoint":
        raise TensorBoxError(
            f"{weights}: not a checkpoint. Name a run folder, or a save.ckpt-N in one. "
            "An export cannot be trained further."
        )
    checkpoint = Checkpoint(prefix_of(path))
    if checkpoint.prefix.is_file() or Path(f"{checkpoint.prefix}.index").is_file():
        return [checkpoint]
    others = list_checkpoints(path.parent) if path.parent.is_dir() else []
    cure = "Give a run folder, or a checkpoint in one."
    if others:
        cure = f"That folder has {', '.join(each.prefix.name for each in others[-4:])}."
    raise TensorBoxError(f"{weights}: no such run folder or checkpoint. {cure}")


def _best_step(folder: Path) -> int | None:
    try:
        return json.loads((folder / BEST_FILE).read_bytes())["step"]
    except (OSError, ValueError, KeyError, TypeError):
        return None  # not validated yet, or a run of the original TensorBox
