"""ImageJ's Cell Counter: an XML file of markers for each image, in numbered types."""

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.files import read_xml, texts_in
from tensorbox.annotations.format import Evidence, Format, each_file


def read(file: LabelFile) -> None:
    root = read_xml(file.path)
    written = (root.findtext("image_properties/image_filename") or "").strip()
    name = written.removeprefix("Counter Window - ")
    path = file.find_own_image(name, file.path.stem.removeprefix("CellCounter_"))
    entry = file.image(path.name if path else name, "marker", path=path)
    markers = [
        (texts_in(kind), texts_in(marker))
        for kind in root.iterfind("marker_data/marker_type")
        for marker in kind.iterfind("marker")
    ]
    for position, (kind, marker) in enumerate(markers, start=1):
        with entry.at(position):
            name = kind.text("Name") or f"Type {kind.text('Type')}"
            entry.point(*marker.point("MarkerX", "MarkerY"), name)
    if len({marker.get("markerz") for _, marker in markers}) > 1:
        message = "its markers are on several slices, and all are laid on the first."
        file.warn("marked stack", f"{message} Unless those are channels, save each as an image.")


FORMAT = Format(
    name="cellcounter",
    title="ImageJ Cell Counter",
    suffixes=(".xml",),
    evidence=lambda head: Evidence.clear_if(head.xml_root == "cellcounter_marker_file"),
    read=each_file(read),
    per_image=True,
)
