"""Hugging Face's image folders: `metadata.jsonl`, a line of `file_name` and `objects` an image."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.entry import Entry
from tensorbox.annotations.files import json_records
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.values import (
    Corners,
    as_list,
    as_object,
    corners_of_xywh,
    flag,
    is_number,
    text_of,
    whole_number,
)
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_size

_BOX_KEYS = ("bbox", "bboxes", "boxes")
_CLASS_KEYS = ("category", "categories", "label", "labels", "category_id", "class", "name")
_SAMPLED_IMAGES = 200


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(
        head.has_keys("file_name", "objects", "|".join(_BOX_KEYS)) and not head.has_keys("images")
    )


def read(file: Path, builder: Builder, split: str | None) -> None:
    images: list[tuple[Entry, list[tuple[Corners, str, bool]]]] = []
    for origin, record in json_records(file):
        with builder.at(origin):
            name = text_of(as_object(record, "a line").get("file_name"), "file_name")
            entry = builder.image(name, file, origin, f"{origin}, box", split)
            images.append((entry, [_box(each, builder) for each in _objects(record)]))
    if not builder.variant and _seem_corners(images[:_SAMPLED_IMAGES]):
        raise Unreadable(
            file,
            "as x, y, width and height its boxes leave their images, so they may be corners. "
            "Say which with --label_format huggingface:xyxy or huggingface:xywh.",
        )
    for entry, boxes in images:
        for position, ((x1, y1, x2, y2), name, ignore) in enumerate(boxes, start=1):
            box = (x1, y1, x2 - x1, y2 - y1) if builder.variant == "xyxy" else (x1, y1, x2, y2)
            builder.box(entry, position, box, name, ignore)


def _objects(record: dict[str, Any]) -> list[dict[str, Any]]:
    """`objects` is a list of objects, or more often one object of equally long lists."""
    objects = record.get("objects") or []
    if isinstance(objects, list):
        return [as_object(each, "each of objects") for each in objects]
    wanted = {*_BOX_KEYS, *_CLASS_KEYS, "iscrowd"} & as_object(objects, "objects").keys()
    columns = {key: as_list(objects[key], key) for key in sorted(wanted)}
    if len(set(map(len, columns.values()))) > 1:
        raise BadValue(f"the lists {', '.join(columns)} differ in length. Mend them.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _box(record: dict[str, Any], builder: Builder) -> tuple[Corners, str, bool]:
    box = corners_of_xywh(next(filter(None, map(record.get, _BOX_KEYS)), None), "bbox")
    name = text_of(next((record[key] for key in _CLASS_KEYS if key in record), None), "the class")
    if is_number(name):
        name = builder.numbered_class(whole_number(name, "the class"), first=0)
    return box, name, flag(record.get("iscrowd"), "iscrowd")


def _seem_corners(images: list[tuple[Entry, list[tuple[Corners, str, bool]]]]) -> bool:
    """The documented layout is COCO's, but nothing enforces it, and some sets hold corners."""
    overhangs = False
    for entry, boxes in images:
        if any(x2 - x1 <= x1 or y2 - y1 <= y1 for (x1, y1, x2, y2), *_ in boxes):
            return False
        with suppress(TensorBoxError):
            width, height = read_size(entry.path)
            overhangs |= any(box[2] > width + 2 or box[3] > height + 2 for box, *_ in boxes)
    return overhangs


FORMAT = Format(
    name="huggingface",
    title="Hugging Face metadata",
    suffixes=(".jsonl",),
    evidence=evidence,
    read=each_file(read),
    variants=("xywh", "xyxy"),
)
