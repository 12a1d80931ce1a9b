import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tensorbox.cli import main
from tensorbox.media.drawing import class_colour

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_set(file, images, size=(128, 96)):
    """`images` maps a file name to its rows of x1, y1, x2, y2 and label. No two are alike."""
    file = Path(file)
    file.parent.mkdir(exist_ok=True)
    for name in images:
        Image.new("RGB", size, (90, 90, 90)).save(file.parent / name, comment=name)
    keys = ("x1", "y1", "x2", "y2", "label")
    records = [
        {"image_path": name, "rects": [dict(zip(keys, row, strict=True)) for row in rows]}
        for name, rows in images.items()
    ]
    file.write_text(json.dumps(records))
    return str(file)


def clean_set():
    pair = [(10, 10, 50, 40, "cat"), (15, 10, 55, 40, "dog")]
    return write_set(
        "set/a.json", {"a.jpg": pair, "b.jpg": [(60, 20, 120, 90, "cat")], "c.jpg": []}
    )


def test_a_clean_set_is_described_without_tensorflow(tmp_path):
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from tensorbox.cli import main; "
        "sys.exit(main(sys.argv[1:]) or 'tensorflow' in sys.modules)"
    )
    command = [sys.executable, "-c", code, "check", clean_set()]
    before = sorted(tmp_path.glob("set/*"))
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert {
        "Images 3",
        "without objects 1",
        "per image: min / median / max 0 / 1 / 2",
        "overlapping another by IoU > 0.5 66.7%",
        "cat 2 40 / 50 / 60 30 / 50 / 70",
        "dog 1 40 / 40 / 40 30 / 30 / 30",
        "0 errors, 0 warnings.",
    } <= set(lines)
    assert sorted(tmp_path.glob("set/*")) == before


def test_the_sheet_shows_boxes_as_given_and_as_the_network_sees_them():
    labels = write_set("set/a.json", {"a.jpg": [(32, 24, 96, 72, "cat")]})
    assert main(["check", labels, "--out", "here"]) == 0
    sheet = np.asarray(Image.open("here/contact_sheet.jpg"), int)[40:]  # below the legend
    outline = np.abs(sheet - class_colour(0)).sum(axis=2) < 150
    as_given, as_seen = np.array_split(outline, 2, axis=1)
    rows, columns = np.nonzero(as_given)
    np.testing.assert_allclose([np.ptp(columns), np.ptp(rows)], [240, 180], atol=3)  # half a tile
    assert as_seen.sum() > 200


def test_every_problem_is_listed_at_once_with_its_place(capsys):
    box = (10, 10, 50, 40, "person")
    images = {f"{name}.jpg": [box] for name in ("cut", "gone", "shared", "original")}
    images["twice.jpg"] = [box, box]
    images["slip.jpg"] = [(10, 10, 50, 40, "persn"), (100, 10, 150, 40, "person")]
    images["word.jpg"] = [("left", 10, 50, 40, "person")]
    train = write_set("set/a.json", images)
    test = write_set("set/b.json", {"shared.jpg": [box], "copy.jpg": [box]})
    shutil.copy("set/original.jpg", "set/copy.jpg")
    Path("set/gone.jpg").unlink()
    Path("set/cut.jpg").write_bytes(Path("set/cut.jpg").read_bytes()[:-50])

    assert main(["check", train, "--test_boxes", test]) == 1
    output = capsys.readouterr().out
    groups = dict(re.findall(r"^((?:Error|Warning): .*)\n((?:  .*\n)+)", output, re.MULTILINE))
    for title, words in {
        "Error: 1 missing image": ["a.json", "gone.jpg"],
        "Error: 1 unreadable image": ["a.json", "cut.jpg"],
        "Warning: 1 duplicate box": ["a.json", "twice.jpg"],
        "Warning: 1 overhanging box": ["a.json", "(100, 10, 150, 40)", "128x96"],
        "Warning: 1 suspected typing slip": ["a.json", '{"persn": "person"}'],
        "Warning: 2 leaked test images": ["b.json", "shared.jpg", "copy.jpg", "original.jpg"],
    }.items():
        listed = groups.pop(title)
        assert all(word in listed for word in words), listed
    ((title, listed),) = groups.items()
    assert title.startswith("Error: 1 ") and "left" in listed
    assert "3 errors, 5 warnings." in output


def test_a_box_is_cited_by_its_own_line_and_a_lost_folder_once(capsys):
    clean_set()
    rows = ["a.jpg,1,1,9,9", "b.jpg,1,1,9,9", "a.jpg,100,1,140,9"]
    rows += [f"gone/day{n % 3}/{n}.jpg,1,1,9,9" for n in range(60)]
    Path("set/t.csv").write_text("\n".join(["image,x1,y1,x2,y2", *rows]))
    assert main(["check", "set/t.csv"]) == 1
    output = capsys.readouterr().out
    assert "line 4: the 'object' box (100, 1, 140, 9)" in output and "1 error," in output
    assert f"60 images that should be in {Path('set/gone').resolve()}," in output


def test_warnings_alone_pass_and_the_report_has_them_all(capsys):
    rows = [(110, y, 140, y + 3, "cat") for y in range(60)]
    labels = write_set("set/a.json", {"a.jpg": rows, "gone.jpg": []})
    Path("set/gone.jpg").unlink()
    assert main(["check", labels, "--set", "data.skip_bad_images=true"]) == 0
    output = capsys.readouterr().out
    assert output.count("reaches outside") == 10 and "50 more" in output
    assert Path("output/check/report.txt").read_text("utf-8").count("reaches outside") == 60


@pytest.mark.parametrize(
    "hypes", ['{"recipe": "tuned", "use_lstm": false, "region_size": 32}', '{"biggest_box_px": 20}']
)
def test_each_advised_setting_gives_the_share_that_it_promises(capsys, hypes):
    rows = [(x, y, x + 6, y + 6, "dot") for x in range(0, 120, 8) for y in range(0, 80, 8)]
    labels = write_set("set/a.json", {"a.jpg": rows})
    Path("hypes.json").write_text(hypes)

    def check(*flags):
        assert main(["check", labels, "--hypes", "hypes.json", *flags]) == 0
        output = capsys.readouterr().out
        cures = re.findall(r"With (--set .*), that is ([\d.]+)%", output)
        lost = re.search(r"cannot represent ([\d.]+)%|can represent every object \(150\)", output)
        return float(lost[1] or 0), cures

    share, cures = check()
    assert share > 10 and float(cures[0][1]) <= 0.5
    for flags, promised in cures:
        assert check(*flags.split())[0] == float(promised)


def test_classes_that_training_would_lose_are_named(capsys):
    test = write_set("set/b.json", {"d.jpg": [(1, 1, 30, 30, "cat"), (40, 1, 70, 30, "horse")]})
    assert main(["check", clean_set(), "--test_boxes", test]) == 0
    output, errors = capsys.readouterr()
    assert "1 test-only class" in output and "horse" not in errors
    assert "With the hypes lstm_rezoom" in output
    assert main(["check", clean_set(), "--set", 'data.classes=["cat", "dogs"]']) == 0
    assert "Did you mean 'dog'?" in capsys.readouterr().out
    assert main(["check", clean_set(), "--set", 'data.classes=["horse"]']) == 1
    assert "1 class mismatch" in capsys.readouterr().out


@pytest.mark.parametrize("rects", [[], [{"x1": 0, "y1": 0, "x2": 9, "y2": 9, "ignore": True}]])
def test_a_set_without_objects_is_only_a_warning(capsys, rects):
    labels = write_set("set/a.json", {"a.jpg": []})
    Path(labels).write_text(json.dumps([{"image_path": "a.jpg", "rects": rects}]))
    assert main(["check", labels]) == 0
    assert "1 empty training set" in capsys.readouterr().out


def test_nothing_is_written_into_the_data_sets_folder(tmp_path, monkeypatch, capsys):
    clean_set()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir("set")
    before = sorted(Path().rglob("*"))
    assert main(["check", "a.json"]) == 0
    assert sorted(Path().rglob("*")) == before
    assert Path(capsys.readouterr().out.split("Contact sheet: ")[1].strip()).is_file()


def test_a_missing_file_gets_one_message_and_no_output(capsys):
    assert main(["check", "absent.json"]) == 1
    output, errors = capsys.readouterr()
    assert output == "" and len(errors.splitlines()) == 1 and "absent.json" in errors
    assert list(Path().iterdir()) == []


def test_it_checks_the_test_set_that_train_would_take_from_the_hypes(capsys):
    data = {"train_idl": "another/set.json", "test_idl": "gone/val.json"}
    Path("hypes.json").write_text(json.dumps({"recipe": "tuned", "data": data}))
    for words in (["check", clean_set()], ["train", "--train_boxes", clean_set()]):
        assert main([*words, "--hypes", "hypes.json"]) == 1
        assert "val.json" in "".join(capsys.readouterr())
