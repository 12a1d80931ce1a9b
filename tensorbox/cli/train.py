"""`tensorbox train`."""

import argparse
import time

from tensorbox.cli.flags import Once, name_list
from tensorbox.cli.label_flags import add_label_arguments
from tensorbox.errors import TensorBoxError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--hypes", metavar="FILE_OR_NAME", help="a hypes file or shipped name (lstm_rezoom)")
    add(
        "--train_boxes",
        metavar="PATH",
        action="append",
        help="training labels; repeat it to merge several (a generated demo set)",
    )
    add(
        "--test_boxes",
        metavar="PATH",
        action=Once,
        help="test labels (the set's own, or a held-out share)",
    )
    add_label_arguments(parser)
    add(
        "--find",
        metavar="NAME,NAME",
        type=name_list,
        help="in place of --train_boxes: have a ready-made model label these things in --images",
    )
    add(
        "--images",
        metavar="SOURCE",
        nargs="+",
        action="extend",
        help="the videos, images or folders for --find",
    )
    add("--logdir", metavar="DIR", default="output", help="where the run folder is made (output)")
    add("--weights", metavar="W", help="a run folder or checkpoint to start from")
    add("--resume", metavar="RUN", help="go on with this run, under its own hypes")
    add(
        "--max_iter", metavar="N", type=int, help="length in steps; alone, it cancels a time budget"
    )
    add("--max_minutes", metavar="M", type=float, help="wall time of the whole command")
    add("--gpu", metavar="N[,N...]", help="the GPUs to use")
    add("--tpu", metavar="NAME", help="a TPU: local, its name, or grpc://HOST:PORT")
    add(
        "--workers",
        metavar="N",
        type=int,
        default=1,
        help="replicas of the network on this machine (1)",
    )
    add("--profile", action="store_true", help="trace a few steps and print where the time goes")
    add(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="override a hypes key, as in solver.learning_rate=0.01; repeatable",
    )


def run(options: argparse.Namespace) -> int:
    started = time.monotonic()

    from tensorbox.hypes.loading import parse_assignments
    from tensorbox.plan.request import Request
    from tensorbox.training.api import carry_out
    from tensorbox.training.signals import Interrupted

    arguments = vars(options) | {"started": started}
    del arguments["command"], arguments["set"]
    if options.workers < 1:
        raise TensorBoxError(f"--workers is {options.workers}, but it should be 1 or more.")
    try:
        carry_out(Request.of(parse_assignments(options.set), **arguments))
    except Interrupted as interruption:
        return interruption.exit_status
    return 0
