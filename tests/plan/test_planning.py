import json
import os

import pytest
from PIL import Image

from tensorbox.data.splits import load_splits
from tensorbox.errors import TensorBoxError
from tensorbox.plan.inputs import read_inputs
from tensorbox.plan.planning import make_plan, make_plans
from tensorbox.plan.request import Request, requested_hypes, requested_stages
from tensorbox.runs.hypes_file import read_run_hypes, write_hypes


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_linked_label_files_are_recorded_and_resumed_as_links(tmp_path):
    root = tmp_path.resolve()
    for folder in ("set", "store", "run"):
        (root / folder).mkdir()
    for name, colour in (("train", "red"), ("val", "blue")):
        Image.new("RGB", (64, 64), colour).save(root / f"set/{name}.png")
        rects = [{"x1": 8, "y1": 8, "x2": 40, "y2": 40}]
        (root / "store" / name).write_text(
            json.dumps([{"image_path": f"{name}.png", "rects": rects}])
        )
        (root / f"set/{name}.json").symlink_to(f"../store/{name}")

    def request(resume=None, **paths):
        return Request.of(None, hypes=None, logdir=root, resume=resume, **paths)

    first = request(train_boxes=root / "set/train.json", test_boxes=root / "set/val.json")
    given = requested_hypes(first)
    hypes = make_plan(given, read_inputs(given.data, seed=1)).hypes
    assert hypes.data.train_idl == str(root / "set/train.json")

    (root / "run/hypes.json").write_text(hypes.model_dump_json())
    (root / "set").rename(root / "moved")
    resumed = requested_stages(request(root / "run", train_boxes=root / "moved/train.json")).hypes[
        0
    ]
    assert load_splits(resumed.data, seed=1).test.annotations[0].path == root / "moved/val.png"


def requested(hypes=None, overrides=None, **paths):
    return requested_hypes(Request.of(overrides, hypes=hypes, resume=None, logdir="runs", **paths))


def write_labels(folder, side, names):
    folder.mkdir()
    Image.new("RGB", (8 * side, 8 * side)).save(folder / "a.png")
    rects = [
        {"x1": n * side, "y1": 0, "x2": (n + 1) * side, "y2": side, "label": name}
        for n, name in enumerate(names)
    ]
    (folder / "boxes.json").write_text(json.dumps([{"image_path": "a.png", "rects": rects}]))
    return folder / "boxes.json"


def stored_run(folder, given):
    """The folder of a run that was planned from these hypes."""
    folder.mkdir()
    write_hypes(folder, make_plan(given, read_inputs(given.data, seed=1)).hypes)
    (folder / "save.ckpt-1.index").touch()
    return folder


def test_fine_tuning_on_new_data_derives_again_only_what_was_derived(tmp_path, capsys):
    small = write_labels(tmp_path / "small", 20, ["cat", "Dog", "puppy", "bird"])
    large = write_labels(tmp_path / "large", 90, ["cat", "Dog", "fish"])
    by_hand = {"batch_size": 7, "freeze_through": "stem", "data.classes": ["dog", "cat", "bird"]}
    by_hand["data.rename"] = {"Dog": "dog", "puppy": "dog"}
    first = stored_run(tmp_path / "1", requested("lstm", by_hand, train_boxes=small))
    second = stored_run(tmp_path / "2", requested(overrides={"rnn_len": 6}, weights=first))
    capsys.readouterr()
    third = stored_run(tmp_path / "3", requested(weights=second, train_boxes=large))

    old, new = read_run_hypes(first), read_run_hypes(third)
    assert (new.batch_size, new.freeze_through, new.rnn_len) == (7, "stem", 6)
    assert (new.data.classes, new.data.rename) == (["dog", "cat"], {"Dog": "dog"})
    assert new.image_scale < old.image_scale / 2
    out, err = capsys.readouterr()
    assert 'earlier run: batch_size = 7, freeze_through = "stem", rnn_len = 6' in out
    assert "leaving out bird" in err


def test_fine_tuning_takes_the_new_labels_classes_where_none_were_listed(tmp_path):
    old, new = (write_labels(tmp_path / name, 20, [name, "dog"]) for name in ("cat", "fish"))
    first = stored_run(tmp_path / "1", requested("lstm", train_boxes=old))
    second = stored_run(tmp_path / "2", requested(weights=first, train_boxes=new))
    assert sorted(read_run_hypes(second).data.classes) == ["dog", "fish"]


def test_a_wrong_end_point_in_a_later_stage_is_refused_before_the_first(tmp_path):
    labels = write_labels(tmp_path / "data", 20, ["cat"])
    keys = {"stages": [{}, {"freeze_through": "layer3.9"}]}
    request = Request.of(keys, hypes="lstm", resume=None, logdir="runs", train_boxes=labels)
    stages = requested_stages(request)
    with pytest.raises(TensorBoxError, match=r"'freeze_through' is 'layer3\.9'"):
        make_plans(stages, stages.read_inputs(False))


def test_hypes_without_a_recipe_say_what_they_start(tmp_path, capsys):
    (tmp_path / "mine.json").write_text('{"use_lstm": true}')
    for source in ({"use_lstm": True}, tmp_path / "mine.json"):
        requested(source)
        assert "classic network, for 10,000,000 steps" in capsys.readouterr().err
    for source in ({"recipe": "classic"}, "classic/lstm", None):
        requested(source)
        assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "keys",
    [
        {"num_classes": 9},
        {"save_dir": "here"},
        {"data.image_size": [9, 9]},
        {"solver.learning_rate_step": 9},
    ],
)
def test_a_key_that_will_not_be_read_says_so(keys, tmp_path, capsys):
    labels = write_labels(tmp_path / "data", 20, ["cat"])
    stored_run(tmp_path / "run", requested("lstm", keys, train_boxes=labels))
    assert f"{next(iter(keys))} has no effect" in capsys.readouterr().err


def test_fine_tuning_leaves_the_old_runs_gpu_and_shortened_data_behind(tmp_path):
    old = {"recipe": "tuned", "lstm_size": 7, "data": {"truncate_data": True}, "solver": {"gpu": 3}}
    (tmp_path / "hypes.json").write_text(json.dumps(old))
    (tmp_path / "save.ckpt-1.index").touch()
    paths = {"weights": tmp_path, "train_boxes": "new.json", "logdir": tmp_path}
    hypes = requested_hypes(Request.of(None, hypes=None, resume=None, **paths))
    assert (hypes.lstm_size, hypes.solver.gpu, hypes.data.truncate_data) == (7, "", False)
