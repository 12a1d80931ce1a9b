"""Label Studio's JSON, JSON-MIN and CSV exports. Shapes are in percent of the image."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.entry import Entry
from tensorbox.annotations.files import parse_json, read_json
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import read_table
from tensorbox.annotations.shapes import ellipse, enclosing, in_pixels, rotated
from tensorbox.annotations.values import (
    Corners,
    as_list,
    as_object,
    as_points,
    number,
    numbers_at,
    stated_size,
    text_of,
)
from tensorbox.media.images import IMAGE_SUFFIXES, Size

_COLUMNS = ("annotationid", "annotator")


class _Annotation(NamedTuple):
    """One person's work on one task."""

    origin: str
    data: dict[str, Any]  # what the task shows, under keys that the project chose
    regions: list[dict[str, Any]] | None  # None where nobody has labelled the task
    rank: tuple[bool, str] = (False, "")  # of several for one image, the highest is read


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(
        head.has_keys("result", "from_name|was_cancelled|completed_by")
        or head.has_keys("original_width", r"(rectangle|polygon|ellipse|keypoint)labels")
        or (head.text.startswith("[") and head.has_keys("annotation_id", "annotator"))
        or head.has_columns(*_COLUMNS, "leadtime")
    )


def read(file: Path, builder: Builder, split: str | None) -> None:
    chosen: dict[str, _Annotation] = {}
    for annotation in _annotations(file, builder):
        with builder.at(annotation.origin):
            name = _image_name(annotation.data)
            other = chosen.setdefault(name, annotation)
            if other is annotation or annotation.regions is None:
                continue
            if other.regions is not None:
                message = "only the one marked as ground truth, or else the latest, is read."
                builder.warn("repeated annotation", annotation.origin, message)
            if other.regions is None or annotation.rank >= other.rank:
                chosen[name] = annotation
    for name, (origin, _, regions, _) in chosen.items():
        if regions is None:
            builder.warn(
                "unlabelled task", origin, "it was skipped or never done, and is left out."
            )
            continue
        with builder.at(origin):
            entry = builder.image(name, file, origin, f"{origin}, region", split)
            _read_regions(regions, entry, builder)


def _annotations(file: Path, builder: Builder) -> Iterator[_Annotation]:
    if not Head(file).is_json:
        for line, row in read_table(file, _COLUMNS):
            cells = {
                k: parse_json(v, file, line) for k, v in row.items() if re.match(r"\[\s*\{", v)
            }
            yield _flat(row | cells, f"{file}, line {line}")
        return
    document = read_json(file)
    for index, task in enumerate(document if isinstance(document, list) else [document], start=1):
        with builder.at(origin := f"{file}, task {index}"):
            if isinstance(as_object(task, "a task").get("task"), dict):  # as cloud storage gets it
                task = task["task"] | {"annotations": [task]}
            yield from (
                _nested(task, origin)
                if isinstance(task.get("data"), dict)
                else [_flat(task, origin)]
            )


def _nested(task: dict[str, Any], origin: str) -> Iterator[_Annotation]:
    """The full export. A model's predictions and unsent drafts are not labels."""
    yield _Annotation(origin, task["data"], None)
    for each in as_list(task.get("annotations") or task.get("completions"), "annotations"):
        if as_object(each, "an annotation").get("was_cancelled") or each.get("skipped"):
            continue
        regions: dict[object, dict[str, Any]] = {}
        for position, result in enumerate(as_list(each.get("result"), "result")):
            # A shape and its label may be two results with one id.
            key = text_of(as_object(result, "a result").get("id"), "id") or position
            regions.setdefault(key, {}).update(
                result | as_object(result.get("value") or {}, "value")
            )
        rank = bool(each.get("ground_truth")), str(each.get("updated_at") or "")
        yield _Annotation(origin, task["data"], list(regions.values()), rank)


def _flat(record: dict[str, Any], origin: str) -> _Annotation:
    """JSON-MIN and CSV: the task's data, and a list of regions for each labelling tool."""
    lists = (value for value in record.values() if isinstance(value, list))
    regions: list[dict[str, Any]] = []
    for shapes in lists:  # a shape and its label may be in two lists, with the same geometry
        earlier = {_geometry(region): region for region in regions}
        for shape in (each for each in shapes if isinstance(each, dict)):
            if _geometry(shape) in earlier:
                earlier[_geometry(shape)].update(shape)
            else:
                regions.append(shape)
    is_done = regions or record.get("annotation_id", record.get("annotationid", True))
    rank = False, str(record.get("updated_at") or record.get("updatedat") or "")
    return _Annotation(origin, record, regions if is_done else None, rank)


def _geometry(region: dict[str, Any]) -> str:
    return repr([region.get(key) for key in ("x", "y", "width", "height", "radiusx", "points")])


def _image_name(data: dict[str, Any]) -> str:
    texts = [text_of(value, key) for key, value in data.items() if isinstance(value, str)]
    # Local storage is served as /data/local-files/?d=path.
    names = [unquote(text.partition("?d=")[2]) or text for text in texts]
    images = [n for n in names if Path(n.partition("?")[0]).suffix.lower() in IMAGE_SUFFIXES]
    if not images and not isinstance(data.get("image"), str):
        raise BadValue("its data names no single image. Export a project that labels images.")
    return images[0] if images else text_of(data["image"], "image")


def _read_regions(regions: list[dict[str, Any]], entry: Entry, builder: Builder) -> None:
    for position, region in enumerate(regions, start=1):
        with builder.at(place := f"{entry.box_place} {position}"):
            if not {"x", "points"} & region.keys():
                if "rle" in region:  # a choice or a text has no place
                    builder.skip_shape(place, "brush mask")
                continue
            stated = stated_size(region.get("original_width"), region.get("original_height"))
            entry.size = entry.size or stated
            if not (size := entry.size or builder.size_of(entry)):
                continue
            if {"height", "radiusx", "points"} & region.keys():
                builder.box(entry, position, _bounds(region, size), _class_name(region))
            else:
                x, y = numbers_at(region, "x", "y")
                builder.point(
                    entry, position, x * size[0] / 100, y * size[1] / 100, _class_name(region)
                )


def _bounds(region: dict[str, Any], size: Size) -> Corners:
    percent = size[0] / 100, size[1] / 100
    if "points" in region:
        return in_pixels(enclosing(*as_points(region["points"])), percent)
    degrees = number(region.get("rotation") or 0, "rotation")
    if "radiusx" in region:
        x, y, x_radius, y_radius = numbers_at(region, "x", "y", "radiusx", "radiusy")
        return ellipse(*in_pixels((x, y, x_radius, y_radius), percent), degrees)
    x, y, width, height = numbers_at(region, "x", "y", "width", "height")
    box = in_pixels((x, y, x + width, y + height), percent)
    return rotated(box, degrees, pivot=box[:2])


def _class_name(region: dict[str, Any]) -> str:
    """Its label, or else what was chosen or typed for it. Of a taxonomy's path, the last word."""
    keys = [*(key for key in region if key.endswith("labels")), "choices", "taxonomy", "text"]
    name = next(filter(None, map(region.get, keys)), None)
    name = name[0] if isinstance(name, list) else name
    return text_of(name[-1] if isinstance(name, list) and name else name, "the label")


FORMAT = Format("labelstudio", "Label Studio", (".json", ".csv"), evidence, each_file(read))
