"""Download BCCD, a small set of labelled blood cells, to try TensorBox on real images.

The set is github.com/Shenggan/BCCD_Dataset, labelled by its authors and under the MIT licence.
This script needs only the standard library.
"""

import argparse
import http.client
import shutil
import sys
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path

URL = "https://github.com/Shenggan/BCCD_Dataset/archive/d272fb1.zip"
FOLDERS = ("Annotations", "ImageSets", "JPEGImages")
MAX_BYTES = 500_000_000  # for the archive and for its contents; the set is far smaller
TIMEOUT_SECONDS = 30


class DownloadError(Exception):
    """What went wrong, and the cure."""


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("data/bccd"), help="default: data/bccd")
    parser.add_argument("--url", default=URL, help="a zip archive of the repository")
    options = parser.parse_args(arguments)
    out = options.out
    try:
        if all((out / folder).is_dir() for folder in FOLDERS):
            print(f"BCCD is already in {out}.")
        else:
            install(options.url, out)
            print(f"BCCD is in {out}.")
    except (DownloadError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print("Give that folder to train.py as --train_boxes; it has its own validation list.")
    return 0


def install(url: str, out: Path) -> None:
    """Put the whole set at `out`, or nothing."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise DownloadError(f"{out}: this holds something else. Move it, or give another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".bccd-", dir=out.parent) as staging:
        archive, unpacked = Path(staging, "archive.zip"), Path(staging, "unpacked")
        download(url, archive)
        try:
            unpack(archive, unpacked)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise DownloadError(
                f"{url}: not a whole zip archive ({error}). Try again, or give another --url."
            ) from error

        root = next(unpacked.glob("*/BCCD"), unpacked)  # GitHub adds one folder at the top
        if not all((root / folder).is_dir() for folder in FOLDERS):
            raise DownloadError(f"{url}: the archive does not hold BCCD. Give another --url.")
        for licence in root.parent.glob("LICENSE*"):
            shutil.copy(licence, root)
        if out.exists():
            out.rmdir()
        root.rename(out)


def download(url: str, archive: Path) -> None:
    print(f"Downloading {url}", flush=True)
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply,
            archive.open("wb") as file,
        ):
            while chunk := reply.read(1 << 20):
                file.write(chunk)
                if file.tell() > MAX_BYTES:
                    raise DownloadError(f"{url}: far too large to be BCCD. Give another --url.")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise DownloadError(
            f"{url}: the download failed ({error}). Check the network, or give a copy with --url."
        ) from error


def unpack(archive: Path, folder: Path) -> None:
    """`zipfile` makes no links, drops `..` and roots from names, and checks each file's CRC."""
    with zipfile.ZipFile(archive) as zipped:
        if sum(member.file_size for member in zipped.infolist()) > MAX_BYTES:
            raise DownloadError("the archive's contents are far too large to be BCCD. Check --url.")
        zipped.extractall(folder)


if __name__ == "__main__":
    sys.exit(main())
