"""Create ML JSON: `[{"image", "annotations": [{"label", "coordinates"}]}]`. x, y is the centre."""

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.files import read_json
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.shapes import around
from tensorbox.annotations.values import Record, as_list, as_object


def evidence(head: Head) -> Evidence:
    if not (head.text.startswith("[") and head.has_keys("image|imagefilename", "annotations?")):
        return Evidence.NONE
    if head.has_keys("coordinates"):
        return Evidence.CLEAR
    return Evidence.fits_if(not head.has_keys("id|bbox"))


def read(file: LabelFile) -> None:
    for index, value in enumerate(as_list(read_json(file.path), "the file"), start=1):
        with file.at(f"image {index}"):
            image = as_object(value, "an image")
            entry = file.image(image.text("image") or image.text("imagefilename"), "annotation")
            entry.read_objects(image.listed("annotations") or image.listed("annotation"), _read_box)


def _read_box(box: Record, entry: Entry) -> None:
    place = box.inner("coordinates").numbers("x", "y", "width", "height")
    entry.box(around(*place), box.text("label"))


FORMAT = Format("createml", "Create ML", (".json",), evidence, each_file(read))
