"""The `count` command and `tensorbox.track`, from files to files."""

import csv
import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.optimize import linear_sum_assignment

import tensorbox
from tensorbox.annotations import read_dataset
from tensorbox.boxes import ious
from tensorbox.cli import main
from tensorbox.inference import Detector
from tensorbox.inference.sources import find_sources
from tensorbox.media.video import VideoFile, VideoWriter
from tests.inference.conftest import PaintEngine

DOOR, PEN = ["--line", "door=100,0,100,120"], ["--zone", "pen=150,0,200,0,200,60,150,60"]


def scene(number):
    """At 10 frames a second, a red square goes right, and a green one left behind a pillar."""
    image, x = np.zeros((120, 200, 3), np.uint8), 3 * number
    image[20:44, x : x + 24, 0] = 255
    if not 25 <= number < 35:
        image[76:100, 176 - x : 200 - x, 1] = 255
    return image


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Detector, "load", lambda *_, **__: Detector(PaintEngine({})))
    with closing(VideoWriter(Path("clip.mp4"), 10)) as writer:
        for number in range(58):
            writer.write(scene(number), number / 10)


def count(*words, out="out"):
    return main(["count", "--out", out, *map(str, words)])


def table(name="events.csv", out="out"):
    with Path(out, name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def summary(out="out"):
    return json.loads(Path(out, "summary.json").read_text())


def save_detections(folder, info="[Sequence]\nframeRate=10\nimWidth=200\nimHeight=120\n"):
    """The red square as a MOT sequence."""
    (file := Path(folder, "det/det.txt")).parent.mkdir(parents=True)
    file.write_text("".join(f"{n + 1},-1,{3 * n},20,24,24,37.5,-1,-1,-1\n" for n in range(58)))
    if info:
        Path(folder, "seqinfo.ini").write_text(info)
    return file


def test_a_video_gives_every_output():
    assert count("clip.mp4", "--weights", "W", *DOOR, *PEN) == 0
    # Red's centre, 12 + 3n, clears the line by a quarter of 24 at n = 32, and is in the pen at 47.
    header, *events = table()
    assert header == ["time", "frame", "name", "event", "track", "class"]
    assert sorted((name, kind, label) for _, _, name, kind, _, label in events) == [
        ("door", "backward", "green"),
        ("door", "forward", "red"),
        ("pen", "enter", "red"),
    ]
    assert [float(row[0]) for row in events] == pytest.approx([3.2, 3.2, 4.65], abs=0.06)
    assert all(int(row[1]) == round(10 * float(row[0])) + 1 for row in events)
    assert table("occupancy.csv")[1:] == [["0.000", "1", "pen", "0"], [*events[2][:3], "1"]]

    door, pen = summary()["lines"]["door"], summary()["zones"]["pen"]
    assert (door["forward"], door["backward"], pen["entries"], summary()["tracks"]) == (1, 1, 1, 2)
    rows = np.loadtxt("out/tracks.txt", delimiter=",")
    assert rows[:, :2].tolist() == [[frame, track] for frame in range(1, 59) for track in (1, 2)]
    assert rows[rows[:, 3] < 50][30, 2:] == pytest.approx([90, 20, 24, 24, 1, -1, -1, -1], abs=1.5)

    drawn = list(VideoFile(Path("out/tracks.mp4")))
    assert [frame.time for frame in drawn] == pytest.approx(np.arange(58) / 10)
    assert drawn[0].image[112, 100, :2].min() > 150 > drawn[0].image[112, 100, 2]  # a yellow line
    assert drawn[30].image[90, 84:89].max() > 120  # the hidden square's box


def test_saved_boxes_give_the_same_tracks_without_the_model_or_the_video():
    assert count("clip.mp4", "--weights", "W", "--no_draw") == 0
    assert Image.open("out/grid.jpg").size == (200, 120)
    assert not Path("out/tracks.mp4").exists()
    boxes, tracks = (
        Path("out/predictions.json").read_bytes(),
        np.loadtxt("out/tracks.txt", delimiter=","),
    )

    assert count("clip.mp4", "--predictions", "out/predictions.json", *DOOR) == 0
    assert Path("out/predictions.json").read_bytes() == boxes
    assert len(list(VideoFile(Path("out/tracks.mp4")))) == 58
    assert count("--predictions", "out", *DOOR) == 0
    assert not {"tracks.mp4", "grid.jpg"} & {path.name for path in Path("out").iterdir()}

    Path("clip.mp4").unlink()
    script = "import sys, tensorbox.cli as c; sys.exit(c.main() or 'tensorflow' in sys.modules)"
    words = ["count", "--predictions", Path("out").absolute(), "--out", Path("again").absolute()]
    subprocess.run(
        [sys.executable, "-c", script, *words, *DOOR], check=True, cwd=Path(__file__).parents[2]
    )
    assert table(out="again") == table() and len(table()) == 3
    assert np.loadtxt("again/tracks.txt", delimiter=",") == pytest.approx(tracks, abs=1e-9)


@pytest.mark.parametrize("is_of_release_1", [False, True])
def test_the_results_of_predict_can_be_counted(capsys, is_of_release_1):
    shutil.copy("clip.mp4", "other.mp4")
    assert main(["predict", ".", "--weights", "W", "--out", "found", "--no_draw"]) == 0
    file = Path("found/predictions.json")
    if is_of_release_1:
        keys = "image_path", "frame", "rects"
        file.write_text(json.dumps([{k: r[k] for k in keys} for r in json.loads(file.read_text())]))
    assert count("--predictions", file, *DOOR) == 1
    assert "2 videos or folders" in capsys.readouterr().err
    assert count("other.mp4", "--predictions", file, "--no_draw", *DOOR) == 0
    assert [row[0] for row in table()[1:]] == ["3.200"] * 2


def test_a_folder_of_frames_runs_at_the_given_rate(capsys):
    Path("frames").mkdir()
    for number in range(58):
        Image.fromarray(scene(number)).save(f"frames/{number}.png")
    assert count("frames", "--weights", "W", "--fps", 20, "--no_draw", *DOOR) == 0
    assert [row[0] for row in table()[1:]] == ["1.600"] * 2
    for source in [], ["frames"]:
        assert count(*source, "--predictions", "out", *DOOR, out="again") == 0
        assert table(out="again") == table()
    assert capsys.readouterr().err == ""
    assert count("frames", "--weights", "W", "--no_draw") == 0
    assert "25 a second is assumed" in capsys.readouterr().err


def test_a_mot_file_takes_its_rate_from_its_sequence_or_the_flag(capsys):
    assert count("--predictions", save_detections("seq"), *DOOR) == 0
    assert table()[1:] == [["3.200", "33", "door", "forward", "1", "object"]]
    assert ",".join(table("tracks.txt")[1]) == "2,1,3.00,20.00,24.00,24.00,37.5,-1,-1,-1"
    assert count("--predictions", save_detections("bare", None), *DOOR) == 1
    assert "--fps" in capsys.readouterr().err
    assert count("--predictions", "bare", "--fps", 5, *DOOR) == 0
    assert table()[1][:2] == ["6.400", "33"]
    assert count("clip.mp4", "--predictions", "bare", *DOOR) == 0
    assert table()[1][:2] == ["3.200", "33"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "frame,id,x,y,w,h,score\r\n\r\n" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", " "),
        lambda text: "".join(reversed(text.splitlines(keepends=True))),
    ],
)
def test_a_mot_file_may_be_saved_in_other_ways(change):
    file = save_detections("seq")
    assert count("--predictions", file, out="plain") == 0
    file.write_text(change(file.read_text()), newline="")
    assert count("--predictions", file) == 0
    assert table("tracks.txt") == table("tracks.txt", "plain")


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        ("clip.mp4 --weights W --line a=100,0,100,480", "", "100,480 is outside the 200x120"),
        ("--predictions seq --zone a=0,0,9,9,-1,9", "", "-1,9 is outside the 200x120"),
        ("clip.mp4 --weights W --zone a=0,0,9,9", "", "2 points"),
        ("clip.mp4 --weights W --fps 0", "", "--fps is 0"),
        ("clip.mp4 --weights W --min_conf 30", "", "--min_conf is 30"),
        ("gone.mp4 --weights W", "", "no such video"),
        ("file --weights W", "Some text", "cannot read the video"),
        ("seq --weights W", "", "holds no images"),
        ("--weights W", "", "Name the SOURCE"),
        ("clip.mp4", "", "Give a model"),
        ("clip.mp4 gone.mp4 --weights W", "", "no such video"),
        ("clip.mp4 --weights W --start 07:00", "", "--start is '07:00'"),
        ("clip.mp4 --weights W --every 15", "", "with its unit"),
        ("clip.mp4 --weights W --every 15min", "", "Give --regions"),
        ("clip.mp4 --weights W --regions file", "[1]", "no lists"),
        ("--predictions seq --classes objects", "", "Did you mean 'object'"),
        ("--predictions seq --line a=9,0,9,9 --truth seq/det/det.txt", "", "not det.txt"),
        ("--predictions file", '[{"image_path": "a", "rects": []}, {"a" 1}]', "entry 2: malf"),
        ("--predictions seq --tile", "", "need a model"),
        ("--predictions seq --line a=9,0,9,9 --truth file", "7:00,7:15,4,2", "neither true tracks"),
        ("--predictions gone.json", "", "no such file"),
        ("--predictions file", "[]", "no frames"),
        ("--predictions file", '[{"image_id": 1}]', "entry 1: expected"),
        ("--predictions file", '[{"image_path": "a", "rects": [{"x1": 1}]}]', "entry 1: y1 is"),
        (
            "--predictions file",
            '[{"image_path": "a", "rects": [], "frame": 0, "time": -1}]',
            '"time"',
        ),
        ("--predictions file --fps 9", "1,-1,2,3,4,5,.9\n2,-1,2,3,x,5,.9", "line 2"),
        ("--predictions file --fps 9", "0 0.5 0.5 0.1 0.1", "expected frame, track"),
        ("--predictions file --fps 9", "1e9,-1,2,3,4,5,.9", "from 1 to 10,000,000"),
        (
            "clip.mp4 --predictions file",
            '[{"image_path": "clip.mp4", "rects": [], "frame": 0, "frame_size": [640, 480]}]',
            "boxes of 640x480 frames",
        ),
    ],
)
def test_a_bad_command_is_explained_before_any_work(capsys, monkeypatch, words, content, message):
    monkeypatch.delattr(Detector, "load")
    save_detections("seq")
    Path("file").write_text(content)
    assert count(*words.split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_an_input_is_never_written_over(capsys):
    before = Path("clip.mp4").rename("tracks.mp4").read_bytes()
    assert count("tracks.mp4", "--weights", "W", out=".") == 1
    assert "both read and written" in capsys.readouterr().err
    assert count("--predictions", save_detections("seq"), out=".") == 0  # it is no count's video
    assert Path("tracks.mp4").read_bytes() == before


def test_a_count_inside_a_data_set_is_not_taken_for_data():
    Path("photos").mkdir()
    Image.fromarray(scene(0)).save("photos/a.png")
    Path("photos/a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    assert count("clip.mp4", "--weights", "W", out="photos/counts") == 0
    assert [each.path.name for each in read_dataset("photos").annotations] == ["a.png"]
    assert [path.name for path in find_sources(["photos"])[0]] == ["a.png"]


def test_a_video_that_cannot_be_written_loses_no_counts():
    Path("out/tracks.mp4").mkdir(parents=True)
    assert count("clip.mp4", "--weights", "W", *DOOR) == 1
    assert (summary()["lines"]["door"]["forward"], summary()["complete"]) == (1, True)


def test_python_gets_the_commands_tracks_with_their_frames():
    assert count("clip.mp4", "--weights", "W", "--no_draw") == 0
    frames = list(tensorbox.track(Path("clip.mp4"), "W"))
    rows = sorted(
        [f.number + 1, i, b[0]]
        for f in frames
        for i, b in zip(f.ids, f.detections.boxes, strict=True)
    )
    assert rows == pytest.approx(np.loadtxt("out/tracks.txt", delimiter=",")[:, :3], abs=0.01)
    assert (frames[40].time, frames[40].detections.counts) == (4, {"red": 1, "green": 1})
    assert np.abs(frames[40].image.astype(int) - scene(40)).mean() < 2
    with pytest.raises(tensorbox.TensorBoxError, match="no such video"):
        tensorbox.track("gone.mp4", "W")


@pytest.mark.slow
def test_the_report_opens_offline_and_its_video_plays():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs Chromium on the PATH")
    name = "=1+1 <img src=x> {{7*7}} 门"
    assert count("clip.mp4", "--weights", "W", "--line", f"{name}=100,0,100,120", *PEN) == 0
    assert table()[1][2] == f"'{name}"
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program).new_page(offline=True)
        page.set_default_timeout(120_000)
        page.goto(Path("out/report.html").absolute().as_uri())
        page.evaluate("const v = document.querySelector('video'); v.muted = true; v.play()")
        page.wait_for_function("document.querySelector('video').currentTime > 0")
        assert page.evaluate("document.querySelector('video').duration") == pytest.approx(5.8)
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [200, 200]
        assert page.inner_text(".tiles > div").split("\n")[:2] == [name, "1 forward 1 backward"]
        assert page.locator("rect.forward, rect.backward").count() == 2
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.eval_on_selector("video", "v => { v.pause(); v.play = async () => {} }")
        page.click("#check a")
        moment = page.evaluate("document.querySelector('video').currentTime")
        assert moment == pytest.approx(float(table()[1][0]) - 1.5, abs=0.3)


def idf1(truth, tracks):
    """From MOT rows: the best one-to-one pairing of ids, by frames with an IoU of 0.5."""
    agreed = np.zeros((int(truth[:, 1].max()) + 1, int(tracks[:, 1].max()) + 1))
    for frame in np.unique(truth[:, 0]):
        a, b = (rows[rows[:, 0] == frame] for rows in (truth, tracks))
        overlaps = ious(*(np.c_[r[:, 2:4], r[:, 2:4] + r[:, 4:6]] for r in (a, b)))
        agreed[np.ix_(a[:, 1].astype(int), b[:, 1].astype(int))] += overlaps >= 0.5
    return 2 * agreed[linear_sum_assignment(-agreed)].sum() / (len(truth) + len(tracks))


@pytest.mark.slow
def test_real_detections_are_tracked_better_than_by_the_best_peer(shared):
    scores = []
    for sequence in (shared / "tracking").glob("*/det"):
        assert count("--predictions", sequence / "det.txt") == 0
        files = sequence.parent / "gt/gt.txt", "out/tracks.txt"
        scores.append(idf1(*(np.loadtxt(file, delimiter=",") for file in files)))
    assert len(scores) == 3 and np.mean(scores) > 0.69
