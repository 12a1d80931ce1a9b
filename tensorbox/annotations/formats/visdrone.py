"""VisDrone: rows of `left, top, width, height, score, category, truncation, occlusion`.

The DET task has a file for each image. VID and MOT have one for each sequence, and put a frame and
a track before each row.
"""

from tensorbox.annotations.builder import Entry
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.files import child
from tensorbox.annotations.format import Evidence, Format, Head
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.text_labels import file_per_image, file_per_video
from tensorbox.annotations.values import corners_of_xywh, loose_number, number, whole_number

# By category. 0 is a region to ignore.
_CLASSES = (
    *("", "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle"),
    *("awning-tricycle", "bus", "motor", "others"),
)


def _fits(cells: list[str]) -> bool:
    if len(cells) != 8:
        return False
    _, _, width, height, score, category, truncation, occlusion = map(loose_number, cells)
    are_codes = category in range(len(_CLASSES)) and {truncation, occlusion} <= {-1, 0, 1, 2}
    return are_codes and 0 <= score <= 1 and max(width, height) > 1


def _video_evidence(head: Head) -> Evidence:
    """The same ten columns can be MOT's, so the layout of the folders decides where it can."""
    if head.rows and child(head.path.parent.parent, "sequences", head.path.stem):
        return Evidence.CLEAR
    if not head.most_rows(lambda cells: _fits(cells[2:])):
        return Evidence.NONE
    if head.path.stem.lower().startswith("uav"):
        return Evidence.CLEAR
    # MOT's trackers fill the last columns with -1 or 0.
    return Evidence.fits_if(head.most_rows(lambda c: len(c) == 10 and c[7] != "0" and c[9] != "-1"))


def _read_row(cells: list[str], entry: Entry) -> None:
    if len(cells) < 8:
        raise BadValue("expected a box, score, category, truncation and occlusion. Complete it.")
    score, category = number(cells[4], "the score"), whole_number(cells[5], "the category")
    if category not in range(len(_CLASSES)):
        raise BadValue(f"the category is {category}, but VisDrone's are 0 to {len(_CLASSES) - 1}.")
    # Results have -1 for the truncation. In the truth, a score of 0 marks a box to ignore.
    is_result = number(cells[6], "the truncation") < 0 or score not in (0, 1)
    ignore = category == 0 or (score == 0 and not is_result)
    box = corners_of_xywh(cells[:4], "left, top, width or height")
    entry.box(box, _CLASSES[category], ignore, score if is_result else NO_SCORE)


IMAGES = Format(
    name="visdrone",
    title="VisDrone",
    suffixes=(".txt",),
    evidence=lambda head: Evidence.fits_if(head.most_rows(_fits)),
    read=file_per_image(_read_row, lambda _: "images"),
    per_image=True,
)
VIDEOS = Format(
    name="visdrone",
    title="VisDrone (video)",
    suffixes=(".txt",),
    evidence=_video_evidence,
    read=file_per_video(_read_row, lambda _: "sequences"),
)
