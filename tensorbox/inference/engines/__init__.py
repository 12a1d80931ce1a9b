"""Engines run a checkpoint or an export. Each imports only the runtime that it needs."""

import zipfile
from pathlib import Path

from tensorbox.console import warn
from tensorbox.errors import TensorBoxError, did_you_mean
from tensorbox.inference.description import JSON_NAME, JSON_PATH
from tensorbox.inference.engines.base import Engine, Restitch
from tensorbox.inference.stitching import Found

__all__ = ["SUFFIXES", "Engine", "Found", "format_of", "is_our_export", "load_engine"]

SUFFIXES = {".onnx": "onnx", ".tflite": "litert", ".litert": "litert"}

_OUR_ONNX = b"\x12\x09TensorBox"  # producer_name, the second field, from the third byte on


def load_engine(
    path: Path, tau: float | None = None, max_boxes: int | None = None, hypes: Path | None = None
) -> Engine:
    """The engine for a run folder, a checkpoint or an export. See `Detector.load`."""
    format, changes = format_of(path), Restitch(tau, max_boxes)
    if format and hypes:
        warn(f"{hypes} is not used: {path} is an export, which carries its own settings.")
    match format:
        case "savedmodel":
            from tensorbox.inference.engines.savedmodel import SavedModelEngine

            return SavedModelEngine(path, changes)
        case "onnx":
            from tensorbox.inference.engines.onnx import load_onnx

            return load_onnx(path, changes)
        case "litert":
            from tensorbox.inference.engines.litert import LiteRTEngine

            return LiteRTEngine(path, changes)
    if path.suffix.lower() in SUFFIXES and not path.exists():
        others = [each.name for each in path.parent.glob("*") if each.suffix.lower() in SUFFIXES]
        cure = did_you_mean(path.name, others) or " Check the path, or run `tensorbox export`."
        raise TensorBoxError(f"{path}: no such export.{cure}")

    from tensorbox.inference.engines.converted import load_checkpoint

    return load_checkpoint(path, changes, hypes)


def format_of(path: Path) -> str | None:
    """`savedmodel`, `onnx` or `litert`, by content or else by name. None if it is no export."""
    if (path / "saved_model.pb").is_file() or (path.name == "saved_model.pb" and path.is_file()):
        return "savedmodel"
    if not path.is_file():
        return None
    start = _start_of(path)
    if start[4:8] == b"TFL3":
        return "litert"
    if start[2:] == _OUR_ONNX:
        return "onnx"
    return SUFFIXES.get(path.suffix.lower())


def is_our_export(path: Path, format: str) -> bool:
    """Whether the content of `path` shows that TensorBox exported it in this format."""
    if format_of(path) != format:
        return False
    if format == "savedmodel":
        return ((path.parent if path.is_file() else path) / JSON_PATH).is_file()
    if format == "onnx":
        return _start_of(path)[2:] == _OUR_ONNX
    try:
        with zipfile.ZipFile(path) as attached:
            return JSON_NAME in attached.namelist()
    except zipfile.BadZipFile:
        return False


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2 + len(_OUR_ONNX))
