"""Label files as bytes, text, JSON and XML: any encoding, compressed or not, within limits."""

import bz2
import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast
from xml.etree.ElementTree import Element, ParseError

import chardet
import google_crc32c
import ijson
from defusedxml import DefusedXmlException, ElementTree

from tensorbox.annotations.problems import Unreadable
from tensorbox.annotations.values import Record
from tensorbox.console import warn_once
from tensorbox.errors import TensorBoxError
from tensorbox.system.files import replacing

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_XML_DEPTH = 100

_TOO_DEEP = "it is nested far deeper than any label format. Check that it is the right file."


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file's bytes, unpacked if they are gzip, zlib or bzip2."""
    try:
        with path.open("rb") as file:
            magic = file.read(12)
            file.seek(0)
            if starts_a_tfrecord(magic):  # whose first bytes, a length, may look like any magic
                yield file
            elif magic.startswith(b"\x1f\x8b\x08"):
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
            elif magic.startswith((b"\x78\x01", b"\x78\x9c", b"\x78\xda")):
                yield cast(IO[bytes], _ZlibFile(file))
            else:
                yield bz2.BZ2File(file) if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", magic) else file
    except (OSError, EOFError, zlib.error) as error:
        if getattr(error, "filename", None) not in (None, str(path)):
            raise
        cause = getattr(error, "strerror", None) or error
        raise Unreadable(path, f"cannot read it ({cause}). Check or replace the file.") from None


class _ZlibFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(2**16)
            part = self._inflater.decompress(packed, size - len(data))
            if not packed and not part:
                raise EOFError("it is truncated")
            data += part
        return bytes(data)


def tfrecord_checksum(data: bytes) -> bytes:
    """The masked CRC-32C that follows each length and each record."""
    crc = google_crc32c.value(data)
    return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def starts_a_tfrecord(data: bytes) -> bool:
    """Whether a 64-bit length and its checksum come first."""
    return data[8:12] == tfrecord_checksum(data[:8])


def read_text(path: Path) -> str:
    """The whole text, with every line ending in a line feed."""
    text, encoding = decode(_read_bytes(path))
    if not encoding.startswith("utf"):
        warn_once("code page", f"{path} is read as {encoding}. If names look wrong, save as UTF-8.")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.rstrip("\0")  # fixed-width exports pad with NULs


def text_blocks(path: Path) -> Iterator[str]:
    """The text of a file that may be too long to hold, in pieces. Its start tells the encoding."""
    with opened(path) as file:
        head = file.read(2**16)
        blocks = chain([head], iter(lambda: file.read(2**16), b""))
        for text in codecs.iterdecode(blocks, decode(head)[1], "replace"):
            yield text.lstrip("\ufeff").rstrip("\0\x1a")


def _read_bytes(path: Path) -> bytes:
    """The whole file, unpacked if it is compressed."""
    with opened(path) as file:
        is_packed = not isinstance(file, io.BufferedReader)
        data = file.read(MAX_UNPACKED_BYTES + 1 if is_packed else -1)
    if is_packed and len(data) > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES // 2**20} MB"
        raise Unreadable(path, f"it unpacks to more than {limit}. Unpack it yourself first.")
    return data.removesuffix(b"\x1a")  # DOS marks the end of a file


def decode(data: bytes) -> tuple[str, str]:
    """Bytes as text, and the encoding that they are taken to have."""
    found = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1
    )
    encoding = (found["encoding"] or "ascii").lower().replace("ascii", "utf-8")
    return data.decode(encoding, errors="replace").lstrip("\ufeff"), encoding


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The numbered lines that are neither blank nor a # comment, stripped."""
    lines = enumerate((line.strip() for line in read_text(path).split("\n")), start=1)
    return [(number, line) for number, line in lines if line and not is_comment(line)]


def is_comment(line: str) -> bool:
    """A spreadsheet's error value starts with # too, but stands where a number was."""
    return line.startswith("#") and not re.match(r"#(N/A|NAME\?|(VALUE|REF|NUM|DIV/0)!)", line)


def read_settings(path: Path) -> dict[str, str]:
    """The lines of `key = value` or `key: value`, with every key in lower case."""
    pairs = filter(None, (re.match("(.*?)[=:](.*)", line) for _, line in read_lines(path)))
    return {pair[1].strip().lower(): pair[2].strip(" \t\"'") for pair in pairs}


def read_json(path: Path, keep_case: bool = False) -> Any:
    """A JSON file, with every key in lower case unless `keep_case`."""
    return parse_json(read_text(path), path, 1, keep_case)


def json_records(path: Path) -> Iterator[tuple[str, Any]]:
    """The part and value of each line of a JSON Lines file, even if saved again as one list."""
    lines = read_lines(path)
    if lines and re.match(r"\[|\{$", lines[0][1]):
        document = read_json(path)
        for index, record in enumerate(document if isinstance(document, list) else [document], 1):
            yield f"image {index}", record
    else:
        yield from ((f"line {n}", parse_json(line, path, n)) for n, line in lines)


def json_items(path: Path) -> Iterator[Any]:
    """The items of a JSON list, one at a time. Raises `EOFError` at the end if it is cut short."""
    items, given = ijson.sendable_list(), 0
    parser = ijson.items_coro(items, "item", use_float=True)
    try:
        for text in text_blocks(path):
            if text:
                parser.send(text.encode())
            yield from items
            given += len(items)
            items.clear()
    except (ijson.JSONError, UnicodeError, SystemError):
        place = f"{path}, entry {given + len(items) + 1}"
        raise Unreadable(place, "malformed JSON. Mend it there.") from None
    try:
        parser.close()
    except ijson.JSONError:
        raise EOFError from None


def parse_json(text: str, path: Path, first_line: int = 1, keep_case: bool = False) -> Any:
    """JSON with every key in lower case, unless `keep_case`. `text` starts at `first_line`."""
    lower_case_keys: set[str] = set()

    def tidy(record: dict[str, Any]) -> dict[str, Any]:
        if not record.keys() <= lower_case_keys:
            record = {key.strip().lower(): value for key, value in record.items()}
            lower_case_keys.update(record)
        if "segmentation" in record and record.get("bbox"):
            # Outlines would take most of a COCO file's memory, so only their type is kept.
            record["segmentation"] = {} if isinstance(record["segmentation"], dict) else None
        return record

    try:
        return json.loads(text, object_hook=None if keep_case else tidy, strict=False)
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno + first_line - 1}, column {error.colno}"
        raise Unreadable(place, f"malformed JSON ({error.msg}). Mend it there.") from None
    except RecursionError:
        raise Unreadable(path, _TOO_DEEP) from None
    except ValueError:
        raise Unreadable(path, "a number has thousands of digits. Mend it.") from None


def read_xml(path: Path) -> Element:
    """The root element, with every tag in lower case and without its namespace."""
    # The declaration may name an encoding that the text no longer has, or follow a blank line.
    text = re.sub(r"\A(\s*)<\?xml[^>]*>", r"\1", read_text(path), flags=re.IGNORECASE)
    try:
        root: Element = ElementTree.fromstring(text)
    except DefusedXmlException:
        raise Unreadable(path, "XML entities are not allowed. Remove its DOCTYPE.") from None
    except (ParseError, ValueError) as error:
        raise Unreadable(path, f"malformed XML ({error}). Mend it there.") from None
    level = [root]
    for _ in range(MAX_XML_DEPTH):
        for element in level:
            element.tag = element.tag.rpartition("}")[2].lower()
        if not (level := [child for element in level for child in element]):
            return root
    raise Unreadable(path, _TOO_DEEP)


def texts_in(element: Element) -> Record:
    """The text of each child by its tag. Of several with one tag, the first counts."""
    return Record((each.tag, (each.text or "").strip()) for each in reversed(element))


def child(folder: Path, *names: str) -> Path | None:
    """What lies at `folder/names...`, in any letter case."""
    for name in names:
        try:
            matches = [folder / name]
            if not matches[0].exists():
                matches = [path for path in folder.iterdir() if path.name.lower() == name.lower()]
        except (OSError, ValueError):
            return None
        if not matches:
            return None
        folder = min(matches)
    return folder


@contextmanager
def writing(out: Path) -> Iterator[IO[str]]:
    """Write UTF-8 text, compressed as the name says. `out` appears complete or not at all."""
    if out.exists() and not out.is_file():  # replacing a device or a pipe would destroy it
        raise TensorBoxError(f"{out} is not an ordinary file. Name a file to write.")
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open}.get(out.suffix.lower(), open)
    with (
        replacing(out) as partial,
        opener(partial, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file
