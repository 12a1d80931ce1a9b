"""Label Studio's JSON, JSON-MIN and CSV exports. Shapes are in percent of the image."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.files import parse_json, read_json
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.locating import is_image_name
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.rows import read_table
from tensorbox.annotations.shapes import ellipse, enclosing, from_corner, in_pixels, rotated
from tensorbox.annotations.values import Record, as_object, as_points, text_of

_COLUMNS = ("annotationid", "annotator")


class _Annotation(NamedTuple):
    """One person's work on one task."""

    part: str  # of the file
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


def read(file: LabelFile) -> None:
    chosen: dict[str, _Annotation] = {}
    for annotation in list(_annotations(file)):
        with file.at(annotation.part):
            name = _image_name(annotation.data)
            other = chosen.setdefault(name, annotation)
            if other is annotation or annotation.regions is None:
                continue
            if other.regions is not None:
                message = "only the one marked as ground truth, or else the latest, is read."
                file.warn("repeated annotation", message)
            if other.regions is None or annotation.rank >= other.rank:
                chosen[name] = annotation
    for name, (part, _, regions, _) in chosen.items():
        with file.at(part):
            if regions is None:
                file.warn("unlabelled task", "it was skipped or never done, and is left out.")
            else:
                file.image(name, "region").read_objects(regions, _read_region)


def _annotations(file: LabelFile) -> Iterator[_Annotation]:
    if not Head(file.path).is_json:
        for line, row in read_table(file.path, _COLUMNS):
            lists = (key for key, cell in row.items() if re.match(r"\[\s*\{", cell))
            parsed = {key: parse_json(row[key], file.path, line) for key in lists}
            yield _flat(row | parsed, f"line {line}")
        return
    document = read_json(file.path)
    for index, task in enumerate(document if isinstance(document, list) else [document], start=1):
        with file.at(part := f"task {index}"):
            if isinstance(as_object(task, "a task").get("task"), dict):  # as cloud storage gets it
                task = task["task"] | {"annotations": [task]}
            is_full = isinstance(task.get("data"), dict)
            yield from _nested(Record(task), part) if is_full else [_flat(task, part)]


def _nested(task: Record, part: str) -> Iterator[_Annotation]:
    """The full export. A model's predictions and unsent drafts are not labels."""
    yield _Annotation(part, task["data"], None)
    for each in task.objects("annotations") or task.objects("completions"):
        if each.get("was_cancelled") or each.get("skipped"):
            continue
        regions: dict[object, dict[str, Any]] = defaultdict(dict)
        for position, result in enumerate(each.objects("result")):
            # A shape and its label may be two results with one id.
            regions[result.text("id") or position] |= result | result.inner("value")
        rank = bool(each.get("ground_truth")), str(each.get("updated_at") or "")
        yield _Annotation(part, task["data"], list(regions.values()), rank)


def _flat(record: dict[str, Any], part: str) -> _Annotation:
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
    return _Annotation(part, record, regions if is_done else None, rank)


def _geometry(region: dict[str, Any]) -> str:
    return repr([region.get(key) for key in ("x", "y", "width", "height", "radiusx", "points")])


def _image_name(data: dict[str, Any]) -> str:
    texts = [text_of(value, key) for key, value in data.items() if isinstance(value, str)]
    # Local storage is served as /data/local-files/?d=path.
    names = [unquote(text.partition("?d=")[2]) or text for text in texts]
    images = [name for name in names if is_image_name(name.partition("?")[0])]
    if not images and not isinstance(data.get("image"), str):
        raise BadValue("its data names no single image. Export a project that labels images.")
    return images[0] if images else text_of(data["image"], "image")


def _read_region(region: Record, entry: Entry) -> None:
    if not {"x", "points"} & region.keys():  # a choice or a text has no place
        return entry.skip("brush mask") if "rle" in region else None
    entry.size = entry.size or region.size("original_width", "original_height")
    if not (size := entry.size or entry.measured()):
        return
    percent, name = (size[0] / 100, size[1] / 100), _class_name(region)
    degrees = region.number("rotation", 0)
    if "points" in region:
        entry.box(in_pixels(enclosing(*as_points(region["points"])), percent), name)
    elif "radiusx" in region:
        place = in_pixels(region.corners("x", "y", "radiusx", "radiusy"), percent)
        entry.box(ellipse(*place, degrees), name)
    elif "height" in region:
        box = in_pixels(from_corner(*region.numbers("x", "y", "width", "height")), percent)
        entry.box(rotated(box, degrees, pivot=box[:2]), name)
    else:
        entry.point(region.number("x") * size[0] / 100, region.number("y") * size[1] / 100, name)


def _class_name(region: dict[str, Any]) -> str:
    """Its label, or else what was chosen or typed for it. Of a taxonomy's path, the last word."""
    keys = [*(key for key in region if key.endswith("labels")), "choices", "taxonomy", "text"]
    name = next(filter(None, map(region.get, keys)), None)
    name = name[0] if isinstance(name, list) else name
    return text_of(name[-1] if isinstance(name, list) and name else name, "the label")


FORMAT = Format("labelstudio", "Label Studio", (".json", ".csv"), evidence, each_file(read))
