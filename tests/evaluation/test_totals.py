"""`tensorbox total`, and how often its interval holds on made-up surveys."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorbox.cli import main
from tensorbox.data.history import History
from tensorbox.data.identity import identify
from tensorbox.evaluation.totals.estimate import estimate_total, photos_to_halve
from tensorbox.runs.history import write_history


def made_up(kind, random, photos=300):
    """The model's counts and the true ones."""
    true = {
        "pens": random.poisson(random.uniform(10, 40, photos)),
        "rare flocks": random.poisson(8, photos) * (random.random(photos) < 0.08),
    }["rare flocks" if kind == "rare flocks" else "pens"]
    if kind == "useless model":
        return random.poisson(5, photos), true
    if kind == "blind model":
        return np.zeros(photos, int), true
    return random.binomial(true, random.beta(16, 4, photos)) + random.poisson(0.05, photos), true


@pytest.mark.parametrize(
    ("kind", "widest"),
    [("pens", 0.2), ("rare flocks", 2), ("useless model", 0.6), ("blind model", 0.5)],
)
def test_the_interval_holds_the_truth_and_is_no_wider_than_need_be(kind, widest):
    random = np.random.default_rng(0)
    counted, true = made_up(kind, random)
    draws = (random.permutation(len(true)) < 20 for _ in range(300))
    totals = [estimate_total(counted[s], true[s], counted[~s]) for s in draws]
    estimate, low, high = np.array(totals).T / true.sum()
    assert np.mean((low <= 1) & (high >= 1)) >= 0.92
    assert np.mean(high - low) < widest and estimate.mean() == pytest.approx(1, abs=0.1 * widest)


def test_one_odd_photo_does_not_vouch_for_its_own_ratio():
    counted, true = np.r_[7, np.zeros(19)], np.r_[22, np.zeros(19)]
    others = np.r_[np.full(12, 7), np.zeros(95)]  # and the model is right about these
    assert estimate_total(counted, true, others).low < 22 + others.sum()


def test_an_unchecked_burst_of_boxes_may_be_false():
    ones = np.ones(20)
    assert estimate_total(ones, ones, np.r_[np.ones(29), 40]).low < 50


def test_that_many_more_photos_halve_the_interval():
    random = np.random.default_rng(0)
    counted, true = made_up("pens", random)

    def width(size):
        draws = (random.permutation(len(true)) < size for _ in range(100))
        return np.mean([np.ptp(estimate_total(counted[s], true[s], counted[~s])) for s in draws])

    assert width(30 + photos_to_halve(30, 300)) / width(30) == pytest.approx(0.5, abs=0.07)


@pytest.fixture
def pens(label_file, tmp_path, monkeypatch):
    """Forty photos with 8 to 20 pigs, 560 in all. The model finds three in four."""
    monkeypatch.chdir(tmp_path)
    pigs = {f"{n}.png": 8 + 4 * (n % 4) for n in range(40)}
    boxes = {name: [(k, 0, k + 5, 5, "Pig") for k in range(n)] for name, n in pigs.items()}
    label_file(Path("photos/empty.json"), dict.fromkeys(pigs, ()), (40, 20)).unlink()
    found = {
        f"../photos/{name}": [(*box[:4], "pig", 0.9) for k, box in enumerate(rows) if k % 4]
        for name, rows in boxes.items()
    }
    label_file(Path("found/predictions.json"), found)

    def check(names):
        labels = {f"photos/{Path(name).name}": boxes[Path(name).name] for name in names}
        return label_file(Path("checked.json"), labels)

    return check


def total(*words):
    words = "--predictions", "found/predictions.json", "--out", "total", *words
    return main(["total", *map(str, words)])


def sample(size):
    assert total("--sample", size) == 0
    return Path("total/sample.txt").read_text("utf-8").splitlines()


def summary():
    return json.loads(Path("total/summary.json").read_text())


def test_a_checked_sample_repairs_the_count(pens, capsys):
    names = sample(20)
    assert "tensorbox label" in capsys.readouterr().out and all(map(Path.is_file, map(Path, names)))
    assert total("--checked", pens(names)) == 0

    out, pig = capsys.readouterr().out, summary()["classes"]["Pig"]
    assert (summary()["images"], summary()["checked"], pig["counted"]) == (40, 20, 420)
    assert 530 < pig["low"] < 560 == pytest.approx(pig["estimate"], abs=1) and pig["high"] > 560
    assert "Pig: 560 (95% interval 5" in out and "the model alone said 420" in out
    assert "About 12 more photos would halve the intervals: --sample 32" in out
    assert "Caution" not in out and sample(32)[:20] == names


@pytest.mark.parametrize(
    ("part", "caution"),
    [(slice(7), "Only 7 of the 10 photos"), (slice(20, 30), "not the random sample")],
)
def test_it_says_when_the_checked_photos_are_not_the_sample(pens, capsys, part, caution):
    order, _ = sample(40), sample(10)
    assert total("--checked", pens(order[part])) == 0
    assert caution in capsys.readouterr().out


def test_photos_checked_beside_the_sample_count_only_for_themselves(pens, label_file):
    order, names = sample(40), sample(10)
    labels = json.loads(pens([*names, order[-1]]).read_text())
    labels[-1]["rects"] += labels[-1]["rects"][:1] * 100
    Path("checked.json").write_text(json.dumps(labels))
    assert total("--checked", "checked.json") == 0
    assert summary()["classes"]["Pig"]["estimate"] == pytest.approx(660, abs=2)


def test_a_misspelled_class_is_not_split_off_in_silence(pens, capsys):
    labels = pens(sample(5))
    labels.write_text(labels.read_text().replace('"Pig"', '"Pig."', 1))
    assert total("--checked", labels) == 0
    assert "the model never found: Pig." in capsys.readouterr().err


def test_with_every_photo_checked_the_total_is_exact(pens):
    assert total("--checked", pens(sample(1000))) == 0
    assert summary()["classes"]["Pig"] == {"counted": 420, "estimate": 560, "low": 560, "high": 560}


def test_a_photo_without_a_yolo_file_is_unchecked_and_not_empty(pens):
    Path("photos/classes.txt").write_text("pig\n")
    for name in sample(5):
        Path(name).with_suffix(".txt").write_text("0 0.5 0.5 0.1 0.1\n")
    assert total("--checked", "photos") == 0
    assert summary()["checked"] == 5


def test_trained_unsure_and_unusual_photos_are_named(pens, capsys):
    order, names = sample(40), sample(10)
    Path("run").mkdir()
    write_history(Path("run"), History(tuple(identify(map(Path, order[:3])))))
    found = json.loads(Path("found/predictions.json").read_text())
    found[0]["model"] = "../run/save.ckpt-5"
    for rect in found[int(Path(order[20]).stem)]["rects"][:3]:
        rect["score"] = 0.3
    Path("found/predictions.json").write_text(json.dumps(found))
    Image.new("RGB", (40, 20), "white").save(order[30])

    assert total("--checked", pens(names)) == 0
    out = capsys.readouterr().out
    assert "Caution: The model was trained on" in out
    assert f"{Path(order[30]).name}: brighter" in out and f"{Path(order[20]).name}: 3 of" in out
    assert Path("total/look.txt").read_text("utf-8").splitlines() == [order[30], order[20]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--sample 0", "Give 3 or more"),
        ("--checked checked.json", "only 2 of the 40 photos"),
        ("--checked found/predictions.json", "the model's own boxes"),
        ("--checked gone.json", "no such file"),
        ("--sample 5 --predictions video.json", "frames of a video"),
    ],
)
def test_bad_input_gets_one_message(pens, capsys, words, message):
    pens(["0.png", "1.png"])
    Path("video.json").write_text('[{"image_path": "a.mp4", "frame": 1, "rects": []}]')
    assert total(*words.split()) == 1
    assert message in capsys.readouterr().err.splitlines()[-1] and not Path("total").exists()


@pytest.mark.slow
def test_it_needs_no_tensorflow(pens):
    code = "import sys, tensorbox.cli as c; sys.exit(c.main() or 'tensorflow' in sys.modules)"
    words = "total --predictions found/predictions.json --checked", pens(sample(5))
    subprocess.run([sys.executable, "-c", code, *words[0].split(), words[1]], check=True)
