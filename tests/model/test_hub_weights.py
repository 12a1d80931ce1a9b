"""Our ResNets against a plain NumPy one that reads timm's names and layout directly."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import get_args

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_url
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.hypes.groups import BackboneName
from tensorbox.model.backbones import ARCHITECTURES, Backbone
from tensorbox.model.layers import Mode
from tensorbox.model.pretrained import deadline, hub, load_pretrained
from tensorbox.system.runtime import tf


def backbone(name, top):
    architecture = ARCHITECTURES[name]
    return Backbone(architecture, top, architecture.pixels, folded=True, seed=0)


def reference(weights, image, blocks):
    def windows(x, size, stride, fill=0.0):
        padded = np.pad(x, [(size // 2,) * 2] * 2 + [(0, 0)], constant_values=fill)
        return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]

    def layer(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"]
        x = np.tensordot(windows(x, filters.shape[-1], stride), filters, [(2, 3, 4), (1, 2, 3)])
        x = (x - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return x * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    x = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2, -np.inf).max(axis=(3, 4))
    for block in blocks:
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = [1, stride, 1] if f"{block}.conv3.weight" in weights else [stride, 1]
        y = x
        for n, step in enumerate(strides, start=1):
            y = layer(y.clip(0), f"{block}.conv{n}", f"{block}.bn{n}", step)
        if f"{block}.downsample.0.weight" in weights:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return x


def under_timms_names(weights):
    changes = {
        "model.backbone.conv_encoder.model.": "",
        "resnet.embedder.embedder.": "layer.0.",
        "shortcut.convolution": "downsample.0",
        "shortcut.normalization": "downsample.1",
    }
    changes |= {f"resnet.encoder.stages.{n}.layers": f"layer{n + 1}" for n in range(4)}
    changes |= {f"layer.{n}.convolution": f"conv{n + 1}" for n in range(3)}
    changes |= {f"layer.{n}.normalization": f"bn{n + 1}" for n in range(3)}
    for old, new in changes.items():
        weights = {name.replace(old, new): value for name, value in weights.items()}
    return weights


@pytest.mark.slow
@pytest.mark.parametrize("choice", [0, 1])
@pytest.mark.parametrize(("name", "top"), [("resnet18", "layer4.1"), ("resnet50", "layer4.2")])
def test_the_published_weights_give_timms_features(name, top, choice):
    try:
        weights = ARCHITECTURES[name].weights
        path = hub.HubWeights((weights.repository, weights.spare)[choice], weights.convert).fetch()
    except DownloadError as error:
        pytest.skip(str(error))
    ours = backbone(name, top)
    load_pretrained(ours, str(path))
    image = np.random.default_rng(0).uniform(0, 255, (70, 64, 3))
    found = ours(tf.constant(image[None], tf.float32), Mode())[top][0]
    expected = reference(under_timms_names(load_file(path)), image, list(ours.layers)[1:])
    assert expected.max() > 0.1
    np.testing.assert_allclose(found, expected, atol=1e-3 * expected.max())


@pytest.fixture
def stem_weights():
    random = np.random.default_rng(1)
    leaves = ("weight", "bias", "running_mean", "running_var")
    weights = {f"bn1.{leaf}": random.uniform(0.5, 1.5, 64) for leaf in leaves}
    return weights | {"conv1.weight": random.normal(size=(64, 3, 7, 7))}


def test_a_local_file(tmp_path, stem_weights):
    save_file(stem_weights, tmp_path / "model.safetensors")
    ours = backbone("resnet18", "stem")
    load_pretrained(ours, str(tmp_path / "model.safetensors"))
    image = np.random.default_rng(0).uniform(0, 255, (22, 31, 3))
    found = ours(tf.constant(image[None], tf.float32), Mode())["stem"][0]
    np.testing.assert_allclose(found, reference(stem_weights, image, []), atol=1e-3)


def test_a_file_that_lacks_a_variable_or_is_cut_short(tmp_path, stem_weights):
    path = tmp_path / "model.safetensors"
    save_file(stem_weights, path)
    with pytest.raises(TensorBoxError, match=r"model\.safetensors.*layer1\.0/conv"):
        load_pretrained(backbone("resnet18", "layer1.0"), str(path))
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(TensorBoxError, match="not a whole safetensors file"):
        load_pretrained(backbone("resnet18", "stem"), str(path))


def test_the_hypes_accept_exactly_the_backbones_that_have_a_module():
    assert set(get_args(BackboneName)) == set(ARCHITECTURES)


class Hub(BaseHTTPRequestHandler):
    """Has the repositories of `server.owners`, or redirects everything to `server.elsewhere`."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        _, owner, _, _, revision, *_ = [*self.path.split("/"), "", "", ""]
        found = owner in self.server.owners
        self.send_response(302 if self.server.elsewhere else 200 if found else 404)
        headers = {"X-Repo-Commit": revision, "ETag": '"0a"', "Content-Length": 7 * found}
        for name, value in (headers | {"Location": self.server.elsewhere}).items():
            if value != "":
                self.send_header(name, value)
        self.end_headers()
        return found

    def do_GET(self):
        self.wfile.write(b"weights" * self.do_HEAD())

    def log_message(self, *_):
        pass


def point_at(endpoint, monkeypatch):
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    assert hf_hub_url("a/b", "c").startswith(endpoint)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.owners, server.elsewhere, server.requests = [], "", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        point_at(f"http://127.0.0.1:{server.server_port}", monkeypatch)
        settings = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False}
        settings |= {"HF_HUB_DISABLE_TELEMETRY": True}
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        yield server
        server.shutdown()


def test_the_pinned_revision_is_downloaded_once(server):
    server.owners, weights = ["microsoft"], ARCHITECTURES["resnet18"].weights
    assert weights.fetch().read_bytes() == b"weights"
    assert {path.split("/")[4] for path in server.requests} == {weights.repository.revision}
    server.requests.clear()
    assert weights.fetch().read_bytes() == b"weights" and not server.requests


def test_a_failed_download_says_what_to_do(server):
    with pytest.raises(DownloadError, match=r"microsoft.*slim_ckpt=FILE.*slim_ckpt=random"):
        load_pretrained(backbone("resnet18", "stem"), None)


def test_the_spare_weights_stand_in_with_a_warning(server, capsys):
    server.owners = ["timm"]
    assert "resnet18.a1_in1k" in str(ARCHITECTURES["resnet18"].weights.fetch())
    assert "stands in" in capsys.readouterr().err


@pytest.mark.parametrize("blocked", ["the hub", "its file server"])
def test_a_server_that_never_answers_is_tried_once(server, blocked, monkeypatch, capsys):
    monkeypatch.setattr(deadline, "PATIENCE_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server.elsewhere = f"http://127.0.0.1:{silent.getsockname()[1]}"
        if blocked == "the hub":
            point_at(server.elsewhere, monkeypatch)
        with pytest.raises(DownloadError, match=r"TimeoutError.*slim_ckpt=FILE"):
            ARCHITECTURES["resnet18"].weights.fetch()
    assert capsys.readouterr().out.count("Downloading") == 1


def test_the_spare_weights_are_not_waited_for_where_the_hub_refuses_connections(
    server, monkeypatch, capsys
):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_at(f"http://127.0.0.1:{closed.getsockname()[1]}", monkeypatch)
        with pytest.raises(DownloadError, match=r"ConnectionError.*slim_ckpt=FILE"):
            ARCHITECTURES["resnet18"].weights.fetch()
    assert capsys.readouterr().out.count("Downloading") == 1


def test_a_proxy_that_passes_the_headers_and_holds_the_file_back(server, monkeypatch):
    monkeypatch.setattr(deadline, "PATIENCE_SECONDS", 0.3)
    server.owners, given_up = ["microsoft"], threading.Event()
    monkeypatch.setattr(Hub, "do_GET", lambda handler: handler.do_HEAD() and given_up.wait())
    try:
        with pytest.raises(DownloadError, match=r"TimeoutError.*slim_ckpt=FILE"):
            ARCHITECTURES["resnet18"].weights.fetch()
    finally:
        given_up.set()
