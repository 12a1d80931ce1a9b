"""`tensorbox compare`: score several runs on the same images, and say whether they differ."""

import argparse

from tensorbox.cli.flags import Once, add_gpu_argument
from tensorbox.cli.label_flags import add_label_arguments, reading_keys
from tensorbox.cli.output_folder import claimed
from tensorbox.system.folders import expanded
from tensorbox.system.hardware import use_gpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="+", help="two or more run folders, checkpoints or exports")
    add(
        "--test_boxes",
        metavar="PATH",
        action=Once,
        help="the labels (default: the runs' test images that none of them trained on)",
    )
    add_label_arguments(parser)
    add(
        "--out",
        metavar="DIR",
        default="output/comparison",
        help="folder for the results (%(default)s)",
    )
    add_gpu_argument(parser)


def run(options: argparse.Namespace) -> None:
    use_gpus(options.gpu)
    with claimed(out := expanded(options.out)):
        from tensorbox.evaluation.comparison import compare

        compare(options.runs, options.test_boxes, out, reading_keys(options))
