"""The kinds of export. Each is a module with `write` and `load`."""

import importlib
from pathlib import Path
from types import ModuleType

FORMATS = ("savedmodel", "onnx", "litert")
SUFFIXES = {".onnx": "onnx", ".tflite": "litert", ".litert": "litert"}


def module_for(format: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{format}")


def format_of(path: Path) -> str | None:
    """The format of an existing export, whatever it is called."""
    if (path / "saved_model.pb").is_file() or (path.name == "saved_model.pb" and path.is_file()):
        return "savedmodel"
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(16)
    if start[4:8] == b"TFL3":
        return "litert"
    return "onnx" if b"tensorbox" in start[4:13] else SUFFIXES.get(path.suffix.lower())


def stitch_changes(tau: float | None, max_boxes: int | None) -> dict[str, float]:
    """Those that are given, as hypes keys."""
    given = {"stitch.tau": tau, "stitch.max_boxes": max_boxes}
    return {key: value for key, value in given.items() if value is not None}
