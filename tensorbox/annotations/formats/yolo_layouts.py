"""The ways to point at a YOLO set: `data.yaml`, Darknet's `.data`, an image list, a folder."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tensorbox.annotations.builder import Builder, LabelFile
from tensorbox.annotations.files import child, parse_json, read_lines, read_settings, read_text
from tensorbox.annotations.format import Evidence, Format, Head, Writer, each_file
from tensorbox.annotations.formats.yolo import LabelReader, write
from tensorbox.annotations.formats.yolo_columns import VARIANTS
from tensorbox.annotations.locating import as_written, parts_of, twin_folder
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.splits import split_named
from tensorbox.annotations.values import is_number, loose_number, text_of, whole_number
from tensorbox.system.folders import walk_files

_NAME_FILES = (
    r"data(set)?\.ya?ml",
    r".*\.ya?ml",
    r"notes\.json",  # Label Studio's rows use its ids, whatever the order of its classes.txt
    r"_?classes\.txt",
    r".*\.names(\.txt)?|_darknet\.labels",
    r"(labels|(class_?)?names|predefined_classes)\.txt",
)
# The way from a set's own folder, which has its class names, down to its labels.
_USUAL_WAY = re.compile(
    r"(?i)((train|val|valid|validation|test)\d*/)?"
    r"((labels|images|jpegimages|obj(_\w+_data)?)/.*)?"
)


def read_yaml(file: LabelFile) -> None:
    _read_splits(_yaml(file.path), file.path, file.builder)


def read_darknet(file: LabelFile) -> None:
    _read_splits(read_settings(file.path), file.path, file.builder)


def read_list(file: LabelFile) -> None:
    reader = LabelReader(file.builder)
    reader.use_names(*_names_for(file.path.parent, file.builder))
    images = _listed_images(file)
    if not any(map(reader.label_of, images)):
        raise BadValue(
            "read as a list of images, it leads to no YOLO or Pascal VOC label file. "
            "Name the labels themselves, or the data set's folder."
        )
    reader.add_images(images, file.path, file.split)
    reader.finish()


def read_label_files(files: Iterable[LabelFile]) -> None:
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.path.parent, file.split].append(file.path)
    reader = LabelReader(builder := file.builder)
    for (folder, split), labels in by_folder.items():
        with builder.at(folder):
            reader.use_names(*_names_for(folder, builder))
            reader.add_labels(labels, split, negatives=builder.source.is_dir())
    reader.finish()


def _read_splits(settings: dict[str, Any], file: Path, builder: Builder) -> None:
    reader = LabelReader(builder)
    reader.use_names(_names_in(settings, file, builder), "kpt_shape" in settings)
    root = text_of(settings.get("path"), "path")
    missing, found = [], False
    for key in ("train", "val", "valid", "validation", "test"):
        split, value = split_named([key]), settings.get(key)
        for written in (text_of(v, key) for v in (value if isinstance(value, list) else [value])):
            if written.lower() in ("", "null", "~", "none"):
                continue
            if not (place := _locate(written, root, file.parent)):
                missing.append((f"{file}, {key}", f"found no '{written}'"))
                continue
            found = True
            with builder.at(place):
                if place.is_dir():
                    reader.add_folder(twin_folder(place, "labels", "images") or place, split)
                else:
                    reader.add_images(
                        _listed_images(LabelFile(place, split, builder)), place, split
                    )
    if not found:
        where, cause = missing[0] if missing else (str(file), "it has no train, val or test")
        raise Unreadable(where, f"{cause}. Give the path of the images from this file's folder.")
    for where, cause in missing:
        builder.warn("missing split", where, f"{cause}, so it is left out.")
    reader.finish()


def _locate(written: str, root: str, folder: Path) -> Path | None:
    """A file or folder that a configuration names, though the set has moved since."""
    parts, above = parts_of(written), parts_of(root)
    exact = as_written(written, as_written(root, folder))
    # Roboflow writes ../train/images for a folder that lies beside the file.
    if written.startswith("..") and not root and (beside := child(folder, *parts)):
        return beside
    if os.path.exists(exact):  # noqa: PTH110 (Path.exists raises on overlong names)
        return exact
    whole = [*above, *parts][-20:]
    for start in range(len(whole)):
        tail = whole[start:]
        if split_named(parts[-2:]) not in (None, split_named(tail[-2:])):
            break  # 'images' is not 'valid/images'
        for base in (folder, *folder.parents[: 2 if len(tail) > 1 else 0]):
            if found := child(base, *tail):
                return found
    return None


def _listed_images(file: LabelFile) -> list[Path]:
    file.builder.files[file.path] = None
    images = []
    for number, line in read_lines(file.path):
        with file.at(f"line {number}"):
            name = text_of(line.strip('"'), "the image")
            images.append(file.find(name) or _likely(name, file.path.parent))
    return images


def _likely(name: str, folder: Path) -> Path:
    """Where a listed image that is missing should be, so that its label file is still found."""
    *folders, last = parts_of(name) or [name]
    home = _locate("/".join(folders), "", folder) if folders else None
    return home / last if home else as_written(name, folder)


def _yaml(file: Path) -> dict[str, Any]:
    try:  # the base loader leaves every value text: a class may be called 'no' or '007'
        document = yaml.load(read_text(file).expandtabs(2).replace("\xa0", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}, line {mark.line + 1}" if mark else file
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise Unreadable(place, f"malformed YAML ({cause}). Mend it there.") from None
    if not isinstance(document, dict):
        raise Unreadable(file, "expected YOLO's keys train, val and names.")
    return {str(key).strip().lower(): value for key, value in document.items()}


def _names_in(settings: dict[str, Any], file: Path, builder: Builder) -> dict[int, str]:
    names = settings.get("names")
    if isinstance(names, str) and names:  # the path of a file of names, or the only name
        if listing := _locate(text_of(names, "names"), "", file.parent):
            return _listed_names(listing, builder)
        names = None if re.search(r"\.(names|txt)$", names) else names.split(",")
    if not names:
        return _names_near(file.parent, builder, skip_yaml=True)[0]
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    by_id = {whole_number(key, "a key of names"): text_of(name, "a name") for key, name in pairs}
    return {key: name or str(key) for key, name in sorted(by_id.items())}


def _listed_names(file: Path, builder: Builder) -> dict[int, str]:
    builder.files[file] = None
    text = read_text(file)
    if file.suffix.lower() != ".json":  # a blank line is no class; a name may start with #
        return dict(enumerate(line.strip() for line in text.split("\n") if line.strip()))
    with suppress(KeyError, TypeError, BadValue):  # Label Studio's notes
        categories = parse_json(text, file)["categories"]
        names = {whole_number(each["id"], ""): text_of(each["name"], "") for each in categories}
        return dict(sorted(names.items()))
    return {}


def _names_near(folder: Path, builder: Builder, skip_yaml: bool) -> tuple[dict[int, str], bool]:
    """The nearest list of class names, and whether it says that rows go on with keypoints."""
    for home in (folder, *folder.parents[:3]):
        files = [file for file in walk_files(home, 0) if file.is_file()]
        for pattern in _NAME_FILES[2 if skip_yaml else 0 :]:
            for file in (file for file in files if re.fullmatch(pattern, file.name.lower())):
                is_new = file not in builder.files
                if found := _names_from(file, builder):
                    if is_new:
                        _doubt_distant_names(file, folder, builder)
                    return found
    return {}, False


def _names_from(file: Path, builder: Builder) -> tuple[dict[int, str], bool] | None:
    if file.suffix.lower() not in (".yaml", ".yml"):
        names = _listed_names(file, builder)
        return (names, False) if names else None
    if not re.search(r"(?im)^\W*names\W*:", read_text(file)):
        return None
    builder.files[file], settings = None, _yaml(file)
    return _names_in(settings, file, builder), "kpt_shape" in settings


def _doubt_distant_names(file: Path, labels: Path, builder: Builder) -> None:
    way = "".join(f"{part}/" for part in labels.relative_to(file.parent).parts)
    if not file.is_relative_to(builder.source) and not _USUAL_WAY.fullmatch(way):
        message = (
            f"it lies outside {builder.source}, but names its classes. "
            f"If these are another set's names, put a classes.txt in {labels}."
        )
        builder.warn("distant class list", file, message)


def _names_for(folder: Path, builder: Builder) -> tuple[dict[int, str], bool]:
    home = twin_folder(folder, "images", "labels") or folder
    return _names_near(home, builder, skip_yaml=False)


def _has_settings(head: Head, sign: str, *alternatives: str) -> Evidence:
    patterns = (rf"[\"']?({keys})[\"']?\s*{sign}" for keys in alternatives)
    return Evidence.clear_if(all(any(re.match(p, line) for line in head.lines) for p in patterns))


def _rows_evidence(head: Head) -> Evidence:
    def has_fractions(cells: list[str]) -> bool:
        first, *values = map(loose_number, cells)
        boxes = [values[:4], values[1:]] if len(values) == 5 else [values[:4]]  # after a track id
        return first.is_integer() and any(sum(abs(v) <= 1.5 for v in box) == 4 for box in boxes)

    if head.most_rows(has_fractions):
        return Evidence.FITS
    is_short = head.most_rows(lambda cells: len(cells) == 5 and all(map(is_number, cells)))
    return Evidence.hint_if(is_short)  # the reader will say that it is in pixels


def _list_evidence(head: Head) -> Evidence:
    return Evidence.hint_if(head.suffix == ".txt" and head.lines and not head.rows)


YAML = Format(
    name="yolo",
    title="YOLO",
    suffixes=(".yaml", ".yml"),
    evidence=lambda head: _has_settings(head, ":", "train|val|valid|test", "names|nc"),
    read=each_file(read_yaml),
    writer=Writer(write, ("names", "splits"), is_folder=True),
    preferred=(r"^data(set)?\.ya?ml$",),
    variants=VARIANTS,
)
DARKNET = Format(
    name="yolo",
    title="YOLO (Darknet)",
    suffixes=(".data",),
    evidence=lambda head: _has_settings(head, "=", "train|val|valid", "names|classes"),
    read=each_file(read_darknet),
)
LABELS = Format("yolo", "YOLO labels", (".txt",), _rows_evidence, read_label_files, per_image=True)
LIST = Format("yolo", "YOLO (one list)", (), _list_evidence, each_file(read_list))
