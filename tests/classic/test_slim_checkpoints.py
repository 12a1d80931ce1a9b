"""Finding, downloading and reading TF-Slim's checkpoints. The only server is one on loopback."""

import io
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from tensorbox import model
from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.model.encoders import ARCHITECTURES, Encoder
from tensorbox.model.pretrained import slim
from tests.classic.checkpoints import cut_short, save

STEM = "InceptionV1/Conv2d_1a_7x7"
ARCHIVE = "/inception_v1_2016_08_28.tar.gz"


def stem_values(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"weights": (7, 7, 3, 64), "BatchNorm/beta": 64}
    shapes |= {"BatchNorm/moving_mean": 64, "BatchNorm/moving_variance": 64}
    return {f"{STEM}/{leaf}": random.random(shape, np.float32) for leaf, shape in shapes.items()}


def loaded_filters(source):
    architecture = ARCHITECTURES["InceptionV1"]
    backbone = Encoder(architecture, "Conv2d_1a_7x7", architecture.pixels, folded=False, seed=0)
    backbone.load_pretrained(source and str(source))
    return backbone.layers["Conv2d_1a_7x7"].weights.numpy()


def assert_loads(source, seed=0):
    np.testing.assert_array_equal(loaded_filters(source), stem_values(seed)[f"{STEM}/weights"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in self.server.files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(self.server.files[self.path]) + self.server.withheld)
        self.end_headers()
        self.wfile.write(self.server.files[self.path])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stands in for the publisher, beside an empty working directory, checkout and cache."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.withheld = {}, [], 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(slim, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
        monkeypatch.setattr(model.pretrained, "_CHECKOUT", tmp_path / "checkout")
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def archive_of(members):
    """A member is its content, or the target of a link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("publisher") / "stem.ckpt"
    return save(path, stem_values(), single_file=True).read_bytes()


@pytest.mark.parametrize("source", [None, "inception_v1.ckpt"])
def test_the_published_checkpoint_is_downloaded_once(server, checkpoint, source, capsys):
    server.files[ARCHIVE] = archive_of({"./inception_v1.ckpt": checkpoint})
    assert_loads(source)
    assert_loads(source)
    assert server.requests == [ARCHIVE]
    assert capsys.readouterr().out.count("InceptionV1, 2 variables loaded") == 2


def test_nothing_but_the_checkpoint_is_unpacked(server, checkpoint, tmp_path):
    members = {"../../stray": b"x", str(tmp_path / "absolute"): b"x", "link": "..", "link/y": b"x"}
    server.files[ARCHIVE] = archive_of(members | {"inception_v1.ckpt": checkpoint})
    assert_loads(None)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["cache", "inception_v1.ckpt"]


@pytest.mark.parametrize("fault", ["absent", "dropped", "bad sum", "a web page", "a link", "empty"])
def test_a_failed_download_leaves_nothing_behind(server, checkpoint, tmp_path, fault):
    whole = archive_of({"inception_v1.ckpt": checkpoint})
    if fault != "absent":
        server.withheld = 1000 * (fault == "dropped")
        server.files[ARCHIVE] = {
            "dropped": whole[:-1000],
            "bad sum": whole[:-8] + bytes(4) + whole[-4:],
            "a web page": b"<html>Please sign in</html>",
            "a link": archive_of({"inception_v1.ckpt": "elsewhere"}),
            "empty": archive_of({}),
        }[fault]
    with pytest.raises(DownloadError, match=f"{ARCHIVE}.*inception_v1.ckpt.*slim_ckpt=FILE"):
        loaded_filters(None)
    assert not list((tmp_path / "cache").iterdir())


def test_a_server_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr(slim, "PATIENCE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(slim, "BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}/")
        with pytest.raises(DownloadError, match=r"timed out.*slim_ckpt=FILE"):
            loaded_filters(None)


def test_data_comes_before_the_cache(server, tmp_path):
    for seed, folder in enumerate(["cache", "checkout/data", "data"]):
        save(tmp_path / folder / "inception_v1.ckpt", stem_values(seed))
        assert_loads(None, seed)
    assert not server.requests


@pytest.mark.parametrize(
    "source", ["inception_v1.ckp", "resnet_v1_50.ckpt", "x" * 5000, "~no one/x"]
)
def test_another_name_fails_without_a_download(server, source):
    with pytest.raises(TensorBoxError, match=r"no such file.*Correct slim_ckpt"):
        loaded_filters(source)
    assert not server.requests


@pytest.mark.parametrize("suffix", ["", ".index", ".data-00000-of-00001"])
def test_any_file_of_a_checkpoint_names_it(tmp_path, suffix):
    assert_loads(f"{save(tmp_path / 'own.ckpt', stem_values())}{suffix}")


@pytest.mark.parametrize("single_file", [False, True])
def test_a_folder_name_is_not_a_pattern(tmp_path, single_file):
    save(tmp_path / "plain/own.ckpt", stem_values(), single_file)
    assert_loads((tmp_path / "plain").rename(tmp_path / "old [2017]") / "own.ckpt")


def test_the_recorded_single_file_checkpoint(shared):
    folder = shared / "tensorbox-reference/checkpoint_v1"
    recorded = {
        key.replace(".", "/"): value for key, value in np.load(folder / "values.npz").items()
    }
    del recorded["global_step"]
    read = ARCHITECTURES["InceptionV1"].weights.read
    np.testing.assert_equal(read(folder / "tiny_v1.ckpt", "InceptionV1"), recorded)


def test_a_missing_or_misshapen_variable_is_named(tmp_path):
    values = stem_values() | {f"{STEM}/BatchNorm/beta": np.zeros(32, np.float32)}
    with pytest.raises(
        TensorBoxError, match=r"a\.ckpt: .*7x7/BatchNorm/beta has shape \[32\], not"
    ):
        loaded_filters(save(tmp_path / "a.ckpt", values))
    del values[f"{STEM}/BatchNorm/beta"]
    with pytest.raises(TensorBoxError, match=r"b\.ckpt: has no variable .*7x7/BatchNorm/beta"):
        loaded_filters(save(tmp_path / "b.ckpt", values))


@pytest.mark.parametrize("suffix", ["", ".index", ".data-00000-of-00001"])
def test_a_truncated_checkpoint_is_named(tmp_path, suffix):
    save(tmp_path / "own.ckpt", stem_values(), single_file=not suffix)
    cut_short(tmp_path / f"own.ckpt{suffix}")
    with pytest.raises(TensorBoxError, match=r"own\.ckpt: not a whole TensorFlow checkpoint"):
        loaded_filters(tmp_path / "own.ckpt")
