import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tensorbox.annotations import write_dataset
from tensorbox.data import image_check, sources, splits
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import load_hypes
from tensorbox.hypes.sections import Data


def write_set(file, labels, folder="images", box=(4, 4, 20, 24)):
    """One 40x30 image of its own per entry of `labels`, with a box for each name in the entry."""
    records = []
    for index, names in enumerate(labels):
        path = file.parent / folder.format(index % 2) / f"{index // (1 + ('{' in folder))}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng([index, *folder.encode()])
        Image.fromarray(random.integers(256, size=(30, 40, 3), dtype=np.uint8)).save(path)
        rects = [
            {"x1": box[0] + 4 * k, "y1": box[1], "x2": box[2] + 4 * k, "y2": box[3], "label": name}
            for k, name in enumerate(names.split())
        ]
        records.append({"image_path": path.relative_to(file.parent).as_posix(), "rects": rects})
    file.write_text(json.dumps(records))
    return file


def load(train, test="", seed=1, **data):
    data = {"train_idl": str(train), "test_idl": str(test), **data}
    hypes = load_hypes({"recipe": "tuned", "data": data, "solver": {"rnd_seed": seed}})
    return splits.load_splits(hypes.data, hypes.solver.rnd_seed)


def names(dataset):
    return ["/".join(annotation.path.parts[-2:]) for annotation in dataset.annotations]


def labels(dataset):
    return [" ".join(dataset.classes[n] for n in each.labels) for each in dataset.annotations]


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-300])


def test_clean_sets_share_their_classes_and_get_their_sizes(tmp_path, capsys):
    train = write_set(tmp_path / "a.json", ["cat dog", "dog", ""])
    found = load(train, write_set(tmp_path / "b.json", ["dog"], "more"))
    assert found.train.classes == found.test.classes == ("cat", "dog")
    assert (labels(found.train), labels(found.test)) == (["cat dog", "dog", ""], ["dog"])
    assert {a.size for a in found.train.annotations + found.test.annotations} == {(40, 30)}
    assert not found.held_out and capsys.readouterr().err == ""


def test_the_held_out_share_follows_the_seed(tmp_path):
    train = write_set(tmp_path / "a.json", ["cat"] * 20)
    first, again, other = (load(train, seed=seed, holdout=0.25) for seed in (1, 1, 2))
    assert first.held_out and len(names(first.test)) == 5
    assert sorted(names(first.train) + names(first.test)) == sorted(
        f"images/{n}.jpg" for n in range(20)
    )
    assert names(first.test) == names(again.test) != names(other.test)


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_both_parts_get_objects(tmp_path, share):
    found = load(write_set(tmp_path / "a.json", ["cat", "cat", *[""] * 8]), holdout=share)
    assert labels(found.train).count("cat") == labels(found.test).count("cat") == 1


def test_a_rare_class_keeps_a_training_image(tmp_path):
    train = write_set(tmp_path / "a.json", ["cat"] * 9 + ["cat dog"])
    for seed in range(5):
        found = load(train, seed=seed, holdout=0.8)
        assert "cat dog" in labels(found.train) and labels(found.test) == ["cat"] * 8


@pytest.mark.parametrize(("images", "share"), [(1, 0.1), (3, 0.0)])
def test_with_nothing_to_hold_out_the_training_images_are_tested(tmp_path, capsys, images, share):
    found = load(write_set(tmp_path / "a.json", ["cat"] * images), holdout=share)
    assert names(found.test) == names(found.train) and not found.held_out
    assert "testing on the training images" in capsys.readouterr().err


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("relocate", [None, shutil.move, shutil.copytree])
def test_a_resumed_run_gets_the_same_split(tmp_path, capsys, relocate, truncate):
    train = write_set(tmp_path / "old/a.json", ["cat dog", "dog", "cat"] * 5, "camera{}")
    keys = {"rename": {"cat": "dog", "dog": "cat"}, "holdout": 0.3, "truncate_data": truncate}
    first = load(train, **keys)
    (tmp_path / "run").mkdir()
    write_dataset(first.test, tmp_path / "run/held_out.json", "tensorbox")
    if relocate:
        train = relocate(tmp_path / "old", tmp_path / "new") / "a.json"

    again = load(train, tmp_path / "run/held_out.json", classes=list(first.train.classes), **keys)
    for before, after in (first.train, again.train), (first.test, again.test):
        assert (names(after), labels(after)) == (names(before), labels(before))
        assert all(a.path.is_relative_to(train.parent) for a in after.annotations)
    assert len(names(first.train) + names(first.test)) == (10 if truncate else 15)
    assert not again.held_out and capsys.readouterr().err == ""


def test_held_out_images_are_scored_against_their_corrected_labels(tmp_path):
    train, record = write_set(tmp_path / "a.json", ["cat"] * 10), tmp_path / "run/held_out.json"
    first = load(train, holdout=0.3)
    write_dataset(first.test, record)
    write_set(train, ["cat cat"] * 10)
    data = Data(train_idl=str(train))
    for test in (load(train, record).test, sources.read_labels(record, data)):
        assert (names(test), labels(test)) == (names(first.test), ["cat cat"] * 3)
    train.unlink()
    assert labels(sources.read_labels(record, data)) == ["cat"] * 3


def test_copies_of_test_images_are_not_trained_on_but_other_frames_are(tmp_path, capsys):
    train = write_set(tmp_path / "a.json", ["cat"] * 5)
    test = write_set(tmp_path / "b.json", ["cat"] * 4, "more")
    coarse = np.random.default_rng(0).integers(256, size=(5, 9, 12, 3), dtype=np.uint8)
    scenes = [Image.fromarray(each).resize((640, 480), Image.Resampling.BICUBIC) for each in coarse]
    for index, scene in enumerate(scenes):
        scene.save(tmp_path / f"images/{index}.jpg", quality=95)
    shutil.copy(tmp_path / "images/0.jpg", tmp_path / "more/0.jpg")
    scenes[1].save(tmp_path / "more/1.jpg", quality=40)
    scenes[2].resize((320, 240)).save(tmp_path / "more/2.jpg", "PNG")
    scenes[3].paste("white", (100, 100, 116, 116))  # something has entered the view
    scenes[3].save(tmp_path / "more/3.jpg", quality=95)
    found = load(train, test)
    assert names(found.train) == ["images/3.jpg", "images/4.jpg"] and len(names(found.test)) == 4
    assert "3 leaked test images" in capsys.readouterr().err


def test_boxes_that_miss_their_shrunken_images_stop_the_run(tmp_path):
    with pytest.raises(TensorBoxError, match="outside its image, like 4 of 4 boxes"):
        load(write_set(tmp_path / "a.json", ["cat"] * 4, box=(30, 24, 60, 50)))


def test_another_sets_held_out_images_are_not_taken_for_namesakes(tmp_path):
    recorded = write_set(tmp_path / "run/held_out.json", ["cat"], "theirs")
    found = load(write_set(tmp_path / "a.json", ["cat"] * 2), recorded)
    assert (names(found.train), names(found.test)) == (
        ["images/0.jpg", "images/1.jpg"],
        ["theirs/0.jpg"],
    )


@pytest.mark.parametrize("named_twice", [False, True])
def test_a_set_with_its_own_splits_is_read_once(tmp_path, monkeypatch, capsys, named_twice):
    for split, number in ("train", 3), ("val", 2):
        write_set(tmp_path / "unused.json", [""] * number, f"set/images/{split}")
        (tmp_path / "set/labels" / split).mkdir(parents=True)
        for index in range(number):
            (tmp_path / f"set/labels/{split}/{index}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (tmp_path / "set/data.yaml").write_text("train: images/train\nval: images/val\nnames: [cat]\n")
    reads, read = [], sources.read_dataset
    monkeypatch.setattr(sources, "read_dataset", lambda *a, **k: reads.append(a) or read(*a, **k))
    found = load(tmp_path / "set", tmp_path / "set/../set" if named_twice else "")
    assert names(found.train) == ["train/0.jpg", "train/1.jpg", "train/2.jpg"]
    assert names(found.test) == ["val/0.jpg", "val/1.jpg"]
    assert len(reads) == 1 and not found.held_out and capsys.readouterr().err == ""


def test_classes_are_merged_and_chosen(tmp_path):
    train = write_set(tmp_path / "a.json", ["cat kitten", "dog", "bird"])
    found = load(train, holdout=0, rename={"kitten": "cat"}, classes=["dog", "cat"])
    assert (found.train.classes, labels(found.train)) == (("dog", "cat"), ["cat cat", "dog", ""])


def test_a_renamed_class_need_be_in_one_set_only(tmp_path):
    train, test = (
        write_set(tmp_path / "a.json", ["cat"]),
        write_set(tmp_path / "b.json", ["kitten"], "more"),
    )
    assert labels(load(train, test, rename={"kitten": "cat"}).test) == ["cat"]
    with pytest.raises(TensorBoxError, match="Did you mean 'kitten'"):
        load(train, test, rename={"kiten": "cat"})


def test_a_class_that_is_only_tested_is_named(tmp_path, capsys):
    train = write_set(tmp_path / "a.json", ["cat dog"])
    found = load(train, write_set(tmp_path / "b.json", ["horse dog"], "more"))
    assert labels(found.test) == ["dog"] and "'horse'" in capsys.readouterr().err


@pytest.mark.parametrize("images", [0, 2])
def test_a_training_set_needs_boxes(tmp_path, images):
    with pytest.raises(TensorBoxError, match=r"a\.json.*no (boxes|images)"):
        load(write_set(tmp_path / "a.json", [""] * images))


@pytest.mark.parametrize("damage", [cut_short, lambda p: p.unlink(), lambda p: p.write_text("?")])
def test_a_bad_image_stops_the_run_or_is_skipped(tmp_path, capsys, damage):
    train = write_set(tmp_path / "a.json", ["cat"] * 3)
    damage(tmp_path / "images/1.jpg")
    with pytest.raises(TensorBoxError, match=r"1\.jpg.*skip_bad_images"):
        load(train)
    capsys.readouterr()
    assert names(load(train, holdout=0, skip_bad_images=True).train) == [
        "images/0.jpg",
        "images/2.jpg",
    ]
    assert capsys.readouterr().err.count("1.jpg") == 1


def test_a_large_set_is_sampled_but_cut_and_missing_files_are_found(tmp_path, monkeypatch):
    train = write_set(tmp_path / "a.json", ["cat"] * 30)
    cut_short(tmp_path / "images/17.jpg")
    decoded, read = [], image_check.read_image
    monkeypatch.setattr(image_check, "read_image", lambda *a: decoded.append(a) or read(*a))
    monkeypatch.setattr(image_check, "_SAMPLE_WORK", 100_000)
    with pytest.raises(TensorBoxError, match=r"17\.jpg"):
        load(train)
    assert len(decoded) == 2

    (tmp_path / "images/17.jpg").unlink()
    monkeypatch.setattr(image_check, "_SAMPLE_HEADERS", 3)
    found = load(train, holdout=0, skip_bad_images=True).train
    assert len(found.annotations) == 29
    assert sum(annotation.size is not None for annotation in found.annotations) == 3


def test_identical_problems_are_all_counted(tmp_path, capsys):
    train = write_set(tmp_path / "a.json", ["cat", "cat"])
    records = json.loads(train.read_text())
    records[0]["rects"] *= 4
    train.write_text(json.dumps(records))
    load(train)
    assert "3 duplicate boxes" in capsys.readouterr().err


def test_each_kind_of_problem_gets_one_counted_warning(tmp_path, capsys):
    train = write_set(tmp_path / "a.json", ["cat"] * 3, box=(30, 4, 50, 24))
    found = load(train, train)
    outside, both = capsys.readouterr().err.splitlines()
    assert "3 overhanging boxes" in outside and "3 leaked test images" in both
    assert found.test.annotations[0].boxes.tolist() == [[30, 4, 50, 24]]
