"""The small JSON file of lines and zones that `--edit_regions` writes and `--regions` reads."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, PositiveInt, ValidationError

from tensorbox.annotations.files import read_json, writing
from tensorbox.annotations.values import loose_number
from tensorbox.counting.regions import Line, Region, Regions, Zone
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import Size

FORMAT_VERSION = 1


class _Entry(BaseModel, extra="forbid"):
    name: str
    points: list[tuple[float, float]]
    directions: list[str] | None = None


class Drawing(BaseModel, extra="forbid"):
    """The file's content. A key that is mistyped would lose a region or its scale."""

    format_version: int = FORMAT_VERSION
    frame_size: tuple[PositiveInt, PositiveInt] | None = None
    lines: list[_Entry] = []
    zones: list[_Entry] = []

    @classmethod
    def of(cls, regions: Regions, size: Size) -> Self:
        lines = [
            _Entry(name=each.name, points=each.points.tolist(), directions=list(each.directions))
            for each in regions.lines
        ]
        zones = [_Entry(name=each.name, points=each.points.tolist()) for each in regions.zones]
        return cls(frame_size=size, lines=lines, zones=zones)

    def regions(self, origin: object, size: Size | None) -> Regions:
        """Scaled from the picture that they were drawn on to `size`. Errors name `origin`."""
        scale = np.divide(size, self.frame_size) if size and self.frame_size else np.ones(2)
        if abs(scale[0] / scale[1] - 1) > 0.01:
            raise TensorBoxError(
                f"{origin} was drawn on a picture of {self.frame_size} pixels, which has another "
                f"shape than these frames of {size}. Draw a new file with --edit_regions."
            )

        def checked(kind: type[Region], entry: _Entry) -> Any:
            try:
                region = kind.checked(entry.name, entry.points, entry.directions)
            except ValueError as problem:
                which = f"{kind.flag[2:]} {entry.name!r}"
                raise TensorBoxError(f"{origin}, {which}: {problem}. Correct it.") from None
            return replace(region, points=(region.points * scale).round(2))

        lines = tuple(checked(Line, each) for each in self.lines)
        return Regions(lines).joined(Regions((), tuple(checked(Zone, each) for each in self.zones)))


def write_regions(file: Path, regions: Regions, size: Size) -> None:
    text = json.dumps(Drawing.of(regions, size).model_dump(exclude_none=True), indent=2)
    with writing(file) as out:  # with the numbers of a point on one line
        out.write(re.sub(r"\[\n\s+([\d.]+),\n\s+([\d.]+)\n\s+\]", r"[\1, \2]", text) + "\n")


def read_regions(file: Path, size: Size | None) -> Regions:
    if not file.is_file():
        raise TensorBoxError(f"{file}: no such file. Make it with --edit_regions.")
    if not isinstance(values := read_json(file), dict):
        raise TensorBoxError(f"{file} has no lists of lines and zones. Use --edit_regions.")
    if loose_number(str(values.get("format_version"))) > FORMAT_VERSION:
        raise TensorBoxError(f"{file} was written by a newer TensorBox. Upgrade to read it.")
    try:
        return Drawing.model_validate(values).regions(file, size)
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(str(key + 1) if isinstance(key, int) else key for key in first["loc"])
        cure = "Correct it, or draw a new file with --edit_regions."
        raise TensorBoxError(f"{file}, {place}: {first['msg'].lower()}. {cure}") from None
