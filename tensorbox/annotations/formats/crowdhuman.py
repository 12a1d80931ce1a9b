"""CrowdHuman `.odgt`: a JSON object for each image. Of a person's three boxes, the full body."""

from pathlib import Path
from typing import Any

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.dataset import NO_SCORE
from tensorbox.annotations.entry import Entry
from tensorbox.annotations.files import json_records
from tensorbox.annotations.format import Evidence, Format, each_file
from tensorbox.annotations.locating import as_written
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.values import corners_of_xywh, flag, number, stated_size, text_of
from tensorbox.media.images import IMAGE_SUFFIXES


def read(file: Path, builder: Builder, split: str | None) -> None:
    for origin, record in json_records(file):
        with builder.at(origin):
            _read_image(record, file, origin, builder, split)


def _read_image(record: Any, file: Path, origin: str, builder: Builder, split: str | None) -> None:
    boxes = (record.get("gtboxes") or []) if isinstance(record, dict) else None
    if not isinstance(boxes, list):
        raise BadValue('expected {"ID": ..., "gtboxes": [...]}.')
    name = text_of(record.get("id") or record.get("fpath"), "ID")
    with_suffix = name if Path(name).suffix.lower() in IMAGE_SUFFIXES else f"{name}.jpg"
    path = builder.find(name, file, origin, split) or as_written(with_suffix, file.parent)
    size = stated_size(record.get("width"), record.get("height"))
    entry = builder.image(name, file, origin, f"{origin}, box", split, size, path)
    for position, box in enumerate(boxes, start=1):
        try:
            _read_box(box, position, entry, builder)
        except BadValue as error:
            builder.fail(f"{entry.box_place} {position}", error)


def _read_box(box: Any, position: int, entry: Entry, builder: Builder) -> None:
    if not isinstance(box, dict):
        raise BadValue('expected {"tag": ..., "fbox": [...]}.')
    key = next((key for key in ("fbox", "box", "vbox", "hbox") if key in box), "fbox")
    tag, extra = text_of(box.get("tag"), "tag"), box.get("extra")
    marked = isinstance(extra, dict) and flag(extra.get("ignore"), "ignore")
    # CrowdHuman's own masks are all marked; elsewhere a mask may be the very thing to find.
    ignore = marked or (tag.lower() == "mask" and "fbox" in box and "hbox" in box)
    score = number(box.get("score", NO_SCORE), "score")
    builder.box(entry, position, corners_of_xywh(box.get(key), key), tag, ignore, score)


FORMAT = Format(
    name="crowdhuman",
    title="CrowdHuman",
    suffixes=(".odgt",),
    evidence=lambda head: Evidence.clear_if(head.has_keys("gtboxes")),
    read=each_file(read),
)
