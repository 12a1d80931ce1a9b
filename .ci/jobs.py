"""Do a user's jobs with the installed package: label, train, predict, export, count and map.

Run it in an empty folder, with the Python of the environment that is to be tried.
"""

import csv
import json
import re
import subprocess
import sys
import urllib.request
from importlib.metadata import version
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyogrio
import rasterio
from PIL import Image

import tensorbox

TENSORBOX = str(Path(sys.executable).with_name("tensorbox"))
SQUARES = Path(__file__).parents[1] / "tests/releases/format_2"  # a run that finds squares
RED, SIDE = (230, 40, 40), 20
ON_THE_MAP = [500_030, 4_999_970, 500_050, 4_999_990]  # the square of `survey`, in metres


def command(line: str, *paths: Path) -> None:
    print(f"$ tensorbox {line}", *paths, flush=True)
    words = [TENSORBOX, *line.split(), *map(str, paths)]
    done = subprocess.run(words, stderr=subprocess.PIPE, text=True, timeout=1200)
    print(done.stderr, end="", flush=True)
    done.check_returncode()
    assert not re.search(r"\wWarning: |runs in TensorFlow", done.stderr), "a library misbehaves"


def scene(x: int, y: int) -> np.ndarray:
    pixels = np.random.default_rng([x, y]).integers(90, 140, (64, 64, 3), np.uint8)
    pixels[y : y + SIDE, x : x + SIDE] = RED
    return pixels


def label(folder: Path) -> None:
    """Make photos, and send the requests that the page sends for a box on each."""
    places = {f"{n}.jpg": (4 + 7 * n, 40 - 6 * n) for n in range(6)}
    folder.mkdir()
    for name, place in places.items():
        Image.fromarray(scene(*place)).save(folder / name)
    words = [TENSORBOX, "label", str(folder), "--classes", "red", "--no_browser", "--port", "0"]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(line.strip() for line in server.stdout or () if line.startswith("http"))

            def ask(method: str, path: str, body: object) -> Any:
                url, data = f"{link.replace('?token=', '')}/api/{path}", json.dumps(body).encode()
                return json.load(fetch(urllib.request.Request(url, data, method=method)))

            assert b"<script" in fetch(link).read()
            for image, name in ask("POST", "state", {})["images"]:
                x, y = places[name]
                boxes = [[x, y, x + SIDE, y + SIDE, 0, False]]
                edit = {"revision": 0, "status": "done", "boxes": boxes}
                ask("PUT", f"images/{image}/labels", edit)
        finally:
            server.terminate()


def film(path: str) -> None:
    """One square that crosses the picture from left to right."""
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", 10, width=64, height=64, bit_rate=10**6)
        for x in range(2, 42):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(scene(x, 20), "rgb24")))
        video.mux(stream.encode())


def survey(path: str) -> None:
    """One square, seen from the air at a metre for each pixel."""
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 5_000_000)}
    with rasterio.open(path, "w", "GTiff", 64, 64, 3, dtype="uint8", **place) as raster:
        raster.write(scene(30, 10).transpose(2, 0, 1))


def rows(path: str) -> list[dict[str, str]]:
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def main() -> None:
    assert Path(tensorbox.__file__).is_relative_to(sys.prefix), "this is not the installed package"
    libraries = [f"{name} {version(name)}" for name in ("tensorflow", "onnxruntime", "av", "numpy")]
    print(f"Python {sys.version.split()[0]}", *libraries, sep=", ", flush=True)

    label(Path("photos"))
    command("train --train_boxes photos --max_iter 3 --logdir runs")
    (run,) = Path("runs").iterdir()
    command("predict photos --out found --weights", run)
    assert len(rows("found/counts.csv")) == 6

    # Three steps teach nothing, so what has to give right answers uses a stored run.
    expected = json.loads((SQUARES / "expected.json").read_bytes())
    for export in ("model.onnx", "model.tflite"):
        command(f"export --out {export} --min_conf 0.3 --weights", SQUARES / "run")
        found = tensorbox.Detector.load(export)(SQUARES / "squares/0.png")
        np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.1)
    film("square.mp4")
    command("count square.mp4 --line door=32,0,32,64 --out counts --weights model.onnx")
    assert [each["class"] for each in rows("counts/events.csv")] == ["red"]
    survey("field.tif")
    command("predict field.tif --format gpkg --out map --weights model.onnx")
    np.testing.assert_allclose(pyogrio.read_bounds("map/labels.gpkg")[1].T, [ON_THE_MAP], atol=2)
    command("evaluate --weights model.onnx --out scores --test_boxes photos")
    print("All jobs were done.")


if __name__ == "__main__":
    main()
