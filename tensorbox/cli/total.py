"""`tensorbox total`: correct a count of photos with a checked sample, and give its interval."""

import argparse
import math

from tensorbox.cli.flags import Once
from tensorbox.cli.label_flags import add_label_arguments, reading_keys
from tensorbox.cli.output_folder import claimed
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--predictions", metavar="FILE", required=True, help="the predictions.json of `predict`")
    step = parser.add_mutually_exclusive_group(required=True).add_argument
    step("--sample", metavar="N", type=int, help="draw N photos to check; a larger N keeps them")
    step("--checked", metavar="LABELS", action=Once, help="the corrected labels of those photos")
    add_label_arguments(parser)
    add(
        "--min_conf",
        metavar="SCORE",
        type=float,
        help="the lowest score that is counted (default: every box in the file)",
    )
    add("--out", metavar="DIR", default="output/total", help="folder for the results (%(default)s)")


def run(options: argparse.Namespace) -> None:
    from tensorbox.evaluation.totals import FEWEST_CHECKED, draw_sample, report_total
    from tensorbox.evaluation.totals.survey import Survey

    if options.sample is not None and options.sample < FEWEST_CHECKED:
        raise TensorBoxError(
            f"--sample is {options.sample}. Give {FEWEST_CHECKED} or more; try 20."
        )
    if not math.isfinite(options.min_conf or 0):
        raise TensorBoxError(f"--min_conf is {options.min_conf}. Give a score from 0 to 1.")
    survey, out = Survey.read(options.predictions, options.min_conf), expanded(options.out)
    with claimed(out):
        if options.checked is None:
            draw_sample(survey, options.sample, out)
        else:
            report_total(survey, options.checked, reading_keys(options), out)
