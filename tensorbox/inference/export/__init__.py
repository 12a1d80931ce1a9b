"""Writing a checkpoint as an export, which appears only once it has been checked."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorbox.console import count, say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.inference.description import Preprocessing
from tensorbox.inference.engines import SUFFIXES, format_of, is_our_export, load_engine
from tensorbox.inference.engines.converted import described
from tensorbox.inference.export.checking import check_8_bits, check_exact, choose_samples
from tensorbox.media.images import Size, read_image
from tensorbox.runs import find_checkpoint
from tensorbox.runs.hypes_file import read_run_hypes
from tensorbox.system.extras import import_extra
from tensorbox.system.files import replacing
from tensorbox.system.outputs import move_all

if TYPE_CHECKING:
    from tensorbox.inference.engines.checkpoint import CheckpointEngine

_DEFAULT_NAMES = {
    "savedmodel": ("saved_model", ""),
    "onnx": ("model", ".onnx"),
    "litert": ("model", ".tflite"),
}
_RUNTIMES = {"onnx": "onnxruntime", "litert": "ai_edge_litert"}
_OTHER_PATH_KEYS = ("weights", "raster", "plots", "stages")
_SAVED_MODEL_PARTS = (
    *("saved_model.pb", "fingerprint.pb", "variables", "assets"),
    *("assets.extra", "label_map.pbtxt"),  # ours
)


def export(
    weights: Path,
    format: str | None,
    out: Path | None,
    *,
    portable: bool = False,
    size: Size | None = None,
    int8: bool = False,
    calibration: Path | None = None,
    min_conf: float | None = None,
    tau: float | None = None,
    max_boxes: int | None = None,
) -> Path:
    """Write the export and return its path. The arguments are the flags of `tensorbox export`."""
    if format_of(weights):
        raise TensorBoxError(f"{weights} is an export already. Name a run folder or a checkpoint.")
    if min_conf is not None and not 0 <= min_conf <= 1:
        raise TensorBoxError(f"--min_conf is {min_conf}. Give a score from 0 to 1.")
    format = _chosen_format(format, out, portable, size, int8)
    stem, suffix = _DEFAULT_NAMES[format]
    name = stem + "_portable" * portable + "_int8" * int8 + suffix
    folder = find_checkpoint(weights).folder
    out = _free_place(out or folder / name, format, name)
    if format in _RUNTIMES:
        import_extra(_RUNTIMES[format])

    hypes = read_run_hypes(folder)
    stored = described(hypes).stitched_with(tau, max_boxes)
    how = stored.preprocessing
    if size:
        _warn_of_unfit(size, how)
        how = how.with_fixed_size(size)
    stored = stored.changed(preprocessing=how, hypes=_without_paths(stored.hypes))
    samples = choose_samples(hypes.data, calibration, int8)

    from tensorbox.inference.engines.checkpoint import CheckpointEngine

    checkpoint = CheckpointEngine(weights, hypes.model, stored)
    if min_conf is not None:
        checkpoint.description = stored.changed(threshold=min_conf, thresholds={})
    calibrated = f", calibrated on {count(len(samples.calibration), 'image')}" if int8 else ""
    say(f"Exporting {checkpoint.source}{calibrated}")
    if int8 and (learned := len(checkpoint.ranges.by_filters)):
        say(f"Using the ranges that training learned for {count(learned, 'convolution')}.")

    def read(paths: list[Path]) -> Iterator[np.ndarray]:
        return (read_image(path, contrast=how.contrast) for path in paths)

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", out.parent) as scratch:
        written = Path(scratch) / name
        _write(checkpoint, format, portable, read(samples.calibration) if int8 else None, written)
        check = check_8_bits if int8 else check_exact
        say(check(load_engine(written), checkpoint, read(samples.checked)))
        if out.is_dir():  # in place, as it may be someone's working directory
            move_all([out / part for part in _SAVED_MODEL_PARTS], Path(scratch) / "old")
            for part in list(written.iterdir()):
                part.rename(out / part.name)
        else:
            with replacing(out) as partial:
                written.rename(partial)

    length = sum(file.stat().st_size for file in (out, *out.rglob("*")) if file.is_file())
    say(f"Wrote {out} ({length / 1e6:.1f} MB)")
    return out


def _write(
    checkpoint: "CheckpointEngine",
    format: str,
    portable: bool,
    calibration: Iterator[np.ndarray] | None,
    out: Path,
) -> None:
    """Each format imports its own converter. With `calibration`, the result is in 8 bits."""
    network, description, ranges = checkpoint.network, checkpoint.description, checkpoint.ranges
    if format == "onnx":
        from tensorbox.inference.export.onnx import encode

        out.write_bytes(encode(network, description, portable, calibration, ranges))
    elif format == "litert":
        from tensorbox.inference.export import litert

        litert.write(network, description, out, calibration or (), ranges)
    else:
        from tensorbox.inference.export import savedmodel

        savedmodel.write(network, description, out)


def _without_paths(hypes: dict[str, Any]) -> dict[str, Any]:
    """Nested `hypes` without the keys that name files of the training machine."""
    return {
        key: _without_paths(value) if key in ("data", "solver") else value
        for key, value in hypes.items()
        if not key.endswith(("_dir", "_idl", "_ckpt")) and key not in _OTHER_PATH_KEYS
    }


def _chosen_format(
    format: str | None, out: Path | None, portable: bool, size: Size | None, int8: bool
) -> str:
    by_name = SUFFIXES.get(out.suffix.lower()) if out else None
    format = format or by_name or ("onnx" if portable else "litert" if int8 else None)
    if size and not portable:
        raise TensorBoxError("--size is for portable ONNX. Add --portable, or leave out --size.")
    if format is None:
        raise TensorBoxError("Say what to write: --format savedmodel, onnx or litert.")
    if by_name not in (None, format):
        raise TensorBoxError(f"{out} is named as {by_name}, but --format is {format}. Change one.")
    if portable and format != "onnx":
        raise TensorBoxError("--portable is for ONNX. Pass --format onnx, or leave out --portable.")
    if int8 and format == "savedmodel":
        raise TensorBoxError("--int8 is for ONNX and LiteRT. Change --format, or leave out --int8.")
    return format


def _warn_of_unfit(size: Size, how: Preprocessing) -> None:
    """Warn where a fixed size would shrink or stretch a typical image, or be mostly padding."""
    width, height = how.typical_input
    room = size[0] / width, size[1] / height
    if min(room) < 0.9 or (max(room) > 1.1 and how.stretch_to):
        effect = "shows objects at another size than training did, which costs accuracy"
    elif room[0] * room[1] > 2:
        effect = "is mostly padding for such an image, which costs time"
    else:
        return
    warn(
        f"the network sees a typical training image at {width}x{height}. "
        f"--size {size[0]}x{size[1]} {effect}."
    )


def _free_place(out: Path, format: str, name: str) -> Path:
    """Where to write. An earlier export of ours may be replaced, but nothing else."""
    if out.is_dir() and format != "savedmodel":
        out /= name
    is_empty = out.is_dir() and not any(out.iterdir())
    is_blank = out.is_file() and format != "savedmodel" and not out.stat().st_size
    if out.exists() and not (is_empty or is_blank or is_our_export(out, format)):
        raise TensorBoxError(
            f"{out} exists, and is no {format} export of TensorBox. "
            "Move it, or choose another --out."
        )
    return out.parent if format == "savedmodel" and out.is_file() else out
