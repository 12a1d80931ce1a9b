"""Running a checkpoint in ONNX Runtime, which on a CPU is faster than TensorFlow.

The conversion is kept in the cache under a hash of all that it depends on. A later process that
finds it there does not import TensorFlow.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import Hypes
from tensorbox.inference.description import JSON_NAME, Description, Preprocessing
from tensorbox.inference.engines.base import Engine, Restitch
from tensorbox.inference.engines.onnx import PortableEngine
from tensorbox.inference.pipeline import RunNetwork
from tensorbox.model.onnx import cache, first_line
from tensorbox.model.onnx.session import Session
from tensorbox.runs import Checkpoint, find_checkpoint
from tensorbox.runs.hypes_file import checkpoint_hypes, class_names

ENGINE_VARIABLE = "TENSORBOX_ENGINE"


def described(hypes: Hypes) -> Description:
    """The description of a run's checkpoints, but for the thresholds, which each stores itself."""
    record = hypes.model_dump(mode="json")
    record["data"]["classes"] = classes = class_names(hypes)
    how = Preprocessing.of(hypes.sizing)
    return Description(
        classes=tuple(classes), threshold=0, preprocessing=how, stitch=hypes.stitch, hypes=record
    )


def load_checkpoint(weights: Path, changes: Restitch, given: Path | None) -> Engine:
    """The fastest engine for a run folder or checkpoint. `given` are the original's hypes."""
    checkpoint, key = find_checkpoint(weights), None
    hypes = checkpoint_hypes(checkpoint.folder, given)
    description, converts = described(hypes).stitched_with(*changes), _prefers_onnx()
    if converts and (key := _key_of(checkpoint, hypes)) and (content := cache.read(key)):
        with suppress(Exception):  # another release of the runtime may refuse it
            return _engine_of(content, description, checkpoint.prefix)

    from tensorbox.inference.engines.checkpoint import CheckpointEngine
    from tensorbox.inference.export import onnx

    original = CheckpointEngine(weights, hypes.model, description)
    if not converts:
        return original
    try:
        content = onnx.encode(original.network, original.description, portable=True)
        engine = _engine_of(content, description, original.source)
        _check_agreement(engine, original.network.candidates)
    except Exception as error:  # the converter's errors have no common base
        warn(
            f"{original.source} runs in TensorFlow, which is slower, because it could not be "
            f"converted to ONNX ({first_line(error)}). "
            f"Set {ENGINE_VARIABLE}=tensorflow to skip the attempt."
        )
        return original
    # An earlier checkpoint stands in for a damaged one, and training may replace one meanwhile.
    if key and original.source == checkpoint.prefix and key == _key_of(checkpoint, hypes):
        cache.write(key, content)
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


def _engine_of(content: bytes, description: Description, source: Path) -> PortableEngine:
    session = Session(content, source)
    stored = Description.from_json(session.properties[JSON_NAME], source)
    own = description.changed(threshold=stored.threshold, thresholds=stored.thresholds)
    return PortableEngine(session, own, source)


def _key_of(checkpoint: Checkpoint, hypes: Hypes) -> str | None:
    """The cache's key for these weights and layers. None if the checkpoint cannot be read."""
    writer = Path(__file__).parents[1] / "export/onnx.py"
    try:
        return cache.key_of(
            *sorted(checkpoint.files), f"{hypes.model} {hypes.data.classes}", writer
        )
    except OSError:
        return None
