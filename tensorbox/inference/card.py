"""The class names, threshold and settings that an export carries beside its weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorbox.errors import TensorBoxError
from tensorbox.hypes import FORMAT_VERSION, Hypes, load_hypes, updated
from tensorbox.hypes.loading import check_format_version, describe_keys

CARD_NAME = "tensorbox.json"
CARD_PATH = Path("assets.extra") / CARD_NAME  # in a SavedModel

_TRAINING_SECTIONS = ("jitter", "logging", "solver")


class Card(NamedTuple):
    hypes: Hypes
    threshold: float

    def to_json(self) -> str:
        # Exports travel, so they leave the training machine's paths behind.
        paths = ("save_dir", "data.train_idl", "data.test_idl", "solver.weights")
        hypes = updated(self.hypes, {**dict.fromkeys(paths, ""), "slim_ckpt": None})
        values = {"format_version": FORMAT_VERSION, "classes": hypes.data.classes}
        values |= {"threshold": self.threshold, "hypes": hypes.model_dump(mode="json")}
        return json.dumps(values, indent=2)

    @staticmethod
    def from_json(text: str | bytes, export: Path) -> "Card":
        try:
            values = json.loads(text)
            check_format_version(values["format_version"], export)
            return Card(_read_hypes(dict(values["hypes"]), export), float(values["threshold"]))
        except (ValueError, KeyError, TypeError):
            raise damaged(export, "its class names and settings are missing") from None


def restitched(card: Card, changes: Mapping[str, float], fixed_in: Path | None = None) -> Card:
    """`card` with other `stitch` keys. A graph that stitches can only have its limit lowered."""
    hypes = updated(card.hypes, changes)
    old, new = card.hypes.stitch, hypes.stitch
    if fixed_in and (new.tau != old.tau or new.max_boxes > old.max_boxes):
        raise TensorBoxError(
            f"{fixed_in} stitches with tau {old.tau} and returns at most {old.max_boxes} boxes. "
            f"Export it again with --tau {new.tau} --max_boxes {new.max_boxes}."
        )
    return card._replace(hypes=hypes)


def damaged(export: Path, cause: object) -> TensorBoxError:
    cause = str(cause).strip().partition("\n")[0].rstrip(".")[:200]
    return TensorBoxError(
        f"{export} is damaged, or is not a TensorBox export ({cause}). "
        "Write it again with `tensorbox export`, or upgrade if a newer TensorBox wrote it."
    )


def _read_hypes(values: Mapping[str, Any], export: Path) -> Hypes:
    """Later versions may add keys, and choices for training, without a new format version."""
    known = {}
    for key in describe_keys():
        section, _, leaf = key.rpartition(".")
        holder = values.get(section, {}) if section else values
        if leaf in holder and section not in _TRAINING_SECTIONS:
            known[key] = holder[leaf]
    try:
        return load_hypes(known)
    except TensorBoxError as error:
        raise TensorBoxError(
            f"{export}: this TensorBox cannot use its settings ({str(error).rstrip('.')}). "
            "Upgrade TensorBox, or write it again with `tensorbox export`."
        ) from None
