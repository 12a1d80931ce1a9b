"""KITTI: rows of `type truncated occluded alpha left top right bottom`, seven 3D values, a score.

The object benchmark has a file for each image. The tracking benchmark has one for each sequence,
and puts a frame and a track before each row.
"""

from tensorbox.annotations.builder import Entry
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.format import Evidence, Format
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.text_labels import file_per_image, file_per_video
from tensorbox.annotations.values import corners, is_number, number


def _is_object(cells: list[str]) -> bool:
    return len(cells) in (15, 16) and not is_number(cells[0]) and all(map(is_number, cells[1:]))


def _is_tracked(cells: list[str]) -> bool:
    return _is_object(cells[2:]) and all(map(is_number, cells[:2]))


def _read_row(cells: list[str], entry: Entry) -> None:
    if len(cells) not in (15, 16):
        raise BadValue(f"it has {len(cells)} values from the type on, not 15 or 16. Mend the row.")
    box = corners(cells[4:8], ("left", "top", "right", "bottom"))
    score = number(cells[15], "the score") if len(cells) == 16 else NO_SCORE
    is_region = cells[0].lower() == "dontcare"
    entry.box(box, "" if is_region else cells[0], is_region, score)


def _image_folder(label_folder: str) -> str:
    """`label_2` goes with the left camera's `image_2`, and not with the right one's `image_3`."""
    name = label_folder.lower()
    return name.replace("label", "image") if "label" in name else "images"


OBJECTS = Format(
    name="kitti",
    title="KITTI",
    suffixes=(".txt",),
    evidence=lambda head: Evidence.clear_if(head.suffix != ".csv" and head.most_rows(_is_object)),
    read=file_per_image(_read_row, _image_folder),
    per_image=True,
)
TRACKS = Format(
    name="kitti",
    title="KITTI (tracking)",
    suffixes=(".txt",),
    evidence=lambda head: Evidence.clear_if(head.suffix != ".csv" and head.most_rows(_is_tracked)),
    read=file_per_video(_read_row, _image_folder),
)
