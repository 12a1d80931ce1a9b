"""Writers, round trips and `tensorbox convert`."""

import csv
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tensorbox.annotations import (
    FORMATS,
    Annotation,
    Dataset,
    read_dataset,
    write_dataset,
    write_tensorbox_json,
)
from tensorbox.cli import main
from tensorbox.media.images import read_image

NAMES = st.text("abcXYé猫=+-@',;&<# 1", min_size=1, max_size=5).filter(
    lambda s: s == " ".join(s.split())
)
# After an earlier test's 8-bit layers, ONNX Runtime has this thread round subnormals to zero.
floats = partial(st.floats, allow_subnormal=False)
SIDES = st.tuples(floats(-20, 150), floats(2, 90)).filter(
    lambda side: min(abs(side[0] - 120), abs(sum(side))) > 0.01  # no sliver is left by clipping
)
BOXES = st.lists(
    st.tuples(SIDES, SIDES, st.integers(0, 9), st.booleans(), floats(0, 1)), max_size=3
)


@pytest.mark.parametrize("format", sorted({*FORMATS} - {"geojson", "gpkg"}))  # see tests/maps
@settings(max_examples=20)
@given(
    classes=st.lists(NAMES, min_size=1, max_size=3, unique=True),
    images=st.dictionaries(NAMES.map(str.lower), BOXES, min_size=1, max_size=3),
    scored=st.booleans(),
)
def test_round_trip(format, classes, images, scored):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        annotations = []
        for index, (stem, rows) in enumerate(images.items()):
            path = folder / f"{stem.replace('<', '(')}.{index}.png"
            Image.new("L", (160, 120)).save(path)
            annotations.append(
                Annotation(
                    path,
                    np.reshape([(x, y, x + w, y + h) for (x, w), (y, h), *_ in rows], (-1, 4)),
                    np.array([row[2] % len(classes) for row in rows], np.int32),
                    np.array([row[3] for row in rows], bool),
                    np.array([row[4] for row in rows]) if scored else None,
                )
            )
        write_dataset(Dataset(tuple(annotations), tuple(classes), folder), folder / "out", format)
        back = read_dataset(folder / "out")

        assert len(back.annotations) == len(annotations)
        found = sorted(back.annotations, key=lambda each: each.path.suffixes[-2])
        for before, after in zip(annotations, found, strict=True):
            assert after.path.read_bytes() == before.path.read_bytes()
            kept = ~before.ignore if format in ("idl", "al", "yolo") else slice(None)
            boxes = before.boxes
            if format == "yolo":
                boxes = np.clip(boxes, 0, [160, 120] * 2)
                kept &= (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
            tolerance = 1e-6 if format in ("coco", "yolo") else 0
            np.testing.assert_allclose(after.boxes, boxes[kept], rtol=0, atol=tolerance)
            assert after.ignore.tolist() == before.ignore[kept].tolist()
            if format in ("idl", "al"):
                assert after.labels.tolist() == before.labels[kept].tolist()
            else:
                assert [back.classes[i] for i in after.labels] == [
                    classes[i] for i in before.labels[kept]
                ]
            if scored and len(after.boxes):
                assert after.scores.tolist() == before.scores[kept].tolist()


TABLE = (
    "filename,width,height,class,xmin,ymin,xmax,ymax,ignore,split\n"
    "one/a.png,200,100,=1+1,10,20,50,60,0,train\n"
    "one/a.png,200,100,dog,0,0,9,9,1,train\n"
    "two/a.png,200,100,dog,-10,0,250,50,0,val\n"
)


@pytest.fixture
def table(tree):
    return tree({"in.csv": TABLE, "one/a.png": (200, 100), "two/a.png": (200, 100)}) / "in.csv"


def convert(*words):
    return main(["convert", *map(str, words)])


def test_pycocotools_reads_our_coco(table):
    coco = pytest.importorskip("pycocotools.coco")
    assert convert(table, table.with_name("out.json"), "--format", "coco") == 0
    read = coco.COCO(str(table.with_name("out.json")))
    assert [
        (
            read.imgs[a["image_id"]]["file_name"],
            read.cats[a["category_id"]]["name"],
            a["bbox"],
            a["iscrowd"],
        )
        for a in read.anns.values()
    ] == [
        ("one/a.png", "=1+1", [10, 20, 40, 40], 0),
        ("one/a.png", "dog", [0, 0, 9, 9], 1),
        ("two/a.png", "dog", [-10, 0, 260, 50], 0),
    ]


def test_yolo_is_a_whole_set_and_says_what_it_lost(table, capsys):
    out = table.parent.with_name("yolo")
    assert convert(table, out, "--format", "yolo") == 0
    assert (out / "labels/train/a.txt").read_text() == "0 0.15 0.4 0.2 0.4\n"
    assert (out / "labels/val/a-2.txt").read_text() == "1 0.5 0.25 1.0 0.5\n"
    assert (out / "images/val/a-2.png").is_file()
    assert "cannot carry ignore regions: left out 1 box" in capsys.readouterr().err


def test_idl_says_which_number_is_which_class(table, capsys):
    assert convert(table, table.with_name("out.idl.gz")) == 0
    assert table.with_name("out.idl.gz").read_bytes()[:2] == b"\x1f\x8b"
    assert "1 is '=1+1', 2 is 'dog'" in capsys.readouterr().err


def test_a_formula_stays_text_in_csv(table):
    assert convert(table, table.with_name("out.csv")) == 0
    with table.with_name("out.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["class"] == "'=1+1"


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_no_name_leads_out_of_the_folder(tree, tmp_path, format):
    names = ["../../../up.jpg", "..\\..\\back.jpg", f"{tmp_path}/root.jpg", "..", "in.json"]
    images = [{"id": i, "file_name": name, "width": 9, "height": 9} for i, name in enumerate(names)]
    root = tree({"in.json": json.dumps({"images": images})})
    before = set(tmp_path.parent.rglob("*"))
    assert convert(root / "in.json", root / "out", "--format", format) == 0
    written = set(tmp_path.parent.rglob("*")) - before
    assert all(path.resolve().is_relative_to(root / "out") for path in written)
    assert (
        sum(path.parent.parent.name == "labels" or path.suffix == ".xml" for path in written) == 5
    )
    assert not any(path.suffix == ".jpg" for path in written)


@pytest.mark.parametrize(
    ("source", "out", "format"),
    [
        ("in.csv", "in.csv", "csv"),
        (".", "one/../in.csv", "coco"),
        ("in.csv", "one/a.png", "tensorbox"),
        ("in.csv", ".", "voc"),
        ("in.csv", "one", "yolo"),
        ("in.csv", "one", "coco"),
        ("in.csv", "new", "cocoa"),
    ],
)
def test_the_input_is_never_overwritten(table, capsys, source, out, format):
    def snapshot():
        return {path: path.read_bytes() for path in table.parent.rglob("*") if path.is_file()}

    before = snapshot()
    assert convert(table.parent / source, table.parent / out, "--format", format) == 1
    assert capsys.readouterr().err.startswith("Error: ")
    assert snapshot() == before


def test_a_failure_leaves_the_old_file_and_no_partial_one(table):
    def failing():
        yield from read_dataset(table).annotations
        raise KeyboardInterrupt

    before = set(table.parent.iterdir())
    with pytest.raises(KeyboardInterrupt):
        write_tensorbox_json(failing(), ["a", "b"], table)
    assert table.read_text() == TABLE and set(table.parent.iterdir()) == before


def test_yolo_without_any_size_writes_nothing(tree, capsys):
    root = tree({"a.idl": '"a.jpg": (1, 2, 3, 4).'})
    assert convert(root / "a.idl", root / "out", "--format", "yolo") == 1
    assert "needs this image's size" in capsys.readouterr().err
    assert [path.name for path in root.iterdir()] == ["a.idl"]


def test_losing_the_sign_of_unrotated_labels_is_told(table, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 100)).save(table.parent / "one/a.png", exif=exif)
    assert convert(table, table.with_name("out.idl")) == 0
    assert "boxes of 1 image ignore the EXIF rotation" in capsys.readouterr().err
    assert convert(table, table.with_name("out.json")) == 0  # which records the sign
    assert "EXIF" not in capsys.readouterr().err


def test_convert_does_not_import_tensorflow(table):
    code = "import sys, tensorbox.cli as c; "
    code += "sys.exit(c.main(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    command = [sys.executable, "-c", code, "convert", table, table.with_name("out.json")]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], check=False).returncode == 0


def test_boxes_drawn_on_an_unrotated_image_stay_so_through_tensorbox_json(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    box = np.array([[10.0, 2, 18, 9]]), np.zeros(1, np.int32), np.zeros(1, bool)
    for stated, shape in (((40, 20), (20, 40, 3)), ((20, 40), (40, 20, 3))):
        annotation = Annotation(tmp_path / "a.jpg", *box, size=stated)
        write_dataset(Dataset((annotation,), ("a",), tmp_path / "in"), tmp_path / "out.json")
        (back,) = read_dataset(tmp_path / "out.json").annotations
        assert read_image(back.path, back.size).shape == shape


def test_the_frames_of_a_video_stay_apart(tree, capsys):
    rects = [{"x1": 1, "y1": 2, "x2": 3, "y2": 4}]
    records = [{"image_path": "v.mp4", "frame": frame, "rects": rects} for frame in (0, 1)]
    root = tree({"predictions.json": json.dumps(records)})
    write_dataset(read_dataset(root), root / "out.json")
    assert json.loads((root / "out.json").read_text()) == records
    assert capsys.readouterr().err == ""


def test_idl_loses_nothing_of_classes_that_are_named_by_their_numbers(tmp_path, capsys):
    table = tmp_path / "a.csv"
    table.write_text("filename,xmin,ymin,xmax,ymax,class\na.png,1,1,9,9,1\na.png,2,2,8,8,2\n")
    assert convert(table, tmp_path / "out.idl") == 0
    assert "class names" not in capsys.readouterr().err


def test_voc_has_whole_numbers_and_an_edit_overrides_the_kept_fraction(tree, contents):
    root = tree({"a.idl": '"a.png": (10.4, 20.6, 10.45, 60).', "a.png": (200, 100)})
    assert convert(root / "a.idl", root / "out", "--format", "voc") == 0
    file = root / "out/Annotations/a.xml"
    assert [int(each.text) for each in ElementTree.parse(file).find("object/bndbox")] == [
        10,
        21,
        11,
        60,
    ]
    file.write_text(file.read_text().replace(">11<", ">50<"))
    assert contents(read_dataset(root / "out")) == {"a.png": [("object", 10.4, 20.6, 50, 60)]}


@pytest.mark.parametrize(("format", "home"), [("yolo", "images/train"), ("voc", "JPEGImages")])
def test_images_keep_their_folders(tree, format, home):
    names = ["day 1/1.png", "day 2/images/1.png", "day 2/night/1.png"]
    rows = "".join(f'"in/{name}": ({n}, 2, 30, 40);\n' for n, name in enumerate(names))
    root = tree({"a.idl": rows, **{f"in/{name}": (200, 100) for name in names}})
    assert convert(root / "a.idl", root / "out", "--format", format) == 0
    back = read_dataset(root / "out").annotations
    found = {a.path.relative_to(root / "out" / home).as_posix(): a.boxes[0, 0] for a in back}
    assert found == {"day 1/1.png": 0, "day 2/1.png": 1, "day 2/night/1.png": 2}


def test_coco_keeps_its_ids(tree):
    document = {
        "images": [{"id": 42, "file_name": "a.png"}, {"id": "b7", "file_name": "b.png"}],
        "annotations": [{"image_id": 42, "category_id": 0, "bbox": [1, 2, 3, 4]}],
        "categories": [{"id": 18, "name": "dog"}, {"id": 0, "name": "cat"}],
    }
    root = tree({"in.json": json.dumps(document)})
    assert convert(root / "in.json", root / "out.json", "--format", "coco") == 0
    written = json.loads((root / "out.json").read_text())
    assert (written["images"], written["categories"]) == (
        document["images"],
        document["categories"],
    )
    assert written["annotations"][0].items() >= document["annotations"][0].items()
