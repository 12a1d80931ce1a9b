"""Pretrained ResNets, from huggingface.co or a local safetensors file."""

import logging
import re
from pathlib import Path

import numpy as np

from tensorbox.console import say, warn
from tensorbox.errors import DownloadError, TensorBoxError

REPOSITORIES = {  # the first choice, and a spare
    "resnet18": ("microsoft/resnet-18", "timm/resnet18.a1_in1k"),
    "resnet50": ("facebook/detr-resnet-50", "timm/resnet50.a1_in1k"),
}

_FILE = "model.safetensors"
_NORM_LEAVES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def fetch(backbone: str) -> Path:
    """The cached file, downloaded on first use. A cached one needs no network."""
    best, spare = REPOSITORIES[backbone]
    try:
        return _fetch(best)
    except DownloadError as error:
        try:
            path = _fetch(spare)
        except DownloadError:
            raise error from error.__cause__
        warn(f"{best} could not be downloaded, so {spare} stands in.")
        return path


def _fetch(repository: str) -> Path:
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    say(f"Downloading the weights {repository} from huggingface.co (only this once).")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # the client's errors have no common base, and vary by release
        raise DownloadError(
            f"could not download https://huggingface.co/{repository}/resolve/main/{_FILE} "
            f"({type(error).__name__}). Check the connection, or fetch it elsewhere and add "
            "--set slim_ckpt=FILE, or do without it, less accurately, with --set slim_ckpt=random."
        ) from error


def read(path: Path, backbone: str) -> dict[str, np.ndarray]:
    """The file's filters and norms under our names and in our layout."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        stored = load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise TensorBoxError(
            f"{path}: not a whole safetensors file ({error}). Delete it and download it again."
        ) from error
    values = {}
    for key, value in stored.items():
        layer, _, leaf = key.rpartition(".")
        layer = _our_name(layer)
        if value.ndim == 4:
            values[f"{backbone}/{layer}/weights"] = value.transpose(2, 3, 1, 0)
        elif leaf in _NORM_LEAVES:
            values[f"{backbone}/{layer}/BatchNorm/{_NORM_LEAVES[leaf]}"] = value
    return values


def _our_name(layer: str) -> str:
    """A convolution or its norm, as timm, DETR or Transformers' ResNet call it."""
    if layer.startswith("resnet.embedder"):
        return "conv1"
    if found := re.match(r"resnet\.encoder\.stages\.(\d)\.layers\.(\d+)\.(layer\.(\d))?", layer):
        part = f"conv{int(found[4]) + 1}" if found[3] else "downsample"
        return f"layer{int(found[1]) + 1}.{found[2]}/{part}"
    layer = layer.removeprefix("model.backbone.conv_encoder.model.")
    layer = re.sub(r"bn(\d)$", r"conv\1", re.sub(r"downsample\.\d$", "downsample", layer))
    return re.sub(r"\.(?=[a-z])", "/", layer)  # layer1.0.conv1 -> layer1.0/conv1
