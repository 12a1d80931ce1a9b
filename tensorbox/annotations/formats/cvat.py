"""CVAT's own XML, 1.1: "for images" has shapes in `<image>`s, "for video" in `<track>`s."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.files import child, read_xml, texts_in
from tensorbox.annotations.format import Evidence, Format, each_file
from tensorbox.annotations.locating import as_written, images_by_frame, natural_order
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import ellipse, enclosing, from_corner, rotated
from tensorbox.annotations.splits import split_named
from tensorbox.annotations.values import Record, as_points, flag, whole_number
from tensorbox.media.images import images_in


def read(file: LabelFile) -> None:
    root = read_xml(file.path)
    labels = map(texts_in, root.iterfind("meta/*/labels/label"))
    own = (label for label in labels if label.text("type") != "tag" and "parent" not in label)
    file.builder.classes.declare(label.text("name") for label in own)
    for index, element in enumerate(root.iterfind("image"), start=1):
        with file.at(f"image {index}"):
            image = Record(element.attrib)
            name, subset = image.text("name"), image.text("subset")
            # A project's export has a folder for each subset, and names may repeat between them.
            path = as_written(name, file.path.parent / "images" / subset)
            known = path if subset and path.is_file() else None
            entry = file.image(name, size=image.size(), path=known, split=split_named([subset]))
            entry.box_place = f"{entry.origin} ({name}), shape"
            entry.is_vouched = element.find("tag") is not None
            for position, shape in enumerate(element, start=1):
                with entry.at(position):
                    _add(shape, shape.get("label", ""), entry)
    if root.find("image") is None:
        _read_tracks(root, file)


def _read_tracks(root: Element, file: LabelFile) -> None:
    """CVAT writes a track's shape in every frame, between its key frames too."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise BadValue(
            "it holds the tracks of several tasks, whose frames cannot be told apart. "
            "Export each task alone, or the project as 'CVAT for images'."
        )
    by_frame = defaultdict(list)
    for position, track in enumerate(root.iterfind("track"), start=1):
        with file.at(f"track {position}"):
            for shape in track:
                if not flag(shape.get("outside"), "outside"):
                    frame = whole_number(shape.get("frame"), "frame")
                    by_frame[frame].append((shape, track.get("label", ""), position))
    folder = child(file.path.parent, "images") or file.path.parent
    images = _images_by_frame(root, folder, max(by_frame, default=0))
    if by_frame and not images:
        message = "found no frames beside it. Export the task again with 'Save images'."
        file.warn("video without frames", message)
    size = next((texts_in(each).size() for each in root.iterfind("meta//original_size")), None)
    for frame in sorted({*images, *by_frame}):
        path = images.get(frame) or folder / f"frame_{frame:06d}.PNG"
        entry = file.frame(frame, path, "track", size)
        for shape, label, position in by_frame[frame]:
            with entry.at(position):
                _add(shape, label, entry)


def _images_by_frame(root: Element, folder: Path, last: int) -> dict[int, Path]:
    """The file names no image. A video's frames carry their numbers; photos only have an order."""
    if not (paths := sorted(images_in(folder, 4), key=str)):
        return {}

    def setting(key: str) -> str:
        return (root.findtext(f"meta/*/{key}") or "").strip()

    start = whole_number(setting("start_frame") or 0, "<start_frame>")
    stop = setting("stop_frame") and whole_number(setting("stop_frame"), "<stop_frame>")
    step = max(whole_number(setting("frame_filter").removeprefix("step=") or 1, "the step"), 1)
    is_numbered = all(re.fullmatch(r"frame_\d{6,}", path.stem.lower()) for path in paths)
    if is_numbered and setting("mode") != "annotation":
        images = images_by_frame(paths[0].parent)
        if not stop or max(images) <= stop:  # or else another tool has numbered them from 1
            return images

    total = whole_number(setting("size") or len(paths), "<size>")
    frames = range(start, (stop or start + (total - 1) * step) + 1, step)
    natural = sorted(paths, key=natural_order)
    if len(frames) != len(paths) or last > frames[-1]:
        needed = max(len(frames), last + 1 - start)
        doubt = f"{folder} has {len(paths):,} images for {needed:,} frames"
    elif paths != natural and setting("mode") != "interpolation":
        doubt = "the images may be in the order 1, 2, 10 or 1, 10, 2"
    else:
        return dict(zip(frames, natural, strict=True))
    raise BadValue(
        f"it numbers its frames without naming them, and {doubt}, so boxes could land on the "
        "wrong image. Export the task as 'CVAT for images'."
    )


def _add(element: Element, label: str, entry: Entry) -> None:
    shape = Record(element.attrib)
    degrees = shape.number("rotation", 0)
    points = [each.split(",") for each in shape.text("points").strip("; ").split(";")]
    match element.tag:
        case "box":
            entry.box(rotated(shape.corners("xtl", "ytl", "xbr", "ybr"), degrees), label)
        case "ellipse":
            entry.box(ellipse(*shape.corners("cx", "cy", "rx", "ry"), degrees), label)
        case "polygon":
            entry.box(enclosing(*as_points(points)), label)
        case "mask":
            entry.box(from_corner(*shape.numbers("left", "top", "width", "height")), label)
        case "points":
            for x, y in zip(*as_points(points), strict=True):
                entry.point(x, y, label)
        case kind if kind != "tag":  # which describes the whole image
            entry.skip(kind)


FORMAT = Format(
    name="cvat",
    title="CVAT XML",
    suffixes=(".xml",),
    evidence=lambda head: Evidence.clear_if(
        head.xml_root == "annotations"
        and any(tag in head.text for tag in ("<meta", "<track ", "<image id", "<image name"))
    ),
    read=each_file(read),
)
