"""`tensorbox evaluate`: score a detector, or saved predictions, against labelled images."""

import argparse
from contextlib import nullcontext

from tensorbox.cli.flags import (
    Once,
    add_gpu_argument,
    add_model_arguments,
    add_stitch_arguments,
)
from tensorbox.cli.label_flags import add_label_arguments, reading_keys
from tensorbox.cli.output_folder import claimed
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded
from tensorbox.system.hardware import use_gpus

_YES, _NO = ("true", "yes", "1"), ("false", "no", "0", "")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = add_model_arguments(parser).add_argument
    what("--predictions", metavar="FILE", help="saved predictions, to score without a model")
    what("--follow", metavar="RUN", help="score each checkpoint of a run until its training ends")

    add = parser.add_argument
    add(
        "--test_boxes",
        metavar="PATH",
        action=Once,
        help="the labels (default: the run's own test set)",
    )
    add_label_arguments(parser)
    add(
        "--out",
        metavar="DIR",
        help="folder for the results (default: in the run folder, or else in output/)",
    )
    add(
        "--iou_threshold",
        metavar="IOU",
        type=float,
        default=0.5,
        help="the IoU that makes a match, for all figures but AP (default: %(default)s)",
    )
    add(
        "--min_conf",
        metavar="SCORE",
        type=float,
        help="the lowest score that is drawn and counted (default: the model's, for each class)",
    )
    add_stitch_arguments(parser)
    add("--tile", action="store_true", help="cut large images into tiles at the training scale")
    add(
        "--show_suppressed",
        metavar="True|False",
        type=_yes_or_no,
        nargs="?",
        const=True,
        help="also draw the candidates before stitching, in red",
    )
    add("--expname", metavar="NAME", default="", help="a name to put in the default file names")
    add_gpu_argument(parser)
    add("--logdir", help=argparse.SUPPRESS)  # the original took it, and did not use it either


def run(options: argparse.Namespace) -> None:
    use_gpus(options.gpu)
    with nullcontext() if options.out is None else claimed(expanded(options.out)):
        _evaluate(options)


def _evaluate(options: argparse.Namespace) -> None:
    names = "test_boxes", "out", "iou_threshold", "min_conf", "tau", "max_boxes", "tile"
    settings = {name: getattr(options, name) for name in names}
    settings |= reading_keys(options)

    if options.follow is None:
        from tensorbox.evaluation import evaluate

        evaluate(
            options.weights,
            predictions=options.predictions,
            find=options.find,
            show_suppressed=options.show_suppressed,
            expname=options.expname,
            **settings,
        )
    elif options.show_suppressed or options.expname:
        raise TensorBoxError("--follow takes no --show_suppressed or --expname. Leave them out.")
    else:
        from tensorbox.evaluation.following import follow

        follow(options.follow, **settings)


def _yes_or_no(word: str) -> bool:
    if word.lower() not in _YES + _NO:
        raise argparse.ArgumentTypeError(f"expected True or False, not '{word}'")
    return word.lower() in _YES
