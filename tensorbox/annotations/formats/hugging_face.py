"""Hugging Face's image folders: `metadata.jsonl`, a line of `file_name` and `objects` an image."""

from contextlib import suppress
from typing import Any

from tensorbox.annotations.builder import ROW, Entry, LabelFile
from tensorbox.annotations.files import json_records
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.values import Record, as_object, corners_of_xywh, is_number, whole_number
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_size

_BOX_KEYS = ("bbox", "bboxes", "boxes")
_CLASS_KEYS = ("category", "categories", "label", "labels", "category_id", "class", "name")
_SAMPLED_IMAGES = 200


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(
        head.has_keys("file_name", "objects", "|".join(_BOX_KEYS)) and not head.has_keys("images")
    )


def read(file: LabelFile) -> None:
    entries = []
    for part, value in json_records(file.path):
        with file.at(part):
            image = as_object(value, "a line")
            entries.append(file.image(image.text("file_name")))
            entries[-1].read_objects(_objects(image), _read_box)
    if not file.builder.variant and _seem_corners(entries[:_SAMPLED_IMAGES]):
        for entry in entries:
            entry.is_left_out = True
        raise BadValue(
            "as x, y, width and height its boxes leave their images, so they may be corners. "
            "Say which with --label_format huggingface:xyxy or huggingface:xywh."
        )


def _objects(image: Record) -> list[Any]:
    """`objects` is a list of objects, or more often one object of equally long lists."""
    if isinstance(image.get("objects"), list):
        return image["objects"]
    objects = image.inner("objects")
    wanted = sorted({*_BOX_KEYS, *_CLASS_KEYS, "iscrowd"} & objects.keys())
    columns = list(map(objects.listed, wanted))
    if len(set(map(len, columns))) > 1:
        raise BadValue(f"the lists {', '.join(wanted)} differ in length. Mend them.")
    return [dict(zip(wanted, row, strict=True)) for row in zip(*columns, strict=True)]


def _read_box(record: Record, entry: Entry) -> None:
    builder = entry.file.builder
    x1, y1, x2, y2 = corners_of_xywh(next(filter(None, map(record.get, _BOX_KEYS)), None), "bbox")
    name = next((record.text(key) for key in _CLASS_KEYS if key in record), "")
    if is_number(name):
        name = builder.classes.numbered(whole_number(name, "the class"), first=0)
    box = (x1, y1, x2 - x1, y2 - y1) if builder.variant == "xyxy" else (x1, y1, x2, y2)
    entry.box(box, name, record.flag("iscrowd"))


def _seem_corners(entries: list[Entry]) -> bool:
    """The documented layout is COCO's, but nothing enforces it, and some sets hold corners."""
    overhangs = False
    for entry in entries:
        boxes = list(ROW.iter_unpack(entry.rows))
        if any(x2 - x1 <= x1 or y2 - y1 <= y1 for x1, y1, x2, y2, *_ in boxes):
            return False
        with suppress(TensorBoxError):
            width, height = read_size(entry.path)
            overhangs |= any(box[2] > width + 2 or box[3] > height + 2 for box in boxes)
    return overhangs


FORMAT = Format(
    name="huggingface",
    title="Hugging Face metadata",
    suffixes=(".jsonl",),
    evidence=evidence,
    read=each_file(read),
    variants=("xywh", "xyxy"),
)
