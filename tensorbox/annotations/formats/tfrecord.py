"""TFRecords of TensorFlow's Object Detection API, read without TensorFlow."""

import io
import re
import runpy
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import IO, Any

from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.files import decode, opened, starts_a_tfrecord, tfrecord_checksum
from tensorbox.annotations.format import Evidence, Format, LabelFile
from tensorbox.annotations.formats.label_map import label_map_near
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.unpacking import MAX_UNPACKING_RATIO, unpacked_image
from tensorbox.annotations.values import stated_size, text_of, whole_number
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_size

MAX_RECORD_BYTES = 256 * 2**20

_SHARD = re.compile(r"(.*?)(\d+)-of-(\d{1,6})(\D.*|)")
_Features = dict[str, list[Any]]


def shards_of(path: Path) -> list[Path]:
    """The files that a name such as `train.record` or `train.record-?????-of-00010` stands for."""
    try:
        files = sorted(file for file in path.parent.iterdir() if file.is_file())
        shards = [(file, _SHARD.fullmatch(file.name)) for file in files]
        prefix = re.sub(r"@\d+$", "", path.name)
        return [f for f, m in shards if m and (m[1].rstrip("-_.") == prefix or f.match(path.name))]
    except (OSError, ValueError):
        return []


def read_all(files: Sequence[LabelFile], builder: Builder) -> None:
    """Read whole sets of shards: one shard stands for all of its set."""
    sets = {}
    for file, split in files:
        shard = _SHARD.fullmatch(file.name)
        pattern = (
            re.escape(f"{shard[1]}\0-of-{shard[3]}{shard[4]}") if shard else re.escape(file.name)
        )
        sets[file.parent, pattern.replace("\0", r"\d+"), int(shard[3]) if shard else 1] = split
    for (folder, pattern, total), split in sets.items():
        members = sorted(file for file in folder.iterdir() if re.fullmatch(pattern, file.name))
        if len(members) < total:
            message = f"only {len(members)} of its {total} shards are there. The rest is left out."
            builder.warn("incomplete shard set", members[0], message)
        names = label_map_near(members[0], builder)
        builder.declare(names.values())
        for file in members:
            with builder.at(file), opened(file) as stream:
                for origin, record in _records(stream, file):
                    with builder.at(origin):
                        _read_image(_features(record), file, origin, builder, split, names)


def _records(stream: IO[bytes], file: Path) -> Iterator[tuple[str, bytes]]:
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
        yield origin, record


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


def _read_image(
    features: _Features,
    file: Path,
    origin: str,
    builder: Builder,
    split: str | None,
    names: dict[int, str],
) -> None:
    def first(key: str) -> Any:
        return (features.get(f"image/{key}") or [None])[0]

    name, encoded = _text(first("filename") or first("source_id")), first("encoded")
    path = (
        unpacked_image(encoded, name, "tfrecords")
        if encoded and isinstance(encoded, bytes)
        else None
    )
    if not path and not name:
        raise BadValue("it has no image/encoded. Write it with the Object Detection API's keys.")
    size = stated_size(first("width"), first("height"))
    entry = builder.image(
        path.name if path else name, file, origin, f"{origin}, box", split, size, path
    )

    sides = [
        features.get(f"image/object/bbox/{key}", []) for key in ("xmin", "ymin", "xmax", "ymax")
    ]
    total = len(sides[0])
    if any(len(side) != total or any(isinstance(v, bytes) for v in side) for side in sides):
        raise BadValue("xmin, ymin, xmax and ymax must be lists of numbers of one length.")

    def column(*keys: str) -> list[Any]:
        values = next(filter(None, (features.get(f"image/object/{key}") for key in keys)), None)
        if values and len(values) != total:
            raise BadValue(f"it has {total} boxes but {len(values)} of {keys[0]}. Write it again.")
        return values or [None] * total

    try:
        actual = read_size(entry.path, size) if total else (0, 0)
    except TensorBoxError as error:
        if size is None:
            entry.boxes_lost = True
            builder.warn("unsized image", origin, f"its boxes need the image's size. {error}")
            return
        actual = size
    width, height = actual  # the boxes are fractions, so a wrong stated size does no harm
    entry.size = size if size == actual else None
    classes = zip(column("class/text"), column("class/label", "bbox/label"), strict=True)
    flags = zip(column("is_crowd"), column("difficult"), column("group_of"), strict=True)
    if not any([*column("is_crowd"), *column("group_of")]):
        entry.ignore_rule = "voc"
    boxes = zip(zip(*sides, strict=True), classes, flags, strict=True)
    for position, ((x1, y1, x2, y2), (text, class_id), marks) in enumerate(boxes, start=1):
        with builder.at(f"{entry.box_place} {position}"):
            if min(x2, y2) > 1.5 and min(abs(x2 - x1), abs(y2 - y1)) > 1.5:
                raise BadValue(
                    f"xmax is {x2:g}, which looks like pixels, where TFRecords have fractions of "
                    "the image. Divide by its width and height."
                )
            # Fractions are 32-bit floats, good for a thousandth of a pixel.
            x1, y1, x2, y2 = (
                round(v, 3) for v in (x1 * width, y1 * height, x2 * width, y2 * height)
            )
            label = _class_name(_text(text), class_id, names, builder)
            builder.box(entry, position, (x1, y1, x2, y2), label, any(marks))


def _class_name(text: str, class_id: Any, names: dict[int, str], builder: Builder) -> str:
    if text or class_id is None:
        return text
    number = whole_number(class_id, "the class")
    if names and number not in names:
        raise BadValue(f"the label map has no class {number}. Add it there.")
    return names[number] if names else builder.numbered_class(number, first=1)


def _text(value: Any) -> str:
    return text_of(decode(value)[0] if isinstance(value, bytes) else value, "a name")


FORMAT = Format(
    name="tfrecord",
    title="TFRecords",
    suffixes=(),
    evidence=lambda head: Evidence.clear_if(starts_a_tfrecord(head.data)),
    read=read_all,
)
