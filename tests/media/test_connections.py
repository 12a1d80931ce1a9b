"""Certificates, against servers on loopback, and a camera that does not wait for its frames."""

import errno
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import av
import numpy as np
import pytest

from tensorbox.errors import TensorBoxError
from tensorbox.media import streams
from tensorbox.media.streams import open_stream
from tests.media.test_video import record


@pytest.fixture
def servers(tmp_path):
    """Two servers of a clip, by name, each with a certificate NAME.pem that it signed itself."""
    record(tmp_path / "clip.ts", np.arange(10) / 10, rate=10)
    places = {}
    with ExitStack() as stack:
        for name in "ours", "theirs":
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
            command += f" -keyout key -out {name}.pem -subj /CN={name}"
            command += " -addext subjectAltName=IP:127.0.0.1"
            subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tmp_path / f"{name}.pem", tmp_path / "key")
            handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            stack.callback(server.shutdown)
            places[name] = f"127.0.0.1:{server.server_port}"
            part = f"#EXTINF:1,\nhttps://{places[name]}/clip.ts\n"
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{part}#EXT-X-ENDLIST\n"
            (tmp_path / f"{name}.m3u8").write_text(playlist)
        yield places


@pytest.mark.parametrize(
    "address", ["https://{}/clip.ts", "https://{}/ours.m3u8", "rtsps://{}/door", "rtmps://{}/a/b"]
)
def test_an_unknown_certificate_is_refused_with_the_cure(servers, address):
    with pytest.raises(TensorBoxError, match=r"not trusted \(self.signed.*SSL_CERT_FILE") as error:
        open_stream(address.format(f"viewer:hunter2@{servers['ours']}"))
    assert "hunter2" not in str(error.value)


def test_ones_own_certificate_can_be_named_and_vouches_for_no_other(servers, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ours.pem"))
    for name in "clip.ts", "ours.m3u8":
        assert len(list(open_stream(f"https://{servers['ours']}/{name}"))) == 10
    for address in f"{servers['theirs']}/clip.ts", f"{servers['ours']}/theirs.m3u8":
        with pytest.raises(TensorBoxError, match=r"not trusted|SSLError"):
            open_stream(f"https://{address}")

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "gone.pem"))
    with pytest.raises(TensorBoxError, match=r"gone\.pem, which is no file of certificates"):
        open_stream(f"https://{servers['ours']}/clip.ts")


def test_a_camera_that_says_try_again_between_frames_has_not_broken_off(tmp_path, monkeypatch):
    class Camera:
        def __init__(self, _):
            self.container = av.open(str(tmp_path / "a.mkv"))
            self.packets, self.is_ready = self.container.demux(), False

        def __getattr__(self, name):
            return getattr(self.container, name)

        def demux(self, _):
            if self.is_ready:
                yield next(self.packets)
            self.is_ready = True
            raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    record(tmp_path / "a.mkv", np.arange(900) / 30, "mpeg4", rate=30)
    monkeypatch.setattr(streams, "connect", lambda address: closing(Camera(address)))
    with closing(open_stream("0").frames()) as frames:
        assert [frame.after_gap for frame in islice(frames, 5)] == [False] * 5
