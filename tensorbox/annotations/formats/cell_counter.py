"""ImageJ's Cell Counter: an XML file of markers for each image, in numbered types."""

from pathlib import Path

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.files import read_xml
from tensorbox.annotations.format import Evidence, Format, each_file
from tensorbox.annotations.locating import as_written
from tensorbox.annotations.values import number


def read(file: Path, builder: Builder, split: str | None) -> None:
    root = read_xml(file)
    written = (root.findtext("image_properties/image_filename") or "").strip()
    names = [written.removeprefix("Counter Window - "), file.stem.removeprefix("CellCounter_")]
    path = builder.find_own_image(file, names, split) or as_written(names[0], file.parent)
    entry = builder.image(path.name, file, str(file), f"{file}, marker", split, path=path)
    markers = (
        (kind.findtext("name") or f"Type {kind.findtext('type')}", marker)
        for kind in root.iterfind("marker_data/marker_type")
        for marker in kind.iterfind("marker")
    )
    for position, (name, marker) in enumerate(markers, start=1):
        with builder.at(f"{entry.box_place} {position}"):
            x, y = (number(marker.findtext(f"marker{axis}"), f"its {axis}") for axis in "xy")
            builder.point(entry, position, x, y, name)


FORMAT = Format(
    name="cellcounter",
    title="ImageJ Cell Counter",
    suffixes=(".xml",),
    evidence=lambda head: Evidence.clear_if(head.xml_root == "cellcounter_marker_file"),
    read=each_file(read),
    per_image=True,
)
