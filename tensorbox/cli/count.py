"""`tensorbox count`: follow objects through a video, and count them at lines and in zones."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from tensorbox.cli.flags import add_gpu_argument, add_stitch_arguments
from tensorbox.cli.output_folder import claimed
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded
from tensorbox.system.hardware import use_gpus
from tensorbox.system.outputs import COUNT_FILES, PREDICTIONS

if TYPE_CHECKING:
    from tensorbox.counting.footage import Footage
    from tensorbox.counting.regions import Regions
    from tensorbox.media.images import Size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no --line and no --zone, it saves a frame with a grid to choose them from."
    )
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        nargs="?",
        help="a video, a folder of frames, a camera's number, or an RTSP or HTTP address",
    )
    boxes = parser.add_mutually_exclusive_group(required=True).add_argument
    boxes("--weights", metavar="W", help="a run folder, a checkpoint or an export")
    boxes("--predictions", metavar="FILE", help="saved boxes: predictions.json or a MOT det.txt")
    add(
        "--out", metavar="DIR", default="output/counts", help="folder for the results (%(default)s)"
    )
    for flag, points, meaning in (
        ("--line", "x1,y1,x2,y2", "count crossings of this line, in pixels; repeatable"),
        ("--zone", "x1,y1,x2,y2,x3,y3,...", "count objects in this polygon; repeatable"),
    ):
        add(flag, metavar=f"NAME={points}", action="append", default=[], help=meaning)
    add(
        "--anchor",
        choices=["centre", "center", "foot"],
        metavar="centre|foot",
        help="the point of a box that is counted (default: centre)",
    )
    add(
        "--fps", metavar="F", type=float, help="frames a second, in place of the source's own times"
    )
    add("--no_draw", action="store_true", help="write no drawn video")
    add(
        "--min_conf",
        metavar="SCORE",
        type=float,
        help="the lowest score that begins a track (default: the model's threshold)",
    )
    add("--tile", action="store_true", help="cut large frames into tiles at the training scale")
    add_stitch_arguments(parser)
    add_gpu_argument(parser)


def run(options: argparse.Namespace) -> int:
    from tensorbox.counting.regions import Regions

    use_gpus(options.gpu)
    regions, out = Regions.parse(options.line, options.zone), expanded(options.out)
    _check_flags(options)
    with claimed(out):
        from tensorbox.counting.job import Job

        load = _with_model if options.weights is not None else _from_saved_boxes
        footage, inputs = load(options, regions)
        job = Job(
            footage,
            regions,
            out,
            draw=not options.no_draw,
            save_boxes=not _overwrites_saved_boxes(inputs, out),
            at_foot=options.anchor == "foot",
        )
        job.run()
    return 1 if job.failures else 0


def _check_flags(options: argparse.Namespace) -> None:
    has_model, score = options.weights is not None, options.min_conf
    if has_model and options.source is None:
        raise TensorBoxError("Name the SOURCE: a video, a folder of frames, a camera or a stream.")
    if score is not None and not (0 < score <= 1 if has_model else math.isfinite(score)):
        raise TensorBoxError(f"--min_conf is {score}. Give a score above 0, up to 1.")
    if not has_model and (options.tile or (options.tau, options.max_boxes) != (None, None)):
        raise TensorBoxError("--tile, --tau and --max_boxes need a model. Leave them out.")


def _with_model(options: argparse.Namespace, regions: "Regions") -> tuple["Footage", list[Path]]:
    """The footage, and the files that it is read from."""
    from tensorbox.counting.footage import from_model, open_source
    from tensorbox.inference import Detector

    source = open_source(options.source, options.fps)
    _check_regions(regions, source.size)
    detector = Detector.load(options.weights, tau=options.tau, max_boxes=options.max_boxes)
    footage = from_model(source, detector, options.min_conf, options.tile)
    return footage, [source.path] if source.path else []


def _from_saved_boxes(
    options: argparse.Namespace, regions: "Regions"
) -> tuple["Footage", list[Path]]:
    from tensorbox.counting.footage import check_rate, from_saved, open_source
    from tensorbox.counting.saved import read_saved

    check_rate(options.fps)
    named = None if options.source is None else expanded(options.source)
    saved = read_saved(expanded(options.predictions), named)
    source = open_source(options.source, options.fps, saved.rate) if named else None
    footage = from_saved(saved, source, options.fps, options.min_conf)
    _check_regions(regions, footage.size)
    return footage, [saved.file, *([source.path] if source and source.path else [])]


def _check_regions(regions: "Regions", size: "Size | None") -> None:
    if size:
        for region in regions.all:
            region.check_inside(size)


def _overwrites_saved_boxes(inputs: list[Path], out: Path) -> bool:
    """Whether an input is the `predictions.json` in `out`. Any other output is refused as one."""

    existing = [path for path in (out, *(out / name for name in COUNT_FILES)) if path.exists()]
    shared = [path for path in existing if any(map(path.samefile, inputs))]
    if clash := next((path for path in shared if path != out / PREDICTIONS), None):
        raise TensorBoxError(f"{clash} would be both read and written. Choose another --out.")
    return bool(shared)
