"""COCO JSON. A class is its category's name. Ids are kept for writing COCO again."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.exporting import boxes_of, classes_with_ignore, size_of
from tensorbox.annotations.files import read_json, writing
from tensorbox.annotations.format import Evidence, Format, Head, Writer, each_file
from tensorbox.annotations.locating import relative_name
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import enclosing, rotated
from tensorbox.annotations.values import (
    Corners,
    Record,
    as_object,
    corners_of_xywh,
    number,
    text_of,
)
from tensorbox.console import count, warn

_NOTHING = ("empty", "blank", "background", "nothing", "none")  # camera traps' classes


def evidence(head: Head) -> Evidence:
    tables = "images" if head.is_whole else "images|annotations|categories"
    has_table = head.is_json and re.search(rf'"({tables})"\s*:\s*\[', head.text)
    return Evidence.FITS if has_table and not head.text.startswith("[") else Evidence.NONE


def read(file: LabelFile) -> None:
    document = read_json(file.path)
    if not isinstance(document, dict) or "images" not in document:
        raise BadValue(
            'it has no "images" table. Expected COCO, {"images", "annotations", "categories"}, '
            'or TensorBox JSON, [{"image_path", "rects"}].'
        )
    tables = Record(document)
    names, entries = _read_categories(tables, file), _read_images(tables, file)
    boxed: set[tuple[Entry, str]] = set()
    unboxed: dict[tuple[Entry, str], None] = {}
    for index, value in enumerate(tables.listed("annotations"), start=1):
        try:  # `file.at` would slow down a file of a million boxes
            record = as_object(value, "it")
            if not (entry := entries.get(id_of(record.get("image_id")))):
                message = f"no image has the id {record.get('image_id')!r}, so it is skipped."
                file.builder.warn("stray box", f"{file.path}, annotation {index}", message)
                continue
            category = id_of(record.get("category_id"))
            if names and category not in names:
                raise BadValue(f'no category has the id {category!r}. Add it to "categories".')
            name = names[category] if names else str(category)
            if record.get("bbox") in (None, []) and not record.get("segmentation"):
                unboxed[entry, name] = None
                continue
            boxed.add((entry, name))
            ignore = record.flag("iscrowd") or record.flag("ignore")
            entry.at(index).box(_corners(record), name, ignore, record.score())
        except BadValue as error:
            file.builder.fail(f"{file.path}, annotation {index}", error)
    for entry, name in unboxed:
        if name.lower() in _NOTHING:
            entry.is_vouched = True
        elif (entry, name) not in boxed:
            entry.leave_out("boxless object", f"shows a '{name}' that has no box")


def _read_categories(tables: Record, file: LabelFile) -> dict[int | str, str]:
    names: dict[int | str, str] = {}
    for index, value in enumerate(tables.listed("categories"), start=1):
        with file.at(f"category {index}"):
            record = as_object(value, "it")
            key = id_of(record.get("id"))
            name = record.text("name") or str(key)
            if names.setdefault(key, name) != name:
                raise BadValue(f"'{names[key]}' and '{name}' share the id {key!r}. Change one.")
            file.builder.classes.ids.setdefault(name, _as_written(record.get("id"), key))
    file.builder.classes.declare(names.values())
    return names


def _read_images(tables: Record, file: LabelFile) -> dict[int | str, Entry]:
    entries: dict[int | str, Entry] = {}
    box_place, info = f"{file.path}, annotation", tables.get("info")
    tool = info.get("contributor") if isinstance(info, dict) else None
    file.builder.drawn_upright = tool == "Label Studio"  # which states a turned photo's stored size
    for index, value in enumerate(tables.listed("images"), start=1):
        with file.at(f"image {index}"):
            record = as_object(value, "it")
            key = id_of(record.get("id"))
            name = record.text("file_name") or record.text("filename") or record.text("coco_url")
            if key not in entries:
                entry = entries[key] = file.image(name, size=record.size())
                entry.box_place, entry.image_id = box_place, _as_written(record.get("id"), key)
                entry.is_vouched = tool == "TensorBox"
            elif entries[key].name != name:
                raise BadValue(f"'{entries[key].name}' and '{name}' share an id. Change one.")
    return entries


def id_of(value: Any) -> int | str:
    """7, 7.0 and "7" are one id."""
    if type(value) is int:
        return value
    text = text_of(value, "an id").removesuffix(".0")
    return int(text) if text.isdecimal() and len(text) < 100 else text


def _as_written(value: Any, key: int | str) -> int | str:
    """An id as it must be written again: to pycocotools, "7" is not 7."""
    return value if isinstance(value, str) else key


def _corners(record: Record) -> Corners:
    box, outlines = record.get("bbox"), record.get("segmentation")
    if box or not outlines or not isinstance(outlines, list):
        corners, extra = corners_of_xywh(box, "bbox"), record.get("attributes")
        # CVAT gives a box before its rotation. That of a mask, as of an ellipse, is final.
        degrees = extra.get("rotation") if isinstance(extra, dict) else record.get("rotation")
        is_turned = degrees and not isinstance(outlines, dict)
        return rotated(corners, number(degrees, "rotation")) if is_turned else corners
    flat = [v for part in outlines for v in (part if isinstance(part, list) else [part])]
    if len(flat) < 4:
        raise BadValue("it has neither a bbox nor an outline. Add one, or remove it.")
    return enclosing(flat[0:-1:2], flat[1::2])


def write(dataset: Dataset, out: Path) -> None:
    folder, classes = out.parent.resolve(), classes_with_ignore(dataset)
    images: list[dict[str, Any]] = []
    records: list[dict[str, Any]] = []
    image_ids = _completed([each.image_id for each in dataset.annotations], "image")
    category_ids = _completed([dataset.category_ids.get(name) for name in classes], "category")
    for image_id, annotation in zip(image_ids, dataset.annotations, strict=True):
        images.append({"id": image_id, "file_name": relative_name(annotation.path, folder)})
        images[-1].update(zip(("width", "height"), size_of(annotation) or (), strict=False))
        for corners, label, ignore, score in boxes_of(annotation):
            box = xywh(corners)
            record = {
                "id": len(records) + 1,
                "image_id": image_id,
                "category_id": category_ids[label],
                "bbox": box,
                "area": round(box[2] * box[3], 10),
                "iscrowd": int(ignore),
            }
            records.append(record if score is None else record | {"score": score})
    categories = [{"id": id, "name": name} for id, name in zip(category_ids, classes, strict=True)]
    info = {"contributor": "TensorBox"}
    document = {"info": info, "categories": categories, "images": images, "annotations": records}
    with writing(out) as file:
        file.write(json.dumps(document) + "\n")


def xywh(corners: list[float]) -> list[float]:
    x1, y1, x2, y2 = corners
    return [x1, y1, round(x2 - x1, 10), round(y2 - y1, 10)]


def _completed(ids: list[int | str | None], what: str) -> list[int | str]:
    """The ids that were read, with new ones for those that are absent or taken already."""
    fresh = itertools.count(max((id for id in ids if isinstance(id, int)), default=0) + 1)
    taken: dict[int | str, None] = {}
    for id in ids:
        taken[next(fresh) if id is None or id in taken else id] = None
    if changed := sum(old not in (None, new) for old, new in zip(ids, taken, strict=True)):
        warn(f"the files share {count(changed, f'{what} id')}, so the later ones get new ids.")
    return list(taken)


FORMAT = Format(
    name="coco",
    title="COCO",
    suffixes=(".json",),
    evidence=evidence,
    read=each_file(read),
    writer=Writer(write, ("names", "ignore", "sizes", "coco rule")),
    preferred=("^instances", "^(?!captions|image_info)"),
)
