"""`.al`: the XML twin of `.idl`."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.exporting import add_children, boxes_of, xml_text
from tensorbox.annotations.files import read_xml, texts_in, writing
from tensorbox.annotations.format import Evidence, Format, Writer, each_file
from tensorbox.annotations.formats.idl import silhouette_class, silhouette_of
from tensorbox.annotations.locating import relative_name
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.values import whole_number

_CORNERS = ("x1", "y1", "x2", "y2")


def read(file: LabelFile) -> None:
    root = read_xml(file.path)
    if root.tag != "annotationlist":
        raise BadValue(f"it starts with <{root.tag}>, and .al with <annotationlist>.")
    for index, element in enumerate(root.iterfind("annotation"), start=1):
        with file.at(f"annotation {index}"):
            frame = whole_number(element.findtext("image/framenr") or -1, "<frameNr>")
            entry = file.image((element.findtext("image/name") or "").strip(), "annorect")
            entry.frame = frame if frame >= 0 else None
            for position, rect in enumerate(element.iterfind("annorect"), start=1):
                with entry.at(position):
                    values = texts_in(rect)
                    name = silhouette_class(rect.findtext("silhouette/id"), file.builder)
                    entry.box(values.corners(*_CORNERS), name, score=values.score())


def write(dataset: Dataset, out: Path) -> None:
    folder = out.parent.resolve()
    with writing(out) as file:
        file.write("<annotationlist>\n")
        for annotation in dataset.annotations:
            element = Element("annotation")
            name = relative_name(annotation.path, folder)
            add_children(SubElement(element, "image"), name=name, frameNr=annotation.frame)
            for box in boxes_of(annotation):
                if box.ignore:
                    continue
                rect = SubElement(element, "annorect")
                add_children(rect, **dict(zip(_CORNERS, box.corners, strict=True)))
                add_children(rect, score=-1 if box.score is None else box.score)
                if silhouette := silhouette_of(box, dataset):
                    add_children(SubElement(rect, "silhouette"), id=silhouette)
            file.write(xml_text(element) + "\n")
        file.write("</annotationlist>\n")


FORMAT = Format(
    name="al",
    title=".al",
    suffixes=(".al",),
    evidence=lambda head: Evidence.clear_if(head.xml_root == "annotationlist"),
    read=each_file(read),
    writer=Writer(write, ("frames",)),
)
