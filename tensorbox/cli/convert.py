"""`tensorbox convert PATH OUT`."""

import argparse
from dataclasses import replace

from tensorbox.cli.label_flags import add_label_arguments, reading_keys
from tensorbox.console import count, say
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import expanded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="labels in any supported format: a file, a folder or a zip")
    add("out", metavar="OUT", help="the file to write; for voc and yolo, a new folder")
    add(
        "--format",
        help="tensorbox, idl, al, coco, voc, yolo, csv, geojson or gpkg "
        "(default: the one that OUT ends in, else tensorbox)",
    )
    add_label_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from tensorbox.annotations import read_dataset, write_dataset
    from tensorbox.annotations.unpacking import with_lasting_images
    from tensorbox.annotations.writing import each_image_once, format_for

    out = expanded(options.out)
    format = format_for(out, options.format)
    dataset = read_dataset(options.path, **reading_keys(options))
    inputs = [dataset.source, *dataset.files, *(each.path for each in dataset.annotations)]
    if out.exists() and any(path.exists() and path.samefile(out) for path in inputs):
        raise TensorBoxError(f"{out} is part of the input, and would be lost. Name another OUT.")
    dataset = replace(dataset, annotations=each_image_once(dataset))
    if format not in ("voc", "yolo"):  # those two copy all their images
        dataset = with_lasting_images(dataset, out)
    write_dataset(dataset, out, format)
    images = count(len(dataset.annotations), "image")
    boxes = count(sum(len(each.boxes) for each in dataset.annotations), "box")
    say(f"Read {images} with {boxes} as {dataset.format}. Wrote {out} ({format}).")
