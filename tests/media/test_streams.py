"""Live sources, against a real RTSP server and a small HTTP one. Both listen on loopback only."""

import csv
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice

import av
import numpy as np
import psutil
import pytest
from PIL import Image

import tensorbox
from tensorbox.cli import main
from tensorbox.errors import TensorBoxError
from tensorbox.inference import Detector
from tensorbox.media.streams import open_stream, without_passwords
from tensorbox.media.video import VideoFile, VideoWriter
from tests.inference.conftest import PaintEngine

RATE = 20
PASSWORD = "s3cret-word"


def scene(number):
    """A red square that goes to and fro across x = 48, once a second."""
    image, x = np.zeros((64, 96, 3), np.uint8), 6 + 3 * abs(number % (2 * RATE) - RATE)
    image[20:44, x : x + 24, 0] = 255
    return image


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Camera:
    """mediamtx with a password, and a thread that feeds it while `is_on` is set."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"rtsp://viewer:{PASSWORD}@127.0.0.1:{self.port}/door"
        rights = [{"action": "publish"}, {"action": "read"}]
        others = "rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"
        settings = dict.fromkeys(others, False) | {
            "logLevel": "error",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": "viewer", "pass": PASSWORD, "permissions": rights}],
            "paths": {"door": {}},
        }
        (folder / "mediamtx.yml").write_text(json.dumps(settings))
        self.server = psutil.Popen(["mediamtx"], cwd=folder, stdout=subprocess.DEVNULL)
        self.is_on, self.is_sending, self.is_closed = (threading.Event() for _ in range(3))
        self.thread = threading.Thread(target=self.publish)
        self.thread.start()

    def publish(self):
        while not self.is_closed.wait(0.05):
            if self.is_on.is_set():
                with suppress(av.FFmpegError):
                    self.send()
                self.is_sending.clear()

    def send(self):
        with av.open(self.address, "w", "rtsp", {"rtsp_transport": "tcp"}) as container:
            stream = container.add_stream("libx264", RATE, {"tune": "zerolatency", "g": "5"})
            stream.codec_context.width, stream.codec_context.height = 96, 64
            start = time.monotonic()
            for number in count():
                frame = av.VideoFrame.from_ndarray(scene(number), "rgb24")
                frame.pts = number
                container.mux(stream.encode(frame))
                self.is_sending.set()
                time.sleep(max(0, start + number / RATE - time.monotonic()))
                if not self.is_on.is_set():
                    return

    def switch(self, on):
        self.is_on.set() if on else self.is_on.clear()
        wait_for(lambda: self.is_sending.is_set() == on)

    def close(self):
        self.is_on.clear()
        self.is_closed.set()
        self.server.kill()
        self.server.wait()
        self.thread.join()


@pytest.fixture
def camera(tmp_path):
    if not shutil.which("mediamtx"):
        pytest.skip("needs mediamtx on the PATH")
    with closing(Camera(tmp_path)) as camera:
        camera.switch(True)
        listening = [c.laddr for c in camera.server.net_connections() if not c.raddr]
        assert listening == [("127.0.0.1", camera.port)]
        yield camera


@pytest.fixture
def website(tmp_path):
    """Serves Motion JPEG at /live, 5 frames a second, and the files of `tmp_path`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            file = tmp_path / self.path[1:].partition("?")[0]
            self.send_response(200 if file.name == "live" or file.is_file() else 404)
            if file.name != "live":
                data = file.read_bytes() if file.is_file() else b""
                self.send_header("Content-Length", len(data))
                self.end_headers()
                return self.wfile.write(data)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            with suppress(OSError):
                for number in count():
                    Image.fromarray(scene(4 * number)).save(data := io.BytesIO(), "JPEG")
                    head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {data.tell()}"
                    self.wfile.write(f"{head}\r\n\r\n".encode() + data.getvalue() + b"\r\n")
                    time.sleep(0.2)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://viewer:{PASSWORD}@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(autouse=True)
def any_weights(monkeypatch):
    monkeypatch.setattr(Detector, "load", lambda *_, **__: Detector(PaintEngine({})))


@contextmanager
def terminated_after(script):
    """Runs `script` in a thread, and then sends this process SIGTERM."""
    failures, has_ended = [], threading.Event()

    def run():
        try:
            script()
        except Exception as error:
            failures.append(error)
        if not has_ended.is_set():
            os.kill(os.getpid(), signal.SIGTERM)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
    assert failures == []


def events_in(out):
    with suppress(FileNotFoundError), (out / "events.csv").open(newline="") as file:
        return [row["event"] for row in csv.DictReader(file)]
    return []


def entries_in(out):
    with suppress(FileNotFoundError, ValueError):
        return json.loads((out / "predictions.json").read_text())
    return []


def assert_no_password(out, capfd):
    assert PASSWORD not in "".join(capfd.readouterr())
    files = [path for path in out.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in path.read_bytes() + bytes(path) for path in files)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("rtsp://admin:hunter2@cam:554/live", "rtsp://***@cam:554/live"),
        ("rtsp://admin:hun@ter/2?#@cam/live", "rtsp://***@cam/live"),
        ("rtsp://admin:/hunter 2@cam/live", "rtsp://***@cam/live"),
        ("rtsp://me@home.org:hunter2@cam/live", "rtsp://***@cam/live"),
        ("rtsp://:hunter2@cam", "rtsp://***@cam"),
        ("https://hunter2@cam/live", "https://***@cam/live"),
        ("rtsp:/admin:hunter2@cam/live", "rtsp:/***@cam/live"),
        ("admin:hunter2@cam/live", "***@cam/live"),
        ("http://cam/v?user=a&pwd=hunter2&size=3", "http://cam/v?user=a&pwd=***&size=3"),
        ("http://cam:80/v?loginpas=hunter@2&a=1", "http://***&a=1"),
        ("rtsp://admin:mypass=2@cam/live", "rtsp://***"),
        ("rtsp://cam/user=a_password=hunter2_channel=1", "rtsp://cam/user=a_password=***"),
        ("unknown: rtsp://a:hunter2@cam/1 now", "unknown: rtsp://***@cam/1 now"),
        ("rtsp://cam:554/live?channel=1", "rtsp://cam:554/live?channel=1"),
        ("photos/logo@2x.png", "photos/logo@2x.png"),
        (r"C:\photos\logo@2x.png", r"C:\photos\logo@2x.png"),
    ],
)
def test_passwords_are_taken_out_of_addresses(text, shown):
    assert without_passwords(text) == shown


@pytest.mark.slow
def test_a_count_outlasts_a_break_and_records_it(camera, tmp_path, capfd):
    out = tmp_path / "out"

    def script():
        wait_for(lambda: {"forward", "backward"} <= set(events_in(out)))
        camera.switch(False)
        wait_for(lambda: events_in(out)[-1] == "gap")  # while the stream is still away
        camera.switch(True)
        wait_for(lambda: events_in(out)[-1] != "gap")

    with terminated_after(script):
        words = [camera.address, "--weights", "W", "--out", out, "--line", "door=48,0,48,64"]
        assert main(["count", *map(str, words)]) == 143

    summary = json.loads((out / "summary.json").read_text())
    assert summary["source"] == f"rtsp://***@127.0.0.1:{camera.port}/door"
    assert summary["lines"]["door"]["forward"] == events_in(out).count("forward")
    assert summary["gaps"] and all(gap["start"] < gap["end"] for gap in summary["gaps"])
    assert len(list(VideoFile(out / "tracks.mp4"))) == summary["frames"]
    assert_no_password(out, capfd)

    again = ["count", "--predictions", out, "--out", tmp_path / "again", *words[-2:]]
    assert main(list(map(str, again))) == 0
    assert events_in(tmp_path / "again") == events_in(out)


@pytest.mark.slow
def test_a_slow_reader_gets_current_frames_at_their_own_times(camera):
    with closing(open_stream(camera.address).frames()) as frames:
        seen = [next(frames)]
        for _ in range(3):
            time.sleep(0.8)
            seen.append(next(frames))
    assert seen[-1].number > 10  # it would be 3 if frames queued up
    ticks = np.array([frame.time for frame in seen if not any(f.after_gap for f in seen)]) * RATE
    assert ticks == pytest.approx(ticks.round(), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["count", "predict"])
def test_a_wrong_password_is_reported_but_not_repeated(camera, tmp_path, capfd, command):
    address = camera.address.replace("viewer", "stranger")
    assert main([command, address, "--weights", "W", "--out", str(tmp_path / "out")]) == 1
    message = capfd.readouterr().err
    assert ("401" in message, PASSWORD in message) == (True, False)
    assert not (tmp_path / "out").exists()


def test_motion_jpeg_is_timed_by_its_arrival_and_tracked_at_once(website):
    with closing(tensorbox.track(f"{website}/live", "W")) as frames:
        seen = list(islice(frames, 8))
    assert seen[-1].time > 0.5  # FFmpeg's made-up 25 frames a second would give 0.28
    assert any(len(frame.ids) == len(frame.detections) == 1 for frame in seen)


def test_predict_on_a_stream_saves_boxes_as_they_come(website, tmp_path, capfd):
    out = tmp_path / "out"

    with terminated_after(lambda: wait_for(lambda: len(entries_in(out)) > 2)):
        address = f"{website}/live?token={PASSWORD}"
        assert main(["predict", address, "--weights", "W", "--out", str(out)]) == 143
    assert (
        entries_in(out)[0]["image_path"]
        == website.replace(f"viewer:{PASSWORD}", "***") + "/live?token=***"
    )
    assert len(list(VideoFile(out / "drawn/stream.mp4"))) == len(entries_in(out))
    assert_no_password(out, capfd)


def test_a_live_count_is_never_written_over(website, tmp_path):
    out = tmp_path / "out"
    with terminated_after(lambda: wait_for(lambda: len(entries_in(out)) > 2)):
        assert main(["count", f"{website}/live", "--weights", "W", "--out", str(out)]) == 143
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    for _ in range(2):
        assert main(["count", "--predictions", str(out), "--out", str(out)]) == 0
    assert {path.name: path.read_bytes() for path in out.glob("earlier/*/*")} == before


def test_a_recording_on_a_server_is_read_whole_and_ends(website, tmp_path):
    with closing(VideoWriter(tmp_path / "clip.mp4", RATE)) as writer:
        for number in range(50):
            writer.write(scene(number), number / RATE)
    source = open_stream(f"{website}/clip.mp4")
    assert (source.is_live, [frame.number for frame in source]) == (False, list(range(50)))
    with pytest.raises(TensorBoxError, match=r"gone\.mp4: cannot be opened \(.*404"):
        open_stream(f"{website}/gone.mp4")


def test_mistakes_in_a_command_do_not_print_the_password(website, tmp_path, capfd):
    flags = ["--weights", "W", "--out", str(tmp_path / "out")]
    assert main(["count", website.replace("http", "htp"), *flags]) == 1
    assert main(["count", website.replace("//", "/"), *flags]) == 1
    assert main(["predict", website, website, *flags]) == 1
    assert main(["count", website, website, *flags]) == 1
    with pytest.raises(SystemExit):
        main(["count", "clip.mp4", *flags, f"--camera={website}"])
    message = capfd.readouterr().err
    assert (message.count("127.0.0.1"), PASSWORD in message) == (5, False)
