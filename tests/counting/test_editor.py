"""Lines and zones that are drawn in the browser, and their file."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tensorbox import TensorBoxError
from tensorbox.counting.region_file import read_regions, write_regions
from tensorbox.counting.regions import Regions
from tests.counting.test_count import count, save_detections, summary
from tests.counting.test_study import film


def test_regions_follow_a_picture_that_was_scaled(tmp_path):
    file = tmp_path / "regions.json"
    write_regions(file, Regions.parse(["door=100,0,100,120:in,out"], []), (200, 120))
    (line,) = read_regions(file, (100, 60)).lines
    assert (line.points.tolist(), line.directions) == ([[50, 0], [50, 60]], ("in", "out"))
    with pytest.raises(TensorBoxError, match="another shape"):
        read_regions(file, (120, 200))
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(TensorBoxError, match="Upgrade"):
        read_regions(file, (200, 120))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"zones"', '"zone"', "json, zone: extra"),
        ('"directions"', '"direction"', "lines 1 direction: extra"),
        ("[200, 120]", '"200x120"', "frame_size: input should be"),
        ("[9.0, 9.0]", "[9, 9, 0, 9]", "zones 1 points 3: .* at most 2"),
        ('"pen"', '" "', "zone ' ': it has no name"),
        ('"pen"', '"door"', "named door"),
    ],
)
def test_a_slip_in_the_file_loses_no_region_and_no_scale(tmp_path, old, new, message):
    file = tmp_path / "regions.json"
    write_regions(file, Regions.parse(["door=9,0,9,9"], ["pen=0,0,9,0,9,9"]), (200, 120))
    head, _, tail = file.read_text().rpartition(old)
    file.write_text(head + new + tail)
    with pytest.raises(TensorBoxError, match=message):
        read_regions(file, (100, 60))


@pytest.mark.slow
def test_what_is_drawn_is_counted(tmp_path, monkeypatch):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs Chromium on the PATH")
    monkeypatch.chdir(tmp_path)
    film("clip.mp4")
    boxes = ["clip.mp4", "--predictions", str(save_detections("seq")), "--no_draw"]
    assert count(*boxes) == 0
    words = ["count", *boxes, "--out", "out", "--edit_regions", "--no_browser"]
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    command = subprocess.Popen(
        [sys.executable, "-m", "tensorbox", *words], stdout=subprocess.PIPE, text=True
    )
    try:
        link = next(line for line in command.stdout if line.startswith("http"))
        with playwright.sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=program).new_page()
            page.set_default_timeout(120_000)
            page.goto(link)
            page.wait_for_selector("#trails polyline", state="attached")
            box = page.locator("#drawing").bounding_box()

            def at(x, y):
                return box["x"] + x * box["width"] / 200, box["y"] + y * box["height"] / 120

            page.mouse.move(*at(100, 119.5))
            page.mouse.down()
            page.mouse.move(*at(100, 0.5))
            page.mouse.up()
            page.keyboard.type("<b>door</b>")
            page.get_by_label("One direction").fill("in")
            page.get_by_role("button", name="Swap").click()
            page.get_by_role("button", name="Zone").click()
            for corner in (150, 10), (190, 10), (190, 60), (150, 60), (150, 10):
                page.mouse.click(*at(*corner))
            page.keyboard.type("<b>door</b>")
            page.click("#save")
            assert "Rename one" in page.wait_for_selector("#problem").inner_text()
            page.get_by_label("Name").last.fill("pen")
            page.click("#save")
            page.wait_for_selector("body.saved")
        assert command.wait(120) == 0
    finally:
        command.kill()
        command.communicate()
    drawn = summary()
    door = drawn["lines"]["<b>door</b>"]
    assert (door["points"], door["forward"]) == ([[100, 0], [100, 120]], 1)
    assert (door["directions"]["forward"], drawn["zones"]["pen"]["entries"]) == ("in", 1)
    assert count(*boxes, "--regions", "out/regions.json") == 0
    assert summary() == drawn
