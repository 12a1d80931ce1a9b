"""Files that real tools and people saved, against what they are known to mean."""

import json
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest

from tensorbox.annotations import read_dataset, split_of, with_classes, write_dataset
from tensorbox.cli import main


def corners(rect):
    return [rect[key] for key in ("x1", "y1", "x2", "y2")]


def key_of(name):
    """What identifies an image, whether a case gives its path, its stem or its frame number."""
    stem = PureWindowsPath(str(name)).name
    stem = stem.rpartition(".")[0] or stem
    return stem.lstrip("0")


def check_case(folder, out):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert main(["convert", str(folder / expected["entry"]), str(out)]) == 0
    records = json.loads(out.read_text(encoding="utf-8"))
    rects = [rect for record in records for rect in record["rects"]]
    by_image = {key_of(record["image_path"]): record["rects"] for record in records}
    empty = expected.get("num_zero_area", 0)

    assert len(records) == expected["num_images"]
    assert len(rects) == expected["num_boxes"] - empty
    lost = [n - len(by_image[key_of(name)]) for name, n in expected["boxes_per_image"].items()]
    assert min(lost) == 0 and sum(lost) == empty
    assert sorted({rect["label"] for rect in rects if "label" in rect}) == expected["class_names"]
    ignored = sum(expected.get(f"num_{kind}", 0) for kind in ("ignore", "difficult", "iscrowd"))
    assert sum(rect.get("ignore", False) for rect in rects) == ignored
    if "declared_class_names" in expected:
        declared = read_dataset(folder / expected["entry"]).classes
        assert list(declared) == expected["declared_class_names"]

    first = expected["first_image"]
    kept = [i for i, (a, b, c, d) in enumerate(first["boxes"]) if a != c and b != d]
    found = by_image[key_of(first["name"])]
    np.testing.assert_allclose(
        [corners(r) for r in found], [first["boxes"][i] for i in kept], atol=2e-3
    )
    assert [rect.get("label") for rect in found] == [first["classes"][i] for i in kept]


def test_every_annotation_sample_converts_to_what_it_means(shared, tmp_path, subtests):
    cases = sorted(path.parent for path in shared.glob("annotation-samples/*/expected.json"))
    assert len(cases) >= 26
    for folder in cases:
        with subtests.test(folder.name):
            check_case(folder, tmp_path / f"{folder.name}.json")


def test_every_annotation_sample_reads_the_same_from_its_folder(shared):
    for file in sorted(shared.glob("annotation-samples/*/expected.json")):
        entry = json.loads(file.read_text(encoding="utf-8"))["entry"]
        named, whole = read_dataset(file.parent / entry), read_dataset(file.parent)
        assert [(a.path, a.boxes.tolist()) for a in whole.annotations] == [
            (a.path, a.boxes.tolist()) for a in named.annotations
        ], file


def coco_boxes(file):
    document = json.loads(file.read_text(encoding="utf-8"))
    names = {each["id"]: each["name"] for each in document["categories"]}
    paths = {each["id"]: (file.parent / each["file_name"]).resolve() for each in document["images"]}
    boxes = {path: [] for path in paths.values()}
    for each in document["annotations"]:
        x, y, width, height = each["bbox"]
        boxes[paths[each["image_id"]]].append(
            ([x, y, x + width, y + height], names[each["category_id"]])
        )
    return list(names.values()), {path: sorted(found) for path, found in boxes.items()}


@pytest.mark.parametrize(
    ("name", "native", "format"),
    [
        ("bccd", "ImageSets/Main/{}.txt", "Pascal VOC"),
        ("scut-head", "ImageSets/Main/{}.txt", "Pascal VOC"),
        ("adl-rundle", "{}", "MOT"),
    ],
)
def test_native_forms_hold_the_boxes_of_the_coco_files(shared, name, native, format):
    folder = shared / "datasets" / name
    whole = read_dataset(folder)
    for split, phase in (("train", "train"), ("val", "test")):
        classes, expected = coco_boxes(folder / f"{split}.coco.json")
        alone = read_dataset(folder / native.format(split))
        assert alone.format.startswith(format)
        for dataset in (
            with_classes(alone, classes),
            with_classes(split_of(whole, phase), classes),
        ):
            assert expected == {
                each.path: sorted(
                    zip(each.boxes.tolist(), [classes[i] for i in each.labels], strict=True)
                )
                for each in dataset.annotations
            }


@pytest.mark.parametrize("suffix", ["idl", "al", "json"])
def test_files_of_the_original_writer_give_the_list_that_it_saved(shared, suffix):
    folder = shared / "tensorbox-reference" / "annotations"
    written = json.loads((folder / "parsed.json").read_text(encoding="utf-8"))["(written)"]
    dataset = read_dataset(folder / f"sample.{suffix}")
    for found, image in zip(dataset.annotations, written, strict=True):
        assert found.path == folder.resolve() / Path(image["image"])
        ordered = [
            np.sort(np.reshape(corners(r), (2, 2)), axis=0).ravel().tolist() for r in image["rects"]
        ]
        assert found.boxes.tolist() == ordered
        assert found.scores.tolist() == [rect["score"] for rect in image["rects"]]
        if suffix != "json":
            assert found.frame == (image["frame"] if image["frame"] >= 0 else None)
            classes = [str(max(rect["silhouette_id"], 1)) for rect in image["rects"]]
            assert [dataset.classes[label] for label in found.labels] == classes


def test_idl_is_written_as_the_original_wrote_it(shared, tmp_path):
    recorded = (shared / "tensorbox-reference/annotations/sample.idl").read_text(encoding="utf-8")
    lines = [
        line for line in recorded.splitlines() if "classes" not in line and "space" not in line
    ]
    text = "\n".join(lines).replace(".0,", ",").replace(".0)", ")") + "\n"
    (tmp_path / "in.idl").write_text(text, encoding="utf-8")
    write_dataset(read_dataset(tmp_path / "in.idl"), tmp_path / "out.idl", "idl")
    assert (tmp_path / "out.idl").read_text(encoding="utf-8") == text


USER_FILES = """create-ml csv-points cvat-coco-rotation cvat-images-xml cvat-video-xml
cvat-voc-rotation dota global-wheat-2021 hf-imagefolder kitti label-studio-json label-studio-yolo
label-studio-yolo-no-images labelme open-images roboflow-zip rolabelimg via-csv via-json
visdrone-det visdrone-vid wider-face yolo-pose-17-flags yolo-pose-5-flags yolo-pose-no-flags
yolo-track-id coco-camera-traps label-studio-coco-exif label-studio-taxonomy
label-studio-yolo-category-ids megadetector supervisely qupath-geojson deepforest-wkt"""


def test_check_names_the_cause_where_boxes_miss_their_images(shared, tmp_path, capsys):
    for case, status, word in (("map-coordinates", 1, "outside"), ("vott-csv-exif", 0, "EXIF")):
        folder = shared / "user-files" / case / "set"
        assert main(["check", str(folder), "--out", str(tmp_path)]) == status
        assert word in capsys.readouterr().out


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("case", USER_FILES.split())
def test_users_files_give_what_they_mean(shared, tmp_path, capsys, case, whole_folder):
    folder, out = shared / "user-files" / case, tmp_path / "out.json"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    entry = Path(expected["entry"]).parts[0] if whole_folder else expected["entry"]
    status, said = main(["convert", str(folder / entry), str(out)]), capsys.readouterr().err
    if "refuse" in expected:
        assert status == 1 and all(w in said.lower() for w in expected["refuse"].lower().split())
        return
    harmless = "cannot carry splits", "shows a 'deer' that has no box"
    assert status == 0 and all(any(w in line for w in harmless) for line in said.splitlines())
    assert "unrotated_size" not in out.read_text(encoding="utf-8")
    records = json.loads(out.read_text(encoding="utf-8"))
    assert len(records) == len(expected["images"])
    for name in expected["images"]:
        (record,) = [each for each in records if f"/{each['image_path']}".endswith(f"/{name}")]
        assert (tmp_path / record["image_path"]).is_file()
        for key in ("images", "ignored"):
            rects = [r for r in record["rects"] if r.get("ignore", False) == (key == "ignored")]
            rects.sort(key=corners)
            wanted = sorted(expected.get(key, {}).get(name, []), key=lambda box: box[1:])
            assert [(r.get("label"), "score" in r) for r in rects] == [
                (b[0], expected.get("has_scores", False)) for b in wanted
            ]
            np.testing.assert_allclose([*map(corners, rects)], [b[1:] for b in wanted], atol=0.02)
