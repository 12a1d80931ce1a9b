"""What labelling tools and public sets save, on small files whose meaning is worked out by hand."""

import base64
import copy
import io
import json
import math
import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image

from tensorbox.annotations import read_dataset
from tensorbox.annotations.shapes import ellipse, rotated
from tensorbox.errors import TensorBoxError

SIZE = (200, 100)
CAT = {"a.jpg": [("Cat", 20, 10, 60, 40)]}  # 40 by 30, about (40, 25)


def table(*rows):
    return "\n".join(",".join('"' + str(c).replace('"', '""') + '"' for c in row) for row in rows)


def task(*results, image="/data/upload/1/0a1b2c3d-a.jpg", **annotation):
    known = {"from_name": "label", "original_width": 200, "original_height": 100}
    results = [known | {"id": id, "value": value} for id, value in results]
    return {"data": {"photo": image}, "annotations": [{"result": results, **annotation}]}


def labelme(*shapes, **keys):
    shapes = [{"label": "Cat", "shape_type": kind, "points": p, **more} for kind, p, more in shapes]
    return {"shapes": shapes, "imagePath": "..\\old\\a.jpg", **keys}


def cvat(shapes, meta=""):
    image = f'<image id="0" name="a.jpg" width="200" height="100">{shapes}</image>'
    return f"<annotations><version>1.1</version><meta>{meta}</meta>{image}</annotations>"


def via(shape, **attributes):
    region = {"shape_attributes": shape, "region_attributes": attributes or {"animal": "Cat"}}
    return {"a.jpg99": {"filename": "a.jpg", "regions": [region], "file_attributes": {}}}


def voc(text):
    return f"<annotation><object><name>Cat</name>{text}</object></annotation>"


def coco(**annotation):
    return {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 1, **annotation}],
        "categories": [{"id": 1, "name": "Cat"}],
    }


def supervisely(kind, *points):
    shape = {"classTitle": "Cat", "geometryType": kind, "points": {"exterior": points}}
    return {"size": {"width": 200, "height": 100}, "objects": [shape]}


PERCENT = {"x": 10, "y": 10, "width": 20, "height": 30}
LABELLED = PERCENT | {"rectanglelabels": ["Cat"]}
FLAT = LABELLED | {"original_width": 200, "original_height": 100}
RECT = {"name": "rect", "x": 20, "y": 10, "width": 40, "height": 30}
KITTI = "Cat 0.00 0 -1.5 20 10 60 40 1.5 1.6 4.0 -3.1 1.7 14.2 -1.6"
ONE_CAT = {
    "label studio": {"p.json": [task(("r", LABELLED), ("c", {"choices": ["Day"]}))]},
    "label studio, turned about its corner": {
        "p.json": [task(("r", LABELLED | {"x": 30, "width": 15, "height": 40, "rotation": 90}))]
    },
    "label studio, label apart": {
        "p.json": [task(("r", PERCENT), ("r", PERCENT | {"labels": ["Cat"]}))]
    },
    "label studio, polygon in local storage": {
        "p.json": [
            task(
                ("r", {"points": [[10, 10], [30, 20], [20, 40]], "polygonlabels": ["Cat"]}),
                image="/data/local-files/?d=my%20set/images/a.jpg",
            )
        ]
    },
    "label studio, ellipse": {
        "p.json": [
            task(("r", {"x": 20, "y": 25, "radiusX": 10, "radiusY": 15, "ellipselabels": ["Cat"]}))
        ]
    },
    "label studio, done twice and skipped": {
        "p.json": [
            task(("r", LABELLED), updated_at="2025-02"),
            task(("r", LABELLED | {"x": 50}), updated_at="2025-01"),
            task(image="b.jpg", was_cancelled=True),
        ]
    },
    "label studio, json-min": {"p.json": [{"image": "s3://bucket/a.jpg", "label": [FLAT]}]},
    "label studio, csv": {
        "p.csv": table(
            ["annotation_id", "annotator", "image", "label", "lead_time"],
            [1, 1, "a.jpg", json.dumps([FLAT]), 2.5],
        )
    },
    "labelme": {
        "a.json": labelme(("rectangle", [[60, 10], [20, 40]], {}), ("point", [[1, 1]], {}))
    },
    "labelme, an object in two parts": {
        "a.json": labelme(
            ("polygon", [[20, 10], [30, 10], [20, 20]], {"group_id": 0}),
            ("polygon", [[60, 40], [50, 40], [60, 30]], {"group_id": 0}),
        )
    },
    "cvat, turned": {
        "annotations.xml": cvat(
            '<box label="Cat" xtl="25" ytl="5" xbr="55" ybr="45" rotation="270"/>'
        )
    },
    "cvat, ellipse": {
        "annotations.xml": cvat(
            '<ellipse label="Cat" cx="40" cy="25" rx="15" ry="20" rotation="90"/>'
        )
    },
    "cvat, mask": {
        "annotations.xml": cvat(
            '<mask label="Cat" rle="0" left="20" top="10" width="40" height="30"/>'
        )
    },
    "cvat's coco, turned": {"c.json": coco(bbox=[25, 5, 30, 40], attributes={"rotation": 90})},
    "cvat's coco, a turned ellipse's mask": {
        "c.json": coco(
            bbox=[20, 10, 40, 30], segmentation={"counts": []}, attributes={"rotation": 30}
        )
    },
    "cvat's voc, turned": {
        "a.xml": voc(
            "<bndbox><xmin>25</xmin><ymin>5</ymin><xmax>55</xmax><ymax>45</ymax>"
            "</bndbox><attributes>"
            "<attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
        )
    },
    "cvat's labelme xml, turned": {
        "a.xml": voc(
            "<polygon><pt><x>25</x><y>5</y></pt><pt><x>55</x><y>45</y></pt></polygon>"
            "<attributes>rotation=90.0, seen=True</attributes>"
        )
    },
    "rolabelimg": {
        "a.xml": voc(
            f"<robndbox><cx>40</cx><cy>25</cy><w>30</w><h>40</h>"
            f"<angle>{math.pi / 2}</angle></robndbox>"
        )
    },
    "via": {"v.json": via(RECT)},
    "via, a project with check boxes": {
        "v.json": {"_via_settings": {}, "_via_img_metadata": via(RECT, kind={"Cat": True})}
    },
    "via, ellipse and two attributes": {
        "v.json": via(
            {"name": "ellipse", "cx": 40, "cy": 25, "rx": 15, "ry": 20, "theta": math.pi / 2},
            quality="good",
            Label="Cat",
        )
    },
    "via 1, csv": {
        "v.csv": table(
            ["#filename", "file_size", "region_shape_attributes", "region_attributes"],
            ["a.jpg", 9, json.dumps(RECT), '{"animal":"Cat"}'],
        )
    },
    "via 3": {
        "v.json": {
            "project": {"vid_list": ["1"]},
            "attribute": {"1": {"aname": "animal", "options": {"0": "Cat"}}},
            "file": {"4": {"fname": "a.jpg"}},
            "view": {"1": {"fid_list": ["4"]}},
            "metadata": {"1_x": {"vid": "1", "z": [], "xy": [2, 20, 10, 40, 30], "av": {"1": "0"}}},
        }
    },
    "create ml": {
        "c.json": [
            {
                "imagefilename": "a.jpg",
                "annotation": [
                    {"label": "Cat", "coordinates": {"x": 40, "y": 25, "width": 40, "height": 30}}
                ],
            }
        ]
    },
    "hugging face": {
        "metadata.jsonl": {
            "file_name": "a.jpg",
            "objects": {"bbox": [[20, 10, 40, 30]], "category": ["Cat"]},
        }
    },
    "open images": {
        "labels/detections.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\n"
        "a,/m/1,0.1,0.3,0.1,0.4\nnot-downloaded,/m/1,0,1,0,1\nTotal,,2,3,4,5",
        "metadata/classes.csv": "LabelName,DisplayName\n/m/1,Cat",
    },
    "label studio, taxonomy": {
        "p.json": [task(("r", PERCENT), ("r", PERCENT | {"taxonomy": [["Pet", "Cat"]]}))]
    },
    "label studio's yolo": {
        "labels/a.txt": "0 0.2 0.25 0.2 0.3",
        "classes.txt": "Dog\nCat",
        "notes.json": {"categories": [{"id": 1, "name": "Dog"}, {"id": 0, "name": "Cat"}]},
    },
    "camera traps": {
        "c.json": {
            "images": [{"id": "a", "file_name": "a.jpg"}, {"id": "b", "file_name": "b.jpg"}],
            "annotations": [
                {"image_id": "a", "category_id": 1, "bbox": [20, 10, 40, 30]},
                {"image_id": "b", "category_id": 1},
            ],
            "categories": [{"id": 0, "name": "empty"}, {"id": 1, "name": "Cat"}],
        }
    },
    "supervisely": {"ann/a.jpg.json": supervisely("rectangle", [20, 10], [59, 39])},
    "kitti": {"labels/a.txt": KITTI, "labels/readme.txt": "Labels of cats"},
    "dota without a header": {"txt/a.txt": "20 10 60 15 55 40 25 35 Cat"},
    "wider face from cvat": {"gt.txt": "a.jpg\n1\n20 10 40 30 0 0 0 0 0 0 Cat"},
}


def saved(tree, files):
    texts = {
        k: v if isinstance(v, str | bytes | tuple) else json.dumps(v) for k, v in files.items()
    }
    return tree(texts)


@pytest.mark.parametrize("case", ONE_CAT)
def test_each_tool_gives_the_same_box(tree, contents, case):
    root = saved(tree, ONE_CAT[case] | {"images/a.jpg": SIZE})
    for source in (root, root / next(iter(ONE_CAT[case]))):
        dataset = read_dataset(source)
        assert contents(dataset) == CAT
        assert dataset.annotations[0].path == root / "images/a.jpg"
        assert dataset.annotations[0].scores is None


ONE_DOT = {
    "csv": {"t.csv": "Image;X;Y;Species;Label\na.jpg;40;25,0;;Cat"},
    "csv without a header": {"t.csv": "a.jpg,40,25,Cat"},
    "cvat": {"annotations.xml": cvat('<points label="Cat" points="40,25"/>')},
    "label studio": {
        "p.json": [task(("r", {"x": 20, "y": 25, "width": 1, "keypointlabels": ["Cat"]}))]
    },
    "labelme": {"a.json": labelme(("point", [[40, 25]], {}))},
    "via": {"v.json": via({"name": "point", "cx": 40, "cy": 25})},
    "supervisely": {"ann/a.jpg.json": supervisely("point", [39.5, 24.5])},
    "cell counter": {
        "CellCounter_a.xml": "<CellCounter_Marker_File><Image_Properties><Image_Filename>a.jpg"
        "</Image_Filename></Image_Properties><Marker_Data><Marker_Type><Type>1</Type><Name>Cat"
        "</Name><Marker><MarkerX>40</MarkerX><MarkerY>25</MarkerY></Marker></Marker_Type>"
        "<Marker_Type><Type>2</Type></Marker_Type></Marker_Data></CellCounter_Marker_File>"
    },
}


@pytest.mark.parametrize("case", ONE_DOT)
def test_each_tool_gives_the_same_dot_once_it_has_a_size(tree, contents, case):
    root = saved(tree, ONE_DOT[case] | {"images/a.jpg": SIZE})
    dataset = read_dataset(root, point_size="10")
    assert contents(dataset) == {"a.jpg": [("Cat", 35, 20, 45, 30)]} and dataset.dots
    with pytest.raises(TensorBoxError, match=r"only points.*--point_size"):
        read_dataset(root)


def test_markers_on_several_slices_are_pointed_out(tree, capsys):
    (text,) = ONE_DOT["cell counter"].values()
    deeper = "<Marker><MarkerX>9</MarkerX><MarkerY>9</MarkerY><MarkerZ>2</MarkerZ></Marker>"
    root = tree({"a.xml": text.replace("</Marker>", f"</Marker>{deeper}"), "a.jpg": SIZE})
    assert len(read_dataset(root, point_size=10).annotations[0].boxes) == 2
    assert "several slices" in capsys.readouterr().err


def test_megadetectors_fractions_and_failures(tree, contents):
    found = {"category": "1", "conf": 0.9, "bbox": [0.1, 0.1, 0.2, 0.3]}
    images = [{"file": "a.jpg", "detections": [found]}, {"file": "b.jpg", "failure": "damaged"}]
    document = {"images": images, "detection_categories": {"1": "Cat"}}
    dataset = read_dataset(saved(tree, {"md.json": document, "a.jpg": SIZE, "b.jpg": SIZE}))
    assert contents(dataset) == CAT and dataset.annotations[0].scores.tolist() == [0.9]


def spoiled(document):
    """The document with each of its values, in turn, replaced by some of another type."""
    for key in range(len(document)) if isinstance(document, list) else document:
        inner = spoiled(document[key]) if isinstance(document[key], list | dict) else ()
        for value in (None, "x", [[7]], {"k": 7}, *inner):
            changed = copy.copy(document)
            changed[key] = value
            yield changed


@pytest.mark.parametrize(
    "case",
    [
        "label studio",
        "label studio, json-min",
        "labelme",
        "via",
        "via 3",
        "create ml",
        "hugging face",
        "supervisely",
    ],
)
def test_a_value_of_the_wrong_type_gets_a_message_and_no_crash(tree, case):
    ((name, document),) = ONE_CAT[case].items()
    root, refused = tree({"a.jpg": SIZE}), 0
    for changed in spoiled(document):
        problems = []
        read_dataset(saved(tree, {name: changed}) / name, problems)
        assert all(problem.place.startswith(str(root)) for problem in problems)
        refused += any(problem.fatal for problem in problems)
    assert refused > 10


def test_turned_shapes_agree_with_opencv():
    for x, y, width, height, degrees in np.random.default_rng(0).uniform(20, 400, (30, 5)).round():
        corners = cv2.boxPoints(((x, y), (width, height), degrees))
        box = rotated((x - width / 2, y - height / 2, x + width / 2, y + height / 2), degrees)
        np.testing.assert_allclose(box, [*corners.min(axis=0), *corners.max(axis=0)], atol=0.01)
        edge = cv2.ellipse2Poly(
            (int(x), int(y)), (int(width), int(height)), int(degrees), 0, 360, 1
        )
        box = ellipse(x, y, width, height, degrees)
        np.testing.assert_allclose(box, [*edge.min(axis=0), *edge.max(axis=0)], atol=1)


def test_labelme_falls_back_on_its_copy_of_the_image(tree):
    Image.new("RGB", SIZE).save(encoded := io.BytesIO(), "JPEG")
    document = labelme(imageData=base64.b64encode(encoded.getvalue()).decode())
    (image,) = read_dataset(saved(tree, {"a.json": document, "other.json": {"k": 1}})).annotations
    assert image.path.read_bytes() == encoded.getvalue()


def test_a_cvat_project_keeps_its_subsets(tree):
    images = "".join(f'<image id="0" name="a.jpg" subset="{s}"/>' for s in ("Train", "Validation"))
    files = {f"images/{subset}/a.jpg": SIZE for subset in ("Train", "Validation")}
    dataset = read_dataset(
        tree({"annotations.xml": f"<annotations>{images}</annotations>", **files})
    )
    found = [(each.split, each.path.parent.name) for each in dataset.annotations]
    assert found == [("train", "Train"), ("val", "Validation")]


def test_a_cvat_video_has_every_saved_frame(tree, contents):
    box = '<box frame="{}" outside="{}" xtl="20" ytl="10" xbr="60" ybr="40"/>'.format
    text = f'<annotations><track label="Cat">{box(5, 0)}{box(10, 1)}</track></annotations>'
    frames = {f"images/default/frame_{n:06d}.PNG": SIZE for n in (0, 5, 10)}
    found = contents(read_dataset(tree({"annotations.xml": text, **frames})))
    assert list(found.values()) == [[], CAT["a.jpg"], []]


def test_kitti_takes_the_left_camera_and_its_listed_splits(tree):
    files = {f"training/image_{camera}/{n}.png": SIZE for camera in (2, 3) for n in "ab"}
    files |= {"training/label_2/a.txt": KITTI, "training/label_2/b.txt": ""}
    dataset = read_dataset(tree(files | {"ImageSets/train.txt": "a", "ImageSets/val.txt": "b"}))
    found = [(each.split, each.path.parent.name, len(each.boxes)) for each in dataset.annotations]
    assert found == [("train", "image_2", 1), ("val", "image_2", 0)]


@pytest.mark.parametrize(
    ("labels", "rows", "frames", "name"),
    [
        ("label_02/s.txt", f"1 0 {KITTI}", "image_02/s", "Cat"),
        ("annotations/s.txt", "1,0,20,10,40,30,1,4,0,0", "sequences/s", "car"),
    ],
)
def test_sequences(tree, contents, labels, rows, frames, name):
    root = tree({labels: rows, f"{frames}/0001.jpg": SIZE, f"{frames}/0002.jpg": SIZE})
    for source in (root, root / labels):
        assert contents(read_dataset(source)) == {
            "0001.jpg": [(name, 20, 10, 60, 40)],
            "0002.jpg": [],
        }


def test_visdrone_marks_what_to_ignore(tree, contents):
    rows = "1,2,30,40,0,0,0,0,\n1,2,30,40,0,11,0,0\n20,10,40,30,1,9,0,2"
    assert contents(read_dataset(tree({"annotations/a.txt": rows, "images/a.jpg": SIZE}))) == {
        "a.jpg": [("~*", 1, 2, 31, 42), ("~others", 1, 2, 31, 42), ("bus", 20, 10, 60, 40)]
    }


def test_global_wheat_with_only_two_columns(tree, contents):
    text = "image_name,BoxesString\na,20 10 60 40;1 2 3 4;5 6 7 8\nb,no_box"
    found = contents(read_dataset(tree({"t.csv": text, "a.png": SIZE, "b.png": SIZE})))
    assert found["a.png"][0] == ("object", 20, 10, 60, 40)
    assert list(map(len, found.values())) == [3, 0]


BOX = "0 0.2 0.25 0.2 0.3"  # the cat again
YOLO_ROWS = {
    "keypoints": (f"{BOX} 0.12 0.3 0.28 0.3 0.2 0.12 0.2 0.38", None),
    "keypoints with flags": (f"{BOX} 0.12 0.3 2 0 0 0", None),
    "keypoints, some missing": (f"{BOX} 0.12 0.3 0.28 0.2 -1 -1 -1 -1 -1 -1", None),
    "keypoints with confidences": (f"{BOX} .12 .3 .98 .28 .3 .9 .2 .12 .7 .2 .38 .99", None),
    "keypoints and a track": (f"{BOX} 0.12 0.3 2 0.28 0.3 1 17", None),
    "track": (f"{BOX} 1", None),
    "track as a float": (f"{BOX} 12.0", None),
    "track first": ("0 12 0.2 0.25 0.2 0.3", None),
    "score": (f"{BOX} 0.75", 0.75),
    "full score": (f"{BOX} 1.0", 1),
    "score and track": (f"{BOX} 0.75 12", 0.75),
    "turned box": ("0 0.2 0.1 0.3 0.3 0.2 0.4 0.1 0.2", None),
    "polygon and track": ("0 0.1 0.1 0.3 0.1 0.2 0.4 12", None),
}


@pytest.mark.parametrize("case", YOLO_ROWS)
def test_what_follows_a_yolo_box(tree, contents, case):
    row, score = YOLO_ROWS[case]
    dataset = read_dataset(tree({"classes.txt": "Cat", "labels/a.txt": row, "images/a.jpg": SIZE}))
    scores = dataset.annotations[0].scores
    assert (contents(dataset), None if scores is None else scores[0]) == (CAT, score)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kind", ["polygons", "keypoints"])
def test_polygons_and_keypoints_of_one_length_are_told_apart(tree, kind, seed):
    random = np.random.default_rng(seed)
    points, rows, boxes = random.integers(3, 12), [], []
    for _ in range(12):
        centre, size = random.uniform(0.2, 0.8, 2), random.uniform(0.03, 0.4, 2)
        angles = np.sort(random.uniform(0, 2 * np.pi, points))
        outline = centre + size / 2 * np.column_stack([np.cos(angles), np.sin(angles)])
        if kind == "polygons":
            rows.append(outline.ravel())
            boxes.append([*outline.min(axis=0), *outline.max(axis=0)])
        else:
            rows.append([*centre, *size, *random.permutation(outline).ravel()])
            boxes.append([*(centre - size / 2), *(centre + size / 2)])
    text = "".join(f"0 {' '.join(map(str, row))}\n" for row in rows)
    (image,) = read_dataset(tree({"a.txt": text, "a.jpg": SIZE})).annotations
    np.testing.assert_allclose(image.boxes, np.multiply(boxes, SIZE * 2), atol=1e-5)


CORNERS = {"file_name": "a.jpg", "objects": {"bbox": [[120, 10, 160, 40]]}}
DOUBTFUL = {  # what to give as the format: the file, and its box when so read
    "mot": ({"s.txt": "1,0,20,10,40,30,1,4,0,0"}, ("object", 20, 10, 60, 40)),
    "visdrone": ({"s.txt": "1,0,20,10,40,30,1,4,0,0"}, ("car", 20, 10, 60, 40)),
    "yolo:pose": ({"a.txt": "0 .4 .4 .5 .5 .3 .6 .2 .3"}, ("0", 30, 15, 130, 65)),
    "yolo:polygons": ({"a.txt": "0 .4 .4 .5 .5 .3 .6 .2 .3"}, ("0", 40, 30, 100, 60)),
    "yolo:scores": ({"a.txt": f"{BOX} 1.57"}, ("0", 20, 10, 60, 40)),
    "yolo:tracks": (
        {"a.txt": f"{BOX} 30", "b.txt": f"{BOX} 135", "b.jpg": SIZE},
        ("0", 20, 10, 60, 40),
    ),
    "via:animal": ({"v.json": via(RECT, size="big", Animal="Cat")}, CAT["a.jpg"][0]),
    "huggingface:xyxy": ({"metadata.jsonl": CORNERS}, ("object", 120, 10, 160, 40)),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_where_two_readings_fit_the_user_is_asked(tree, contents, name):
    files, box = DOUBTFUL[name]
    root = saved(tree, files | {"a.jpg": SIZE})
    for source in (root, root / next(iter(files))) if len(files) == 1 else [root]:
        with pytest.raises(TensorBoxError, match=f"--label_format .*{name.removesuffix('animal')}"):
            read_dataset(source)
        assert next(iter(contents(read_dataset(source, label_format=name)).values())) == [box]


def test_a_named_format_chooses_among_those_in_a_folder(tree):
    root = saved(tree, ONE_CAT["via"] | {"c.json": coco(bbox=[1, 2, 3, 4])})
    assert [read_dataset(root, label_format=name).format for name in ("", "VIA")] == ["COCO", "VIA"]
    with pytest.raises(TensorBoxError, match="Did you mean 'visdrone'"):
        read_dataset(root, label_format="visdron")


REFUSED = {
    "only lines": {"a.json": labelme(("line", [[1, 1], [5, 5]], {}))},
    "is turned by 30": {"t.csv": "image,cx,cy,w,h,angle\na.jpg,40,25,30,10,30"},
    "line 1: .*#VALUE!": {"a.txt": "#VALUE!,2,30,40,1,4,0,0\n1,2,30,40,1,4,0,0"},
    "announces 2 faces, but 1": {"gt.txt": "a.jpg\n2\n1 2 3 4 0 0 0 0 0 0"},
    "line 2: it has 8 values": {"a.txt": f"{KITTI}\nCat 0 0 0 1 2 3 4\n{KITTI}"},
    "results list": {"r.json": [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}]},
    "malformed JSON": {"a.json": json.dumps(labelme())[:-2]},
    "several tasks": {
        "a.xml": "<annotations><meta><project><tasks><task/><task/></tasks>"
        "</project></meta></annotations>"
    },
    "known (label )?format": {"a.txt": "20,10,60,10,60,40,20,40,STOP"},  # text in a street scene
    "known (label )?format\\.": {"a.txt": "20 10 60 40 3 2\n25 15 65 45 4 2"},
    "archive is damaged": {"a.zip": b"PK\x03\x04 and no more"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_gives_no_sure_box_is_refused(tree, message):
    root = saved(tree, REFUSED[message] | {"a.jpg": SIZE})
    for source in (root, root / next(iter(REFUSED[message]))):
        with pytest.raises(TensorBoxError, match=message):
            read_dataset(source)


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def test_a_zip_of_labels_finds_the_images_beside_it(tree, contents):
    members = {"export\\labels\\a.txt": BOX, "export/classes.txt": "Cat", "../../up.md": ""}
    root = tree({"e.zip": zipped(members), "photos/a.jpg": SIZE})
    dataset = read_dataset(root / "e.zip")
    assert contents(dataset) == CAT and dataset.source == root / "e.zip"
    assert (dataset.files[-1].parents[2] / "up.md").is_file()  # inside the unpacked folder


def test_a_zip_past_the_limit_is_not_unpacked(tree, monkeypatch):
    monkeypatch.setattr("tensorbox.annotations.unpacking._ALWAYS_ALLOWED_BYTES", 0)
    with pytest.raises(TensorBoxError, match="over 200 times its size"):
        read_dataset(tree({"e.zip": zipped({"a.txt": " " * 2**20})}) / "e.zip")


@pytest.mark.parametrize(
    ("written", "present", "is_found"),
    [
        ("cats/0001.jpg", ["dog_photos/0001.png"], False),
        ("cats/0001.jpg", ["dog_photos/0001.jpg"], False),
        ("cats/tom.jpg", ["dog_photos/tom.png"], False),
        ("cats/tom.jpg", ["images/tom.jpg", "cats/felix.jpg"], False),
        ("seq1/img1/01.jpg", ["seq2/img1/01.jpg"], False),
        ("20250101-1.jpg", ["images/1.jpg"], False),
        ("images/3/0a1b2c3d-1.jpg", ["images/1.jpg"], True),
        ("0001.jpg", ["masks/0001.png"], False),
        ("C:\\old\\cats\\tom.jpg", ["renamed/tom.jpg"], True),
        ("C:\\old\\cats\\0001.jpg", ["images/0001.jpg"], True),
        ("/old/images/0001.jpg", ["cats/0001.jpg"], True),
        ("a\\b.jpg", ["a\\b.jpg"], True),
    ],
)
def test_a_wrong_image_is_not_taken_for_a_missing_one(tree, written, present, is_found):
    root = saved(
        tree, {"l.json": [{"image_path": written, "rects": []}]} | dict.fromkeys(present, SIZE)
    )
    (image,) = read_dataset(root / "l.json").annotations
    assert (image.path == root / present[0]) == image.path.is_file() == is_found
