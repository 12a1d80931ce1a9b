"""What counting costs, in CPU time and memory.

recount                 counts saved boxes of 5 objects at 25 frames a second
overhead VIDEO WEIGHTS  compares the detector's time with that of all the rest
stream                  follows this process while it counts a stream that it serves to itself
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import psutil

from tensorbox import Detections, Detector
from tensorbox.console import muted
from tensorbox.counting.footage import Footage, OnBreak, Shot, Shots, from_model
from tensorbox.counting.job import Job
from tensorbox.counting.recording import Clip, Recording, open_source
from tensorbox.counting.regions import Regions
from tensorbox.counting.settings import Settings
from tensorbox.counting.tracking import WEAK_SHARE

RATE = 25
CLASSES = ("object",)


def settings_for(width: int, height: int) -> Settings:
    x, y = width // 2, height // 2
    line, zone = f"line={x},0,{x},{height}", f"zone=0,{y},{x},{y},{x},{height}"
    return Settings(Regions.parse([line], [zone]))


def recount(minutes: list[float]) -> None:
    """The whole command, start-up and report included, in a process of its own."""
    for length in minutes:
        with tempfile.TemporaryDirectory() as folder:
            frames, boxes = round(60 * RATE * length), Path(folder, "boxes.json")
            true = save_walkers(boxes, frames)
            words = ["count", "--predictions", str(boxes), "--out", folder, "--every", "15min"]
            words += ["--line", "line=640,0,640,720", "--zone", "zone=0,360,640,360,640,720"]
            command = [sys.executable, "-m", "tensorbox", *words]
            _, _, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            counted = json.loads(Path(folder, "summary.json").read_text())["lines"]["line"]
        seconds = usage.ru_utime + usage.ru_stime
        print(
            f"{length:g} min, {frames:,} frames: {seconds:.1f} s of CPU, {frames / seconds:,.0f} "
            f"frames a second, {usage.ru_maxrss / 1024:.0f} MB at most; "
            f"{counted['forward']:,} of {true:,} crossings"
        )


def save_walkers(file: Path, frames: int) -> int:
    """In each of five lanes, one person follows another. Returns how many clear the middle."""
    random, speeds = np.random.default_rng(0), np.arange(3.0, 5.5, 0.5)
    keys = {"image_path": "clip.mp4", "frame_size": [1280, 720], "threshold": 0.4}
    with file.open("w") as out:
        for number in range(frames):
            xs, ys = (number * speeds % 1240), 20 + 140 * np.arange(5)
            corners = np.column_stack([xs, ys, xs + 40, ys + 100]) + random.normal(0, 1, (5, 4))
            rects = [
                {"x1": x1, "y1": y1, "x2": x2, "y2": y2, "score": 0.9, "label": "person"}
                for x1, y1, x2, y2 in corners.round(2).tolist()
            ]
            entry = keys | {"frame": number, "time": number / RATE, "rects": rects}
            out.write((",\n" if number else "[\n") + json.dumps(entry))
        out.write("\n]\n")
    return int((((frames - 1) * speeds + 610) // 1240).sum())


def overhead(video: str, weights: str, rounds: int) -> None:
    source, detector = open_source(video), Detector.load(weights)
    images = [frame.image for frame in source]
    detector(images[0])

    results: list[Detections] = []

    def detect() -> None:
        results[:] = detector.stream(images, min_conf=WEAK_SHARE * detector.threshold)

    def read(clip: Clip, on_break: OnBreak) -> Shots:
        return (Shot(found, *frame) for found, frame in zip(results, source, strict=True))

    def count(draw: bool) -> None:
        recording = Recording(source.name, [Clip.of(source)])
        footage = replace(from_model(recording, detector, None, False), read=read)
        with tempfile.TemporaryDirectory() as out, muted():
            Job(footage, settings_for(*source.size), Path(out), draw=draw).run()

    tasks: dict[str, Callable[[], None]] = {
        "the detector": detect,
        "the rest, undrawn": lambda: count(False),
        "the rest, drawn": lambda: count(True),
    }
    seconds = np.zeros((rounds, len(tasks)))
    for row, (column, task) in itertools.product(range(rounds), enumerate(tasks.values())):
        start = time.process_time()
        task()
        seconds[row, column] = time.process_time() - start
    for name, times in zip(tasks, seconds.T, strict=True):
        shares = ", ".join(f"{share:.1%}" for share in times / seconds[:, 0])
        print(f"{name:20} {1000 * np.median(times) / len(images):.1f} ms of CPU a frame ({shares})")


class Squares:
    """Both ends of a simulated camera: it films white squares, and stands in for a detector."""

    size = 160, 120

    def __init__(self, frames: int) -> None:
        self.wanted = threading.Semaphore(4)  # the film runs as fast as it is counted
        self._frames, self._seen = frames, 0

    def picture(self, number: int) -> av.VideoFrame:
        image = np.zeros((*self.size[::-1], 3), np.uint8)
        for lane in range(5):
            x = number * (lane + 2) // 3 % 240
            image[24 * lane + 4 : 24 * lane + 20, x : x + 16] = 255
        frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(format="yuv420p", threads=1)
        frame.pts = number
        return frame

    def boxes_in(self, image: np.ndarray) -> Detections:
        self.wanted.release()
        self._seen += 1
        if self._seen % (self._frames // 10) == 0:
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(f"{self._seen:,} frames: {megabytes:.1f} MB", flush=True)
        if self._seen == self._frames:
            raise KeyboardInterrupt
        mask = (image[..., 0] > 128).astype(np.uint8)
        boxes = cv2.connectedComponentsWithStats(mask)[2][1:, :4].astype(np.float32)
        boxes[:, 2:] += boxes[:, :2]
        return Detections(boxes, np.ones(len(boxes)), np.zeros(len(boxes), np.int32), CLASSES)


def stream(frames: int) -> None:
    squares = Squares(frames)

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            with suppress(OSError, av.FFmpegError), av.open(self.wfile, "w", "mpegts") as out:
                settings = {"preset": "ultrafast", "tune": "zerolatency", "g": str(RATE)}
                stream = out.add_stream("libx264", RATE, settings)
                stream.width, stream.height = squares.size
                for number in itertools.count():
                    squares.wanted.acquire(timeout=1 / RATE)
                    out.mux(stream.encode(squares.picture(number)))

    server = ThreadingHTTPServer(("127.0.0.1", 0), Camera)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    source = open_source(f"http://127.0.0.1:{server.server_port}/")

    def read(clip: Clip, on_break: OnBreak) -> Shots:
        return (Shot(squares.boxes_in(frame.image), *frame) for frame in source.frames(on_break))

    footage = Footage(
        Recording(source.name, [Clip.of(source)]), read, CLASSES, 0.5, (0.5,), source.size
    )
    with tempfile.TemporaryDirectory() as out, suppress(KeyboardInterrupt):
        Job(footage, settings_for(*source.size), Path(out), draw=True).run()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("recount").add_argument("--minutes", type=float, nargs="+", default=[6, 60])
    part = parts.add_parser("overhead")
    part.add_argument("video")
    part.add_argument("weights")
    part.add_argument("--rounds", type=int, default=3)
    parts.add_parser("stream").add_argument("--frames", type=int, default=100_000)


def run(arguments: argparse.Namespace) -> None:
    if arguments.part == "recount":
        recount(arguments.minutes)
    elif arguments.part == "overhead":
        overhead(arguments.video, arguments.weights, arguments.rounds)
    else:
        stream(arguments.frames)
