"""CVAT's own XML, 1.1: "for images" has shapes in `<image>`s, "for video" in `<track>`s."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.entry import Entry
from tensorbox.annotations.files import child, read_xml
from tensorbox.annotations.format import Evidence, Format, each_file
from tensorbox.annotations.locating import as_written, images_by_frame, natural_order
from tensorbox.annotations.problems import Unreadable
from tensorbox.annotations.shapes import ellipse, enclosing, rotated
from tensorbox.annotations.splits import split_named
from tensorbox.annotations.values import (
    Corners,
    as_points,
    flag,
    number,
    numbers_at,
    stated_size,
    whole_number,
)
from tensorbox.media.images import IMAGE_SUFFIXES
from tensorbox.system.folders import walk_files


def read(file: Path, builder: Builder, split: str | None) -> None:
    root = read_xml(file)
    labels = root.iterfind("meta/*/labels/label")
    builder.declare(
        label.findtext("name") or ""
        for label in labels
        if label.findtext("type") != "tag" and label.find("parent") is None
    )
    for index, image in enumerate(root.iterfind("image"), start=1):
        with builder.at(origin := f"{file}, image {index}"):
            name, subset = image.get("name", "").strip(), image.get("subset", "")
            # A project's export has a folder for each subset, and names may repeat between them.
            path = as_written(name, file.parent / "images" / subset)
            known = path if subset and path.is_file() else None
            size = stated_size(image.get("width"), image.get("height"))
            places = origin, f"{origin} ({name}), shape"
            entry = builder.image(name, file, *places, split_named([subset]) or split, size, known)
            entry.is_vouched = image.find("tag") is not None
            for position, shape in enumerate(image, start=1):
                _add(shape, shape.get("label", ""), position, entry, builder)
    if root.find("image") is None:
        _read_tracks(root, file, builder, split)


def _read_tracks(root: Element, file: Path, builder: Builder, split: str | None) -> None:
    """CVAT writes a track's shape in every frame, between its key frames too."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise Unreadable(
            file,
            "it holds the tracks of several tasks, whose frames cannot be told apart. "
            "Export each task alone, or the project as 'CVAT for images'.",
        )
    by_frame = defaultdict(list)
    for position, track in enumerate(root.iterfind("track"), start=1):
        with builder.at(f"{file}, track {position}"):
            for shape in track:
                if not flag(shape.get("outside"), "outside"):
                    frame = whole_number(shape.get("frame"), "frame")
                    by_frame[frame].append((shape, track.get("label", ""), position))
    folder = child(file.parent, "images") or file.parent
    images = _images_by_frame(root, file, folder, max(by_frame, default=0))
    width, height = (root.findtext(f"meta//original_size/{key}") for key in ("width", "height"))
    size = stated_size(width, height)
    for frame in sorted({*images, *by_frame}):
        path, origin = (
            images.get(frame) or folder / f"frame_{frame:06d}.PNG",
            f"{file}, frame {frame}",
        )
        entry = builder.image(path.name, file, origin, f"{origin}, track", split, size, path)
        entry.is_vouched = False
        for shape, label, position in by_frame.get(frame, ()):
            _add(shape, label, position, entry, builder)
    if by_frame and not images:
        message = "found no frames beside it. Export the task again with 'Save images'."
        builder.warn("video without frames", file, message)


def _images_by_frame(root: Element, file: Path, folder: Path, last: int) -> dict[int, Path]:
    """The file names no image. A video's frames carry their numbers; photos only have an order."""
    paths = sorted(
        (p for p in walk_files(folder, 4) if p.suffix.lower() in IMAGE_SUFFIXES), key=str
    )
    if not paths:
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
    if len(frames) != len(paths) or last > frames[-1]:
        doubt = (
            f"{folder} has {len(paths):,} images for {max(len(frames), last + 1 - start):,} frames"
        )
    elif (
        paths == (natural := sorted(paths, key=natural_order)) or setting("mode") == "interpolation"
    ):
        return dict(zip(frames, natural, strict=True))
    else:
        doubt = "the images may be in the order 1, 2, 10 or 1, 10, 2"
    raise Unreadable(
        file,
        f"it numbers its frames without naming them, and {doubt}, so boxes could land on the "
        "wrong image. Export the task as 'CVAT for images'.",
    )


def _add(shape: Element, label: str, position: int, entry: Entry, builder: Builder) -> None:
    with builder.at(place := f"{entry.box_place} {position}"):
        if box := _bounds(shape):
            builder.box(entry, position, box, label)
        elif shape.tag == "points":
            for x, y in zip(*_points(shape), strict=True):
                builder.point(entry, position, x, y, label)
        elif shape.tag != "tag":  # which describes the whole image
            builder.skip_shape(place, shape.tag)


def _points(shape: Element) -> tuple[list[float], list[float]]:
    return as_points([each.split(",") for each in shape.get("points", "").strip("; ").split(";")])


def _bounds(shape: Element) -> Corners | None:
    degrees = number(shape.get("rotation") or 0, "rotation")
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = numbers_at(shape.attrib, "xtl", "ytl", "xbr", "ybr")
            return rotated((x1, y1, x2, y2), degrees)
        case "ellipse":
            x, y, x_radius, y_radius = numbers_at(shape.attrib, "cx", "cy", "rx", "ry")
            return ellipse(x, y, x_radius, y_radius, degrees)
        case "polygon":
            return enclosing(*_points(shape))
        case "mask":
            x, y, width, height = numbers_at(shape.attrib, "left", "top", "width", "height")
            return x, y, x + width, y + height
    return None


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
