"""Time the labelling page in Chromium: opening a large folder, and editing a crowded photo.

    python -m utils.benchmark labelling_page

It needs Playwright, and Chromium on the PATH. The browser draws without a GPU.
"""

import argparse
import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

IMAGES, BOXES, SIZE = 20_000, 1000, (6000, 4000)

# Sends the editor an event in each of 60 frames, and returns the milliseconds between the frames.
_FRAMES = """async (action) => {
  const canvas = document.querySelector("#pointer"), times = [];
  for (let frame = 0; frame <= 60; frame++) {
    const place = { clientX: 500 + 3 * frame, clientY: 250 + 2 * frame };
    canvas.dispatchEvent({
      zoom: new WheelEvent("wheel", { ...place, deltaY: frame < 30 ? -20 : 20 }),
      nudge: new KeyboardEvent("keydown", { key: frame ? "ArrowDown" : "j", bubbles: true }),
    }[action] ?? new PointerEvent("pointermove", place));
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""


@contextmanager
def opened(page: Page, *words: object) -> Iterator[float]:
    """Start the command and open its link. Yields the seconds until an image can be edited."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "tensorbox", "label", "--no_browser", "--port", "0"]
    with subprocess.Popen(
        [*command, *map(str, words)], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            page.goto(next(line for line in server.stdout or () if line.startswith("http")))
            page.wait_for_function("() => document.querySelector('#tally').textContent")
            yield time.perf_counter() - start
        finally:
            server.kill()


def time_large_folder(page: Page, folder: Path) -> None:
    encoded = io.BytesIO()
    Image.new("RGB", (640, 480), "grey").save(encoded, "jpeg")
    for number in range(IMAGES):
        (folder / f"{number}.jpg").write_bytes(encoded.getvalue())
    for _ in range(3):
        with opened(page, folder) as seconds:
            print(f"{IMAGES:,} images: {seconds:.2f} s from the command to the first image")


def time_crowded_photo(page: Page, folder: Path) -> None:
    random = np.random.default_rng(0)
    texture = Image.fromarray(random.integers(0, 256, (200, 300, 3), np.uint8))
    texture.resize(SIZE).save(folder / "crowd.jpg")
    corners = (random.random((BOXES, 2)) * (np.array(SIZE) - 200)).tolist()
    with opened(page, folder) as seconds:
        print(f"{SIZE[0]} x {SIZE[1]} pixels: {seconds:.2f} s from the command to the image")
        suggest(page, [[x, y, x + 160, y + 200, 0, False] for x, y in corners])
        time_actions(page)
        page.keyboard.press("Shift+A")
        time_actions(page)
        page.unroute_all(behavior="ignoreErrors")


def suggest(page: Page, boxes: list) -> None:
    """Answer the page in the place of a model that finds these boxes."""
    model = {"model": {"id": 1, "images": 10, "note": "", "threshold": 0.5}}
    found = {"model": 1, "boxes": [[box, 0.9, 1.8] for box in boxes]}
    page.route("**/suggestions", lambda route: route.fulfill(json=found))
    page.route("**/state", lambda route: route.fulfill(json=route.fetch().json() | model))
    page.locator("#tally", has_text="suggested").wait_for()


def time_actions(page: Page) -> None:
    print(f"Frames a second with {page.inner_text('#tally')}:")
    for action in ("point", "draw", "pan", "zoom", "nudge"):
        page.keyboard.press("f")
        page.mouse.move(500, 250)
        if button := {"draw": "left", "pan": "right"}.get(action):
            page.mouse.down(button=button)  # type: ignore[arg-type]
        frames = page.evaluate(_FRAMES, action)
        page.keyboard.press("Escape")
        if button:
            page.mouse.up(button=button)  # type: ignore[arg-type]
        print(f"  {action}: {1000 / statistics.mean(frames):.0f}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    with sync_playwright() as driver:
        program = shutil.which("chromium")
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu"])
        for measure in (time_large_folder, time_crowded_photo):
            with tempfile.TemporaryDirectory() as folder:
                page = browser.new_page(viewport={"width": 1366, "height": 768})
                measure(page, Path(folder))
                page.close()
