"""TensorBox: a box detector for crowded scenes that you train on your own images."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from tensorbox.errors import TensorBoxError

if TYPE_CHECKING:
    from tensorbox.counting.api import TrackedFrame, track
    from tensorbox.evaluation import Figures, Scores, evaluate
    from tensorbox.inference import Detections, Detector
    from tensorbox.training.api import train

__all__ = [
    "Detections",
    "Detector",
    "Figures",
    "Scores",
    "TensorBoxError",
    "TrackedFrame",
    "evaluate",
    "track",
    "train",
]
__version__ = "3.0.0"

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report to its makers

_HOMES = {
    "Detections": "inference",
    "Detector": "inference",
    "Figures": "evaluation",
    "Scores": "evaluation",
    "TrackedFrame": "counting.api",
    "evaluate": "evaluation",
    "track": "counting.api",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `tensorbox --help` loads none of it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tensorbox' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tensorbox.{_HOMES[name]}"), name)
