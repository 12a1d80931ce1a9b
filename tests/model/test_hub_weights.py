"""Our ResNets against a plain NumPy one that reads timm's names and layout directly."""

import huggingface_hub
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.model.backbones import ARCHITECTURES, Backbone
from tensorbox.model.layers import Mode
from tensorbox.model.pretrained import hub, load_pretrained
from tensorbox.runtime import tf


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
        path = hub._fetch(hub.REPOSITORIES[name][choice])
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


def test_a_failed_download_says_what_to_do(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(DownloadError, match=r"slim_ckpt=FILE.*slim_ckpt=random"):
        load_pretrained(backbone("resnet18", "stem"), None)


def test_the_spare_weights_stand_in_with_a_warning(monkeypatch, capsys):
    def download(repository, file):
        if repository.startswith("microsoft"):
            raise ConnectionError
        return f"{repository}/{file}"

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert hub.fetch("resnet18").parent.name == "resnet18.a1_in1k"
    assert "stands in" in capsys.readouterr().err
