"""An image while its labels are being read."""

from dataclasses import dataclass, field
from pathlib import Path

from tensorbox.annotations.dataset import IgnoreRule
from tensorbox.media.images import Size


@dataclass(slots=True, eq=False)
class Entry:
    """One mention of an image in a label file."""

    name: str  # as written
    path: Path
    file: Path
    origin: str
    box_place: str  # with a box's number after it, the box's place
    split: str | None
    size: Size | None = None
    frame: int | None = None
    boxes_lost: bool = False
    ignore_rule: IgnoreRule = "coco"
    image_id: int | str | None = None
    is_vouched: bool = True  # if it has no box, the labels say that someone found it empty
    is_ground: bool = False
    is_left_out: bool = False
    rows: bytearray = field(default_factory=bytearray)
