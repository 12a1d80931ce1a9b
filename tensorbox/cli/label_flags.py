"""The flags that say how labels are to be read."""

import argparse
from typing import Any

from tensorbox.cli.flags import add_label_format_argument

_KEYS = ("label_format", "point_size", "raster", "plots")


def add_label_arguments(parser: argparse.ArgumentParser, dots: str = "read dots as") -> None:
    add_label_format_argument(parser)
    add = parser.add_argument
    add(
        "--point_size",
        metavar="SIZE",
        help=f"{dots} objects of this size: 24 (pixels) or 3m (on a map)",
    )
    add("--raster", metavar="FILE", help="the image under a layer of shapes (default: beside it)")
    add("--plots", metavar="FILE", help="a layer of polygons that says which ground is labelled")


def reading_keys(options: argparse.Namespace) -> dict[str, Any]:
    """Those that were given. They are keywords of `read_dataset`, and keys of the hypes' `data`."""
    return {key: value for key in _KEYS if (value := getattr(options, key))}
