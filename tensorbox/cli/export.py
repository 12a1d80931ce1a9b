"""`tensorbox export`: write a detector as a SavedModel, ONNX or LiteRT file."""

import argparse
import re

from tensorbox.cli.flags import add_stitch_arguments
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded

_LEAST_SIDE, _MOST_SIDE = 16, 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--weights", metavar="W", required=True, help="a run folder or a checkpoint")
    add(
        "--format",
        choices=("savedmodel", "onnx", "litert"),
        help="default: what the ending of --out stands for",
    )
    add(
        "--out",
        metavar="PATH",
        help="the file, or a SavedModel's folder (default: in the run folder)",
    )
    add(
        "--portable",
        action="store_true",
        help="ONNX of the network alone, which OpenVINO and OpenCV run too",
    )
    add("--size", metavar="WIDTHxHEIGHT", help="with --portable: a fixed size for the input")
    add("--int8", action="store_true", help="ONNX or LiteRT in 8 bits: a smaller and faster file")
    add(
        "--calibration",
        metavar="PATH",
        help="images or labels to calibrate 8 bits on (default: the training images)",
    )
    add(
        "--min_conf",
        metavar="SCORE",
        type=float,
        help="the threshold to store, for all classes (default: the run's own for each)",
    )
    add_stitch_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from tensorbox.inference.export import export

    out, calibration = (
        expanded(text) if text else None for text in (options.out, options.calibration)
    )
    export(
        expanded(options.weights),
        options.format,
        out,
        portable=options.portable,
        size=None if options.size is None else _size(options.size),
        int8=options.int8,
        calibration=calibration,
        min_conf=options.min_conf,
        tau=options.tau,
        max_boxes=options.max_boxes,
    )


def _size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(
        r"\s*(\d{1,9})\s*[x\N{MULTIPLICATION SIGN}*,]\s*(\d{1,9})\s*", text.lower()
    )
    if not sides or not all(_LEAST_SIDE <= int(side) <= _MOST_SIDE for side in sides.groups()):
        raise TensorBoxError(
            f"--size is '{text}'. Give the width and the height, each from {_LEAST_SIDE} to "
            f"{_MOST_SIDE} pixels, as in 640x480."
        )
    return int(sides[1]), int(sides[2])
