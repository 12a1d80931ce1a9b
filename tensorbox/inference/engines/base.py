"""What a checkpoint and each kind of export supply to a `Detector`."""

import importlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from tensorbox import boxes as geometry
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import FORMAT_VERSION, Hypes, load_hypes, updated
from tensorbox.hypes.loading import check_format_version
from tensorbox.images import Size
from tensorbox.inference.merging import Found

CARD_NAME = "tensorbox.json"


class Card(NamedTuple):
    """What an export carries beside its weights."""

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
            return Card(load_hypes(dict(values["hypes"])), float(values["threshold"]))
        except (ValueError, KeyError, TypeError):
            raise damaged(export, "its class names and settings are missing") from None


class Engine(Protocol):
    card: Card
    source: Path

    def __call__(self, image: np.ndarray) -> tuple[Found, float]:
        """One pass: its boxes in the image's pixels, and the best score that the limit dropped."""


def from_network(found: Found, seen: Size, size: Size, hypes: Hypes) -> tuple[Found, float]:
    """A pass's result from boxes that were stitched, with one to spare, at the size `seen`."""
    limit = hypes.stitch.max_boxes
    dropped, found = float(found.scores[limit:].max(initial=0)), found.take(slice(limit))
    boxes = geometry.scaled(found.boxes, size[0] / seen[0], size[1] / seen[1])
    if hypes.stitch.clip:
        boxes = geometry.clipped(boxes, *size)
    return found._replace(boxes=boxes).take(geometry.areas(boxes) > 0), dropped


def from_serving(outputs: Mapping[str, np.ndarray], size: Size, limit: int) -> tuple[Found, float]:
    """A pass's result from the serving graph's outputs."""
    count = int(outputs["num_detections"][0])
    found = Found(
        geometry.scaled(outputs["detection_boxes"][0, :count][:, [1, 0, 3, 2]], *size),
        outputs["detection_scores"][0, :count],
        outputs["detection_classes"][0, :count].astype(int) - 1,
    )
    dropped = found.scores[limit:].max(initial=outputs["best_dropped_score"][0, 0])
    return found.take(slice(limit)), float(dropped)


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
        "Write it again with `tensorbox export`."
    )


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TensorBoxError(
            f'This needs {module} ({error}). Install it with: pip install "tensorbox[{extra}]"'
        ) from error


def cores() -> int:
    """The cores that this process may use. Left alone, a runtime counts the whole machine's."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, 8)  # one image gives too little work for more
