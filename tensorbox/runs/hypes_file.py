"""Reading and writing `hypes.json`, which says what network a run's checkpoints belong to."""

import json
from pathlib import Path

from tensorbox.annotations.dataset import UNNAMED
from tensorbox.console import warn
from tensorbox.data.holdout import HELD_OUT_FILE
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import Hypes, load_hypes, updated
from tensorbox.hypes.keys import derived_keys, given_values
from tensorbox.runs.checkpoints import HYPES_FILE
from tensorbox.runs.folder import write_text


def write_hypes(folder: Path, hypes: Hypes) -> None:
    """Store every key with its value in a run folder."""
    write_text(folder / HYPES_FILE, json.dumps(hypes.model_dump(), indent=4, ensure_ascii=False))


def write_choices(folder: Path, lines: list[str]) -> None:
    """Store why each derived key has its value, for people to read. A resumed run derives none."""
    if lines:
        title = "Settings chosen for this data (--set overrides any):"
        write_text(folder / "settings.txt", "\n".join([title, *lines]))


def read_run_hypes(folder: Path) -> Hypes:
    """Return the hypes that a run folder stores."""
    if not (folder / HYPES_FILE).is_file():
        raise TensorBoxError(
            f"{folder}: has no {HYPES_FILE}, which says what network its checkpoints belong to. "
            "Copy it there from the run's folder."
        )
    hypes, held_out = load_hypes(folder / HYPES_FILE), folder.absolute() / HELD_OUT_FILE
    if Path(hypes.data.test_idl).name == HELD_OUT_FILE and held_out.is_file():
        return updated(hypes, {"data.test_idl": str(held_out)})  # the folder may have moved
    return hypes


def checkpoint_hypes(folder: Path, given: Path | None) -> Hypes:
    """The hypes of a folder's checkpoints. `given` stands in only for those of the original.

    Training derives keys from the data, so the file that a run began with does not describe it.
    """
    own = folder / HYPES_FILE
    if given is None or _has_format_version(own):
        if given and given.resolve() != own.resolve():
            warn(f"{given} is not used: {own} holds the settings that this run was trained with.")
        return read_run_hypes(folder)
    hypes = load_hypes(given)
    if hypes.derive_settings and (missing := sorted(derived_keys() - set(given_values(hypes)))):
        warn(
            f"{given} leaves out keys that training derives from the data ({', '.join(missing)}), "
            f"so the boxes may be wrong. Copy the run's own {HYPES_FILE} to {folder}."
        )
    return hypes


def class_names(hypes: Hypes) -> list[str]:
    """A model's class names. The original's hypes only count their classes, which get numbers."""
    numbers = [str(number) for number in range(1, hypes.num_classes)]
    return hypes.data.classes or (numbers if len(numbers) > 1 else [UNNAMED])


def _has_format_version(path: Path) -> bool:
    try:
        return json.loads(path.read_bytes())["format_version"] is not None
    except (OSError, ValueError, KeyError, TypeError):
        return False
