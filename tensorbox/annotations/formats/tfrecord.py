"""TFRecords of TensorFlow's Object Detection API, read without TensorFlow."""

import io
import re
import runpy
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import IO, Any

from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue

from tensorbox.annotations.builder import Builder, LabelFile
from tensorbox.annotations.files import decode, opened, starts_a_tfrecord, tfrecord_checksum
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.formats.label_map import label_map_near
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.shapes import in_pixels
from tensorbox.annotations.unpacking import MAX_UNPACKING_RATIO, unpacked_image
from tensorbox.annotations.values import stated_size, text_of, whole_number
from tensorbox.errors import TensorBoxError

MAX_RECORD_BYTES = 256 * 2**20

_SHARD = re.compile(r"(.*?)(\d+)-of-(\d{1,6})(\D.*|)")
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_Features = dict[str, list[Any]]


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(starts_a_tfrecord(head.data))


def shards_of(path: Path) -> list[Path]:
    """The files that a name such as `train.record` or `train.record-?????-of-00010` stands for."""
    try:
        files = sorted(file for file in path.parent.iterdir() if file.is_file())
        shards = [(file, _SHARD.fullmatch(file.name)) for file in files]
        prefix = re.sub(r"@\d+$", "", path.name)
        return [f for f, m in shards if m and (m[1].rstrip("-_.") == prefix or f.match(path.name))]
    except (OSError, ValueError):
        return []


def _with_all_shards(files: Iterable[LabelFile]) -> Iterator[LabelFile]:
    """One shard stands for all of its set."""
    seen: set[Path] = set()
    for file in (file for file in files if file.path not in seen):
        paths = [file.path]
        if shard := _SHARD.fullmatch(file.path.name):
            pattern = rf"{re.escape(shard[1])}\d+-of-{shard[3]}{re.escape(shard[4])}"
            paths = sorted(p for p in file.path.parent.iterdir() if re.fullmatch(pattern, p.name))
            if len(paths) < (total := int(shard[3])):
                fact = f"only {len(paths)} of its {total} shards are there."
                file.warn("incomplete shard set", f"{fact} The rest is left out.")
        seen.update(paths)
        yield from (LabelFile(path, file.split, file.builder) for path in paths)


def read(file: LabelFile) -> None:
    names = label_map_near(file.path, file.builder)
    with opened(file.path) as stream:
        for index, record in enumerate(_records(stream, file.path), start=1):
            with file.at(f"record {index}"):
                _read_image(_features(record), file, names)


def _records(stream: IO[bytes], file: Path) -> Iterator[bytes]:
    budget = MAX_RECORD_BYTES + MAX_UNPACKING_RATIO * file.stat().st_size
    for index in count(1):
        origin = f"{file}, record {index}"
        damaged = Unreadable(origin, "the file is truncated or damaged. Copy or write it again.")
        if not (header := stream.read(12)):
            return
        if not starts_a_tfrecord(header):
            raise damaged
        (length,) = struct.unpack("<Q", header[:8])
        if length > MAX_RECORD_BYTES:
            limit = f"{MAX_RECORD_BYTES // 2**20} MB"
            raise Unreadable(origin, f"the record is over {limit}. Store smaller images.")
        if (budget := budget - length - 16) < 0 and not isinstance(stream, io.BufferedReader):
            ratio = f"{MAX_UNPACKING_RATIO} times its size"
            raise Unreadable(file, f"it unpacks to over {ratio}. Unpack it yourself first.")
        record = stream.read(length)
        if stream.read(4) != tfrecord_checksum(record):
            raise damaged
        yield record


@cache
def _features_message() -> Any:
    """TensorFlow's generated `tf.train.Features`, run alone so that TensorFlow is not imported.

    The `tfrecord` package has a copy, but no process can load both that and TensorFlow.
    """
    if not (package := find_spec("tensorflow")) or not package.origin:
        raise TensorBoxError("Reading TFRecords needs TensorFlow. Run: pip install tensorflow")
    module = Path(package.origin).parent / "core" / "example" / "feature_pb2.py"
    return runpy.run_path(str(module))["Features"]


def _features(record: bytes) -> _Features:
    try:  # a tf.train.Example only wraps its features, as a BytesValue wraps its bytes
        features = _features_message().FromString(BytesValue.FromString(record).value).feature
    except DecodeError:
        raise BadValue("it is not a tf.train.Example. Write it with the detection API.") from None
    return {
        key.lower(): [*each.bytes_list.value, *each.float_list.value, *each.int64_list.value]
        for key, each in features.items()
    }


def _read_image(features: _Features, file: LabelFile, names: dict[int, str]) -> None:
    def first(key: str) -> Any:
        return (features.get(f"image/{key}") or [None])[0]

    name, encoded, path = _text(first("filename") or first("source_id")), first("encoded"), None
    if encoded and isinstance(encoded, bytes):
        path = unpacked_image(encoded, name, "tfrecords")
    elif not name:
        raise BadValue("it has no image/encoded. Write it with the Object Detection API's keys.")
    entry = file.image(path.name if path else name, path=path)
    sides = [features.get(f"image/object/bbox/{key}", []) for key in _SIDES]
    total = len(sides[0])
    if any(len(side) != total or any(isinstance(v, bytes) for v in side) for side in sides):
        raise BadValue("xmin, ymin, xmax and ymax must be lists of numbers of one length.")

    def column(*keys: str) -> list[Any]:
        values = next(filter(None, (features.get(f"image/object/{key}") for key in keys)), None)
        if values and len(values) != total:
            raise BadValue(f"it has {total} boxes but {len(values)} of {keys[0]}. Write it again.")
        return values or [None] * total

    stated = stated_size(first("width"), first("height"))
    if not total or not (size := entry.measured(stated)):
        return
    entry.size = stated if stated == size else None  # a wrong one does no harm to fractions
    classes = zip(column("class/text"), column("class/label", "bbox/label"), strict=True)
    flags = zip(column("is_crowd"), column("difficult"), column("group_of"), strict=True)
    if not any([*column("is_crowd"), *column("group_of")]):
        entry.ignore_rule = "voc"
    boxes = zip(zip(*sides, strict=True), classes, flags, strict=True)
    for position, ((x1, y1, x2, y2), (text, class_id), marks) in enumerate(boxes, start=1):
        with entry.at(position):
            if min(x2, y2) > 1.5 and min(abs(x2 - x1), abs(y2 - y1)) > 1.5:
                raise BadValue(
                    f"xmax is {x2:g}, which looks like pixels, where TFRecords have fractions of "
                    "the image. Divide by its width and height."
                )
            # Fractions are 32-bit floats, good for a thousandth of a pixel.
            box = in_pixels((x1, y1, x2, y2), size, digits=3)
            entry.box(box, _class_name(_text(text), class_id, names, file.builder), any(marks))


def _class_name(text: str, class_id: Any, names: dict[int, str], builder: Builder) -> str:
    if text or class_id is None:
        return text
    number = whole_number(class_id, "the class")
    if names and number not in names:
        raise BadValue(f"the label map has no class {number}. Add it there.")
    return names[number] if names else builder.classes.numbered(number, first=1)


def _text(value: Any) -> str:
    return text_of(decode(value)[0] if isinstance(value, bytes) else value, "a name")


FORMAT = Format("tfrecord", "TFRecords", (), evidence, each_file(read, _with_all_shards))
