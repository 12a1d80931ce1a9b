import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tensorbox.annotations import ANY_CLASS, read_dataset
from tensorbox.cli import main
from tensorbox.errors import TensorBoxError
from tensorbox.labelling.store import Box, Conflict, Record, SaveFailed, Store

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
    store.rename_class(0, "  big   sow ")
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


def test_other_labels_give_way_only_to_confirmed_images_of_the_named_folder(store, photos, capsys):
    rects = '[{"x1": 1, "y1": 1, "x2": 9, "y2": 9}]'
    (photos / "old.json").write_text(f'[{{"image_path": "c.png", "rects": {rects}}}]')

    def images_of(path):
        return [each.path.name for each in read_dataset(path).annotations]

    store.add_imported({"c.png": Record("imported")})
    assert images_of(photos) == ["c.png"]
    store.save("a.png", Record("done", (PIG,)))
    assert images_of(photos) == ["a.png"]
    assert "1 unconfirmed image" in capsys.readouterr().err
    store.save("b.png", Record("started", (PIG,)))
    assert images_of(photos) == ["a.png"]
    assert "2 unconfirmed images" in capsys.readouterr().err
    assert images_of(shutil.copy(store.file, photos / "backup.bak")) == ["a.png"]
    assert images_of(photos / "old.json") == images_of(photos.parent) == ["c.png"]


def test_an_edit_of_an_old_revision_is_refused_but_a_repeat_is_not(store):
    first = store.save("a.png", Record("done", (PIG,)))
    assert store.save("a.png", Record("done", (PIG,))) == first
    with pytest.raises(Conflict):
        store.save("a.png", Record("started", (HEN,)))
    assert store.record("a.png") == Record("done", (PIG,), revision=first)
    assert store.save("a.png", Record("started", (HEN,), revision=first)) > first


def test_imported_labels_never_replace_the_users_work(store, photos):
    store.save("a.png", Record("started", (PIG,)))
    assert (
        store.add_imported({name: Record("imported", (HEN,)) for name in ("a.png", "b.png")}) == 1
    )
    store.confirm_imported()
    summaries = Store(photos).summaries()
    assert {name: (each.status, each.counts) for name, each in summaries.items()} == {
        "a.png": ("started", {0: 1}),
        "b.png": ("done", {1: 1}),
    }


@pytest.mark.parametrize("name", ["", "  ", "x" * 101, "a\0b", "\ud800", "HEN"])
def test_a_class_cannot_get_a_bad_or_taken_name(store, photos, name):
    with pytest.raises(TensorBoxError):
        store.rename_class(0, name)
    assert Store(photos).classes == store.classes == {0: "pig", 1: "hen"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf_8_keeps_its_labels(store, photos):
    name = os.fsdecode(b"caf\xe9 \\ .png")
    (photos / "a.png").rename(photos / name)
    store.save(name, Record("done", (PIG,)))
    assert Store(photos).record(name).boxes == (PIG,)
    assert read_dataset(photos).annotations[0].path == photos / name


def test_a_path_that_starts_as_a_network_drives_does_is_a_path(store, photos, monkeypatch):
    store.save("a.png", Record("done", (PIG,)))
    share = Path(f"/{photos}")  # //tmp/..., which Windows would write as file://tmp/...
    monkeypatch.setattr(Path, "as_uri", lambda path: f"file:{path}")
    assert Store(share).record("a.png").boxes == (PIG,)


def test_a_full_disk_fails_the_save_and_keeps_what_was_there(store, photos):
    resource = pytest.importorskip("resource")
    revision = store.save("a.png", Record("done", (PIG,)))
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
        database.execute("UPDATE tensorbox SET format_version = 2")
    database.close()
    newer = store.file.read_bytes()
    for content, message in ((newer, "Upgrade TensorBox"), (newer[:5000], "restore it")):
        store.file.write_bytes(content)
        for opener in (Store, read_dataset):
            with pytest.raises(TensorBoxError, match=message):
                opener(photos)
        assert store.file.read_bytes() == content
