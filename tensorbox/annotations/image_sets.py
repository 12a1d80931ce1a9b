"""The lists of splits in an `ImageSets` folder, as Pascal VOC and KITTI keep them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from tensorbox.annotations.builder import Builder, LabelFile
from tensorbox.annotations.files import child, read_lines
from tensorbox.annotations.locating import fold, parts_of, stem_of
from tensorbox.annotations.splits import split_named
from tensorbox.system.folders import walk_files


def with_listed_splits(files: Iterable[LabelFile]) -> Iterator[LabelFile]:
    """Each label file in the splits that `ImageSets` gives it, else in that of its folder."""
    sets_above, lists_in = cache(_sets_above), cache(_Lists)
    for file in files:
        folder = file.path.parent
        if not (sets := sets_above(folder, file.builder.source)):
            yield file
            continue
        listed = lists_in(sets, file.builder)
        unlisted = file.split if not listed.names else None if "train" in listed.names else "train"
        name = listed_name([*folder.relative_to(sets.parent).parts[1:], file.path.stem])
        for split in listed.splits_of(name) or [unlisted]:
            yield LabelFile(file.path, split, file.builder)


def _sets_above(folder: Path, source: Path) -> Path | None:
    homes = [h for h in folder.parents if h == folder.parent or h.is_relative_to(source)]
    found = (child(home, "ImageSets") for home in homes if source.is_dir())
    return next(filter(None, found), None)


def listed_name(parts: Sequence[str]) -> str:
    """A path as it is compared with the lines of a list: 'day 1/a' for 'Day 1', 'a.jpg'."""
    *folders, name = map(fold, parts or [""])
    return "/".join([*folders, stem_of(name.removesuffix(".xml"))])


def listed_names(file: Path) -> list[tuple[int, str]]:
    """The number and the `listed_name` of each line."""
    lines = read_lines(file)
    # A list for one class follows each name with 1, 0 or -1.
    flagged = [re.fullmatch(r"(.*\S)\s+(-1|0|1)", line) for _, line in lines]
    names = [m[1] for m in flagged if m] if all(flagged) else [line for _, line in lines]
    return [(n, listed_name(parts_of(name))) for (n, _), name in zip(lines, names, strict=True)]


class _Lists:
    def __init__(self, sets: Path, builder: Builder) -> None:
        names: dict[str, set[str]] = defaultdict(set)
        for file in walk_files(child(sets, "Main") or sets, max_depth=0):
            split = "trainval" if "trainval" in file.name.lower() else split_named([file.stem])
            # 'cat_train.txt' lists one class, not a split
            if split and re.fullmatch(r"[a-z]+\d*\.txt", file.name.lower()):
                builder.files[file] = None
                names[split].update(name for _, name in listed_names(file))
        both = names.pop("trainval", set())
        if not names["train"]:
            names["train"] = both - names["val"]
        elif not names["val"]:
            names["val"] = both - names["train"]
        self.names = {split: members for split, members in names.items() if members}
        self._stems = {s: {n.rpartition("/")[2] for n in names[s]} for s in self.names}

    def splits_of(self, name: str) -> list[str | None]:
        """By the name with its folders, or else by the file's name alone."""
        for table, key in ((self.names, name), (self._stems, name.rpartition("/")[2])):
            if splits := [split for split, members in table.items() if key in members]:
                return [*splits]
        return []
