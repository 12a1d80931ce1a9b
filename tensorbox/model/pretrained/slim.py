"""TF-Slim's ImageNet checkpoints, from its published archives or a local file."""

import gzip
import shutil
import tarfile
import tempfile
import urllib.request
import zlib
from http.client import HTTPException
from pathlib import Path, PurePosixPath

import numpy as np

from tensorbox.console import progress_bar, say
from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.folders import cache_folder

BASE_URL = "https://storage.googleapis.com/download.tensorflow.org/models/"
PUBLISHED = {  # each backbone's checkpoint, and the archive that holds it
    "InceptionV1": ("inception_v1.ckpt", "inception_v1_2016_08_28.tar.gz"),
    "InceptionV2": ("inception_v2.ckpt", "inception_v2_2016_08_28.tar.gz"),
    "resnet_v1_50": ("resnet_v1_50.ckpt", "resnet_v1_50_2016_08_28.tar.gz"),
    "resnet_v1_101": ("resnet_v1_101.ckpt", "resnet_v1_101_2016_08_28.tar.gz"),
    "resnet_v2_152": ("resnet_v2_152.ckpt", "resnet_v2_152_2017_04_14.tar.gz"),
}

_PATIENCE_SECONDS = 20  # with a server that sends nothing


def fetch(backbone: str) -> Path:
    """Download the published checkpoint into the cache, where it appears whole or not at all."""
    name, archive = PUBLISHED[backbone]
    url, path = BASE_URL + archive, cache_folder() / name
    say(f"Downloading the ImageNet weights {url} (only this once).")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            _download(url, Path(scratch, archive))
            _unpack(Path(scratch, archive), Path(scratch, name))
            Path(scratch, name).replace(path)
    except (OSError, EOFError, HTTPException, tarfile.TarError, zlib.error) as error:
        raise DownloadError(
            f"could not download {url} ({error}). Check the connection, or fetch it elsewhere and "
            f"unpack {name} into data/, or do without it, less accurately, with "
            "--set slim_ckpt=random."
        ) from error
    return path


def _download(url: str, path: Path) -> None:
    with (
        urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS) as reply,
        path.open("wb") as file,
        progress_bar(path.name, reply.length) as show,
    ):
        while chunk := reply.read(2**18):
            file.write(chunk)
            show(file.tell())


def _unpack(archive: Path, path: Path) -> None:
    """Copy out the one plain file named like `path`. No name in the archive becomes a path."""
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
        for member in members:
            wanted = member.isfile() and PurePosixPath(member.name).name == path.name
            if wanted and (content := members.extractfile(member)):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
        while stream.read(2**20):  # gzip checks its CRC only at the end
            pass
    if not path.exists():
        raise tarfile.TarError(f"it holds no {path.name}")


def read(path: Path, backbone: str) -> dict[str, np.ndarray]:
    """The backbone's variables in a single-file (V1) checkpoint, or under a V2 prefix."""
    from tensorbox.model.checkpoint_reader import READ_ERRORS, opened_checkpoint

    try:
        with opened_checkpoint(path) as reader:
            names = reader.get_variable_to_shape_map()
            return {name: reader.get_tensor(name) for name in names if name.startswith(backbone)}
    except READ_ERRORS as error:
        raise TensorBoxError(
            f"{path}: not a whole TensorFlow checkpoint. If it is an archive, unpack it; if it "
            "was cut short, delete it and download it again."
        ) from error
