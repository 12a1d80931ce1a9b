"""Flags that several commands share."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorbox.inference import Detector


class Once(argparse.Action):
    """Stores a value as argparse does, but refuses a second instead of forgetting the first."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: str | None = None) -> None:
        if getattr(options, self.dest) not in (None, value):
            parser.error(f"{flag} is given twice. Give it once, for a folder that holds both.")
        setattr(options, self.dest, value)


def add_model_arguments(parser: argparse.ArgumentParser, required: bool = True) -> Any:
    """Add `--weights | --find`. It returns their group, to which a command may add a third way."""
    group = parser.add_mutually_exclusive_group(required=required)
    group.add_argument("--weights", metavar="W", help="a run folder, a checkpoint or an export")
    group.add_argument(
        "--find",
        metavar="NAME,NAME",
        type=name_list,
        help="find these things with a ready-made model, which needs no training",
    )
    return group


def has_model(options: argparse.Namespace) -> bool:
    return options.weights is not None or options.find is not None


def detector_from(options: argparse.Namespace) -> "Detector":
    """The model of `--weights` or `--find`, with any `--tau` and `--max_boxes`."""
    from tensorbox.inference import Detector

    changes = {key: getattr(options, key, None) for key in ("tau", "max_boxes")}
    if options.find is not None:
        return Detector.find(*options.find, **changes)
    return Detector.load(options.weights, **changes)


def name_list(text: str) -> tuple[str, ...]:
    """The names in `cat, traffic light`, each once."""
    names = tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if not names:
        raise argparse.ArgumentTypeError("give names with commas between them, as in person,car")
    return names


def add_stitch_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--tau",
        metavar="IOU",
        type=float,
        help="the IoU above which two boxes are one object (default: the model's)",
    )
    add("--max_boxes", metavar="N", type=int, help="the most boxes from one image or tile")


def add_label_format_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--label_format",
        metavar="NAME",
        help="the labels' format, such as mot or yolo:pose; only where a message asks for it",
    )


def add_gpu_argument(parser: argparse.ArgumentParser) -> None:
    """Its value goes to `hardware.use_gpus`."""
    parser.add_argument("--gpu", metavar="N", help="the GPU to use, as in CUDA_VISIBLE_DEVICES")
