"""CrowdHuman `.odgt`: a JSON object for each image. Of a person's three boxes, the full body."""

from tensorbox.annotations.builder import Entry, LabelFile
from tensorbox.annotations.files import json_records
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.locating import as_written, is_image_name
from tensorbox.annotations.values import Record, as_object, corners_of_xywh


def evidence(head: Head) -> Evidence:
    return Evidence.clear_if(head.has_keys("gtboxes"))


def read(file: LabelFile) -> None:
    for part, value in json_records(file.path):
        with file.at(part):
            image = as_object(value, "it")
            name, boxes = image.text("ID") or image.text("fpath"), image.listed("gtboxes")
            usual = name if is_image_name(name) else f"{name}.jpg"
            path = file.find(name) or as_written(usual, file.path.parent)
            file.image(name, "box", image.size(), path).read_objects(boxes, _read_box)


def _read_box(box: Record, entry: Entry) -> None:
    key = next((key for key in ("fbox", "box", "vbox", "hbox") if key in box), "fbox")
    # CrowdHuman's own masks are all marked; elsewhere a mask may be the very thing to find.
    is_mask = box.text("tag").lower() == "mask" and "fbox" in box and "hbox" in box
    ignore = box.inner("extra").flag("ignore") or is_mask
    entry.box(corners_of_xywh(box.get(key), key), box.text("tag"), ignore, box.score())


FORMAT = Format("crowdhuman", "CrowdHuman", (".odgt",), evidence, each_file(read))
