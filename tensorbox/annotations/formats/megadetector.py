"""MegaDetector's results: `images` with `detections`, whose boxes are fractions of the image."""

from pathlib import Path

from tensorbox.annotations.builder import Builder
from tensorbox.annotations.files import read_json
from tensorbox.annotations.format import Evidence, Format, each_file
from tensorbox.annotations.shapes import in_pixels
from tensorbox.annotations.values import as_list, as_object, corners_of_xywh, number, text_of

_USUAL_CLASSES = {"1": "animal", "2": "person", "3": "vehicle"}


def read(file: Path, builder: Builder, split: str | None) -> None:
    document = as_object(read_json(file), "the file")
    listed = as_object(document.get("detection_categories") or _USUAL_CLASSES, "the categories")
    names = {key: text_of(name, "a category") for key, name in listed.items()}
    builder.declare(names.values())
    for index, record in enumerate(as_list(document.get("images"), "images"), start=1):
        with builder.at(origin := f"{file}, image {index}"):
            name = text_of(as_object(record, "an image").get("file"), "file")
            entry = builder.image(name, file, origin, f"{origin}, detection", split)
            if record.get("failure") or record.get("detections") is None:
                builder.leave_out(entry, "failed image", "could not be processed by the detector")
            for position, found in enumerate(as_list(record.get("detections"), "detections"), 1):
                box = corners_of_xywh(as_object(found, "a detection").get("bbox"), "bbox")
                key = text_of(found.get("category"), "category")
                score = number(found.get("conf"), "conf")
                if size := builder.size_of(entry):
                    builder.box(
                        entry, position, in_pixels(box, size), names.get(key, key), score=score
                    )


FORMAT = Format(
    name="megadetector",
    title="MegaDetector",
    suffixes=(".json",),
    evidence=lambda head: Evidence.clear_if(head.has_keys("images", "file", "detections|failure")),
    read=each_file(read),
    holds_predictions=lambda _: True,
)
