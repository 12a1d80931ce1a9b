import pytest

from tensorbox.annotations import read_dataset, renamed_where_present, used_classes, with_classes
from tensorbox.errors import TensorBoxError


@pytest.fixture
def labelled(tree):
    """A data set of one image with a box of each given class; '~' marks an ignore region."""

    def make(*names):
        rows = [f"a.jpg,{name.lstrip('~')},0,0,9,9,{int('~' in name)}\n" for name in names]
        return read_dataset(tree({"a.csv": "image,class,x1,y1,x2,y2,ignore\n" + "".join(rows)}))

    return make


@pytest.mark.parametrize(
    ("given", "wanted", "result"),
    [
        (["cat", "dog"], ["dog", "cat"], ["cat", "dog"]),
        (["Cat"], ["dog", "cat"], ["cat"]),
        (["cat", "Cat"], ["cat"], ["cat"]),
        (["cat", "dog", "~dog", "~cat", "~"], ["cat"], ["cat", "~cat", "~*"]),
        (["person", "~mask"], ["person"], ["person", "~*"]),
        ([""], ["head"], ["head"]),
        (["head", "~mask"], ["object"], ["object", "~*"]),
        (["7", "3"], ["3", "7"], ["7", "3"]),
        ([], ["cat"], []),
    ],
)
def test_classes_go_by_name(labelled, contents, given, wanted, result):
    dataset = with_classes(labelled(*given), wanted)
    assert dataset.classes == tuple(wanted)
    assert [box[0] for box in contents(dataset).get("a.jpg", [])] == result


@pytest.mark.parametrize(
    ("given", "wanted", "cure"),
    [
        ([""], ["cat", "dog"], "data.rename"),
        (["cat", "dog"], ["object"], "data.classes"),
        (["person"], ["pedestrian"], "data.rename"),
        (["0", "1"], ["cat", "dog"], "data.rename"),
    ],
)
def test_nothing_is_matched_by_guess(labelled, given, wanted, cure):
    with pytest.raises(TensorBoxError, match=cure):
        with_classes(labelled(*given), wanted)


def test_dropped_boxes_get_one_counted_warning(labelled, capsys):
    with_classes(labelled("cat", "dog", "dog", "eel"), ["cat"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "3 boxes" in line and "'dog', 'eel'" in line


def test_numbered_classes_take_names_in_order(tree, contents):
    root = tree({"a.idl": '"a.jpg": (0, 0, 9, 9)/3, (0, 0, 9, 9)/2.', "y/a.jpg": (9, 9)})
    tree({"y/a.txt": "2 .5 .5 1 1\n1 .5 .5 1 1"})
    for dataset in (read_dataset(root / "a.idl"), read_dataset(root / "y")):
        named = with_classes(dataset, ["ant", "bee", "cow"])
        assert [box[0] for box in contents(named)["a.jpg"]] == ["cow", "bee"]
        with pytest.raises(TensorBoxError, match=r"data\.classes"):
            with_classes(dataset, ["ant", "bee"])
        with pytest.raises(TensorBoxError):
            with_classes(dataset, ["5", "6", "7"])


def test_renaming_merges(labelled, contents):
    dataset = labelled("car", "bus", "~person")
    merged = renamed_where_present(dataset, {"car": "vehicle", "bus": "vehicle", "van": "x"})
    assert [box[0] for box in contents(merged)["a.jpg"]] == ["vehicle", "vehicle", "~person"]
    assert used_classes(merged) == ("vehicle",)
