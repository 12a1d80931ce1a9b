"""Each format, on small files whose meaning is worked out by hand."""

import bz2
import codecs
import gzip
import json

import pytest

from tensorbox.annotations import read_dataset, split_of
from tensorbox.errors import TensorBoxError

SIZE = (200, 100)
WANTED = {"é b.jpg": [("piéton", 10.5, 20, 50.5, 60), ("car", 100, 0, 200, 50)], "c.jpg": []}


def voc(name, *objects, filename=None):
    text = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{a}</xmin><ymin>{b}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>\n"
        for label, a, b, c, d in objects
    )
    return f"<annotation>\n<filename>{filename or name}</filename>\n{text}</annotation>\n"


def dumps(document):
    return json.dumps(document, ensure_ascii=False, indent=1)


RECTS = [
    dict(zip(("label", "x1", "y1", "x2", "y2"), box, strict=True)) for box in WANTED["é b.jpg"]
]
COCO = {
    "images": [{"id": 7, "file_name": "é b.jpg"}, {"id": 3, "file_name": "c.jpg"}],
    "annotations": [
        {"image_id": 7, "category_id": 9, "bbox": [10.5, 20, 40, 40]},
        {"image_id": "7", "category_id": 0, "bbox": ["100", "0", "100", "50"]},
    ],
    "categories": [{"id": 9, "name": "piéton"}, {"id": "0", "name": "car"}],
}
PEOPLE = [{"tag": "piéton", "fbox": [10.5, 20, 40, 40]}, {"tag": "car", "fbox": [100, 0, 100, 50]}]
YOLO_ROWS = "1 0.1525 0.4 0.2 0.4\n0 0.5 0 1 0 1 0.5 0.6 0.4\n"
SETS = {  # the first file is the one to name
    "tensorbox": {
        "a.json": dumps(
            [{"image_path": "é b.jpg", "rects": RECTS}, {"image_path": "c.jpg", "rects": []}]
        )
    },
    "coco": {"a.json": dumps(COCO)},
    "odgt": {
        "a.odgt": json.dumps({"ID": "é b", "gtboxes": PEOPLE}, ensure_ascii=False)
        + '\n{"ID": "c", "gtboxes": []}\n'
    },
    "csv": {
        "a.csv": "filename,class,xmin,ymin,xmax,ymax\né b.jpg,piéton,10.5,20,50.5,60\n"
        "é b.jpg,car,100,0,200,50\nc.jpg,,,,,\n"
    },
    "voc": {
        "ImageSets/Main/val.txt": "# Liste de validation\né b\nc\n",
        "Annotations/é b.xml": voc("é b.jpg", *WANTED["é b.jpg"]),
        "Annotations/c.xml": voc("c.jpg"),
    },
    "yolo": {"data.yaml": "train: images\nnames: [car, piéton]\n", "labels/é b.txt": YOLO_ROWS},
    "darknet": {
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n",
        "obj.names": "car\npiéton\n",
        "train.txt": "data/images/é b.jpg\nC:\\old\\images\\c.jpg\n",
        "images/é b.txt": YOLO_ROWS,
    },
}
IMAGES = {"images/é b.jpg": SIZE, "images/c.jpg": SIZE}
LITTER = {
    "images/._c.jpg": b"\0\5",
    "Annotations/._c.xml": b"\0\5",
    "__MACOSX/images/c.jpg": b"\0",
    "Thumbs.db": b"\0",
}
SAVED_AS = {
    "plain": str.encode,
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old mac lines": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "split accents": lambda text: text.replace("é", "e\u0301").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("format", SETS)
def test_files_as_people_save_them_read_like_clean_ones(tree, contents, format, saved_as):
    files = {name: SAVED_AS[saved_as](text) for name, text in SETS[format].items()}
    root = tree({**files, **IMAGES, **LITTER})
    for source in (root / next(iter(files)), root):
        dataset = read_dataset(source)
        assert contents(dataset) == WANTED
        assert {each.path for each in dataset.annotations} == {root / name for name in IMAGES}


@pytest.mark.parametrize("format", ["tensorbox", "coco", "odgt", "csv", "yolo", "darknet"])
@pytest.mark.parametrize("name", ["labels.xml", "export"])
def test_content_counts_more_than_the_extension(tree, contents, format, name):
    (_, text), *others = SETS[format].items()
    assert contents(read_dataset(tree({name: text, **dict(others), **IMAGES}) / name)) == WANTED


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1251", "Тарелка супа"),
        ("cp1252", "Straße"),
        ("cp1252", "œuf"),
        ("cp1252", "Fußgänger"),
        ("cp1252", "Äpfel"),
        ("gb18030", "安全帽子"),
        ("cp932", "自動車"),
        ("cp949", "자동차"),
        ("cp1251", "кот"),
    ],
)
def test_windows_code_pages(tree, capsys, monkeypatch, encoding, name):
    monkeypatch.setattr("tensorbox.console._warned", set())
    root = tree({"a.csv": f"a.jpg,1,2,30,40,{name}\n".encode(encoding)})
    assert read_dataset(root / "a.csv").classes == (name,)
    assert "save as UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("declared", "actual", "name"),
    [
        ("gb2312", "utf-8", "汽车"),
        ("no-such", "cp1252", "café"),
    ],
)
def test_a_false_xml_declaration_does_no_harm(tree, declared, actual, name):
    text = f'<?xml version="1.0" encoding="{declared}"?>' + voc("a.jpg", (name, 1, 2, 30, 40))
    assert read_dataset(tree({"a.xml": text.encode(actual)})).classes == (name,)


@pytest.mark.parametrize(
    "table",
    [
        "My labels\n\nFile Name;Label;X Min;Y Min;X Max;Y Max\n"
        "a.jpg;cat;10,5;20;1.050,5;60\n;;;;;\nTotal;;;;;",
        "sep=;\nimage;x;y;width;height;class\na.jpg;10,5;20;1040;40;cat",
        "\timage_id\twidth\theight\tbbox\tlabel\n0\ta.jpg\t2000\t99\t[10.5, 20, 1040, 40]\tcat",
        "image,x0,y0,x1,y1,label\na.jpg,10.5,20,1050.5,60,cat",
        "path,x_center,y_center,w,h,name\na.jpg,530.5,40,1040,40,cat",
        'a.jpg,10.5,20,"1,050.5",60,cat',
        "a.jpg,2000,100,cat,10.5,20,1050.5,60",
        "a.jpg,10.5,20,1050.5,60,cat,2000,100",
        "cat,10.5,20,1040,40,a.jpg,2000,100",
    ],
)
def test_csv_layouts(tree, contents, table):
    dataset = read_dataset(tree({"a.csv": table}) / "a.csv")
    assert contents(dataset) == {"a.jpg": [("cat", 10.5, 20, 1050.5, 60)]}


def test_idl_tolerates_what_broke_the_original(tree, contents):
    text = '"me@home.png": (1, 2, 3, 4):0.5;\r\n\r\n"b.png": (9,8,5,6):0.75\r\n'
    text += '"v.avi@3":(1,2,3.5,4)/2.'
    dataset = read_dataset(tree({"a.idl": text}) / "a.idl")
    assert contents(dataset) == {
        "me@home.png": [("1", 1, 2, 3, 4)],
        "b.png": [("1", 5, 6, 9, 8)],
        "v.avi": [("2", 1, 2, 3.5, 4)],
    }
    assert [each.scores.tolist() for each in dataset.annotations] == [[0.5], [0.75], [-1]]
    assert [each.frame for each in dataset.annotations] == [None, None, 3]


def test_voc_objects_of_other_tools(tree, contents):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>"
    outline = "<polygon><pt><x>5</x><y>9</y></pt><pt><x>7</x><y>6</y></pt></polygon>"
    objects = ["", f"<name>a</name>{box}{box}", f"<deleted>1</deleted>{box}"]
    objects += [f"<name>b</name><difficult>1</difficult><part>{box}</part>{outline}"]
    text = "".join(f"<Object>{each}</Object>" for each in objects)
    dataset = read_dataset(tree({"a.XML": f"<Annotation>{text}</Annotation>"}))
    assert contents(dataset) == {
        "a.jpg": [("a", 1, 2, 3, 4), ("a", 1, 2, 3, 4), ("~b", 5, 6, 7, 9)]
    }


def test_mot_sequence(tree, contents):
    root = tree(
        {
            "train/s/gt/gt.txt": "1,1,10,20,5,6,1,1,0.5\n3,2,30,40,5,6,0,7,1\n",
            "train/s/det/det.txt": "1,-1,11,21,5,6,0.9,-1,-1,-1\n",
            "train/s/seqinfo.ini": "[Sequence]\nimDir=frames\nimWidth=200\nimHeight=100\n",
            **{f"train/s/frames/00000{n}.png": SIZE for n in (1, 2, 3)},
        }
    )
    dataset = read_dataset(root)
    assert contents(dataset) == {
        "000001.png": [("1", 10, 20, 15, 26)],
        "000002.png": [],
        "000003.png": [("~7", 30, 40, 35, 46)],
    }
    assert dataset.annotations[0].size == SIZE
    assert read_dataset(root / "train/s/det/det.txt").annotations[0].scores.tolist() == [0.9]


def test_mot_from_cvat_names_its_classes_and_counts_files_from_0(tree, contents):
    images = {f"img1/frame_00000{n}.PNG": SIZE for n in (0, 1)}
    root = tree({"gt/gt.txt": "2;1;10,5;20;5;6;1;2;1\n", "gt/labels.txt": "car\nbus\n", **images})
    assert contents(read_dataset(root)) == {
        "frame_000000.PNG": [],
        "frame_000001.PNG": [("bus", 10.5, 20, 15.5, 26)],
    }


def names_in(dataset, phase):
    part = split_of(dataset, phase)
    return part and [each.path.stem for each in part.annotations]


@pytest.mark.parametrize(
    ("lists", "train", "test"),
    [
        ({"train": "a", "val": "b", "trainval": "a\nb", "test": "c", "cat_val": "c 1"}, "a", "b"),
        ({"trainval": "a\nb", "test": "c"}, "ab", "c"),
        ({"trainval": "a\nb\nc", "val": "b"}, "ac", "b"),
        ({"test": "c.jpg"}, "ab", "c"),
        ({"train": "a\nb\nc", "val": "c\nb\na"}, "", ""),
        ({"default": "a\nb\nc"}, "", ""),
    ],
)
def test_voc_splits(tree, lists, train, test):
    files = {f"Annotations/{stem}.xml": voc(f"{stem}.jpg") for stem in "abc"}
    dataset = read_dataset(tree(files | {f"ImageSets/Main/{k}.txt": v for k, v in lists.items()}))
    assert len(dataset.annotations) == 3
    assert names_in(dataset, "train") == (list(train) or None)
    assert names_in(dataset, "test") == (list(test) or None)


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_yolo_splits_whole_and_alone(tree, layout):
    def folder(kind, split):
        return layout.format(kind=kind, split=split)

    files = {"classes.txt": "cat\n"}
    for split, stem in (("train", "a"), ("valid", "b")):
        files[f"{folder('images', split)}/{stem}.jpg"] = SIZE
        files[f"{folder('labels', split)}/{stem}.txt"] = "0 .5 .5 .1 .1"
    config = (
        f"path: /gone\ntrain: {folder('images', 'train')}\nval: {folder('images', 'valid')}\nnc: 1"
    )
    for dataset in (read_dataset(tree(files)), read_dataset(tree({"data.yaml": config}))):
        assert (names_in(dataset, "train"), names_in(dataset, "test")) == (["a"], ["b"])
        assert dataset.classes == ("cat",)
    alone = read_dataset(tree({}) / folder("images", "valid"))
    assert [(each.path.stem, each.split) for each in alone.annotations] == [("b", None)]
    assert alone.classes == ("cat",)


def test_coco_layout_with_one_name_in_two_splits(tree):
    def document(key):
        return json.dumps({"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": key})

    captions = [{"image_id": 1, "caption": "A cat."}]
    root = tree(
        {f"annotations/instances_{split}2017.json": document([]) for split in ("train", "val")}
        | {"annotations/captions_val2017.json": document(captions)}
        | {"train2017/1.jpg": SIZE, "val2017/1.jpg": SIZE}
    )
    found = [(each.split, each.path) for each in read_dataset(root).annotations]
    assert found == [("train", root / "train2017/1.jpg"), ("val", root / "val2017/1.jpg")]


def test_a_folder_of_trains_is_not_a_split(tree):
    dataset = read_dataset(tree({"train/a.xml": voc("a.jpg"), "bus/b.xml": voc("b.jpg")}))
    assert [each.split for each in dataset.annotations] == [None, None]


@pytest.mark.parametrize(
    ("written", "actual"),
    [
        ("C:\\Users\\me\\pics\\day 1\\a.jpg", "pics/day 1/a.jpg"),
        ("/mnt/gone/day 2/a.jpg", "pics/day 2/a.jpg"),
        ("PICS/Day 1/A.JPG", "pics/day 1/a.jpg"),
        ("day 2/a.png", "pics/day 2/a.jpg"),
        ("https://example.org/day%201/a.jpg?size=2", "pics/day 1/a.jpg"),
        ("v1.2", "pics/v1.2.png"),
    ],
)
def test_images_are_found_after_a_move(tree, written, actual):
    images = dict.fromkeys(["pics/day 1/a.jpg", "pics/day 2/a.jpg", "pics/v1.2.png"], SIZE)
    root = tree({"a.json": json.dumps([{"image_path": written, "rects": []}]), **images})
    assert read_dataset(root / "a.json").annotations[0].path == root / actual


def test_a_missing_image_does_not_borrow_another_of_its_name(tree):
    root = tree({"a.idl": '"one/1.jpg";\n"two/1.jpg".', "one/1.jpg": SIZE})
    paths = [each.path for each in read_dataset(root / "a.idl").annotations]
    assert paths == [root / "one/1.jpg", root / "two/1.jpg"]


def test_voc_prefers_the_image_of_its_own_name(tree):
    root = tree({"new.xml": voc("old.jpg"), "new.png": SIZE, "old.jpg": SIZE})
    assert read_dataset(root).annotations[0].path == root / "new.png"


def test_a_listed_yolo_image_that_is_missing_keeps_its_place(tree):
    root = tree({**SETS["darknet"], "images/c.jpg": SIZE})
    lost = [each.path.name for each in read_dataset(root).annotations if each.boxes_lost]
    assert lost == ["é b.jpg"]


def test_one_counted_warning_for_each_kind(tree, contents, capsys):
    text = (
        '"a.png": (9, 8, 1, 2), (5, 5, 5, 9);\n"b.png": (3, 2, 1, 4), (0, 0, 0, 0), (-5, 0, 9, 9).'
    )
    assert contents(read_dataset(tree({"a.idl": text}) / "a.idl")) == {
        "a.png": [("object", 1, 2, 9, 8)],
        "b.png": [("object", 1, 2, 3, 4), ("object", -5, 0, 9, 9)],
    }
    empty, swapped = capsys.readouterr().err.splitlines()
    assert "2 empty boxes" in empty and "line 1, box 2" in empty
    assert "2 inside-out boxes" in swapped and "line 1, box 1" in swapped


def test_a_list_of_problems_gets_all_of_them_and_the_rest_is_read(tree, contents, capsys):
    files = {
        "a.xml": "<annotation><obj",
        "b.xml": voc("b.jpg", ("x", 1, 2, "?", 4), ("x", 3, 4, 1, 2)),
    }
    problems = []
    root = tree(files)
    assert contents(read_dataset(root, problems)) == {"b.jpg": [("x", 1, 2, 3, 4)]}
    assert [(each.place, each.fatal) for each in problems] == [
        (f"{root / 'a.xml'}", True),
        (f"{root / 'b.xml'}, object 1", True),
        (f"{root / 'b.xml'}, object 2", False),
    ]
    assert capsys.readouterr().err == ""


ENTITIES = '<!DOCTYPE a [<!ENTITY x "y">]><annotation><filename>&x;</filename></annotation>'
REFUSED = {
    "may be .*one.* or .*two": {"a.idl": '"1.jpg";', "one/1.jpg": SIZE, "two/1.jpg": SIZE},
    "may belong to": {"classes.txt": "x", "a.txt": "0 .5 .5 .1 .1", "a.jpg": SIZE, "a.png": SIZE},
    "with other boxes": {"": "", "a.xml": voc("c.jpg"), "b.xml": voc("c.jpg", ("x", 1, 2, 3, 4))},
    "line 1: .*look like fractions": {"a.csv": "a.jpg,0.1,0.2,0.5,0.6,cat"},
    "line 2: 80 looks like pixels": {"a.txt": "0 .5 .5 .1 .1\n0 80 40 20 10", "a.jpg": SIZE},
    "need its size": {"a.txt": "0 .5 .5 .1 .1"},
    "only 0 to 0 have names": {"a.txt": "1 .5 .5 .1 .1", "a.jpg": SIZE, "classes.txt": "cat"},
    "may be 1050 or a decimal": {"a.csv": "a.jpg;10;20;1.050;60;cat"},
    "or x, y, width and height": {"a.csv": "a.jpg,100,200,10,20,cat\n" * 3},
    "or a class and then corners": {"a.csv": "a.jpg,1,10,20,30,40"},
    "cannot tell which columns": {"a.csv": "a,b,c,d,e,f\na.jpg,1,2,3,4,cat"},
    "line 2: cannot read '\\(5, 6": {"a.idl": '"a": (1, 2, 3, 4);\n"b": (5, 6;'},
    "line 2, column 1: malformed JSON": {"a.json": '[{"image_path": "a", "rects": []},\n'},
    "box 1: x2 is nan": {
        "a.json": '[{"image_path": "a", "rects": [{"x1": 1, "y1": 1, "x2": NaN}]}]'
    },
    "no category has the id 5": {
        "a.json": dumps(COCO).replace('"category_id": 9', '"category_id": 5')
    },
    ".pal format is not supported": {"a.pal": b"\x08\x01"},
    "not in a known label format": {"a.xyz": "hello"},
    "found no labels": {"": "", "a.jpg": SIZE},
    "file is empty": {"a.json": ""},
    "cannot read it": {"a.idl.gz": gzip.compress(b'"a.png";' * 99)[:-9]},
    "entities are not allowed": {"a.xml": ENTITIES},
    "json: it is nested": {"a.json": "[" * 200_000},
    "xml: it is nested": {"a.xml": "<annotation>" * 101 + "</annotation>" * 101},
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_place_and_the_cause(tree, message):
    files = REFUSED[message]
    root = tree({name: content for name, content in files.items() if name})
    source = root if "belong" in message else root / next(iter(files))
    with pytest.raises(TensorBoxError, match=message) as error:
        read_dataset(source)
    assert str(error.value).startswith(str(root))


def test_limits_on_size(tree, monkeypatch):
    monkeypatch.setattr("tensorbox.annotations.files.MAX_UNPACKED_BYTES", 2**20)
    monkeypatch.setattr("tensorbox.annotations.assembling.MAX_BOXES_PER_IMAGE", 3)
    root = tree({"a.idl.bz2": bz2.compress(b'"a";\n' * 2**18), "b.idl": '"a": ' + "(1,2,3,4)," * 4})
    with pytest.raises(TensorBoxError, match="unpacks to more than 1 MB"):
        read_dataset(root / "a.idl.bz2")
    with pytest.raises(TensorBoxError, match="more than 3 boxes"):
        read_dataset(root / "b.idl")


def test_a_mistyped_path_gets_a_suggestion(tree):
    with pytest.raises(TensorBoxError, match=r"Did you mean 'train\.json'"):
        read_dataset(tree({"train.json": "[]"}) / "trian.json")


TABLE = "image,x1,y1,x2,y2\na.jpg,1,2,30,40\n"
SAVED = json.dumps([{"image_path": "a.jpg", "rects": [{"x1": 5, "y1": 5, "x2": 9, "y2": 9}]}])
SCORED = SAVED.replace('"x1"', '"score": 0.4, "x1"')
RUN = {"run/hypes.json": "{}", "run/metrics.jsonl": ""}
PREDICTED = {"found/predictions.json": SCORED, "found/counts.csv": "image_path,frame,class,count\n"}


@pytest.mark.parametrize(
    "outputs",
    [
        {"predictions.json": SCORED},
        {"renamed.json": SCORED},
        {"counted/tracks.txt": "1,1,10,20,30,40,0.9,-1,-1,-1"},
        {"predictions.json": json.dumps([{"image_path": "a.jpg", "rects": []}])},
        RUN | {"run/held_out.json": SAVED},
        RUN | {"run/any/val.json": SAVED},
        {"run/hypes.json": "{}", "run/save.ckpt-5.gt_val.json": SAVED},
        PREDICTED | {"found/labels.json": SAVED, "found/drawn/a.jpg": SIZE},
    ],
)
def test_our_outputs_are_not_the_labels(tree, contents, outputs):
    root = tree({"a.csv": TABLE, "pics/a.jpg": SIZE, **outputs})
    dataset = read_dataset(root)
    assert contents(dataset) == {"a.jpg": [("object", 1, 2, 30, 40)]}
    assert dataset.annotations[0].path == root / "pics/a.jpg"


@pytest.mark.parametrize("name", ["predictions.json", "held_out.json", "metrics.json"])
def test_labels_are_labels_under_any_name(tree, contents, name):
    root = tree({name: SAVED, "b.csv": TABLE, "a.jpg": SIZE})
    assert contents(read_dataset(root)) == {"a.jpg": [("object", 5, 5, 9, 9)]}


def test_a_box_without_a_class_among_named_ones_is_pointed_out(tree, capsys):
    read_dataset(tree({"a.csv": "image,x1,y1,x2,y2,class\na.jpg,1,2,3,4,cat\na.jpg,5,6,7,8,"}))
    assert "line 3: it has no class" in capsys.readouterr().err


def test_our_outputs_are_read_where_there_is_nothing_else(tree):
    assert read_dataset(tree(PREDICTED)).format == "TensorBox JSON"
    assert read_dataset(tree({"found/labels.csv": TABLE})).format == "CSV"


def test_images_in_no_split_train_where_no_others_do(tree, capsys):
    rows = "image,x1,y1,x2,y2,split\na.jpg,1,2,3,4,\nb.jpg,1,2,3,4,val\n"
    dataset = read_dataset(tree({"a.csv": rows}))
    assert (names_in(dataset, "train"), names_in(dataset, "test")) == (["a"], ["b"])
    assert capsys.readouterr().err == ""
    dataset = read_dataset(tree({"a.csv": rows + "c.jpg,1,2,3,4,train\n"}))
    assert names_in(dataset, "train") == ["c"] and "1 unlisted image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "given", "warned"),
    [("other", "other", True), ("other", "", False), ("train/labels", "train", False)],
)
def test_yolo_names_from_an_unrelated_folder_are_doubted(tree, capsys, folder, given, warned):
    files = {f"{folder}/a.txt": "0 .5 .5 .1 .1", f"{folder}/a.jpg": SIZE}
    root = tree({"classes.txt": "cat\n", **files})
    assert read_dataset(root / given).classes == ("cat",)
    assert (str(root / "classes.txt") in capsys.readouterr().err) == warned
