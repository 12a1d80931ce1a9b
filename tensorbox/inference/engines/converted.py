"""Running a checkpoint in ONNX Runtime, which on a CPU is faster than TensorFlow.

The conversion is kept in the cache under a hash of all that it depends on. A later process that
finds it there does not import TensorFlow.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

import tensorbox
from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.inference.engines.base import Engine
from tensorbox.inference.engines.onnx import PortableEngine
from tensorbox.inference.engines.onnx_session import Session
from tensorbox.inference.metadata import METADATA_NAME, Metadata, with_stitch_changes
from tensorbox.inference.pipeline import RunNetwork
from tensorbox.runs import Checkpoint, find_checkpoint
from tensorbox.system.files import replacing
from tensorbox.system.folders import cache_folder

ENGINE_VARIABLE = "TENSORBOX_ENGINE"
_CACHE_BYTES = 1_000_000_000


def load_checkpoint(weights: Path, changes: Mapping[str, float], hypes: Path | None) -> Engine:
    """The fastest engine for a run folder or checkpoint. The arguments are `load_engine`'s."""
    checkpoint, entry = find_checkpoint(weights), None
    metadata = with_stitch_changes(Metadata.of_run(checkpoint.folder, hypes), changes)
    converts = _prefers_onnx()
    if converts:
        with suppress(Exception):  # a missing or damaged entry is made again
            entry = _entry_for(checkpoint, metadata)
            engine = _engine_of(entry.read_bytes(), metadata, checkpoint.prefix)
            with suppress(OSError):
                os.utime(entry)  # the least recently used entries are deleted first
            return engine

    from tensorbox.inference.engines.checkpoint import CheckpointEngine
    from tensorbox.inference.export import onnx

    original = CheckpointEngine(weights, metadata)
    if not converts:
        return original
    try:
        content = onnx.encode(original.network, original.metadata._replace(portable=True))
        engine = _engine_of(content, metadata, original.source)
        _check_agreement(engine, original.network.candidates)
    except Exception as error:  # the converter's errors have no common base
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:200]
        warn(
            f"{original.source} runs in TensorFlow, which is slower, because it could not be "
            f"converted to ONNX ({cause}). Set {ENGINE_VARIABLE}=tensorflow to skip the attempt."
        )
        return original
    # An earlier checkpoint stands in for a damaged one, and training may replace one meanwhile.
    with suppress(OSError):
        if original.source == checkpoint.prefix and entry == _entry_for(checkpoint, metadata):
            _store(content, entry)
    return engine


def _prefers_onnx() -> bool:
    choice = os.environ.get(ENGINE_VARIABLE, "")
    if choice.lower() not in ("", "onnx", "tensorflow"):
        raise TensorBoxError(f"{ENGINE_VARIABLE} is '{choice}'. Set it to onnx or tensorflow.")
    if choice:
        return choice.lower() == "onnx"
    has_driver = shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()
    if not has_driver or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return True

    from tensorbox.system.runtime import tf

    return not tf.config.get_visible_devices("GPU")


def _check_agreement(engine: PortableEngine, original: RunNetwork) -> None:
    images = np.random.default_rng(0).integers(256, size=(2, 75, 99, 3), dtype=np.uint8)
    for ours, theirs in zip(engine.run(images), original(images), strict=True):
        # Not all: rezoom picks the outputs that it corrects from among near ties.
        if np.isclose(ours, theirs, rtol=1e-3, atol=1e-3, equal_nan=True).mean() < 0.95:
            raise ValueError("the result computes other values")


def _engine_of(content: bytes, metadata: Metadata, source: Path) -> PortableEngine:
    session = Session(content, source)
    threshold = Metadata.from_json(session.properties[METADATA_NAME], source).threshold
    return PortableEngine(session, metadata._replace(threshold=threshold), source)


def _entry_for(checkpoint: Checkpoint, metadata: Metadata) -> Path:
    """The cache's file for these weights, these layers, and the code that builds them."""
    package = Path(tensorbox.__file__).parent
    code = [*package.glob("model/**/*.py"), *package.glob("inference/export/onnx*.py")]
    digest = hashlib.sha256(f"{tensorbox.__version__} {metadata.model!r}".encode())
    for path in sorted(checkpoint.files) + sorted(code):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return cache_folder() / "onnx" / f"{digest.hexdigest()}.onnx"


def _store(content: bytes, entry: Path) -> None:
    """Add an entry, whole or not at all, and delete the oldest files that exceed the limit."""
    with replacing(entry) as partial:
        partial.write_bytes(content)
    total = 0
    for path in sorted(entry.parent.iterdir(), key=lambda each: -each.stat().st_mtime):
        total += path.stat().st_size
        if total > _CACHE_BYTES and path != entry:
            path.unlink(missing_ok=True)
