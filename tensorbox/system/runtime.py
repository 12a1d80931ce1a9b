"""TensorFlow, imported quietly and safely. Every module takes `tf` from here."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from tensorbox.console import native_stderr_hidden, warn

__all__ = ["accelerator", "native_stderr_hidden", "tf"]


def _avoid_onednn() -> None:
    """With oneDNN, which TensorFlow turns on by itself on some CPUs, 2.22 hangs in `conv2d`."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        release = tuple(int(part) for part in version("tensorflow").split(".")[:2])
    except PackageNotFoundError:  # installed under another name, such as tensorflow-cpu
        release = (2, 22)
    if release < (2, 22):
        return
    setting = os.environ.get("TF_ENABLE_ONEDNN_OPTS")
    if "tensorflow" in sys.modules and setting != "0":
        warn(
            "TensorFlow was imported before TensorBox. If it turned oneDNN on, convolutions can "
            "hang: set TF_ENABLE_ONEDNN_OPTS=0 before starting Python."
        )
    elif setting not in (None, "0"):
        warn("ignoring TF_ENABLE_ONEDNN_OPTS: with oneDNN, this TensorFlow hangs in convolutions.")
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


@contextmanager
def _keras_deferred() -> Iterator[None]:
    """TensorFlow preloads Keras if it can, which takes seconds. `tf.keras` loads on first use."""
    modules: dict[str, Any] = sys.modules
    preloaded = "keras.src.optimizers"
    modules.setdefault(preloaded, None)  # makes importing it fail
    try:
        yield
    finally:
        if modules[preloaded] is None:
            del modules[preloaded]


_avoid_onednn()
# TensorFlow would take a GPU's whole memory, and leave none for a training run or its evaluator.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
with _keras_deferred(), native_stderr_hidden() if _quiet else nullcontext():
    import tensorflow as tf
if _quiet:
    tf.get_logger().setLevel("ERROR")


def accelerator() -> str | None:
    """`TPU` or `GPU`, if this process has one or is connected to one. It starts the runtime."""
    return next((kind for kind in ("TPU", "GPU") if tf.config.list_logical_devices(kind)), None)
