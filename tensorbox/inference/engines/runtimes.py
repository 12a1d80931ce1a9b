"""The optional packages that write and run ONNX and LiteRT files."""

import importlib
from types import ModuleType

from tensorbox.errors import TensorBoxError
from tensorbox.hardware import cores

PACKAGES = {"onnx": ("onnxruntime", "tf2onnx"), "litert": ("ai-edge-litert",)}  # of each extra


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TensorBoxError(
            f"This needs {module} ({error}). "
            f"Install it with: pip install {' '.join(PACKAGES[extra])}"
        ) from error


def threads() -> int:
    """Left alone, a runtime counts the whole machine's cores."""
    return min(cores(), 8)  # one image gives too little work for more
