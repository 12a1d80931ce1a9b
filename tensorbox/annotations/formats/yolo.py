"""YOLO label files: `class cx cy width height` or a polygon, in fractions of the image."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from tensorbox.annotations.builder import Builder, LabelFile
from tensorbox.annotations.dataset import Dataset
from tensorbox.annotations.exporting import boxes_of, copy_image, file_names, size_of
from tensorbox.annotations.files import child, read_lines, writing
from tensorbox.annotations.formats.yolo_columns import Columns, SampledRow, columns_of
from tensorbox.annotations.locating import stem_of, twin_folder, without_upload_prefix
from tensorbox.annotations.problems import BadValue, Unreadable
from tensorbox.annotations.shapes import in_pixels
from tensorbox.annotations.values import is_number, number, whole_number
from tensorbox.boxes import clipped
from tensorbox.console import count, warn
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import images_in
from tensorbox.system.folders import walk_files

_SAMPLED_ROWS = 500


class _Pair(NamedTuple):
    image: Path
    label: Path | None
    split: str | None
    names: dict[int, str]


class LabelReader:
    """Pairs images with their label files, and reads those in `finish`."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._variant = builder, builder.variant
        self._names: dict[int, str] = {}
        self._pairs: list[_Pair] = []
        self._listings: dict[Path, dict[str, Path]] = {}
        self._seen: set[Path] = set()

    def use_names(self, names: dict[int, str], has_keypoints: bool = False) -> None:
        """Set the class names of the files that are added from now on."""
        self._names = names
        self._variant = self._variant or ("pose" if has_keypoints else "")
        self._builder.classes.declare(names.values())

    def label_of(self, image: Path) -> Path | None:
        return self._labels_for(image.parent).get(stem_of(image.name))

    def add_images(self, images: Sequence[Path], place: Path, split: str | None) -> None:
        """Add the images of a folder or a list. One without a label file is a negative."""
        if any(map(self.label_of, images)):
            self._add([(image, self.label_of(image)) for image in images], split)
        else:
            message = "none of its images has a label file, so it is left out."
            self._builder.warn("unlabelled split", place, message)

    def add_folder(self, folder: Path, split: str | None) -> None:
        """Add the images below a folder."""
        images = images_in(folder)
        self.add_images(images, folder, split)
        for each in dict.fromkeys([folder, *(image.parent for image in images)]):
            self._seen.update(self._labels_for(each).values())

    def add_labels(self, labels: Sequence[Path], split: str | None, negatives: bool) -> None:
        """Add label files of one folder, and with `negatives` the other images beside theirs."""
        folder, by_stem = labels[0].parent, _by_stem(labels)
        twin = twin_folder(folder, r"labels(_with_ids)?", "images", "JPEGImages")
        images = (twin and images_in(twin, 0)) or images_in(folder, 0)
        pairs = [(image, by_stem.get(stem_of(image.name))) for image in images]
        for label in () if pairs else labels:
            if image := LabelFile(label, split, self._builder).find(label.stem):
                pairs.append((image, label))
        self._add([pair for pair in pairs if negatives or pair[1]], split)
        self._seen.update(labels)

    def finish(self) -> None:
        """Read all that was added, and report the label files that no image has claimed."""
        builder, labelled = self._builder, [pair for pair in self._pairs if pair.label]
        columns = self._columns([pair.label for pair in labelled if pair.label])
        for pair in self._pairs if labelled else ():
            with builder.at(pair.label):
                self._read(pair, columns)
        for label in filter(_has_rows, sorted(self._seen - builder.files.keys())):
            if not labelled:
                cure = "Put the images beside the labels, or in an 'images' folder next to theirs."
                raise Unreadable(label, f"found no image, and YOLO boxes need its size. {cure}")
            builder.warn("stray label file", label, "no image has its name, so it is skipped.")
        if not labelled:
            message = "found no image with a YOLO label file. Check the paths."
            raise Unreadable(builder.source, message)

    def _labels_for(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listings:
            homes = [child(folder.parent, "labels"), child(folder, "labels"), folder]
            homes.append(twin_folder(folder, "images|jpegimages", "labels"))  # the last one wins
            files = [file for home in homes if home for file in walk_files(home, 0)]
            self._listings[folder] = _by_stem([f for f in files if f.suffix.lower() == ".txt"])
        return self._listings[folder]

    def _add(self, pairs: list[tuple[Path, Path | None]], split: str | None) -> None:
        exact = {label for image, label in pairs if label and _is_named_after(label, image)}
        owners: dict[Path, Path] = {}
        for image, label in pairs:
            if label and label in exact and not _is_named_after(label, image):
                continue  # the original of an uploaded copy that is there too
            if label and owners.setdefault(label, image) != image:
                message = f"it may belong to {owners[label]} or {image}. Rename or remove one."
                self._builder.fail(label, message, "ambiguous image")
            else:
                self._pairs.append(_Pair(image, label, split, self._names))

    def _columns(self, labels: list[Path]) -> Columns:
        rows: list[SampledRow] = []
        for index in np.random.default_rng(0).permutation(len(labels)):
            with suppress(BadValue, Unreadable):  # reading the file will tell
                for _, line in read_lines(labels[index])[:50]:
                    cells = _cells(line)
                    values, last = _values(cells), cells[-1]
                    rows.append(SampledRow(index, values, last.lstrip("-").isdecimal()))
            if len(rows) >= _SAMPLED_ROWS:
                break
        try:
            return columns_of(rows, self._variant)
        except BadValue as error:
            raise Unreadable(labels[rows[0].file], str(error)) from None

    def _read(self, pair: _Pair, columns: Columns) -> None:
        image, label, split, names = pair
        file = LabelFile(label or image, split, self._builder)
        entry = file.image(image.name, "line", path=image)
        entry.is_vouched = bool(label)
        if label and (lines := read_lines(label)) and (size := entry.measured()):
            for line_number, line in lines:
                with entry.at(line_number):
                    cells = _cells(line)
                    box, score = columns.box_and_score(_values(cells))
                    entry.box(in_pixels(box, size), self._name(cells[0], names), score=score)

    def _name(self, cell: str, names: dict[int, str]) -> str:
        if cell in names.values() and not is_number(cell):
            return cell
        class_id = whole_number(cell, "the class", ",")
        if not names:
            return self._builder.classes.numbered(class_id, first=0)
        if class_id not in names:
            known = f"{min(names)} to {max(names)}"
            raise BadValue(f"the class is {class_id}, but only {known} have names. Add its name.")
        return names[class_id]


def _is_named_after(label: Path, image: Path) -> bool:
    return stem_of(label.stem) == stem_of(image.name)


def _by_stem(labels: Sequence[Path]) -> dict[str, Path]:
    """Label files by their image's stem: as it is, and as it was before Label Studio's upload."""
    originals = [stem_of(without_upload_prefix(label.stem)) for label in labels]
    uses = Counter(originals)
    pairs = zip(originals, labels, strict=True)
    by_original = {stem: label for stem, label in pairs if uses[stem] == 1}
    return by_original | {stem_of(label.stem): label for label in labels}


def _values(cells: list[str]) -> list[float]:
    if len(cells) < 5:
        raise BadValue("expected class, x and y of the centre, width and height. Complete it.")
    return [number(cell, "a value", "," if "," in cell else "") for cell in cells[1:]]


def _cells(line: str) -> list[str]:
    cells = [cell.strip(",\"'") for cell in re.split(r"[\s;]+", line.partition("#")[0].strip())]
    return [cell for cell in (cells[0].split(",") if len(cells) == 1 else cells) if cell]


def _has_rows(label: Path) -> bool:
    rows = [_cells(line) for _, line in read_lines(label)[:1]]
    return any(len(cells) >= 5 and all(map(is_number, cells[1:5])) for cells in rows)


def write(dataset: Dataset, out: Path) -> None:
    """Boxes are cut at the image's edges, because other trainers refuse values outside 0..1."""
    splits, cut = {}, 0
    names = file_names(dataset.annotations, with_folders=True)
    for annotation, name in zip(dataset.annotations, names, strict=True):
        boxes = [box for box in boxes_of(annotation) if not box.ignore]
        if not (size := size_of(annotation) if boxes else (1, 1)):
            raise TensorBoxError(
                f"{annotation.path}: YOLO needs this image's size, but the labels do not state it "
                "and the image cannot be read. Put the images with the labels."
            )
        split = annotation.split or "train"
        splits[split] = f"images/{split}"
        (out / splits[split]).mkdir(parents=True, exist_ok=True)
        copy_image(annotation, out / splits[split] / name)
        with writing(out / "labels" / split / name.with_suffix(".txt")) as file:
            for corners, label, _, score in boxes:
                x1, y1, x2, y2 = inside = clipped(np.array(corners, float), *size).tolist()
                cut += inside != corners
                values = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
                row = [round(v / side, 10) for v, side in zip(values, size * 2, strict=True)]
                if min(row[2:]) > 0:
                    print(label, *row, *([] if score is None else [score]), file=file)
    if cut:
        warn(f"YOLO has no boxes outside the image: cut {count(cut, 'box')} at its edges.")
    if "train" in splits:  # other trainers insist on a val key
        splits = {"train": "images/train", "val": "images/train", **splits}
    with writing(out / "data.yaml") as file:
        document = {**splits, "names": dict(enumerate(dataset.classes))}
        yaml.safe_dump(document, file, allow_unicode=True, sort_keys=False)
