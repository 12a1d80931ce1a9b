"""Running a checkpoint or an export. Each imports only the runtime that it needs."""

from collections.abc import Mapping
from pathlib import Path

from tensorbox.hypes import Hypes
from tensorbox.inference.engines.base import Engine
from tensorbox.runs import find_checkpoint

FORMATS = ("savedmodel", "onnx", "litert")
SUFFIXES = {".onnx": "onnx", ".tflite": "litert", ".litert": "litert"}


def load_engine(path: Path, changes: Mapping[str, float], hypes: Hypes | None = None) -> Engine:
    """`changes` are from `stitch_changes`. `hypes` stand in for those beside a checkpoint."""
    match format_of(path):
        case "savedmodel":
            from tensorbox.inference.engines.savedmodel import SavedModelEngine

            return SavedModelEngine(path, changes)
        case "onnx":
            from tensorbox.inference.engines.onnx import OnnxEngine

            return OnnxEngine(path, changes)
        case "litert":
            from tensorbox.inference.engines.litert import LiteRTEngine

            return LiteRTEngine(path, changes)
    find_checkpoint(path)  # a mistyped path fails before TensorFlow's slow import

    from tensorbox.inference.engines.checkpoint import CheckpointEngine

    return CheckpointEngine(path, changes, hypes)


def format_of(path: Path) -> str | None:
    """The format of an existing export, whatever it is called."""
    if (path / "saved_model.pb").is_file() or (path.name == "saved_model.pb" and path.is_file()):
        return "savedmodel"
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(13)
    if start[4:8] == b"TFL3":
        return "litert"
    if start[2:] == b"\x12\x09TensorBox":  # ONNX's producer_name, the second field
        return "onnx"
    return SUFFIXES.get(path.suffix.lower())


def stitch_changes(tau: float | None, max_boxes: int | None) -> dict[str, float]:
    """Those that are given, as hypes keys."""
    given = {"stitch.tau": tau, "stitch.max_boxes": max_boxes}
    return {key: value for key, value in given.items() if value is not None}
