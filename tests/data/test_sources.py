"""The keys that say how labels are read: several sets, predictions, unlabelled images."""

import json

import pytest
from PIL import Image

from tensorbox.cli import main
from tensorbox.data.sources import read_training_labels
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Data
from tensorbox.plan.request import Request, requested_hypes

HEADER = "image,x1,y1,x2,y2,class,score,split\n"


def read(folder, *tables, **keys):
    paths = [folder / f"{number}.csv" for number in range(len(tables))]
    for path, rows in zip(paths, tables, strict=True):
        path.write_text(HEADER + rows)
    request = Request.of(keys, train_boxes=paths, hypes=None, logdir=folder, resume=None)
    dataset = read_training_labels(requested_hypes(request).data)
    return [
        (a.path.stem, a.split, [dataset.classes[i] for i in a.labels]) for a in dataset.annotations
    ]


def test_several_sets_merge_by_class_name(tmp_path):
    first = "a.jpg,1,2,30,40,dog,,train\nb.jpg,1,2,30,40,dog,,val\n"
    assert read(
        tmp_path, first, "c.jpg,1,2,30,40,cat\nc.jpg,5,6,30,40,dog\nb.jpg,1,2,30,40,dog"
    ) == [
        ("a", "train", ["dog"]),
        ("b", "val", ["dog"]),
        ("c", "train", ["cat", "dog"]),
    ]
    assert read(tmp_path, "a.jpg,1,2,30,40,", "b.jpg,1,2,30,40,dog")[0] == ("a", None, ["dog"])
    with pytest.raises(TensorBoxError, match=r"a\.jpg is also at .*0\.csv.*other boxes"):
        read(tmp_path, first, "a.jpg,9,9,30,40,dog")


def test_every_train_boxes_flag_counts_and_a_second_test_set_is_refused(tmp_path, capsys):
    (tmp_path / "a.csv").write_text(HEADER + "a.jpg,1,2,30,40,dog")
    assert (
        main(
            [
                "train",
                "--train_boxes",
                str(tmp_path / "gone.csv"),
                "--train_boxes",
                str(tmp_path / "a.csv"),
            ]
        )
        == 1
    )
    assert "gone.csv: no such file" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["train", "--test_boxes", "a", "--test_boxes", "b"])
    assert "given twice" in capsys.readouterr().err


def test_doubtful_predictions_are_not_the_truth(tmp_path, capsys):
    rows = "a.jpg,1,2,30,40,sure,0.9\na.jpg,1,2,30,40,doubtful,0.001\na.jpg,1,2,30,40,drawn,\n"
    assert read(tmp_path, rows) == [("a", None, ["sure", "drawn"])]
    assert "Left out 1 box with a score below 0.25" in capsys.readouterr().err
    assert len(read(tmp_path, rows, **{"data.min_score": 0})[0][2]) == 3
    assert read(tmp_path, "a.jpg,1,2,30,40,drawn,0") == [("a", None, ["drawn"])]
    assert capsys.readouterr().err == ""


def test_images_without_a_yolo_file_are_counted_and_can_be_left_out(tmp_path, capsys):
    for name in "abcde":
        Image.new("RGB", (20, 20)).save(tmp_path / f"{name}.png")
    (tmp_path / "a.txt").write_text("0 .5 .5 .2 .2")
    (tmp_path / "b.txt").touch()
    assert len(read_training_labels(Data(train_idl=str(tmp_path))).annotations) == 5
    said = capsys.readouterr().err
    assert "3 of the 5 images" in said and "data.skip_unlabelled_images" in said
    kept = read_training_labels(Data(train_idl=str(tmp_path), skip_unlabelled_images=True))
    assert [each.path.stem for each in kept.annotations] == ["a", "b"]
    assert capsys.readouterr().err == ""


def test_check_does_not_examine_the_boxes_of_an_overfull_image(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("tensorbox.annotations.assembling.MAX_BOXES_PER_IMAGE", 3)
    rects = [{"x1": 1, "y1": 2, "x2": 30, "y2": 40}] * 4
    (tmp_path / "a.json").write_text(json.dumps([{"image_path": "a.png", "rects": rects}]))
    assert main(["check", str(tmp_path / "a.json"), "--out", str(tmp_path / "out")]) == 1
    printed = capsys.readouterr()
    assert "more than 3 boxes" in printed.err and printed.out == ""
