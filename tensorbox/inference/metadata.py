"""The class names, threshold and settings that an export carries beside its weights."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorbox.errors import TensorBoxError
from tensorbox.hypes import FORMAT_VERSION, Hypes, load_hypes, updated
from tensorbox.hypes.groups import Sizing
from tensorbox.hypes.loading import STORED_DEFAULTS, all_values, check_format_version, describe_keys
from tensorbox.hypes.sections import Data, Stitch
from tensorbox.hypes.settings import ModelSettings
from tensorbox.media.images import PADDING, Size
from tensorbox.media.images.contrast import Contrast

METADATA_NAME = "tensorbox.json"
METADATA_PATH = Path("assets.extra") / METADATA_NAME  # in a SavedModel

_TRAINING_SECTIONS = ("jitter", "logging", "solver")


class Metadata(NamedTuple):
    """What is needed, beside the weights, to turn a network's outputs into named boxes."""

    hypes: Hypes
    threshold: float  # the score with the best F1 in validation
    portable: bool = False  # whether it is an ONNX file that holds the network alone
    fixed_size: Size | None = None  # of such a file's input, if it takes only one

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.hypes.data.classes)

    @property
    def sizing(self) -> Sizing:
        return self.hypes.sizing.model_copy(update={"fixed_size": self.fixed_size})

    @property
    def stitch(self) -> Stitch:
        return self.hypes.stitch

    @property
    def data(self) -> Data:
        return self.hypes.data

    @property
    def contrast(self) -> Contrast:
        return self.hypes.contrast

    def keys_and_values(self, nested: bool = False) -> dict[str, Any]:
        """Every hypes key with its value, dotted or nested as in a file."""
        return self.hypes.model_dump() if nested else all_values(self.hypes)

    @property
    def model(self) -> ModelSettings:
        return self.hypes.model

    @staticmethod
    def of_run(folder: Path, given: Path | None) -> "Metadata":
        """That of a folder's checkpoints, but for the threshold, which each stores itself.

        `given` is a hypes file that describes a checkpoint of the original TensorBox.
        """
        from tensorbox.runs.hypes_file import checkpoint_hypes, class_names  # no export needs them

        hypes = checkpoint_hypes(folder, given)
        return Metadata(updated(hypes, {"data.classes": class_names(hypes)}), threshold=0)

    def to_json(self) -> str:
        """The text of `tensorbox.json`, without the paths of the training machine."""
        paths = ("save_dir", "data.train_idl", "data.test_idl", "solver.weights")
        cleared: dict[str, Any] = {
            "slim_ckpt": None,
            "semantic_ckpt": None,
            "data.more_train_idl": [],
        }
        hypes = updated(self.hypes, dict.fromkeys(paths, "") | cleared)
        values = {"format_version": FORMAT_VERSION, "classes": hypes.data.classes}
        values["threshold"] = self.threshold
        if self.portable:
            values |= {"preprocessing": self._preprocessing(), "stitch": self.stitch.model_dump()}
        return json.dumps(values | {"hypes": hypes.model_dump(mode="json")}, indent=2)

    def _preprocessing(self) -> dict[str, Any]:
        """How a client makes a portable file's input from an image."""
        sizing = self.sizing
        stretched = self.fixed_size or (sizing.image_width, sizing.image_height)
        return {
            "channels": "RGB",
            "range": [0, 255],
            "filter": "bicubic",
            "scale": sizing.image_scale,
            "max_side": sizing.max_image_side,
            "stretch_to": None if sizing.keep_shape else stretched,
            "fixed_size": self.fixed_size,
            "padding": PADDING,
        }

    @staticmethod
    def from_json(text: str | bytes, export: Path) -> "Metadata":
        """The inverse of `to_json`. Errors name `export`."""
        try:
            values = json.loads(text)
            check_format_version(values["format_version"], export)
            hypes, threshold = _read_hypes(dict(values["hypes"]), export), values["threshold"]
            portable = "preprocessing" in values
            size = values["preprocessing"]["fixed_size"] if portable else None
            return Metadata(hypes, float(threshold), portable, size and (size[0], size[1]))
        except (ValueError, KeyError, TypeError):
            raise damaged_error(export, "its class names and settings are missing") from None


def with_stitch_changes(
    metadata: Metadata, changes: Mapping[str, float], fixed_in: Path | None = None
) -> Metadata:
    """`metadata` with other `stitch` keys.

    `fixed_in` names an export that stitches in its graph, where only the limit can be lowered.
    """
    hypes = updated(metadata.hypes, changes)
    old, new = metadata.hypes.stitch, hypes.stitch
    if fixed_in and (new.tau != old.tau or new.max_boxes > old.max_boxes):
        raise TensorBoxError(
            f"{fixed_in} stitches with tau {old.tau} and returns at most {old.max_boxes} boxes. "
            f"Export it again with --tau {new.tau} --max_boxes {new.max_boxes}."
        )
    return metadata._replace(hypes=hypes)


def damaged_error(export: Path, cause: object) -> TensorBoxError:
    """The error to raise for an export that cannot be loaded."""
    cause = str(cause).strip().partition("\n")[0].rstrip(".")[:200]
    return TensorBoxError(
        f"{export} is damaged, or is not a TensorBox export ({cause}). "
        "Write it again with `tensorbox export`, or upgrade if a newer TensorBox wrote it."
    )


def _read_hypes(values: Mapping[str, Any], export: Path) -> Hypes:
    """Later versions may add keys, and choices for training, without a new format version."""
    known = dict(STORED_DEFAULTS)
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
