"""COCO's results list: `[{"image_id", "category_id", "bbox", "score"}]`.

It has ids and no names, so it is read and written beside the COCO labels that the ids refer to.
"""

import json
from pathlib import Path

from tensorbox.annotations.builder import LabelFile
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.exporting import boxes_of
from tensorbox.annotations.files import read_json, writing
from tensorbox.annotations.format import Evidence, Format, Head, each_file
from tensorbox.annotations.formats.coco import id_of, xywh
from tensorbox.annotations.problems import BadValue
from tensorbox.annotations.values import as_list, as_object, corners_of_xywh


def evidence(head: Head) -> Evidence:
    is_list = head.text.startswith("[")
    return Evidence.clear_if(is_list and head.has_keys("image_id", "category_id", "bbox"))


def has_coco_ids(dataset: Dataset) -> bool:
    """Whether each image has an id of its own from a COCO file."""
    ids = {each.image_id for each in dataset.annotations}
    return None not in ids and len(ids) == len(dataset.annotations)


def read(file: LabelFile) -> None:
    if not (truth := file.builder.truth) or not has_coco_ids(truth):
        raise BadValue(
            "it is a COCO results list, whose ids mean something only beside the COCO file that "
            "they come from. Give it to `evaluate --predictions`, and that file to --test_boxes."
        )
    names = {id_of(key): name for name, key in truth.category_ids.items()}
    entries = {
        id_of(each.image_id): file.image(each.path.name, "result", each.size, each.path)
        for each in truth.annotations
    }
    results = as_list(read_json(file.path), "the file")
    for index, value in enumerate(results, start=1):
        with file.at(f"result {index}"):
            record = as_object(value, "a result")
            image, category = id_of(record.get("image_id")), id_of(record.get("category_id"))
            if image in entries and (category in names or not names):
                box, score = corners_of_xywh(record.get("bbox"), "bbox"), record.number("score", 1)
                entries[image].at(index).box(box, names.get(category, str(category)), score=score)
            else:
                what = f"category {category!r}" if image in entries else f"image {image!r}"
                file.warn("stray result", f"{truth.source} has no {what}, so it is skipped.")
    if results and not any(entry.rows for entry in entries.values()):
        message = f"none of its results has the ids of an image and a category in {truth.source}."
        raise BadValue(f"{message} Give the labels that it was made for.")


def write_coco_results(predictions: Dataset, truth: Dataset, out: Path) -> None:
    """Write `predictions`, one for each image of `truth` and in its order, under `truth`'s ids.

    Boxes of a class that `truth` has no id for are left out, as pycocotools would do.
    """
    ids = [truth.category_ids.get(name) for name in predictions.classes]
    records = [
        {
            "image_id": image.image_id,
            "category_id": ids[box.label],
            "bbox": xywh(box.corners),
            "score": 1 if box.score is None else box.score,
        }
        for image, found in zip(truth.annotations, predictions.annotations, strict=True)
        for box in boxes_of(found)
        if not box.ignore and ids[box.label] is not None
    ]
    with writing(out) as file:
        file.write(json.dumps(records) + "\n")


FORMAT = Format(
    "coco-results",
    "COCO results",
    (".json",),
    evidence,
    each_file(read),
    holds_predictions=lambda _: True,
)
