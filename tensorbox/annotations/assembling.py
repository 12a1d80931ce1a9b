"""From what the readers found to a `Dataset`, by the rules that hold for every format."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tensorbox.annotations.builder import COLUMNS, IGNORE, LABEL, NUMBER, ROW, SCORE, Builder, Entry
from tensorbox.annotations.class_names import tidy
from tensorbox.annotations.dataset import NO_SCORE, Annotation, Dataset
from tensorbox.annotations.points import NO_SIZE
from tensorbox.annotations.problems import Log
from tensorbox.annotations.repeats import without_repeats
from tensorbox.annotations.splits import with_settled_splits
from tensorbox.annotations.unlabelled import without_unlabelled
from tensorbox.media.images.tiff import TIFF_SUFFIXES

MAX_BOXES_PER_IMAGE = 100_000  # but for rasters, which are worked on in blocks
MAX_COORDINATE = 1e7

_BOXLESS = {  # warnings that become an error where there is nothing else
    "unsized point": f"it has only points, and no box. {NO_SIZE}",
    "boxless shape": "it has only lines or the like, and no box. Draw boxes, polygons or points.",
    "boxless object": "it says what the images show, but not where. Draw boxes or points.",
}


def assembled(builder: Builder, source: Path, format: str, skip_unlabelled: bool | None) -> Dataset:
    """The data set of all that was read from the user's `source` as `format`."""
    _require_some_box(builder)
    classes, relabel, numbered = builder.classes.settled(builder)
    entries = [entry for entry in builder.entries if not entry.is_left_out]
    builder.entries.clear()  # they refer back to it, and would outlive the reading
    for entry in entries:
        entry.path = builder.finder.confirmed(entry.path)
    entries = without_repeats(without_unlabelled(entries, skip_unlabelled, builder), builder)
    entries = [entry for entry in entries if _is_within_limit(entry, builder)]

    rows, ends = _sound_rows(entries, builder)
    boxes, ignore = rows[:, :4].copy(), rows[:, IGNORE] > 0
    labels, numbers = relabel[rows[:, LABEL].astype(np.intp)], rows[:, NUMBER].astype(np.int32)
    scores = rows[:, SCORE].copy() if (rows[:, SCORE] != NO_SCORE).any() else None
    annotations = [
        Annotation(
            path=entry.path,
            boxes=boxes[own],
            labels=labels[own],
            ignore=ignore[own],
            scores=None if scores is None else scores[own],
            size=entry.size,
            split=entry.split,
            origin=entry.origin,
            frame=entry.frame,
            boxes_lost=entry.boxes_lost,
            ignore_rule=entry.ignore_rule,
            image_id=entry.image_id,
            box_place=entry.box_place,
            box_numbers=numbers[own],
            is_ground=entry.is_ground,
        )
        for entry, own in zip(entries, map(slice, [0, *ends], ends), strict=True)
    ]
    images = with_settled_splits(annotations, builder.source, builder)
    ids = {tidy(name): key for name, key in builder.classes.ids.items()}
    return Dataset(
        images, classes, source, numbered, format, (*builder.files,), ids, builder.has_dots
    )


def _require_some_box(builder: Builder) -> None:
    if any(entry.rows for entry in builder.entries):
        return
    for kind, message in _BOXLESS.items():
        if skipped := next((each for each in builder.problems if each.kind == kind), None):
            builder.problems = [each for each in builder.problems if each.kind != kind]
            return builder.fail(skipped.place, message)


def _is_within_limit(entry: Entry, log: Log) -> bool:
    is_few = len(entry.rows) <= MAX_BOXES_PER_IMAGE * ROW.size
    if is_few or entry.is_ground or entry.path.suffix.lower() in TIFF_SUFFIXES:
        return True
    cure = "Cut it up, or save it as a TIFF."
    log.fail(entry.origin, f"more than {MAX_BOXES_PER_IMAGE:,} boxes in one image. {cure}")
    return False


def _sound_rows(entries: list[Entry], log: Log) -> tuple[np.ndarray, list[int]]:
    """All boxes in one array, ordered and without the empty ones, and each entry's end."""
    joined = bytearray().join(entry.rows for entry in entries)
    rows = np.frombuffer(joined, np.float64).reshape(-1, COLUMNS)
    lengths = np.array([len(entry.rows) // ROW.size for entry in entries], np.intp)
    owners = np.repeat(np.arange(len(entries)), lengths)  # [boxes]

    def places(chosen: np.ndarray) -> Iterator[tuple[str, str]]:
        for index in np.flatnonzero(chosen):
            box = ", ".join(f"{value:g}" for value in rows[index, :4])
            yield f"{entries[owners[index]].box_place} {rows[index, NUMBER]:.0f}", f"({box})"

    boxes = rows[:, :4]
    reach = np.abs(boxes).max(axis=1)
    wild = ~(reach <= MAX_COORDINATE)  # NaN too
    for place, box in places(wild):
        log.fail(place, f"the box {box} is in no image. Mend its numbers or remove it.")
    empty = ~wild & (boxes[:, :2] == boxes[:, 2:]).any(axis=1)
    for place, box in places(empty):
        log.warn("empty box", place, f"{box} has no area, and is skipped.")
    sound = ~wild & ~empty
    swapped = sound & (boxes[:, :2] > boxes[:, 2:]).any(axis=1)
    for place, box in places(swapped):
        log.warn("inside-out box", place, f"{box} has swapped corners, now put in order.")
    boxes[swapped] = np.sort(boxes[swapped].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    if sound.any() and reach[sound].max() < 1.5 and (boxes[sound] % 1).any():
        place, box = next(places(sound))
        message = (
            f"every box lies within about one pixel, like {box}, so these look like fractions "
            "of the image where pixels are expected. Multiply them by its width and height."
        )
        log.fail(place, message, "ambiguous unit")
    return rows[sound], np.bincount(owners[sound], minlength=len(entries)).cumsum().tolist()
