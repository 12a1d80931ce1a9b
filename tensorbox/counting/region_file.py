"""The small JSON file of lines and zones that `--edit_regions` writes and `--regions` reads."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.annotations.files import read_json, writing
from tensorbox.annotations.values import loose_number, stated_size
from tensorbox.counting.regions import Regions
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size

FORMAT_VERSION = 1


def write_regions(file: Path, regions: Regions, size: Size) -> None:
    values = {"format_version": FORMAT_VERSION, "frame_size": size, **regions.to_json()}
    # The numbers of a point stay on one line.
    text = re.sub(
        r"\[\n\s+([\d.]+),\n\s+([\d.]+)\n\s+\]", r"[\1, \2]", json.dumps(values, indent=2)
    )
    with writing(file) as out:
        out.write(text + "\n")


def read_regions(file: Path, size: Size | None) -> Regions:
    """Points that were drawn on a larger or smaller copy of the picture are scaled to `size`."""
    if not file.is_file():
        raise TensorBoxError(f"{file}: no such file. Make it with --edit_regions.")
    values = read_json(file)
    if (
        isinstance(values, dict)
        and loose_number(str(values.get("format_version"))) > FORMAT_VERSION
    ):
        raise TensorBoxError(f"{file} was written by a newer TensorBox. Upgrade to read it.")
    regions, stated = Regions.from_json(values, str(file)), values.get("frame_size")
    drawn_on = stated_size(*stated) if isinstance(stated, list) and len(stated) == 2 else None
    if not (size and drawn_on) or size == drawn_on:
        return regions
    scale = np.divide(size, drawn_on)
    if abs(scale[0] / scale[1] - 1) > 0.01:
        raise TensorBoxError(
            f"{file} was drawn on a {drawn_on[0]}x{drawn_on[1]} picture, which has another shape "
            f"than these {size[0]}x{size[1]} frames. Draw a new file with --edit_regions."
        )

    def scaled(group: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(replace(each, points=(each.points * scale).round(2)) for each in group)

    return Regions(scaled(regions.lines), scaled(regions.zones))
