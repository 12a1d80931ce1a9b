"""TensorBox JSON: `[{"image_path", "rects": [{"x1", "y1", "x2", "y2"}]}]`."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.dataset import ANY_CLASS, UNNAMED, Annotation, IgnoreRule
from tensorbox.annotations.exporting import Box, boxes_of, is_labelled_unrotated
from tensorbox.annotations.files import json_items, read_json, writing
from tensorbox.annotations.format import Evidence, Format, Head, Writer, each_file
from tensorbox.annotations.locating import relative_name
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.values import (
    Corners,
    as_object,
    is_number,
    stated_size,
    text_of,
    whole_number,
)

_CORNERS = ("x1", "y1", "x2", "y2")
_END = "\n]\n"

Rect = tuple[Corners, str, bool, float]  # with its class, whether it is ignored, and its score


def evidence(head: Head) -> Evidence:
    is_list = head.text.startswith("[")
    if head.has_keys("rects") or (is_list and head.has_keys("image_path")):
        return Evidence.CLEAR
    return Evidence.hint_if(is_list and head.suffix in (".json", ".txt", ""))


def _holds_predictions(head: Head) -> bool:
    """Whether its boxes have a model's scores, or it has no box, as when a model found none."""
    has_scores = re.search(r'"score"\s*:\s*(0\.0*[1-9]|[\d.]+e-)', head.text)
    return bool(has_scores) or (head.is_whole and not head.has_keys("x1"))


def read(file: LabelFile) -> None:
    records = read_json(file.path)
    if isinstance(records, dict) and "image_path" in records:
        records = [records]
    if not isinstance(records, list):
        raise BadValue('TensorBox JSON must be a list: [{"image_path", "rects"}, ...].')
    for index, record in enumerate(records, start=1):
        with file.at(f"image {index}"):
            name, rects = _image_of(record)
            entry = file.image(name)
            entry.box_place = f"{entry.origin} ({name}), box"
            if isinstance(size := record.get("unrotated_size"), list) and len(size) == 2:
                entry.size = stated_size(*size)
            if is_number(frame := str(record.get("frame"))) and not frame.startswith("-"):
                entry.frame = whole_number(frame, "frame")
            entry.ignore_rule = record.get("ignore_rule") or "coco"
            if entry.ignore_rule not in get_args(IgnoreRule):
                raise BadValue('"ignore_rule" must be "coco", "voc" or "mot".')
            for position, rect in enumerate(rects, start=1):
                with entry.at(position):
                    entry.box(*_box_of(rect))


def entries(file: Path) -> Iterator[tuple[str, list[Rect], dict[str, Any]]]:
    """Each entry's image, boxes and record, one at a time, for a video too long to hold.

    Raises `EOFError` after the last whole entry of a file that is cut short.
    """
    for index, record in enumerate(json_items(file), start=1):
        try:
            name, rects = _image_of(record)
            yield name, list(map(_box_of, rects)), record
        except BadValue as error:
            raise Unreadable(f"{file}, entry {index}", str(error)) from None


def _image_of(record: Any) -> tuple[str, list[Any]]:
    if not isinstance(record, dict) or "image_path" not in record:
        raise BadValue('expected {"image_path": ..., "rects": [...]}.')
    rects = record.get("rects")
    if not isinstance(rects, list | None) or ("rects" not in record and len(record) > 1):
        raise BadValue('"rects" must be a list of boxes; [] if the image has none.')
    return text_of(record["image_path"], "image_path"), rects or []


def _box_of(value: Any) -> Rect:
    rect = as_object(value, "a box")
    return rect.corners(*_CORNERS), rect.text("label"), rect.flag("ignore"), rect.score()


def write_tensorbox_json(
    annotations: Iterable[Annotation], classes: Sequence[str], out: Path
) -> None:
    with tensorbox_json_writer(out, classes) as add:
        for annotation in annotations:
            add(annotation)


@contextmanager
def tensorbox_json_writer(
    out: Path, classes: Sequence[str], growing: bool = False, append: bool = False
) -> Iterator[Callable[..., None]]:
    """Yield `add(annotation, **keys)`, which adds one image with its path relative to `out`.

    A `growing` file is written in place, and is whole after each image, even on a full disk. With
    `append`, it goes on after the images that such a file has.
    """
    folder = Path(out).parent.resolve()
    named, separator = tuple(classes) != (UNNAMED,), ",\n" if append else "\n"

    def rect(box: Box, rule: IgnoreRule) -> dict[str, Any]:
        result: dict[str, Any] = dict(zip(_CORNERS, box.corners, strict=True))
        if box.score is not None:
            result["score"] = box.score
        is_difficult = box.ignore and rule == "voc"  # without a class, it would be a region
        if box.label != ANY_CLASS and (named or is_difficult or box.score is not None):
            result["label"] = classes[box.label]
        if box.ignore:
            result["ignore"] = True
        return result

    def add(annotation: Annotation, **keys: object) -> None:
        nonlocal separator
        record: dict[str, Any] = {"image_path": relative_name(annotation.path, folder)}
        if annotation.frame is not None:
            record["frame"] = annotation.frame
        record["rects"] = [rect(box, annotation.ignore_rule) for box in boxes_of(annotation)]
        if annotation.ignore_rule != "coco" and annotation.ignore.any():
            record["ignore_rule"] = annotation.ignore_rule
        if is_labelled_unrotated(annotation):
            record["unrotated_size"] = annotation.size
        put(separator + json.dumps(record | keys))
        separator = ",\n"

    with _growing_list(Path(out), append) if growing else _whole_list(Path(out)) as put:
        yield add


@contextmanager
def _whole_list(out: Path) -> Iterator[Callable[[str], object]]:
    with writing(out) as file:
        file.write("[")
        yield file.write
        file.write(_END)


@contextmanager
def _growing_list(out: Path, append: bool) -> Iterator[Callable[[str], object]]:
    """Yield a function that writes text before the closing bracket, all of it or none."""

    def put(text: str) -> None:
        end, rest = file.seek(-len(_END), os.SEEK_END), (text + _END).encode()
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            file.seek(end)
            file.write(_END.encode())  # where it stood before, so it needs no new space
            file.truncate()
            error.filename = str(out)
            raise

    if not append:
        out.write_bytes(f"[{_END}".encode())
    with out.open("r+b", buffering=0) as file:
        yield put


FORMAT = Format(
    name="tensorbox",
    title="TensorBox JSON",
    suffixes=(".json",),
    evidence=evidence,
    read=each_file(read),
    holds_predictions=_holds_predictions,
    writer=Writer(
        lambda dataset, out: write_tensorbox_json(dataset.annotations, dataset.classes, out),
        ("names", "ignore", "rotation", "frames", "coco rule", "voc rule", "mot rule"),
    ),
)
