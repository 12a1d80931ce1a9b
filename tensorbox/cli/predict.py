"""`tensorbox predict`: find boxes in images and video."""

import argparse

from tensorbox.cli.flags import (
    add_gpu_argument,
    add_model_arguments,
    add_stitch_arguments,
    detector_from,
)
from tensorbox.cli.output_folder import claimed
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded
from tensorbox.system.hardware import use_gpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="an image, a video, a folder or a quoted glob; or one camera number or stream address",
    )
    add_model_arguments(parser)
    add("--out", metavar="DIR", help="folder for the results (default: output/predictions)")
    add(
        "--min_conf",
        metavar="SCORE",
        type=float,
        help="the lowest score that is reported (default: each class's threshold)",
    )
    add("--tile", action="store_true", help="cut large images into tiles at the training scale")
    add("--format", help="also write the boxes as labels, in any format that `convert` writes")
    add("--zones", metavar="FILE", help="also count in each polygon of this layer, on a map")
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

    from tensorbox.annotations.writing import format_for
    from tensorbox.inference.engines import format_of
    from tensorbox.inference.maps.zones import Zones
    from tensorbox.inference.predicting import LAYER_FORMATS, Job, labels_path
    from tensorbox.inference.sources import find_sources
    from tensorbox.media.rasters import geo
    from tensorbox.media.streams import is_stream, open_stream
    from tensorbox.system.outputs import DRAWN, FRAMES

    if options.show_suppressed and (options.find or format_of(expanded(options.weights))):
        raise TensorBoxError("--show_suppressed needs a run folder or a checkpoint. Leave it out.")
    sources, out = options.sources, expanded(options.out or "output/predictions")
    with claimed(out):
        format = format_for(out, options.format) if options.format else None
        if format:
            labels_path(out, format)
        stream = open_stream(sources[0]) if len(sources) == 1 and is_stream(sources[0]) else None
        files, errors = find_sources([] if stream else sources, [out / DRAWN, out / FRAMES])
        if not files and not stream:
            raise errors[0]
        if format in LAYER_FORMATS:
            geo("pyogrio")  # a missing library is told before the work
        zones = Zones(expanded(options.zones), files) if options.zones else None

        detector, draw = detector_from(options), not options.no_draw
        job = Job(
            detector,
            out,
            options.min_conf,
            options.tile,
            draw,
            options.show_suppressed,
            format,
            zones,
        )
        for error in errors:
            job.report(error)
        if stream:
            job.watch(stream)
        else:
            job.run(files)
    return 1 if job.failures else 0
