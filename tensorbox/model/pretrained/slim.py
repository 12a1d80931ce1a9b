"""TF-Slim's ImageNet checkpoints, from its published archives or a local file."""

import gzip
import shutil
import tarfile
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from tensorbox.console import is_terminal, say
from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.model.checkpoint_reader import READ_ERRORS, opened_checkpoint
from tensorbox.model.pretrained.deadline import PATIENCE_SECONDS, run_unless_silent
from tensorbox.system.folders import cache_folder

BASE_URL = "https://storage.googleapis.com/download.tensorflow.org/models/"


@dataclass(frozen=True)
class SlimWeights:
    """A `WeightSource`: the checkpoint `<stem>.ckpt` in the archive `<stem>_<date>.tar.gz`."""

    stem: str
    date: str

    @property
    def file_name(self) -> str:
        return f"{self.stem}.ckpt"

    def fetch(self) -> Path:
        url, path = f"{BASE_URL}{self.stem}_{self.date}.tar.gz", cache_folder() / self.file_name
        say(f"Downloading the ImageNet weights {url} (only this once).")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # The checkpoint appears in the cache whole or not at all.
            with tempfile.TemporaryDirectory(
                dir=path.parent, ignore_cleanup_errors=True
            ) as scratch:
                archive, unpacked = Path(scratch, "archive"), Path(scratch, path.name)
                _download(url, archive)
                _unpack(archive, unpacked)
                unpacked.replace(path)
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise DownloadError(
                f"could not download {url} ({error}). Check the connection, or fetch it elsewhere "
                f"and unpack {path.name} into data/, or do without it, less accurately, with "
                "--set slim_ckpt=random."
            ) from error
        return path

    def read(self, path: Path, backbone: str) -> dict[str, np.ndarray]:
        try:
            with opened_checkpoint(path) as reader:
                names = [n for n in reader.get_variable_to_shape_map() if n.startswith(backbone)]
                return {name: reader.get_tensor(name) for name in names}
        except READ_ERRORS as error:
            raise TensorBoxError(
                f"{path}: not a whole TensorFlow checkpoint. If it is an archive, unpack it; if it "
                "was cut short, delete it and download it again."
            ) from error


def _download(url: str, path: Path) -> None:
    from pooch import HTTPDownloader

    download = HTTPDownloader(is_terminal(), chunk_size=2**14, timeout=PATIENCE_SECONDS)
    run_unless_silent(lambda: download(url, path, None), lambda: path.stat().st_size > 0)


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
