"""`tensorbox export`: write a detector as a SavedModel, ONNX or LiteRT file."""

import argparse

from tensorbox.cli.flags import add_stitch_arguments
from tensorbox.folders import expanded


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
    add("--int8", action="store_true", help="LiteRT with 8-bit convolutions: a far smaller file")
    add(
        "--calibration",
        metavar="PATH",
        help="images or labels to calibrate and check on (default: the training images)",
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
        int8=options.int8,
        calibration=calibration,
        tau=options.tau,
        max_boxes=options.max_boxes,
    )
