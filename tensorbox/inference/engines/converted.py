"""Running a checkpoint in ONNX Runtime, which on a CPU is faster than TensorFlow.

The cache keeps the converted network under a hash of its weights, and a note under a hash of the
checkpoint's files, with its thresholds and the network's key. A process that finds both does not
import TensorFlow, and a checkpoint that only got new thresholds is not converted again.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tensorbox.console import warn
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import Hypes
from tensorbox.inference.description import Description, Preprocessing
from tensorbox.inference.engines.base import Engine, Restitch
from tensorbox.inference.engines.onnx import PortableEngine
from tensorbox.model.onnx import cache, first_line
from tensorbox.model.onnx.session import Session
from tensorbox.runs import Checkpoint, find_checkpoint
from tensorbox.runs.hypes_file import checkpoint_hypes, class_names

ENGINE_VARIABLE = "TENSORBOX_ENGINE"

_ENGINES = ("onnx", "onnx_float", "tensorflow")
_FIRST_8_BIT_FORMAT = 3  # earlier runs have always predicted in floats, and keep their boxes
_CODE = [Path(__file__).parents[1] / name for name in ("export/onnx.py", "engines/checkpoint.py")]


def described(hypes: Hypes) -> Description:
    """The description of a run's checkpoints, but for the thresholds, which each stores itself."""
    record = hypes.model_dump(mode="json")
    record["data"]["classes"] = classes = class_names(hypes)
    return Description(
        classes=tuple(classes),
        threshold=0,
        preprocessing=Preprocessing.of(hypes.sizing),
        stitch=hypes.stitch,
        ground_resolution=hypes.data.ground_resolution,
        hypes=record,
    )


def load_checkpoint(weights: Path, changes: Restitch, given: Path | None) -> Engine:
    """The fastest engine for a run folder or checkpoint. `given` are the original's hypes."""
    checkpoint = find_checkpoint(weights)
    hypes = checkpoint_hypes(checkpoint.folder, given)
    description, engine = described(hypes).stitched_with(*changes), _chosen_engine()
    int8 = engine == "onnx" and hypes.solver.frozen_int8
    int8 = int8 and (hypes.format_version or 0) >= _FIRST_8_BIT_FORMAT
    layers = repr((hypes.model, description.classes, int8, hypes.freeze_through))

    note_key = None if engine == "tensorflow" else _note_key(checkpoint, layers)
    if note_key and (text := cache.read(note_key)):
        note = json.loads(text)
        if content := cache.read(note.pop("network")):
            with suppress(Exception):  # another release of the runtime may refuse it
                return _running(content, description.changed(**note), checkpoint.prefix)

    from tensorbox.inference.engines.checkpoint import CheckpointEngine

    original = CheckpointEngine(weights, hypes.model, description)
    if engine == "tensorflow":
        return original
    key = cache.key_of(layers, *_CODE, original.weights_digest())
    try:
        if not (content := cache.read(key)):
            cache.write(key, content := original.in_onnx(int8, hypes.freeze_through))
        converted = _running(content, original.description, original.source)
    except Exception as error:  # the converter's errors have no common base
        warn(
            f"{original.source} runs in TensorFlow, which is slower, because it could not be "
            f"converted to ONNX ({first_line(error)}). "
            f"Set {ENGINE_VARIABLE}=tensorflow to skip the attempt."
        )
        return original
    # An earlier checkpoint stands in for a damaged one, and training may replace one meanwhile.
    if (
        note_key
        and original.source == checkpoint.prefix
        and note_key == _note_key(checkpoint, layers)
    ):
        note = original.description.model_dump(include={"threshold", "thresholds"})
        cache.write(note_key, json.dumps(note | {"network": key}).encode())
    return converted


def _chosen_engine() -> str:
    choice = os.environ.get(ENGINE_VARIABLE, "")
    if choice.lower() not in ("", *_ENGINES):
        raise TensorBoxError(f"{ENGINE_VARIABLE} is '{choice}'. Set it to {' or '.join(_ENGINES)}.")
    if choice:
        return choice.lower()
    has_driver = shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()
    if not has_driver or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "onnx"

    from tensorbox.system.runtime import tf

    return "tensorflow" if tf.config.get_visible_devices("GPU") else "onnx"


def _running(content: bytes, description: Description, source: Path) -> PortableEngine:
    return PortableEngine(Session(content, source), description, source)


def _note_key(checkpoint: Checkpoint, layers: str) -> str | None:
    try:
        return cache.key_of(layers, *_CODE, *sorted(checkpoint.files))
    except OSError:
        return None
