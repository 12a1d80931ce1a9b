"""`tensorbox predict`: find boxes in images and video."""

import argparse
from typing import TYPE_CHECKING

from tensorbox.cli.flags import add_gpu_argument, add_stitch_arguments
from tensorbox.cli.output_folder import claimed
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded
from tensorbox.system.hardware import use_gpus

if TYPE_CHECKING:
    from tensorbox.inference import Detector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Without --weights, the three arguments IMAGE_OR_FOLDER WEIGHTS HYPES write results in "
        "output/ beside the images, as the Python 3 fork of the original TensorBox did."
    )
    add = parser.add_argument
    add(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="an image, a video, a folder or a quoted glob; or one camera number or stream address",
    )
    add("--weights", metavar="W", help="a run folder, a checkpoint or an export")
    add("--out", metavar="DIR", help="folder for the results (default: output/predictions)")
    add(
        "--min_conf",
        metavar="SCORE",
        type=float,
        help="the lowest score that is reported (default: the model's threshold)",
    )
    add("--tile", action="store_true", help="cut large images into tiles at the training scale")
    add("--format", help="also write the boxes as labels, in any format that `convert` writes")
    add("--no_draw", action="store_true", help="write no drawn images or video")
    add_stitch_arguments(parser)
    add(
        "--show_suppressed",
        action="store_true",
        help="also draw the candidates before stitching, in red",
    )
    add_gpu_argument(parser)


def run(options: argparse.Namespace) -> int:
    use_gpus(options.gpu)
    if options.min_conf is not None and not 0 <= options.min_conf <= 1:
        raise TensorBoxError(f"--min_conf is {options.min_conf}. Give a score from 0 to 1.")
    if options.show_suppressed and options.tile:
        raise TensorBoxError("--show_suppressed shows a single pass. Leave out it or --tile.")
    if options.weights is not None:
        return _predict(options, options.sources, options.weights)
    if len(options.sources) != 3 or not options.sources[2].lower().endswith(".json"):
        raise TensorBoxError("Name the model with --weights: a run folder, checkpoint or export.")
    source, weights, hypes = options.sources
    if options.out or options.format or options.no_draw:
        return _predict(options, [source], weights, hypes)
    return _predict_as_the_fork_did(options, source, weights, hypes)


def _predict(
    options: argparse.Namespace, sources: list[str], weights: str, hypes: str | None = None
) -> int:
    from tensorbox.annotations.writing import format_for
    from tensorbox.inference.predicting import Job, labels_path
    from tensorbox.inference.sources import find_sources
    from tensorbox.media.streams import is_stream, open_stream
    from tensorbox.system.outputs import DRAWN, FRAMES

    out = expanded(options.out or "output/predictions")
    with claimed(out):
        format = format_for(out, options.format) if options.format else None
        if format:
            labels_path(out, format)
        stream = open_stream(sources[0]) if len(sources) == 1 and is_stream(sources[0]) else None
        files, errors = find_sources([] if stream else sources, [out / DRAWN, out / FRAMES])
        if not files and not stream:
            raise errors[0]

        detector, draw = _load(options, weights, hypes), not options.no_draw
        min_conf = detector.threshold if options.min_conf is None else options.min_conf
        job = Job(detector, out, min_conf, options.tile, draw, options.show_suppressed, format)
        for error in errors:
            job.report(error)
        if stream:
            job.watch(stream)
        else:
            job.run(files)
    return 1 if job.failures else 0


def _predict_as_the_fork_did(
    options: argparse.Namespace, source: str, weights: str, hypes: str
) -> int:
    from tensorbox.inference import legacy

    files, detector = legacy.images_in(source), _load(options, weights, hypes)
    failures = legacy.predict_all(
        files, detector, options.min_conf, options.tile, options.show_suppressed
    )
    return 1 if failures else 0


def _load(options: argparse.Namespace, weights: str, hypes: str | None) -> "Detector":
    from tensorbox.inference import Detector
    from tensorbox.inference.engines import format_of

    if options.show_suppressed and format_of(expanded(weights)):
        raise TensorBoxError(f"{weights} is an export; --show_suppressed needs the run folder.")
    return Detector.load(weights, tau=options.tau, max_boxes=options.max_boxes, hypes=hypes)
