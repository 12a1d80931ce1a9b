"""The labels that an earlier release of `tensorbox label` stored still open, and mean the same."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from tensorbox.annotations import ANY_CLASS, read_dataset
from tensorbox.annotations.formats.label_store import STORE_NAME, STORE_VERSION
from tensorbox.labelling.records import Box, Record
from tensorbox.labelling.store import Store

PIG, HEN = Box(1, 2, 11, 22.5, 0, False), Box(5, 6, 7, 8, 1, False)


@pytest.fixture(params=range(1, STORE_VERSION + 1))
def folder(request, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / f"labels_{request.param}", tmp_path / "pens")
    (folder / "pen 2").mkdir()
    for name in ("done", "pen 2/empty", "started", "imported"):
        Image.new("RGB", (40, 30)).save(folder / f"{name}.png")
    return folder


def test_training_reads_the_confirmed_images(folder):
    stored = (folder / STORE_NAME).read_bytes()
    dataset = read_dataset(folder)
    assert (folder / STORE_NAME).read_bytes() == stored  # only `label` migrates it
    done, empty = dataset.annotations
    assert dataset.classes == ("pig", "poule mouillée")
    assert (done.path, empty.path) == (folder / "done.png", folder / "pen 2/empty.png")
    assert done.boxes.tolist() == [[1, 2, 11, 22.5], [5, 6, 7, 8], [20, 0, 40, 10]]
    assert (done.labels.tolist(), done.ignore.tolist()) == ([0, 1, ANY_CLASS], [False, False, True])
    assert len(empty.boxes) == 0


def test_labelling_goes_on_where_it_stopped(folder):
    store = Store(folder)
    assert store.models == [(1, ".tensorbox/runs/first", 10, {"pig": 0, "hen": 1})]
    assert store.efforts() == [(1, 2, 1)]
    assert store.summaries()["done.png"].counts == {0: 1, 1: 1}
    assert store.record("done.png").handled == ((30, 20, 35, 25, 0, False),)
    assert store.record("imported.png") == Record(
        "imported", (HEN,), (), (40, 30), True, revision=4
    )
    assert store.record("started.png") == Record("started", (PIG,), finished=True, revision=3)

    store.save("started.png", Record("done", store.record("started.png").boxes, revision=3))
    assert len(read_dataset(folder).annotations) == 3
