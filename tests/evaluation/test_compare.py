import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensorbox
from tensorbox.cli import main
from tensorbox.data.history import History
from tensorbox.data.identity import identify
from tensorbox.evaluation.comparison import ranking
from tensorbox.inference import detector
from tensorbox.inference.engines import Found
from tensorbox.runs.history import read_history, write_history

IMAGES = 40


@pytest.fixture
def make_run(fake_run, label_file, tmp_path, monkeypatch):
    """Makes runs as release 1.0 left them. A run misses the objects redder than its `rnd_seed`.

    Image n has one object, at a place of its own, whose redness is 100 + n.
    """

    class Dazzled(detector.load_engine):
        def __call__(self, image):
            found, dropped = super().__call__(image)
            kept = found.scores * 250 < self.description.hypes["solver"]["rnd_seed"] + 0.5
            return Found(*(each[kept] for each in found)), dropped

    monkeypatch.setattr(detector, "load_engine", Dazzled)
    monkeypatch.chdir(tmp_path)
    boxes = {}
    for n in range(IMAGES):
        x, y = 20 * (n * 3 % 8), 20 * (n * 3 // 8 % 5)
        boxes[f"{n}.png"] = [(x, y, x + 10, y + 10, "a")]
        pixels = np.zeros((100, 160, 3), np.uint8)
        pixels[y : y + 10, x : x + 10, 0] = 100 + n
        Image.fromarray(pixels).save(tmp_path / f"{n}.png")
    label_file(tmp_path / "all.json", boxes)

    def make(name, tested, misses=0, weights="", classes=("a",)):
        names = [f"{n}.png" for n in tested]
        held = label_file(tmp_path / name / "held_out.json", {f"../{n}": boxes[n] for n in names})
        data = {"train_idl": str(tmp_path / "all.json"), "test_idl": str(held), "classes": classes}
        solver = {"rnd_seed": 99 + IMAGES - misses, "weights": str(weights)}
        hypes = {"format_version": 1, "recipe": "tuned", "data": data, "solver": solver}
        (held.parent / "hypes.json").write_text(json.dumps(hypes))
        (held.parent / "save.ckpt-5.index").touch()
        return held.parent

    return make


def compared(*words):
    assert main(["compare", *map(str, words), "--out", "out"]) == 0
    return json.loads(Path("out/comparison.json").read_text())


def test_a_large_lead_is_beyond_noise_and_a_small_one_is_not(make_run, capsys):
    misses = {"weak": 15, "best": 0, "<b>close": 1}
    result = compared(*(make_run(name, range(1, IMAGES), n) for name, n in misses.items()))

    rows = [(run["name"], run["verdict"], run["settings"]) for run in result["runs"]]
    assert rows == [
        ("best", "best", {"solver.rnd_seed": 139}),
        ("<b>close", "within noise", {"solver.rnd_seed": 138}),
        ("weak", "worse", {"solver.rnd_seed": 124}),
    ]
    assert [run["AP"] for run in result["runs"]] == pytest.approx([1, 38 / 39, 24 / 39], abs=0.01)
    assert "its lead over <b>close is within noise" in capsys.readouterr().out
    assert "counts worse" not in result["conclusion"]
    page = Path("out/comparison.html").read_text("utf-8")
    assert "&lt;b&gt;close" in page and "<b>close" not in page


def test_it_says_when_the_highest_ap_counts_worse_and_fits_the_console(
    make_run, monkeypatch, capsys
):
    def thresholds(model):  # the sharp model finds every object, but its threshold cuts 20 off
        return 0.482 if "sharp" in str(model.source) else 0.1, {}

    monkeypatch.setattr(ranking, "cuts_of", thresholds)
    names = {"sharp_2026_05_04_07.00_with_a_long_name": 0, "fair_2026_05_04_08.00": 2}
    result = compared(*(make_run(name, range(1, IMAGES), n) for name, n in names.items()))

    assert [run["counted"] for run in result["runs"]] == [19, 37]
    assert result["conclusion"].endswith(
        "counts worse than fair_2026_05_04_08.00: error 51% and bias -51%, against error 5% and "
        "bias -5%. That gap is beyond noise."
    )
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 100


def test_by_default_only_images_that_none_trained_on_count(make_run):
    parent = make_run("parent", range(3, 20))
    runs = make_run("child", range(10), weights=parent), make_run("other", range(8))
    assert [Path(path).stem for path in compared(*runs)["images"]] == ["3", "4", "5", "6", "7"]


def test_a_test_set_that_was_trained_on_gets_a_caution(make_run, capsys):
    runs = make_run("one", range(10)), make_run("two", range(IMAGES))
    assert compared(*runs, "--test_boxes", "all.json")["cautions"][0].startswith(
        "one was trained on 30 of these images"
    )
    tensorbox.evaluate(runs[0], "all.json", out="scores")
    assert "Caution: The model was trained on 30 of the 40 test" in capsys.readouterr().out


def test_only_the_classes_that_all_have_are_scored(make_run):
    result = compared(make_run("one", range(2), classes=["a", "b"]), make_run("two", range(2)))
    assert [list(run["classes"]) for run in result["runs"]] == [["a"], ["a"]]
    assert result["cautions"][0].endswith("not every model has them: b.")
    assert result["runs"][1]["verdict"] == "too few images"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("one", "two runs or more"),
        ("one ./one/", "is given twice"),
        ("one nowhere", "no such run folder"),
        ("one two", "was trained on by one of the runs"),
        ("one cats", "no class in common"),
        ("one two --test_boxes gone.json", "gone.json: no such file"),
        ("one two --test_boxes all.json --label_format cocoa", "cocoa"),
        ("one two --test_boxes all.json --out all.json", "all.json is a file"),
    ],
)
def test_bad_input_gets_one_message(make_run, capsys, words, message):
    make_run("one", range(5)), make_run("two", range(5, 9)), make_run("cats", [0], classes=["cat"])
    assert main(["compare", *words.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("output").exists()


def test_a_stored_history_comes_before_the_label_files(make_run, tmp_path):
    run = make_run("run", range(5))
    assert len(read_history(run).trained) == 35
    history = History().extended(identify([tmp_path / "1.png"]), identify([tmp_path / "2.png"]))
    write_history(run, history)
    assert read_history(run) == history


def test_a_run_whose_labels_are_gone_still_knows_its_held_out_images(make_run):
    run = make_run("run", range(2))
    Path("all.json").unlink()
    history = read_history(run)
    assert ([each.name for each in history.tested], history.is_complete) == (
        ["0.png", "1.png"],
        False,
    )
