"""Labels that would train a wrong model if they were taken at their word."""

import json

import numpy as np
import pytest
from PIL import Image

from tensorbox.annotations import read_dataset, write_dataset
from tensorbox.errors import TensorBoxError
from tensorbox.labelling.records import Box, Record
from tensorbox.labelling.store import Store

SIZE = (200, 100)


def coco(boxes, size=(0, 0), **more):
    """`boxes` has each image's list of [x, y, width, height]."""
    images = [{"id": n, "file_name": n, "width": size[0], "height": size[1]} for n in boxes]
    objects = [{"image_id": n, "category_id": 1, "bbox": box} for n in boxes for box in boxes[n]]
    categories = [{"id": 1, "name": "cat"}]
    return json.dumps({"images": images, "annotations": objects, "categories": categories, **more})


def stems(dataset):
    return [each.path.stem for each in dataset.annotations]


@pytest.mark.parametrize(
    ("stated", "box", "wanted"),
    [
        ((400, 200), [100, 40, 200, 80], [50, 20, 150, 60]),
        ((401, 201), [0, 0, 401, 201], [0, 0, 200, 100]),
        ((100, 50), [10, 10, 20, 20], [20, 20, 60, 60]),
        ((100, 200), [150, 10, 20, 20], [150, 10, 170, 30]),  # only the stated size is wrong
        ((300, 100), [10, 10, 20, 20], None),  # cropped, or stretched
    ],
)
def test_boxes_follow_a_resized_image_or_are_refused(tree, stated, box, wanted):
    root = tree({"a.json": coco({"a.jpg": [box]}, stated), "a.jpg": SIZE})
    if wanted:
        (image,) = read_dataset(root).annotations
        assert image.size == SIZE and np.allclose(image.boxes, [wanted])
    else:
        with pytest.raises(TensorBoxError, match=r"300x100, but a\.jpg is 200x100"):
            read_dataset(root)
        assert read_dataset(root, skip_bad_images=True).annotations == ()


def test_boxes_that_were_scaled_with_their_images_are_not_scaled_again(tree):
    boxes = [[4 * n, 2 * n, 20, 15] for n in range(40)]
    root = tree({"a.json": coco({"a.jpg": boxes}, (400, 200)), "a.jpg": SIZE})
    assert read_dataset(root).annotations[0].boxes[-1].tolist() == [156, 78, 176, 93]


UPRIGHT, STORED, EITHER = [10, 150, 20, 20], [150, 10, 20, 20], [10, 10, 20, 20]


@pytest.mark.parametrize(
    ("stated", "box", "tool", "wanted"),
    [
        (SIZE, EITHER, "", SIZE),
        (SIZE, UPRIGHT, "", (100, 200)),
        (SIZE, EITHER, "Label Studio", (100, 200)),
        ((0, 0), EITHER, "", (100, 200)),
        ((0, 0), STORED, "", SIZE),
        ((100, 200), STORED, "", SIZE),
    ],
)
def test_one_telling_box_settles_which_way_up_all_photos_were_labelled(
    tree, stated, box, tool, wanted
):
    labels = coco({"a.jpg": [EITHER], "b.jpg": [box]}, stated, info={"contributor": tool})
    root, exif = tree({"a.json": labels}), Image.Exif()
    exif[0x0112] = 6
    for name in ("a.jpg", "b.jpg"):
        Image.new("RGB", SIZE).save(root / name, exif=exif)
    assert [each.size for each in read_dataset(root).annotations] == [wanted] * 2


def sequence(format, labelled, total):
    frames = range(1, total + 1)
    labels = {
        "mot": {"gt/gt.txt": "".join(f"{n},1,10,20,5,6,1\n" for n in labelled)},
        "coco": {"a.json": coco({f"img1/{n}.jpg": [EITHER] * (n in labelled) for n in frames})},
        "yolo": {f"img1/{n}.txt": "0 .5 .5 .2 .2" for n in labelled},
    }
    return labels[format] | {f"img1/{n}.jpg": (40, 40) for n in frames}


@pytest.mark.parametrize("format", ["mot", "coco", "yolo"])
def test_long_runs_without_labels_are_not_background(tree, capsys, format):
    root = tree(sequence(format, labelled=[1, 4, 25, 26], total=32))
    assert sorted(map(int, stems(read_dataset(root)))) == [1, 2, 3, 4, 25, 26]
    assert "26 images" in capsys.readouterr().err
    assert len(read_dataset(root, skip_unlabelled=True).annotations) == 4
    everything = read_dataset(root, skip_unlabelled=False)
    write_dataset(everything, root / "out.json", "coco")
    assert len(everything.annotations) == len(read_dataset(root / "out.json").annotations) == 32


def test_images_that_are_called_background_are_background(tree):
    files = {"a.txt": "0 .5 .5 .2 .2", "a.jpg": SIZE} | {f"bg_{n}.jpg": SIZE for n in range(6)}
    assert len(read_dataset(tree(files)).annotations) == 7


@pytest.mark.parametrize(
    ("mode", "names", "wanted"),
    [
        ("annotation", "frame_000001 frame_000002 frame_000003", "frame_000002"),
        ("interpolation", "frame_000001 frame_000002 frame_000003", "frame_000002"),
        ("interpolation", "frame_000001 frame_000002", "frame_000001"),  # frame 0 was deleted
        ("interpolation", "9 10 11", "10"),
        ("annotation", "a b c", "b"),
        ("annotation", "a c", "2 images for 3 frames"),
        ("annotation", "1 2 10", "in the order"),
    ],
)
def test_cvats_frame_numbers_lead_to_the_right_photo_or_to_none(tree, mode, names, wanted):
    meta = (
        f"<size>3</size><mode>{mode}</mode><start_frame>0</start_frame><stop_frame>2</stop_frame>"
    )
    track = '<track label="a"><box frame="1" xtl="1" ytl="1" xbr="9" ybr="9"/></track>'
    text = f"<annotations><meta><task>{meta}</task></meta>{track}</annotations>"
    root = tree({"annotations.xml": text} | {f"images/{n}.png": SIZE for n in names.split()})
    if " " in wanted:
        with pytest.raises(TensorBoxError, match=f"{wanted}.*CVAT for images"):
            read_dataset(root)
    else:
        assert [a.path.stem for a in read_dataset(root).annotations if len(a.boxes)] == [wanted]


@pytest.mark.parametrize(
    ("labels", "written", "present", "is_found"),
    [
        ("cats/l.json", "0001.jpg", "dog_images/0001.jpg", False),
        ("cats/l.json", "cats/0001.jpg", "dog_images/0001.jpg", False),
        ("l.json", "cats/tom.jpg", "dog_images/tom.jpg", False),
        ("l.json", "C:\\cats\\0001.jpg", "dog_images/0001.jpg", False),
        ("cat_labels/l.json", "0001.jpg", "dog_images/0001.jpg", False),
        ("cat_labels/l.json", "0001.jpg", "cat_images/0001.jpg", True),
        ("export/l.json", "0001.jpg", "images/0001.jpg", True),
        ("annotations/l.json", "0001.jpg", "train2017/0001.jpg", True),
    ],
)
def test_a_neighbouring_set_does_not_lend_its_image(tree, labels, written, present, is_found):
    root = tree({labels: coco({written: [EITHER]}), present: SIZE})
    assert read_dataset(root / labels).annotations[0].path.is_file() == is_found


def test_an_image_is_missing_from_the_folder_that_holds_the_others(tree):
    root = tree({"l.json": coco({"1.jpg": [], "2.jpg": []}), "2.jpg": SIZE, "dogs/1.jpg": SIZE})
    assert [each.path for each in read_dataset(root).annotations] == [
        root / "1.jpg",
        root / "2.jpg",
    ]


def test_confirmed_images_join_the_folders_other_labels_and_replace_their_own(tree, contents):
    files = {f"photos/{name}.jpg": SIZE for name in "abcd"}
    root = tree(
        files | {"photos/l.json": coco({"a.jpg": [EITHER], "b.jpg": [EITHER], "d.jpg": []})}
    )
    store = Store(root / "photos")
    cat = store.add_class("cat")
    for name in ("b.jpg", "c.jpg"):
        store.save(name, Record("done", (Box(1, 2, 3, 4, cat, False),)))
    old, new = [("cat", 10, 10, 30, 30)], [("cat", 1, 2, 3, 4)]
    for source in (root, root / "photos"):
        assert contents(read_dataset(source)) == {"a.jpg": old, "b.jpg": new, "c.jpg": new}
    assert stems(read_dataset(store.file)) == ["b", "c"]
