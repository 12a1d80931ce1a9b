"""timm's ImageNet ResNets, from huggingface.co or a local safetensors file."""

import logging
import re
from pathlib import Path

import numpy as np

from tensorbox.console import say
from tensorbox.errors import DownloadError, TensorBoxError

REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}

_FILE = "model.safetensors"
_NORM_LEAVES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def fetch(backbone: str) -> Path:
    """The cached file, downloaded on first use. A cached one needs no network."""
    import huggingface_hub

    repository = REPOSITORIES[backbone]
    cached = huggingface_hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    say(f"Downloading the ImageNet weights {repository} from huggingface.co (only this once).")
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
        layer = re.sub(r"bn(\d)$", r"conv\1", re.sub(r"downsample\.\d$", "downsample", layer))
        layer = re.sub(r"\.(?=[a-z])", "/", layer)  # layer1.0.conv1 -> layer1.0/conv1
        if value.ndim == 4:
            values[f"{backbone}/{layer}/weights"] = value.transpose(2, 3, 1, 0)
        elif leaf in _NORM_LEAVES:
            values[f"{backbone}/{layer}/BatchNorm/{_NORM_LEAVES[leaf]}"] = value
    return values
