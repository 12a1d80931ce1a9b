from dataclasses import replace

import pytest
from PIL import Image

from tensorbox.cli import main
from tensorbox.errors import TensorBoxError
from tensorbox.evaluation.aligned import scores_of
from tensorbox.evaluation.metrics import score
from tensorbox.evaluation.pairing import paired_with, read_predictions, with_same_classes

BOX, OTHER = (0, 0, 10, 10), (20, 0, 30, 10)


@pytest.fixture
def partners(dataset):
    """For each labelled path, the position of the predicted path that it is paired with."""

    def pair(labelled, predicted):
        predictions = dataset({path: [(*BOX, "a", n)] for n, path in enumerate(predicted)})
        paired = paired_with(dataset({path: [] for path in labelled}), predictions)
        return [each.scores[0] if len(each.scores) else None for each in paired.annotations]

    return pair


@pytest.mark.parametrize(
    ("labelled", "predicted", "expected"),
    [
        (["/d/1.jpg", "/d/11.jpg"], ["/p/11.jpg", "/p/1.jpg"], [1, 0]),
        (["/d/1.jpg", "/d/11.jpg"], ["/p/1.jpg"], [0, None]),
        (["/d/a/im/1.jpg", "/d/b/im/1.jpg"], ["/old/b/im/1.jpg", "/old/a/im/1.jpg"], [1, 0]),
        (["/d/a/1.jpg", "/d/b/1.jpg"], ["/old/b/1.jpg"], [None, 0]),
        (["/d/a/1.jpg"], ["/d/b/1.jpg", "/d/a/1.jpg"], [1]),
        (["/d/a/1.jpg", "/d/b/1.jpg"], ["C:\\old\\b\\1.jpg", "C:\\old\\a\\1.jpg"], [1, 0]),
        (["/d/Caf\u00e9.JPG"], ["/p/cafe\u0301.png"], [0]),
        (["/d/1.jpg", "/d/1.png"], ["/p/1.png", "/p/1.jpg"], [1, 0]),
        (["/d/1.jpg"], [], [None]),
    ],
)
def test_images_are_paired_by_whole_names(partners, labelled, predicted, expected):
    assert partners(labelled, predicted) == expected


@pytest.mark.parametrize("sides", [(1, 0), (0, 1)])
def test_a_name_that_fits_two_images_is_refused(partners, sides):
    lists = ["/p/1.jpg"], ["/d/a/1.jpg", "/d/b/1.jpg"]
    with pytest.raises(TensorBoxError, match=r"whether .*1.jpg is .*a.1.jpg or .*b.1.jpg"):
        partners(*(lists[side] for side in sides))


def test_a_copy_is_the_same_image_but_a_namesake_is_not(partners, tmp_path, capsys):
    paths = {name: tmp_path / name / "1.jpg" for name in ("val", "copy", "train")}
    for name, path in paths.items():
        path.parent.mkdir()
        path.write_text("other" if name == "train" else "same")

    assert partners([paths["val"]], [paths["train"], paths["copy"]]) == [1]
    assert partners([paths["val"], "/d/2.jpg"], [paths["train"], "/d/2.jpg"]) == [None, 1]
    assert "by name" not in capsys.readouterr().err
    assert partners([paths["val"]], [paths["train"]]) == [0]  # nothing else is left to try
    assert "pairing images by name" in capsys.readouterr().err


def test_unpaired_images_are_counted_in_warnings(partners, capsys):
    partners(["/d/1.jpg", "/d/2.jpg", "/d/3.jpg"], ["/d/1.jpg", "/d/9.jpg"])
    warnings = capsys.readouterr().err
    assert "2 test images, such as 2.jpg" in warnings
    assert "1 image that set.json does not list, such as 9.jpg" in warnings


@pytest.mark.parametrize(
    ("true", "said", "name"),
    [("head", "object", "head"), ("object", "head", "head"), ("Head", "head", "Head")],
)
def test_one_class_under_two_names(dataset, true, said, name):
    truth = dataset({"1": [(*BOX, true)]}, ("unused", true))
    sides = with_same_classes(truth, dataset({"1": [(*BOX, said, 0.9)]}, (said,)))
    assert score(*sides).classes[name].ap == 1


def test_a_class_of_one_side_still_counts(dataset, capsys):
    truth = dataset({"1": [(*BOX, "a"), (*OTHER, "b")]}, ("a", "b"))
    predictions = dataset({"1": [(*OTHER, "z", 0.9), (*BOX, "a", 0.8)]}, ("a", "z"))
    scores = score(*with_same_classes(truth, predictions))
    assert (scores.ap, scores.precision, scores.recall) == (0.5, 0.5, 0.5)
    assert "no class named z" in capsys.readouterr().err


@pytest.mark.parametrize("said", ["object", "car"])
def test_no_class_in_common_is_refused(dataset, said):
    truth = dataset({"1": [(*BOX, "a"), (*OTHER, "b")]})
    with pytest.raises(TensorBoxError, match=rf"none of its classes \({said}\).*\(a, b\)"):
        with_same_classes(truth, dataset({"1": [(*BOX, said, 0.9)]}, (said,)))


@pytest.mark.parametrize(
    ("region", "format", "ap50"),
    [("cat", "", 0.5), ("mask", "", 1), (None, "", 1), ("7", "MOT", 1)],
)
def test_only_a_region_without_a_class_excuses_other_classes(dataset, region, format, ap50):
    truth = dataset({"1": [(*BOX, "dog"), (*OTHER, region, "ignore")]}, ("dog", region or "x"))
    predictions = dataset({"1": [(*BOX, "dog", 0.8), (*OTHER, "dog", 0.9)]}, ("dog",))
    assert score(*with_same_classes(replace(truth, format=format), predictions)).ap50 == ap50


def test_a_box_without_a_score_among_others_counts_as_1(label_file, tmp_path, capsys):
    saved = label_file(tmp_path / "found.json", {"1.png": [(*BOX, "a", 0.5), (*OTHER, "a")]})
    assert scores_of(read_predictions(saved).annotations[0]).tolist() == [0.5, 1]
    assert "1 box without a score" in capsys.readouterr().err


def test_the_cure_for_predictions_of_an_unclear_format_works(tmp_path):
    found, converted = tmp_path / "found", tmp_path / "found.json"
    found.mkdir()
    Image.new("RGB", (100, 100)).save(found / "1.png")
    (found / "1.txt").write_text("0 0.5 0.5 0.2 0.2 87.5\n")
    with pytest.raises(TensorBoxError, match=r"yolo:scores.*`tensorbox convert`"):
        read_predictions(found)
    assert main(["convert", str(found), str(converted), "--label_format", "yolo:scores"]) == 0
    assert read_predictions(converted).annotations[0].scores.tolist() == [87.5]


@pytest.mark.parametrize(("name", "boxes"), [("1.png", 1), ("1.mp4", 0)])
def test_only_a_video_needs_its_frame_in_the_predictions(dataset, name, boxes):
    truth = dataset({name: []})
    truth = replace(truth, annotations=(replace(truth.annotations[0], frame=3),))
    paired = paired_with(truth, dataset({name: [(*BOX, "a", 0.5)]}))
    assert len(paired.annotations[0].boxes) == boxes
