"""Tell a label file's format from its content."""

from pathlib import Path

from tensorbox.annotations.format import Evidence, Format, Head
from tensorbox.annotations.formats import ALL_FORMATS
from tensorbox.annotations.problems import Unreadable
from tensorbox.errors import TensorBoxError, did_you_mean

_NAMES = sorted({each.name for each in ALL_FORMATS})
SUPPORTED = f"The formats are {', '.join(_NAMES)}."


def name_and_variant(label_format: str) -> tuple[str, str]:
    """The checked parts of what the user gave as `--label_format`, such as 'yolo:pose'."""
    name, _, variant = (part.strip() for part in label_format.lower().partition(":"))
    if name and name not in _NAMES:
        hint = did_you_mean(name, _NAMES) or f" {SUPPORTED}"
        raise TensorBoxError(f"--label_format {label_format}: there is no such format.{hint}")
    known = [each for format in ALL_FORMATS if format.name == name for each in format.variants]
    if variant and variant not in known and not any(map(str.isupper, known)):  # a placeholder
        choices = ", ".join([name, *(f"{name}:{each}" for each in known)])
        raise TensorBoxError(f"--label_format {label_format}: give one of {choices}.")
    return name, variant


def recognise(file: Path, named: str = "") -> Format:
    """The format of a file that the user gave. Its extension counts only if its content does not.

    `named` is the name of the format that the user says it is in. Raises Unreadable if no format
    fits, or two fit equally well.
    """
    head = Head(file)
    if head.suffix == ".pal":
        raise Unreadable(file, "the .pal format is not supported. Use the .idl or .al file.")
    is_tar = head.data[257:262] == b"ustar"
    if is_tar or head.data.startswith((b"\xd0\xcf\x11\xe0", b"7z\xbc\xaf", b"Rar!\x1a")):
        raise Unreadable(file, "it is an archive or a workbook. Unpack it, or save it as CSV.")
    if not head.data.strip(b" \t\r\n\xef\xbb\xbf"):
        raise Unreadable(file, "the file is empty. Save the labels again.")
    formats = best_formats(head, Evidence.HINT, named)
    refuse_doubt(file, formats)
    if format := formats[0] if formats else by_suffix(head.suffix):
        return format
    cure = " If it is one of them, name it with --label_format." if head.rows else ""
    raise Unreadable(file, f"it is not in a known label format. {SUPPORTED}{cure}")


def best_formats(head: Head, least: Evidence, named: str) -> list[Format]:
    """The format with the best evidence; several where they merely fit; none below `least`."""
    evidence = {format: format.evidence(head) for format in ALL_FORMATS}
    # Rows of numbers say little about themselves, so there the user's word is evidence enough.
    is_plausible = head.rows and head.suffix == ".txt"
    if own := [
        format
        for format in ALL_FORMATS
        if format.name == named
        and (evidence[format] >= Evidence.FITS or (is_plausible and ".txt" in format.suffixes))
    ]:
        return [max(own, key=evidence.__getitem__)]
    best = max(evidence.values())
    formats = [format for format in ALL_FORMATS if evidence[format] == best >= least]
    return formats if best == Evidence.FITS else formats[:1]


def refuse_doubt(file: Path, formats: list[Format]) -> None:
    if len(formats) > 1:
        titles = " or ".join(format.title for format in formats)
        names = " or ".join(format.name for format in formats)
        raise Unreadable(file, f"it may be {titles}. Say which with --label_format {names}.")


def by_suffix(suffix: str) -> Format | None:
    """The format whose reader is to say what is wrong with a file that fits none."""
    usual = (format for format in ALL_FORMATS if suffix in format.suffixes)
    if suffix == ".csv":  # its special cases come first
        return next(format for format in usual if format.name == "csv")
    return None if suffix == ".txt" else next(usual, None)
