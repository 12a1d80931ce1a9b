"""TFRecords that TensorFlow itself writes."""

import io
import json
import shutil

import pytest
from PIL import Image

from tensorbox.annotations import read_dataset
from tensorbox.cli import main
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_image
from tensorbox.system.folders import cache_folder
from tensorbox.system.runtime import tf

LABEL_MAP = r"""
item { id: 2 name: '/m/1' display_name: "caf\303\251" } # id: 3
item {
  name: 'cat'
  id: 1
}"""


def example(name, shade, **objects):
    encoded = io.BytesIO()
    Image.new("L", (200, 100), shade).save(encoded, "PNG")
    box = {"bbox/xmin": [0.1], "bbox/ymin": [0.2], "bbox/xmax": [0.3], "bbox/ymax": [0.7]}
    values = {"image/filename": [name.encode()], "image/encoded": [encoded.getvalue()]}
    values |= {f"image/object/{k.replace('__', '/')}": v for k, v in {**box, **objects}.items()}
    record = tf.train.Example()
    for key, items in values.items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(items[0])]
        getattr(record.features.feature[key], kind).value.extend(items)
    return record.SerializeToString()


def write(path, *records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.fixture
def records(tree):
    root = tree({"label_map.pbtxt": LABEL_MAP})
    write(root / "train.record-00000-of-00002", example("a.png", 10, class__label=[2]))
    write(
        root / "train.record-00001-of-00002",
        example("../b", 20, class__text=[b"cat"], is_crowd=[1]),
    )
    write(root / "val.tfrecord", example("a.png", 30, class__label=[1]), compression="GZIP")
    return root


@pytest.mark.parametrize(
    "name", ["train.record", "train.record-?????-of-00002", "train.record-00001-of-00002"]
)
def test_any_name_for_a_set_of_shards_reads_them_all(records, contents, name):
    dataset = read_dataset(records / name)
    assert contents(dataset) == {
        "a.png": [("café", 20, 20, 60, 70)],
        "b.png": [("~cat", 20, 20, 60, 70)],
    }
    assert dataset.classes == ("cat", "café")


def test_zlib_compression(records, contents):
    file = write(records / "z", example("a.png", 10, class__label=[1]), compression="ZLIB")
    assert contents(read_dataset(file)) == {"a.png": [("cat", 20, 20, 60, 70)]}


def test_a_folder_gives_splits_and_images(records):
    found = [
        (each.split, read_image(each.path)[0, 0, 0]) for each in read_dataset(records).annotations
    ]
    assert found == [("train", 10), ("train", 20), ("val", 30)]


def test_converted_images_outlive_the_cache(records):
    assert main(["convert", str(records), str(records / "out.json")]) == 0
    shutil.rmtree(cache_folder() / "tfrecords")
    names = [each["image_path"] for each in json.loads((records / "out.json").read_text())]
    assert [read_image(records / name)[0, 0, 0] for name in names] == [10, 20, 30]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data.replace(b"a.png", b"c.png")]
)
def test_damage_is_named(records, damage):
    file = records / "train.record-00000-of-00002"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(TensorBoxError, match="record 1: the file is truncated or damaged"):
        read_dataset(file)


def test_pixels_are_refused(records):
    file = write(records / "px.record", example("a.png", 0, bbox__xmax=[60.0], bbox__ymax=[70.0]))
    with pytest.raises(TensorBoxError, match="looks like pixels"):
        read_dataset(file)
