import json
import os
import sqlite3
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from tensorbox.annotations import ANY_CLASS, read_dataset
from tensorbox.cli import main
from tensorbox.errors import TensorBoxError
from tensorbox.labelling.records import Box, Record
from tensorbox.labelling.store import Conflict, SaveFailed, Store

PIG, HEN = Box(10, 20, 110, 220.5, 0, False), Box(5, 6, 7, 8, 1, False)
REGION = Box(200, 0, 400, 50, None, True)


@pytest.fixture
def store(photos):
    store = Store(photos)
    store.add_class("pig")
    store.add_class("hen")
    return store


def test_only_confirmed_images_are_read_and_an_empty_one_is_a_negative(store, photos):
    store.save("a.png", Record("done", (PIG, HEN, REGION), handled=(Box(1, 1, 9, 9, 0, False),)))
    store.save("b.png", Record("started", (PIG,)))
    store.save("c.png", Record("done"))

    dataset = read_dataset(photos)
    first, second = dataset.annotations
    assert (first.path, second.path) == (photos / "a.png", photos / "c.png")
    assert dataset.classes == ("pig", "hen")
    assert first.boxes.tolist() == [[10, 20, 110, 220.5], [5, 6, 7, 8], [200, 0, 400, 50]]
    assert first.labels.tolist() == [0, 1, ANY_CLASS]
    assert first.ignore.tolist() == [False, False, True]
    assert len(second.boxes) == 0


def test_convert_writes_a_moved_folder_under_the_new_class_name(store, photos, tmp_path):
    store.save("a.png", Record("done", (PIG,)))
    store.change_classes(lambda classes: classes.renamed(0, "  big   sow "))
    moved = photos.rename(tmp_path / "moved #1?")
    assert main(["convert", str(moved), str(tmp_path / "out.json"), "--format", "coco"]) == 0
    coco = json.loads((tmp_path / "out.json").read_text())
    assert [each["name"] for each in coco["categories"]] == ["big sow", "hen"]
    assert [each["bbox"] for each in coco["annotations"]] == [[10, 20, 100, 200.5]]


def test_a_removed_image_is_left_out_until_it_comes_back(store, photos, tmp_path, capsys):
    store.save("a.png", Record("done", (PIG,)))
    store.save("b.png", Record("done", (HEN,)))
    away = (photos / "a.png").rename(tmp_path / "a.png")
    assert [each.path.name for each in read_dataset(photos).annotations] == ["b.png"]
    assert "1 removed image" in capsys.readouterr().err
    away.rename(photos / "a.png")
    assert [each.path.name for each in read_dataset(photos).annotations] == ["a.png", "b.png"]


def test_reading_before_anything_is_confirmed_says_so(store, photos):
    store.save("a.png", Record("started", (PIG,)))
    with pytest.raises(TensorBoxError, match="no image is confirmed yet"):
        read_dataset(photos)


def test_an_edit_of_an_old_revision_is_refused_but_a_repeat_is_not(store):
    first = store.save("a.png", Record("done", (PIG,)))
    assert store.save("a.png", Record("done", (PIG,))) == first
    with pytest.raises(Conflict):
        store.save("a.png", Record("started", (HEN,)))
    assert store.record("a.png") == first
    assert store.save("a.png", Record("started", (HEN,), revision=first.revision)).boxes == (HEN,)


def test_a_tabs_own_edits_never_conflict_in_whatever_order_they_arrive(store):
    edits = [Record("started", (PIG,) * n, writer="tab", serial=n) for n in (1, 3, 2, 3)]
    assert [len(store.save("a.png", edit).boxes) for edit in edits] == [1, 3, 3, 3]
    store.save("a.png", replace(store.record("a.png"), boxes=(HEN,), writer="other"))
    with pytest.raises(Conflict):
        store.save("a.png", Record("started", (PIG,), writer="tab", serial=4))


def test_earlier_names_and_ids_lead_to_todays_classes(store, photos):
    cow, fox = (PIG._replace(class_id=store.add_class(name)) for name in ("cow", "fox"))
    store.save("a.png", Record("done", (PIG, HEN, cow, fox)))
    store.change_classes(lambda classes: classes.renamed(0, "sow").without(0, 2).without(2, 1))
    store.change_classes(lambda classes: classes.without(3, None))

    store = Store(photos)
    assert [store.add_class(name) for name in ("PIG", "sow", "cow", "fox")] == [1, 1, 1, None]
    assert store.classes.names == {1: "hen"}
    assert store.summaries()["a.png"].counts == {1: 3}
    late = store.save("b.png", Record("done", (PIG, fox)))  # from a tab that has not heard
    assert late.boxes == (PIG._replace(class_id=1),)
    store.change_classes(lambda classes: classes.added("fox"))
    assert store.add_class("fox") == 4
    with pytest.raises(TensorBoxError, match="The only class"):
        store.change_classes(lambda classes: classes.without(4, None).without(1, None))


@pytest.mark.parametrize(
    ("labelled", "now", "expected"),
    [
        ((400, 300), (200, 150), [[100, 0, 200, 25]]),
        ((400, 300), (133, 100), [[66.5, 0, 133, 50 / 3]]),
        ((400, 300), (400, 290), None),
        ((400, 300), (300, 400), None),
        (None, (400, 300), [[200, 0, 400, 50]]),  # as format 1 stored it
        (None, (200, 150), None),
    ],
)
def test_boxes_follow_a_resized_photo_and_one_of_another_shape_is_left_out(
    store, photos, capsys, labelled, now, expected
):
    store.save("a.png", Record("done", (REGION,), size=labelled))
    store.save("b.png", Record("done", (PIG,)))
    Image.new("RGB", now).save(photos / "a.png")
    found = {each.path.name: each.boxes for each in read_dataset(photos).annotations}
    record = store.record("a.png").on_photo_of(now)
    if expected:
        assert found["a.png"].tolist() == [pytest.approx(expected[0])]
        assert (record.status, record.boxes[0][:4]) == ("done", pytest.approx(expected[0]))
    else:
        assert (list(found), record.status) == (["b.png"], "changed")
        assert "Confirm it again" in capsys.readouterr().err


def test_imported_labels_never_replace_the_users_work(store, photos):
    store.save("a.png", Record("started", (PIG,)))
    assert (
        store.add_imported({name: Record("imported", (HEN,)) for name in ("a.png", "b.png")}) == 1
    )
    store.confirm_imported(["a.png", "b.png"])
    summaries = Store(photos).summaries()
    assert {name: (each.status, each.counts) for name, each in summaries.items()} == {
        "a.png": ("started", {0: 1}),
        "b.png": ("done", {1: 1}),
    }


@pytest.mark.parametrize("name", ["", "  ", "x" * 101, "a\0b", "\ud800", "HEN"])
def test_a_class_cannot_get_a_bad_or_taken_name(store, photos, name):
    with pytest.raises(TensorBoxError):
        store.change_classes(lambda classes: classes.renamed(0, name))
    assert Store(photos).classes == store.classes
    assert store.classes.names == {0: "pig", 1: "hen"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf_8_keeps_its_labels(store, photos):
    name = os.fsdecode(b"caf\xe9 \\ .png")
    (photos / "a.png").rename(photos / name)
    store.save(name, Record("done", (PIG,)))
    assert Store(photos).record(name).boxes == (PIG,)
    assert read_dataset(photos).annotations[0].path == photos / name


def test_a_path_that_starts_as_a_network_drives_does_is_a_path(store, photos, monkeypatch):
    store.save("a.png", Record("done", (PIG,)))
    share = Path(f"/{photos}")  # //host/..., which Windows would write as file://host/...
    monkeypatch.setattr(Path, "as_uri", lambda path: f"file:{path}")
    assert Store(share).record("a.png").boxes == (PIG,)


def test_a_full_disk_fails_the_save_and_keeps_what_was_there(store, photos):
    resource = pytest.importorskip("resource")
    revision = store.save("a.png", Record("done", (PIG,))).revision
    crowd = Record("done", (HEN,) * 5000, revision=revision)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (store.file.stat().st_size, limits[1]))
    try:
        with pytest.raises(SaveFailed, match="Check the free space"):
            store.save("a.png", crowd)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Store(photos).record("a.png").boxes == (PIG,)
    assert store.summaries()["a.png"].counts == {0: 1}
    store.save("a.png", crowd)
    assert Store(photos).summaries()["a.png"].counts == {1: 5000}


def test_a_process_that_dies_within_a_write_leaves_the_earlier_labels(store, photos):
    store.save("a.png", Record("done", (PIG,)))
    script = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE images SET boxes = ?", ["x" * 1_000_000])
os._exit(9)
"""
    size = store.file.stat().st_size
    subprocess.run([sys.executable, "-c", script, store.file], check=False)
    assert store.file.stat().st_size > size  # the write had reached the file
    assert read_dataset(photos).annotations[0].boxes.tolist() == [[10, 20, 110, 220.5]]


def test_a_newer_or_damaged_store_is_refused_and_left_alone(store, photos):
    with sqlite3.connect(store.file) as database:
        database.execute("UPDATE tensorbox SET format_version = format_version + 1")
    database.close()
    newer = store.file.read_bytes()
    for content, message in ((newer, "Upgrade TensorBox"), (newer[:5000], "restore it")):
        store.file.write_bytes(content)
        for opener in (Store, read_dataset):
            with pytest.raises(TensorBoxError, match=message):
                opener(photos)
        assert store.file.read_bytes() == content
