"""MegaDetector's results: `images` with `detections`, whose boxes are fractions of the image."""

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.files import read_json
from tensorbox.annotations.format import Evidence, Format, each_file
from tensorbox.annotations.shapes import in_pixels
from tensorbox.annotations.values import as_object, corners_of_xywh, text_of

_USUAL_CLASSES = {"1": "animal", "2": "person", "3": "vehicle"}


def read(file: LabelFile) -> None:
    document = as_object(read_json(file.path), "the file")
    listed = document.inner("detection_categories") or _USUAL_CLASSES
    names = {key: text_of(name, "a category") for key, name in listed.items()}
    file.builder.classes.declare(names.values())
    for index, value in enumerate(document.listed("images"), start=1):
        with file.at(f"image {index}"):
            image = as_object(value, "an image")
            entry = file.image(image.text("file"), "detection")
            if image.get("failure") or image.get("detections") is None:
                entry.leave_out("failed image", "could not be processed by the detector")
            elif (detections := image.objects("detections")) and (size := entry.measured()):
                for position, found in enumerate(detections, start=1):
                    box = in_pixels(corners_of_xywh(found.get("bbox"), "bbox"), size)
                    key = found.text("category")
                    entry.at(position).box(box, names.get(key, key), score=found.number("conf"))


FORMAT = Format(
    name="megadetector",
    title="MegaDetector",
    suffixes=(".json",),
    evidence=lambda head: Evidence.clear_if(head.has_keys("images", "file", "detections|failure")),
    read=each_file(read),
    holds_predictions=lambda _: True,
)
