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
from tensorbox.system.files import replacing
from tensorbox.system.folders import cache_folder

BASE_URL = "https://storage.googleapis.com/download.tensorflow.org/models/"

PATIENCE_SECONDS = 20.0


@dataclass(frozen=True)
class SlimWeights:
    """A `WeightSource`: the checkpoint `<stem>.ckpt` in the archive `<stem>_<date>.tar.gz`."""

    stem: str
    date: str

    @property
    def file_name(self) -> str:
        return f"{self.stem}.ckpt"

    def fetch(self) -> Path:
        from pooch import HTTPDownloader

        url, path = f"{BASE_URL}{self.stem}_{self.date}.tar.gz", cache_folder() / self.file_name
        say(f"Downloading the ImageNet weights {url} (only this once).")
        try:
            with tempfile.TemporaryDirectory() as scratch, replacing(path) as unpacked:
                archive = Path(scratch, "archive")
                HTTPDownloader(is_terminal(), timeout=PATIENCE_SECONDS)(url, archive, None)
                _unpack(archive, path.name, unpacked)
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise DownloadError(
                f"could not download {url}, which holds {path.name} ({error}). "
                "Check the connection."
            ) from error
        return path

    def read(self, path: Path, prefix: str) -> dict[str, np.ndarray]:
        try:
            with opened_checkpoint(path) as reader:
                names = [n for n in reader.get_variable_to_shape_map() if n.startswith(prefix)]
                return {name: reader.get_tensor(name) for name in names}
        except READ_ERRORS as error:
            raise TensorBoxError(
                f"{path}: not a whole TensorFlow checkpoint. If it is an archive, unpack it; if it "
                "was cut short, delete it and download it again."
            ) from error


def _unpack(archive: Path, name: str, path: Path) -> None:
    """Copy the one plain file of that `name` to `path`. No name in the archive is followed."""
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
        for member in members:
            wanted = member.isfile() and PurePosixPath(member.name).name == name
            if wanted and (content := members.extractfile(member)):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
        while stream.read(2**20):  # gzip checks its CRC only at the end
            pass
    if not path.exists():
        raise tarfile.TarError(f"it holds no {name}")
