"""The `predict.py` interface of the original's Python 3 fork: two functions and their files."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorbox import console
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detector import Detector, metadata_of, read_for
from tensorbox.inference.predicting import with_candidates
from tensorbox.media.drawing import GREEN, draw_boxes, save_image, saving
from tensorbox.media.images import IMAGE_SUFFIXES
from tensorbox.system.folders import expanded, walk_files
from tensorbox.system.hardware import use_gpus

MIN_CONF = 0.2
OUTPUT_FOLDER = "output"  # beside each image


@dataclass
class Rect:
    """One box in the image's pixels, with the fork's attribute names."""

    x1: float
    y1: float
    x2: float
    y2: float
    score: float
    label: str


@dataclass
class Prediction:
    """The boxes of one image, as `hot_predict` returns them."""

    imageName: str
    rects: list[Rect]


def initialize(
    weights_path: str | os.PathLike[str],
    hypes_path: str | os.PathLike[str],
    options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Load a checkpoint for `hot_predict`. `options` may hold `tau`, `min_conf` and `gpu`."""
    options = dict(options or {})
    if options.get("gpu") != "":
        use_gpus(options.get("gpu"))
    detector = Detector.load(weights_path, tau=_number(options, "tau"), hypes=hypes_path)
    hypes = metadata_of(detector).keys_and_values(nested=True)
    return {"detector": detector, "hypes": hypes, "hypes_path": hypes_path, "options": options}


def hot_predict(
    image_path: str | os.PathLike[str],
    init_params: dict[str, Any],
    options: Mapping[str, Any] | None = None,
) -> Prediction:
    """An image's boxes. `options` override those that `initialize` was given."""
    options = {**init_params["options"], **(options or {})}
    detector, tau = init_params["detector"], _number(options, "tau")
    if tau not in (None, metadata_of(detector).stitch.tau):  # it is part of the graph
        detector = Detector.load(detector.source, tau=tau, hypes=init_params["hypes_path"])
        init_params["detector"] = detector
    min_conf = _number(options, "min_conf")
    found = detector(image_path, min_conf=MIN_CONF if min_conf is None else min_conf)
    return Prediction(os.fspath(image_path), [Rect(**rect) for rect in found.to_dicts()])


def images_in(source: str) -> list[Path]:
    """An image, or those directly in a folder."""
    path = expanded(source)
    files = [path] if path.is_file() else []
    if path.is_dir():
        files = [file for file in walk_files(path, 0) if file.suffix.lower() in IMAGE_SUFFIXES]
    if not files:
        raise TensorBoxError(f"{source}: no such image, or no images in it. Check the path.")
    return files


def predict_all(
    files: Sequence[Path],
    detector: Detector,
    min_conf: float | None,
    tile: bool,
    show_suppressed: bool,
) -> int:
    """Write each image's results beside it, and give the number of images that failed."""
    min_conf, failures = MIN_CONF if min_conf is None else min_conf, 0
    for file in files:
        try:
            found = _write_beside(file, detector, min_conf, tile, show_suppressed)
            console.say(f"{file}: {console.count(found, 'box')}")
        except TensorBoxError as error:
            console.error(error)
            failures += 1
    if failures < len(files):
        console.say(f"The results are in {files[0].parent / OUTPUT_FOLDER}")
    return failures


def _write_beside(
    path: Path, detector: Detector, min_conf: float, tile: bool, show_suppressed: bool
) -> int:
    """Write `output/<name>_result.png` and `.json` beside an image, and give its count of boxes."""
    image, stem = read_for(detector, path), path.parent / OUTPUT_FOLDER / f"{path.name}_result"
    found = detector(image, min_conf=min_conf, tile=tile)
    if show_suppressed:
        image = with_candidates(detector, image, min_conf)
    save_image(draw_boxes(image, found.boxes, colour=GREEN), Path(f"{stem}.png"))
    rects = found.to_dicts()
    if len(detector.classes) == 1:
        for rect in rects:
            del rect["label"]
    boxes_file = Path(f"{stem}.json")
    with saving(boxes_file):
        boxes_file.write_text(json.dumps(rects), encoding="utf-8")
    return len(found)


def _number(options: Mapping[str, Any], key: str) -> float | None:
    """The fork's option parser left numbers as text."""
    try:
        return None if options.get(key) is None else float(options[key])
    except (TypeError, ValueError):
        raise TensorBoxError(f"The option {key} is {options[key]!r}. Give a number.") from None
