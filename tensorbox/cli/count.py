"""`tensorbox count`: follow objects through a recording, and count them at lines and in zones."""

import argparse
import math
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from tensorbox.cli import flags
from tensorbox.cli.output_folder import claimed
from tensorbox.console import command_line, say
from tensorbox.counting.clock import parse_every, parse_start
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded
from tensorbox.system.hardware import use_gpus
from tensorbox.system.outputs import COUNT_RESULTS, PREDICTIONS, REGIONS

if TYPE_CHECKING:
    from tensorbox.counting.regions import Regions
    from tensorbox.media.images import Size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A count that was stopped goes on when the same command is given again."
    add = parser.add_argument
    add(
        "sources",
        metavar="SOURCE",
        nargs="*",
        help="the videos of one recording, or their folder; a folder of frames; a camera's "
        "number; or an RTSP or HTTP address",
    )
    boxes = flags.add_model_arguments(parser, required=False).add_argument
    boxes("--predictions", metavar="FILE", help="saved boxes: predictions.json or a MOT det.txt")
    add("--out", metavar="DIR", default="output/counts", help="for the results (%(default)s)")

    add = parser.add_argument_group("what is counted").add_argument
    add("--edit_regions", action="store_true", help="draw lines and zones in the browser")
    add("--regions", metavar="FILE", help="the lines and zones that --edit_regions saved")
    for flag, points, meaning in (
        ("--line", "x1,y1,x2,y2[:IN,OUT]", "count crossings of this line, in pixels; repeatable"),
        ("--zone", "x1,y1,x2,y2,x3,y3,...", "count objects in this polygon; repeatable"),
    ):
        add(flag, metavar=f"NAME={points}", action="append", default=[], help=meaning)
    add("--classes", metavar="A,B", type=flags.name_list, help="count only these classes")
    add(
        "--anchor",
        choices=["centre", "center", "foot"],
        metavar="centre|foot",
        help="the point of a box that is counted (default: centre)",
    )

    add = parser.add_argument_group("time and results").add_argument
    add("--start", metavar="TIME", help="of the first frame, as in 2026-05-04T07:00:00+02:00")
    add("--every", metavar="LENGTH", help="write intervals.csv, by 30s, 15min, 1h or the like")
    add("--fps", metavar="F", type=float, help="frames a second, to replace the source's times")
    add("--truth", metavar="FILE", help="compare with a hand tally (CSV) or true tracks (MOT)")
    add("--no_draw", action="store_true", help="write no drawn video")

    add = parser.add_argument
    add(
        "--min_conf",
        metavar="SCORE",
        type=float,
        help="the lowest score that begins a track (default: the model's thresholds)",
    )
    add("--tile", action="store_true", help="cut large frames into tiles at the training scale")
    flags.add_stitch_arguments(parser)
    flags.add_gpu_argument(parser)
    add("--port", metavar="N", type=int, help="for --edit_regions: the port on 127.0.0.1")
    add("--no_browser", action="store_true", help="for --edit_regions: only print the link")


def run(options: argparse.Namespace) -> int:
    from tensorbox.counting.regions import Regions

    use_gpus(options.gpu)
    regions, out = Regions.parse(options.line, options.zone), expanded(options.out)
    _check_flags(options)
    if options.edit_regions:
        _edit(options, regions, out)
        if not (flags.has_model(options) or options.predictions):
            return 0
        regions = Regions()  # they are in the file now
    with claimed(out), ExitStack() as resources:
        return _count(options, regions, out, resources)


def _check_flags(options: argparse.Namespace) -> None:
    has_model, score = flags.has_model(options), options.min_conf
    options.start = None if options.start is None else parse_start(options.start)
    options.every = None if options.every is None else parse_every(options.every)
    if not (has_model or options.predictions or options.edit_regions):
        raise TensorBoxError("Give a model with --weights or --find, or boxes with --predictions.")
    if (has_model or options.edit_regions) and not options.sources:
        raise TensorBoxError("Name the SOURCE: videos, a folder, a camera or a stream.")
    if score is not None and not (0 < score <= 1 if has_model else math.isfinite(score)):
        raise TensorBoxError(f"--min_conf is {score}. Give a score above 0, up to 1.")
    if not has_model and (options.tile or (options.tau, options.max_boxes) != (None, None)):
        raise TensorBoxError("--tile, --tau and --max_boxes need a model. Leave them out.")


def _edit(options: argparse.Namespace, regions: "Regions", out: Path) -> None:
    from tensorbox.counting.editor import edit_regions
    from tensorbox.counting.recording import Recording, find_recording

    clip = Recording.of(*find_recording(options.sources, options.fps), options.start).first
    options.regions = options.regions or str(out / REGIONS)
    file, at_foot = expanded(options.regions), options.anchor == "foot"
    edit_regions(clip, file, regions, out, at_foot, options.port, not options.no_browser)
    say(f"Saved them. To count there, give {command_line('--regions', file)}")


def _count(options: argparse.Namespace, given: "Regions", out: Path, resources: ExitStack) -> int:
    from tensorbox.counting.box_file import model_name, resume
    from tensorbox.counting.footage import from_model
    from tensorbox.counting.job import Job
    from tensorbox.counting.recording import Recording, find_recording
    from tensorbox.counting.recount import from_saved
    from tensorbox.counting.saved import Saved
    from tensorbox.counting.settings import Settings

    sources, saved = options.sources, None
    if flags.has_model(options):
        recording = Recording.of(*find_recording(sources, options.fps), options.start)
        regions = _regions(options, given, recording.first.size)
        detector = flags.detector_from(options)
        footage = from_model(recording, detector, options.min_conf, options.tile)
        how = [getattr(options, key) for key in ("find", "tile", "tau", "max_boxes", "fps")]
        footage.model = model_name(options.weights and detector.source, footage.thresholds, *how)
    else:
        saved = resources.enter_context(closing(Saved(expanded(options.predictions))))
        footage = from_saved(saved, sources, options.fps, options.start, options.min_conf)
        regions = _regions(options, given, footage.size)
    truth = expanded(options.truth) if options.truth else None
    settings = Settings(regions, options.classes, options.anchor == "foot", options.every, truth)

    inputs = [clip.path for clip in footage.recording.clips] + [saved and saved.file, truth]
    inputs.append(options.regions and expanded(options.regions))
    reads_own_boxes = _reads_own_boxes([path for path in inputs if path and path.exists()], out)
    draw, save_boxes = bool(sources) and not options.no_draw, bool(sources) and not reads_own_boxes
    job = Job(footage, settings.checked(footage), out, draw, save_boxes)
    if not saved:
        resume(footage, out / PREDICTIONS, resources)
    job.run()
    return 1 if job.has_failed else 0


def _regions(options: argparse.Namespace, given: "Regions", size: "Size | None") -> "Regions":
    from tensorbox.counting.region_file import read_regions

    file = options.regions and expanded(options.regions)
    regions = read_regions(file, size).joined(given) if file else given
    if size:
        regions.check_inside(size)
    if options.every and not regions.all:
        raise TensorBoxError("--every tabulates lines and zones. Give --regions, --line or --zone.")
    return regions


def _reads_own_boxes(inputs: list[Path], out: Path) -> bool:
    """Whether an input is the `predictions.json` in `out`. Any other output is refused as one."""
    written = [out, *(out / name for name in (*COUNT_RESULTS, PREDICTIONS))]
    shared = [path for path in written if path.exists() and any(map(path.samefile, inputs))]
    if clash := next((path for path in shared if path != out / PREDICTIONS), None):
        raise TensorBoxError(f"{clash} would be both read and written. Choose another --out.")
    return bool(shared)
