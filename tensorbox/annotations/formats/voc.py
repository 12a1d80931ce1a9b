"""Pascal VOC: an XML file for each image, with optional lists of splits in `ImageSets`."""

import math
import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.dataset import NO_SCORE, Annotation, Dataset
from tensorbox.annotations.exporting import (
    add_children,
    boxes_of,
    classes_with_ignore,
    copy_image,
    file_names,
    size_of,
    xml_text,
)
from tensorbox.annotations.files import child, read_xml, texts_in, writing
from tensorbox.annotations.format import Evidence, Format, Head, Writer, each_file
from tensorbox.annotations.image_sets import listed_name, listed_names, with_listed_splits
from tensorbox.annotations.locating import as_written, parts_of, twin_folder
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.shapes import around, enclosing, rotated
from tensorbox.annotations.values import Corners, Record, corners, loose_number, number, stated_size
from tensorbox.system.folders import walk_files

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TAGS = [f"<{tag}>" for tag in _CORNERS]


def read(file: LabelFile) -> None:
    root = read_xml(file.path)
    if root.tag != "annotation":
        raise BadValue(f"it starts with <{root.tag}>, and Pascal VOC with <annotation>.")
    path = _image_of(texts_in(root), file)
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    entry = file.image(path.name, "object", size, path)
    entry.ignore_rule = "voc"
    objects = [*root.iterfind("object"), *root.iterfind("objects/object")]
    for position, element in enumerate(objects, start=1):
        if (said := texts_in(element)) and said.get("deleted") != "1":
            with entry.at(position):
                score = said.number("score" if said.get("score") else "confidence", NO_SCORE)
                for box in _boxes(element) or [_polygon_bounds(element)]:
                    entry.box(box, said.text("name"), said.flag("difficult"), score)


def _boxes(element: Element) -> list[Corners]:
    """Some tools put all boxes of a class in one object. Those of its <part>s are not its own."""
    if turned := [texts_in(box) for box in element.iterfind("robndbox")]:  # roLabelImg's
        return [
            rotated(around(*box.numbers("cx", "cy", "w", "h")), math.degrees(box.number("angle")))
            for box in turned
        ]
    attributes = map(texts_in, element.iterfind("attributes/attribute"))  # CVAT's
    degrees = sum(a.number("value", 0) for a in attributes if a.text("name").lower() == "rotation")
    return [
        rotated(corners([_exact(box.find(tag)) for tag in _CORNERS], _TAGS), degrees)
        for box in element.iterfind("bndbox")
    ]


def _exact(element: Element | None) -> str | None:
    """A coordinate, with the fraction that `write` keeps beside it unless it was edited since."""
    if element is None:
        return None
    exact = element.get("exact")
    is_current = exact and abs(loose_number(exact) - loose_number(element.text or "")) < 1
    return exact if is_current else element.text


def _polygon_bounds(element: Element) -> Corners:
    points = element.findall("polygon//*")
    xs, ys = ([p.text for p in points if re.fullmatch(rf"{axis}\d*", p.tag)] for axis in "xy")
    if not xs or not ys:
        raise BadValue("it has no <bndbox>. Add one, or remove the object.")
    # CVAT's export for the LabelMe web tool gives a box's corners before its rotation.
    turn = re.search(r"\brotation=([^\s,]+)", element.findtext("attributes") or "")
    return rotated(enclosing(xs, ys), number(turn[1], "the rotation") if turn else 0)


def _image_of(said: Record, file: LabelFile) -> Path:
    folder, stem, written = file.path.parent, file.path.stem, said.text("filename")
    home = twin_folder(folder, "annotations", "JPEGImages")
    path = home and file.builder.finder.image_in(home, stem)
    if path := path or file.find_own_image(written, said.text("path")):
        return path
    usual = folder.with_name("JPEGImages") if folder.name.lower() == "annotations" else folder
    return as_written((parts_of(written) or [f"{stem}.jpg"])[-1], home or usual)


def _annotations_beside(image_list: Path) -> Path | None:
    """The folder of XML files that a list of image names refers to."""
    folders = (child(folder, "Annotations") for folder in image_list.parents[:3])
    found = (f for f in folders if f and any(p.suffix.lower() == ".xml" for p in walk_files(f, 2)))
    return next(found, None)


def read_list(listing: LabelFile) -> None:
    folder = _annotations_beside(listing.path) or listing.path.parent
    paths = [path for path in walk_files(folder, 4) if path.suffix.lower() == ".xml"]
    by_stem = {listed_name([path.name]): path for path in paths}
    by_name = {listed_name(path.relative_to(folder).parts): path for path in paths}
    for line, name in listed_names(listing.path):
        with listing.at(f"line {line}"):
            if not (path := by_name.get(name) or by_stem.get(name.rpartition("/")[2])):
                raise BadValue(f"{folder} has no '{name}.xml'. Add the file, or remove the line.")
            each_file(read)([LabelFile(path, listing.split, listing.builder)])


def write(dataset: Dataset, out: Path) -> None:
    classes = classes_with_ignore(dataset)
    lists = defaultdict(list)
    names = file_names(dataset.annotations, with_folders=True)
    for annotation, name in zip(dataset.annotations, names, strict=True):
        copy_image(annotation, out / "JPEGImages" / name)
        with writing(out / "Annotations" / name.with_suffix(".xml")) as file:
            file.write(xml_text(_element(annotation, name, classes)) + "\n")
        lists[annotation.split or "default"].append(f"{name.with_suffix('').as_posix()}\n")
    for split, lines in lists.items():
        with writing(out / "ImageSets" / "Main" / f"{split}.txt") as file:
            file.writelines(lines)


def _element(annotation: Annotation, name: Path, classes: list[str]) -> Element:
    root = Element("annotation")
    add_children(root, folder="JPEGImages", filename=name.as_posix())
    width, height = size_of(annotation) or (0, 0)
    add_children(SubElement(root, "size"), width=width, height=height, depth=3)
    for box in boxes_of(annotation):
        element = SubElement(root, "object")
        add_children(element, name=classes[box.label], pose="Unspecified", truncated=0)
        add_children(element, difficult=int(box.ignore), score=box.score)
        _add_corners(SubElement(element, "bndbox"), box.corners)
    indent(root)
    return root


def _add_corners(parent: Element, box: list[float]) -> None:
    """Common readers take only whole numbers, so a fraction is kept in an attribute."""
    whole = [round(value) for value in box]
    for low, high in ((0, 2), (1, 3)):
        if whole[low] == whole[high]:  # a thin box keeps an area
            whole[low], whole[high] = math.floor(box[low]), math.ceil(box[high])
    for tag, value, exact in zip(_CORNERS, whole, box, strict=True):
        SubElement(parent, tag, {} if value == exact else {"exact": str(exact)}).text = str(value)


def _list_evidence(head: Head) -> Evidence:
    is_list = head.suffix == ".txt" and head.lines and not head.rows
    return Evidence.hint_if(is_list and _annotations_beside(head.path))


FORMAT = Format(
    name="voc",
    title="Pascal VOC",
    suffixes=(".xml",),
    evidence=lambda head: Evidence.clear_if(head.xml_root == "annotation"),
    read=each_file(read, with_listed_splits),
    writer=Writer(write, ("names", "ignore", "sizes", "splits", "voc rule"), is_folder=True),
    per_image=True,
)
LIST = Format("voc", "Pascal VOC (one list)", (), _list_evidence, each_file(read_list))
