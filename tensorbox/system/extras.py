"""Importing optional packages, with a message that says how to install a missing one."""

import importlib
from types import ModuleType

from tensorbox.errors import TensorBoxError

_PACKAGES = {"ai_edge_litert": "ai-edge-litert"}  # those that pip knows by another name


def import_extra(module: str) -> ModuleType:
    """Import `module`, which is optional or is left out of a light install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise TensorBoxError(
            f"This needs {module} ({error}). "
            f"Install it with: pip install {_PACKAGES.get(package, package)}"
        ) from error
