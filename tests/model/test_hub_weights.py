"""Our ResNets against a plain NumPy one that reads timm's names and layout directly."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import get_args

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_url
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.hypes.groups import BackboneName, SemanticName
from tensorbox.model.encoders import ARCHITECTURES, Encoder
from tensorbox.model.layers import Mode
from tensorbox.system.runtime import tf


def backbone(name, top):
    architecture = ARCHITECTURES[name]
    return Encoder(architecture, top, architecture.pixels, folded=True, seed=0)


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
@pytest.mark.parametrize(("name", "top"), [("resnet18", "layer4.1"), ("resnet50", "layer4.2")])
def test_the_published_weights_give_timms_features(name, top):
    path = ARCHITECTURES[name].weights.fetch()
    ours = backbone(name, top)
    ours.load_pretrained(str(path))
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
    ours.load_pretrained(str(tmp_path / "model.safetensors"))
    image = np.random.default_rng(0).uniform(0, 255, (22, 31, 3))
    found = ours(tf.constant(image[None], tf.float32), Mode())["stem"][0]
    np.testing.assert_allclose(found, reference(stem_weights, image, []), atol=1e-3)


def test_a_file_that_lacks_a_variable_or_is_cut_short(tmp_path, stem_weights):
    path = tmp_path / "model.safetensors"
    save_file(stem_weights, path)
    with pytest.raises(TensorBoxError, match=r"model\.safetensors.*layer1\.0/conv"):
        backbone("resnet18", "layer1.0").load_pretrained(str(path))
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(TensorBoxError, match="not a whole safetensors file"):
        backbone("resnet18", "stem").load_pretrained(str(path))


def test_the_hypes_accept_exactly_the_encoders_that_have_a_module():
    assert {*get_args(BackboneName), *get_args(SemanticName)} == set(ARCHITECTURES)


class Hub(BaseHTTPRequestHandler):
    """Has the repositories of `server.owners`."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        _, owner, _, _, revision, *_ = [*self.path.split("/"), "", "", ""]
        found = owner in self.server.owners
        self.send_response(200 if found else 404)
        headers = {"X-Repo-Commit": revision, "ETag": '"0a"', "Content-Length": 7 * found}
        for name, value in headers.items():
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
        server.owners, server.requests = [], []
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
    assert {path.split("/")[4] for path in server.requests} == {weights.revision}
    server.requests.clear()
    assert weights.fetch().read_bytes() == b"weights" and not server.requests


def test_a_failed_download_says_what_to_do(server):
    with pytest.raises(DownloadError, match=r"microsoft.*slim_ckpt=FILE.*slim_ckpt=random"):
        backbone("resnet18", "stem").load_pretrained(None)
