import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensorbox
from tensorbox.annotations import read_dataset, write_dataset
from tensorbox.cli import main
from tensorbox.inference import detector
from tensorbox.media.drawing import GREEN, RED

NEW_FILES = {"predictions.json", "metrics.json", "results.png", "report.html"}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words):
    return main(["evaluate", *map(str, words)])


def read_json(path):
    return json.loads(Path(path).read_text())


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def colours(path):
    return {colour for _, colour in Image.open(path).getcolors(10_000)}


def test_saved_predictions_need_no_images_and_no_tensorflow(label_file, one_of_each):
    truth, predictions = one_of_each
    label_file(Path("data/truth.json"), truth)
    label_file(Path("found.json"), {f"D:\\old\\{name}": v for name, v in predictions.items()})
    code = "import sys, tensorbox.cli as c; c.main(); sys.exit('tensorflow' in sys.modules)"
    words = "evaluate --predictions found.json --test_boxes data/truth.json --min_conf 0.5"

    printed = subprocess.check_output([sys.executable, "-c", code, *words.split()], text=True)

    out = Path(f"output/evaluation_{Path.cwd().name}_found.json_on_data_truth.json")
    assert names_in(out) == {*NEW_FILES, "rpc-predictions_overlap0.5.txt"}
    assert "1 missed, 1 duplicate, 1 misplaced, 1 wrong class, 1 background" in printed
    metrics = read_json(out / "metrics.json")
    assert Path(metrics["predictions_from"]).name == "found.json"
    assert metrics["AP50"] == metrics["AP"] == pytest.approx((34 / 101 + 51 / 101) / 2)
    assert (metrics["precision"], metrics["recall"], metrics["threshold"]) == (1, 0.4, 0.9)
    assert metrics["count_error"] == metrics["at_min_conf"]["count_error"] == 1 / 3
    wrong = [each["at_min_conf"]["errors"]["wrong_class"] for each in metrics["classes"].values()]
    assert wrong == [1, 0]  # an `a` was called `b`
    # Six boxes for five objects, and the one surplus is a `b` in an image that has none.
    assert (metrics["relative_count_bias"], metrics["relative_count_error"]) == (0.2, 0.2)
    assert metrics["worst_images"][0]["image_path"].endswith("one.png")
    assert [(gap["x1"], gap["label"]) for gap in metrics["labelling_gaps"]] == [(150, "b")]
    assert np.loadtxt(out / "rpc-predictions_overlap0.5.txt")[-1] == pytest.approx(
        [2 / 6, 2 / 5, 0.6, 4 / 3]
    )


def test_earlier_drawings_are_not_taken_for_the_images(label_file):
    label_file(Path("data/truth.json"), {"1.png": [(0, 0, 9, 9)]}, (20, 20))
    label_file(Path("tool/found.json"), {"1.png": [(0, 0, 9, 9, None, 0.9)]})
    for out in ("tool/a", "tool/b", "tool/c"):
        assert tensorbox.evaluate(None, "data", predictions="tool/found.json", out=out).ap == 1


def test_min_conf_limits_drawings_and_counts_but_not_the_saved_boxes(fake_run):
    """Fault 11."""
    run = fake_run("head")

    default = tensorbox.evaluate(run, out="default")
    lower = tensorbox.evaluate(run, out="lower", min_conf=0.3)

    assert (default.ap, default.min_conf, default.count_error) == (1, 0.6, 1)
    assert (lower.ap, lower.count_error, list(lower.classes)) == (1, 0, ["head"])
    saved = read_json("default/predictions.json")
    assert [rect["score"] for rect in saved[0]["rects"]] == pytest.approx([0.8, 0.4])
    assert [each["image_path"] for each in saved] == ["../data/x/1.png", "../data/y/1.png"]
    assert Image.open("default/drawn/1.png").getpixel((120, 40)) == (100, 0, 0)
    assert Image.open("lower/drawn/1.png").getpixel((120, 40))[1] > 200
    assert names_in(run) == {"hypes.json", "save.ckpt-5.index"}


@pytest.mark.parametrize(("skip", "images"), [(True, 1), (False, 2), (None, 2)])
def test_given_labels_leave_out_unlabelled_images_as_the_run_did(fake_run, capsys, skip, images):
    run = fake_run(data={"skip_unlabelled_images": skip})
    Path("yolo").mkdir()
    for name in "ab":
        Image.open("data/x/1.png").save(f"yolo/{name}.png")
    Path("yolo/a.txt").write_text("0 .2 .4 .2 .4\n0 .7 .4 .2 .4")

    assert tensorbox.evaluate(run, "yolo", out="out").images == images
    assert capsys.readouterr().err.count("no label file") == (skip is None)


@pytest.mark.parametrize(("least", "objects"), [(0.25, 1), (0, 2)])
def test_given_labels_leave_out_doubtful_boxes_as_the_run_did(fake_run, label_file, least, objects):
    run = fake_run(data={"min_score": least})
    boxes = [(20, 20, 60, 60, None, 0.9), (70, 20, 90, 60, None, 0.01)]
    labels = label_file(Path("data/drafted.json"), {"x/1.png": boxes})
    assert tensorbox.evaluate(run, labels, out="out").objects == objects


def test_scoring_the_saved_predictions_again_leaves_them_alone(fake_run):
    first = tensorbox.evaluate(fake_run(), out="out")
    saved = Path("out/predictions.json")
    saved.write_text(content := saved.read_text() + "\n\n")
    again = tensorbox.evaluate(None, "data/val.json", predictions=saved, out="out", min_conf=0.6)
    assert (again, saved.read_text()) == (first, content)


@pytest.mark.parametrize(("expname", "before", "after"), [("", "", ""), ("e", "e_", "_e")])
def test_the_originals_files_beside_the_checkpoint(fake_run, monkeypatch, expname, before, after):
    run = fake_run(image_width=400, image_height=320)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    old_flags = "--gpu 0 --iou_threshold 0.7 --tau 0.25 --min_conf 0.2 --logdir unused"
    given = "--weights", run / "save.ckpt-5", "--test_boxes", "data/val.json", "--expname", expname

    assert command(*given, *old_flags.split()) == 0

    pictures = run / f"images_val_5{after}"
    assert names_in(run) - {"hypes.json", "save.ckpt-5.index"} == {
        f"save.ckpt-5.{before}val.json",
        f"save.ckpt-5.gt_{before}val.json",
        f"rpc-save.ckpt-5.{before}val_overlap0.7.txt",
        pictures.name,
    }
    # Fault 31: the original drew both images named 1.png into one file.
    assert names_in(pictures) == {*NEW_FILES, "1.png", "1-3.png"}
    for kind in ("", "gt_"):
        first, _ = read_json(run / f"save.ckpt-5.{kind}{before}val.json")
        assert first["image_path"] == str(Path("data/x/1.png").resolve())
        assert [rect["x2"] for rect in first["rects"]] == [60, 160]
    picture = Image.open(pictures / "1.png")
    assert picture.size == (400, 320)
    assert [picture.getpixel((x, 128)) for x in (40, 41, 60)] == [GREEN, GREEN, RED]
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"


@pytest.mark.parametrize("name", ["val.idl", "val.al.gz"])
def test_the_originals_files_keep_an_old_format(fake_run, name):
    run = fake_run()
    write_dataset(read_dataset("data/val.json"), Path("data", name), name.split(".")[1])
    assert tensorbox.evaluate(run, f"data/{name}").ap == 1
    saved = read_dataset(run / f"save.ckpt-5.{name}")
    assert saved.annotations[0].scores == pytest.approx([0.8, 0.4])
    assert (run / "rpc-save.ckpt-5.val_overlap0.5.txt").is_file()


@pytest.mark.parametrize(("answer", "is_red"), [(["False"], False), (["true"], True), ([], True)])
def test_show_suppressed_false_means_false(fake_run, monkeypatch, answer, is_red):
    """Fault 31."""
    run = fake_run()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert command("--weights", run, "--show_suppressed", *answer) == 0
    assert (RED in colours(run / "images_val_5/1.png")) == is_red
    assert "CUDA_VISIBLE_DEVICES" not in os.environ


def test_the_runs_new_class_names_apply_where_they_fit(fake_run):
    run = fake_run("Kopf", data={"classes": ["head"], "rename": {"Kopf": "head", "Tete": "head"}})
    assert tensorbox.evaluate(run, out="out").classes["head"].ap == 1


def test_held_out_images_are_not_renamed_twice(fake_run, tmp_path):
    held_out = tmp_path / "data/held_out.json"
    swap = {"rename": {"a": "b", "b": "a"}, "classes": ["a", "b"], "test_idl": str(held_out)}
    run = fake_run("a", data=swap)
    Path("data/val.json").rename(held_out)
    assert tensorbox.evaluate(run, out="out").ap == 1


def test_bad_images_are_left_out_on_request(fake_run, capsys):
    run = fake_run(data={"skip_bad_images": True})
    Path("data/x/1.png").write_bytes(Path("data/x/1.png").read_bytes()[:-60])
    scores = tensorbox.evaluate(run, out="out")
    assert (scores.images, scores.ap) == (1, 1)
    assert "leaving out 1 unreadable test image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--weights nowhere", "no such run folder"),
        ("--weights run --test_boxes nowhere.json", "nowhere.json: no such file"),
        ("--weights run --test_boxes empty.json", "has no images"),
        ("--weights run --test_boxes lost.json", "gone.png"),
        ("--weights run --iou_threshold 50", "--iou_threshold is 50"),
        ("--weights run --min_conf nan", "--min_conf is nan"),
        ("--weights run --tau -1", "--tau is -1"),
        ("--weights run --max_boxes 0", "--max_boxes is 0"),
        ("--weights run --expname ../x", "cannot be part of a file name"),
        ("--weights run --out data/val.json", "is a file"),
        ("--weights run --test_boxes data/predictions.json --out data", "would be overwritten"),
        ("--weights run --test_boxes data/drawn.json --out data", "would be overwritten"),
        ("--predictions data/val.json", "needs --test_boxes"),
        ("--predictions data/val.json --test_boxes data/val.json --tile", "need a model"),
        ("--predictions lost.json --test_boxes data/val.json", "none of its images"),
        ("--predictions bad.json --test_boxes data/val.json", "bad.json, image 1"),
        ("--follow data", "not a run folder"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(
    fake_run, label_file, capsys, words, message
):
    fake_run()
    label_file(Path("empty.json"), {})
    label_file(Path("lost.json"), {"gone.png": [(0, 0, 9, 9, None, 0.5)]})
    label_file(Path("bad.json"), {"1.png": [(0, 0, 9, 9, None, "high")]})
    label_file(Path("data/predictions.json"), {"x/1.png": []})
    label_file(Path("data/drawn.json"), {"drawn/2.png": []}, (9, 9))
    before = set(Path().rglob("*"))

    assert command(*words.split()) == 1

    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(("recorded", "message"), [("", "not record"), ("gone", "is not there")])
def test_a_run_without_its_test_set_asks_for_one(fake_run, recorded, message):
    with pytest.raises(tensorbox.TensorBoxError, match=f"{message}.*--test_boxes"):
        tensorbox.evaluate(fake_run(data={"test_idl": recorded}))


def test_a_difficult_object_of_another_class_does_not_excuse_a_model(fake_run, label_file):
    run = fake_run("dog", data={"classes": ["dog"]})
    boxes = [(20, 20, 60, 60, "cat", "ignore"), (120, 20, 160, 60, "dog")]
    labels = label_file(Path("data/pets.json"), {"x/1.png": boxes})
    scores = tensorbox.evaluate(run, labels, out="out")
    assert scores.ap50 == 0.5
    assert isinstance(scores, tensorbox.Scores)
    assert isinstance(scores.classes["dog"], tensorbox.Figures)


def test_a_ready_made_model_is_scored_against_the_only_class(fake_run, monkeypatch, capsys):
    run = fake_run("head")
    engine = detector.load_engine(run)
    engine.description = engine.description.changed(classes=("human head",), hypes={})
    engine.source = Path("ready-made")
    monkeypatch.setattr(tensorbox.Detector, "find", lambda *_, **__: tensorbox.Detector(engine))

    assert command("--find", "human head") == 1
    assert "--find needs --test_boxes" in capsys.readouterr().err
    assert command("--find", "human head", "--test_boxes", "data/val.json") == 0
    (metrics,) = map(read_json, Path("output").glob("*/metrics.json"))
    assert (metrics["AP"], metrics["relative_count_bias"]) == (1, -0.5)


def test_each_class_is_counted_at_its_own_threshold_unless_min_conf_is_given(fake_run, monkeypatch):
    run = fake_run("head", data={"classes": ["head", "tail"]})
    engine = detector.load_engine(run)
    engine.description = engine.description.changed(thresholds={"head": 0.3})
    monkeypatch.setattr(detector, "load_engine", lambda *_: engine)

    own = tensorbox.evaluate(run, out="own")
    assert (own.min_conf, own.classes["head"].min_conf, own.counted) == (0.6, 0.3, 4)
    assert read_json("own/metrics.json")["at_min_conf"]["recall"] == 1
    assert tensorbox.evaluate(run, out="given", min_conf=0.6).counted == 2
