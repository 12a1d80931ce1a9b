"""Find the image that a label file names, after a move, a rename or a change of system."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from tensorbox.annotations.files import child
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.splits import split_named
from tensorbox.media.images import IMAGE_SUFFIXES, images_in
from tensorbox.system.folders import expanded, walk_files
from tensorbox.system.outputs import holds_drawings

# Folder names that formats and tools use, which say nothing about which images are meant.
_LABEL_FOLDERS = {"annotation", "label", "labeltxt", "ann", "anno", "xml", "json", "csv", "gt"}
_IMAGE_FOLDERS = {"image", "jpegimage", "pngimage", "img", "frame", "photo", "picture", "pic"}
_PLAIN_FOLDERS = _IMAGE_FOLDERS | {"data", "dataset", "default", "file", "upload", "raw", "all"}
_MASK_WORDS = ("mask", "segmentation", "depth")
_COUNTER = re.compile(r"(img|image|frame|dsc\w?|pic|photo)?[-_ ]?\d{1,8}")  # a name in any folder
_SEARCH_DEPTH = 4
_SEARCH_FILES = 2_000_000  # labels may lie in a home folder, which is not worth searching through


def fold(name: str) -> str:
    """A name without what differs between systems: letter case and composed accents."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def stem_of(name: str) -> str:
    """A folded file name without its image extensions. Other dots are part of the name."""
    stem = fold(name)
    while (dot := stem.rfind(".")) > 0 and stem[dot:] in IMAGE_SUFFIXES:
        stem = stem[:dot]
    return stem


def natural_order(path: Path) -> list[str]:
    """A key by which 2.jpg comes before 10.jpg."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), part) for part in path.parts]


def without_upload_prefix(name: str) -> str:
    """A file's name without the hash that Label Studio puts before it."""
    return re.sub(r"^(?!(19|20|00)\d{6})[0-9a-f]{8}(-|__)", "", name)  # not a date or a counter


def parts_of(name: str) -> list[str]:
    """The folders and the file name of a path from any system, without '.' and '..'."""
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def shared_tail(parts: list[str], path: Path) -> int:
    """How many of the folders that end a written path also end `path`."""
    pairs = list(zip(reversed(parts[:-1]), reversed(path.parts[:-1]), strict=False))
    return next((i for i, (a, b) in enumerate(pairs) if fold(a) != fold(b)), len(pairs))


def absolute_path(path: str | Path) -> Path:
    """A link to a file is not followed: what belongs with it lies beside the link."""
    path = expanded(path)
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def as_written(name: str, folder: Path) -> Path:
    """Where a name points if it is taken at its word."""
    return Path(_joined(name, folder))


def _joined(name: str, folder: Path) -> str:
    if "\\" in name and os.path.isfile(literal := os.path.join(folder, name)):  # noqa: PTH113, PTH118
        return os.path.normpath(literal)  # outside Windows, a backslash is legal in a name
    name = name.replace("\\", "/")
    if os.name != "nt" and name[1:3] == ":/":  # a Windows drive
        name = f"/{name}"
    return os.path.normpath(os.path.join(folder, name))  # noqa: PTH118 (a Path is slower)


def relative_name(path: Path, folder: Path) -> str:
    """How a label file in the resolved `folder` names an image."""
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # on another Windows drive
        return path.as_posix()


def twin_folder(folder: Path, pattern: str, *names: str) -> Path | None:
    """`set/labels/train` for `set/images/train`, or the other way round, if it exists."""
    for above in (folder, *folder.parents):
        if re.fullmatch(pattern, fold(above.name)):
            twins = (child(above.parent, n, *folder.relative_to(above).parts) for n in names)
            return next(filter(None, twins), None)
    return None


class ImageFinder:
    """Looks where a name points, then below the label file, then in the rest of its set.

    A wrong image is worse than a missing one, so a neighbouring set is never searched, and a file
    is not taken from a folder that contradicts the name.
    """

    def __init__(self, source: Path) -> None:
        self.last_resort = [source] if source.is_dir() else []  # for labels that lie apart
        self._indexes: dict[Path, dict[str, list[Path]]] = {}
        self._areas: dict[Path, list[list[Path]]] = {}
        self._homes: set[Path] = set()  # folders that do hold images that are said to be there
        self._strays: dict[Path, Path] = {}  # images found by search, and where they should be

    def find(self, name: str, folder: Path, split: str | None = None) -> Path | None:
        """The image that labels in `folder` call `name`. Raises BadValue if two fit as well."""
        if os.path.isfile(direct := _joined(name, folder)):  # noqa: PTH113
            self._homes.add((found := Path(direct)).parent)
            return found
        if "://" in name or re.search("%[0-9A-F]{2}", name):
            name = unquote(name.partition("?")[0] if "://" in name else name)
        if not (parts := parts_of(name)):
            return None
        if len(parts) > 1:  # relative to where some script was run
            for up in ("../", "../../", "../../../"):
                if os.path.isfile(path := _joined(up + "/".join(parts), folder)):  # noqa: PTH113
                    return Path(path)
        stem = stem_of(parts[-1])
        for roots in self._search_areas(folder):
            named = [(root, path) for root in roots for path in self._index(root).get(stem, ())]
            if fitting := [path for root, path in named if _may_be(path, root, name, folder)]:
                found, written = _best(fitting, parts, folder, split), as_written(name, folder)
                if found.parent == written.parent:
                    self._homes.add(found.parent)
                else:
                    self._strays[found] = written
                return found
        original = without_upload_prefix(parts[-1])
        return None if original == parts[-1] else self.find(original, folder, split)

    def confirmed(self, path: Path) -> Path:
        """`path`, unless it was found far from the other images of the folder that it is named in.

        Then it is a namesake, and the image is missing from that folder.
        """
        written = self._strays.get(path)
        is_namesake = written and written.parent in self._homes and path.parent not in self._homes
        return written if written and is_namesake else path

    def image_in(self, folder: Path, name: str) -> Path | None:
        """The only image of this name, with any extension, that lies directly in `folder`."""
        found = [p for p in self._index(folder).get(stem_of(name), ()) if p.parent == folder]
        return found[0] if len(found) == 1 else None

    def _search_areas(self, folder: Path) -> list[list[Path]]:
        """Groups of folders to search, nearest first."""
        if folder not in self._areas:
            twin = re.sub("annotation|label", "image", fold(folder.name))  # train_labels
            areas = [[folder], _image_folders(folder.parent, twin)]
            for above in (folder, folder.parent):
                if _kind(above.name) in _LABEL_FOLDERS:  # so the set is the folder above it
                    areas += [_image_folders(above.parent), [above.parent]]
            self._areas[folder] = areas + [self.last_resort] * (not self._index(folder))
        return self._areas[folder]

    def _index(self, root: Path) -> dict[str, list[Path]]:
        if root not in self._indexes:
            index = self._indexes[root] = defaultdict(list)
            drawn = cache(holds_drawings)
            for path in islice(walk_files(root, _SEARCH_DEPTH), _SEARCH_FILES):
                if path.suffix.lower() in IMAGE_SUFFIXES and not drawn(path.parent):
                    index[stem_of(path.name)].append(path)
        return self._indexes[root]


def _kind(folder: str) -> str:
    """A folder's name in the singular and without a number: 'img' for 'Imgs2'."""
    return fold(folder).rstrip("0123456789_- ").removesuffix("s")


def _image_folders(parent: Path, *also: str) -> list[Path]:
    found = sorted(parent.glob("*"))
    return [each for each in found if _kind(each.name) in _IMAGE_FOLDERS or fold(each.name) in also]


def has_images(folder: Path) -> bool:
    try:
        with os.scandir(folder) as files:
            return any(is_image_name(file.name) for file in files)
    except (OSError, ValueError):
        return False


def _may_be(path: Path, root: Path, name: str, folder: Path) -> bool:
    """Whether `path`, found by its stem below `root`, can be the `name` of labels in `folder`."""
    *written, file_name = map(fold, parts_of(name))
    ours = [part for part in written if _kind(part) not in _PLAIN_FOLDERS and part[1:] != ":"]
    below = path.parent.relative_to(root).parts
    theirs = [fold(part) for part in below if _kind(part) not in _PLAIN_FOLDERS]
    is_same_name = file_name == fold(path.name)
    if not is_same_name and any(w in p for p in {*theirs} - {*ours} for w in _MASK_WORDS):
        return False
    home = as_written(name, folder).parent
    if written and not path.is_relative_to(home) and has_images(home):
        return False  # the folder is still there, and the image is not
    if not ours or not theirs or theirs[-1] in ours or ours[-1] in map(fold, path.parts):
        return True
    # Folders on another machine have other names, but 0001.jpg could be in any of them.
    differing = written[::-1][shared_tail([*written, file_name], path) :][:1]
    is_anyones = _COUNTER.fullmatch(stem_of(file_name)) and {*differing} <= {*ours}
    return is_same_name and not home.is_relative_to(folder) and not is_anyones


def images_by_frame(folder: Path) -> dict[int, Path]:
    """By the number that ends each name where that tells them apart, else in order from 1."""
    paths = images_in(folder, 0)
    numbers = [re.search(r"\d+$", path.stem) for path in paths]
    images = {int(n[0]): path for n, path in zip(numbers, paths, strict=True) if n}
    if not images or len(images) < sum(map(bool, numbers)) / 2:
        return dict(enumerate(paths, start=1))
    if len(images) < sum(map(bool, numbers)):
        raise Unreadable(folder, "two images there have the same frame number. Remove one.")
    return images


def _best(found: list[Path], parts: list[str], folder: Path, split: str | None) -> Path:
    def fit(path: Path) -> tuple[int, ...]:
        return (
            shared_tail(parts, path),
            split is not None and split == split_named(path.parts[-4:-1]),
            path.parent == folder or path.parent.name == folder.name,
            fold(path.name) == fold(parts[-1]),
            path.name == parts[-1],
            path.parent.name.lower() == "jpegimages",  # VOC keeps masks under the same names
        )

    if len(found) > 1:
        found = sorted(found, key=fit, reverse=True)
        if fit(found[0]) == fit(found[1]):
            raise BadValue(
                f"'{'/'.join(parts)}' may be {found[0]} or {found[1]}. "
                "Give its full path in the labels, or move one of the two away."
            )
    return found[0]
