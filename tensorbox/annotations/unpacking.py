"""Zip archives, and images stored inside label files, as ordinary files in the user's cache."""

import hashlib
import shutil
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.exporting import copy_image, safe_name
from tensorbox.annotations.locating import parts_of
from tensorbox.annotations.problems import Unreadable
from tensorbox.console import progress_bar
from tensorbox.media.images import IMAGE_SUFFIXES
from tensorbox.system.files import replacing
from tensorbox.system.folders import cache_folder, is_litter

MAX_UNPACKING_RATIO = 200  # images hardly compress, so real files stay near 1
MAX_ARCHIVE_FILES = 2_000_000

_ALWAYS_ALLOWED_BYTES = 256 * 2**20


def unpacked_image(encoded: bytes, name: str, cache: str = "embedded") -> Path:
    """The image as a file under its own name, in a folder that is named after its content."""
    name = safe_name((parts_of(name) or [""])[-1])
    if Path(name).suffix.lower() not in IMAGE_SUFFIXES:
        name += ".png" if encoded.startswith(b"\x89PNG") else ".jpg"
    path = cache_folder() / cache / hashlib.sha256(encoded).hexdigest()[:20] / name
    if not path.is_file() or path.stat().st_size != len(encoded):
        with replacing(path, durable=False) as partial:
            partial.write_bytes(encoded)
    return path


def is_zip(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    except OSError:  # the label readers will say what is wrong with it
        return False


def unpacked_archive(file: Path) -> Path:
    """The folder that holds a zip file's content. Files that are there already are kept."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = _checked_members(archive, file)
            listing = repr([(each.filename, each.CRC, each.file_size) for each in members])
            digest = hashlib.sha256(listing.encode()).hexdigest()[:20]
            folder = cache_folder().resolve() / "archives" / digest / safe_name(file.stem)
            with progress_bar(f"Unpacking {file.name}", len(members)) as advance:
                for done, member in enumerate(members):
                    _unpack(archive, member, folder)
                    advance(done)
            return folder
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError) as error:
        raise Unreadable(file, f"the archive is damaged ({error}). Download it again.") from None
    except (OSError, RuntimeError) as error:  # a full disk, a password, an unknown compression
        cause = getattr(error, "strerror", None) or error
        raise Unreadable(file, f"cannot unpack it ({cause}). Unpack it yourself first.") from None


def _checked_members(archive: zipfile.ZipFile, file: Path) -> list[zipfile.ZipInfo]:
    if {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
        raise Unreadable(file, "it is a workbook. Save its sheet as CSV.")
    members = [
        member
        for member in archive.infolist()
        if (parts := parts_of(member.filename))
        and not member.filename.endswith(("/", "\\"))
        and not any(map(is_litter, parts))
    ]
    if not members:
        raise Unreadable(file, "the archive is empty. Export the labels again.")
    if any(member.flag_bits & 1 for member in members):
        raise Unreadable(file, "the archive has a password. Unpack it yourself first.")
    budget = _ALWAYS_ALLOWED_BYTES + MAX_UNPACKING_RATIO * file.stat().st_size
    if len(members) > MAX_ARCHIVE_FILES or sum(each.file_size for each in members) > budget:
        limits = f"{MAX_UNPACKING_RATIO} times its size or {MAX_ARCHIVE_FILES:,} files"
        raise Unreadable(file, f"it unpacks to over {limits}. Unpack it yourself first.")
    return members


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path) -> None:
    # `parts_of` drops "..", and a colon could name a Windows drive, so no name leads elsewhere.
    path = folder.joinpath(*(part.replace(":", "_") for part in parts_of(member.filename)))
    if path.is_file() and path.stat().st_size == member.file_size:
        return
    with (
        replacing(path, durable=False) as partial,
        archive.open(member) as packed,
        partial.open("wb") as out,
    ):
        shutil.copyfileobj(packed, out)


def with_lasting_images(dataset: Dataset, out: Path) -> Dataset:
    """Copy the images that were unpacked into the cache to a folder beside `out`."""
    roots = dict.fromkeys([cache_folder(), cache_folder().resolve()])
    caches = [root / name for root in roots for name in ("tfrecords", "embedded", "archives")]
    folder = out.parent.resolve() / f"{out.name.partition('.')[0]}_images"
    annotations = []
    for annotation in dataset.annotations:
        cache = next(filter(annotation.path.is_relative_to, caches), None)
        if cache and annotation.path.is_file():
            below = annotation.path.relative_to(cache)
            path = folder.joinpath(*below.parts[2 if cache.name == "archives" else 1 :])
            if path.exists() and path.read_bytes() != annotation.path.read_bytes():
                path = folder / below  # never replace another image
            copy_image(annotation, path)
            annotation = replace(annotation, path=path)
        annotations.append(annotation)
    return replace(dataset, annotations=tuple(annotations))
