"""Has a ready-made model label varied pictures, shows the result, and stops if it is poor."""

import math
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tensorbox import boxes as geometry
from tensorbox.annotations import Annotation, Dataset, write_dataset
from tensorbox.console import command_line, count, say, warn
from tensorbox.errors import TensorBoxError
from tensorbox.inference import ready_made
from tensorbox.inference.detections import Detections
from tensorbox.inference.detector import Detector
from tensorbox.inference.progress import progress
from tensorbox.inference.sources import find_sources
from tensorbox.inference.video import detect_each
from tensorbox.media.drawing import GREY, draw_boxes, save_image
from tensorbox.media.images import read_image
from tensorbox.runs.teacher import IMAGES, LABELS, SHEET
from tensorbox.teaching.evidence import judged
from tensorbox.teaching.footage import Picture, folder_names, varied_pictures

_TIME_SHARE = 0.2  # of a run, for the teacher
_FEWEST_PICTURES, _MOST_PICTURES = 12, 240
_PAIRS_A_SECOND = 3  # of the teacher's time, that are read to choose from
_FEWEST_BOXES = 5  # of a class, to learn from
_MOST_DOUBT = 3  # doubtful boxes for each sure one
_SHEET_COLUMNS, _SHEET_ROWS, _SHEET_CELL = 3, 4, (640, 400)


def teach(names: Sequence[str], sources: Sequence[str], run: Path, minutes: float | None) -> Path:
    """Label the named things in images and videos, and return the label file, which is in `run`.

    It takes a share of `minutes`, the length of the whole run. Without them, nothing depends on
    the clock. It raises `TensorBoxError` where the labels are too few or too unsure to learn from.
    """
    files = _files(sources)
    engine = ready_made.load(names)
    seconds = 60 * _TIME_SHARE * (minutes or math.inf)
    deadline = time.monotonic() + seconds
    pairs = int(np.clip(_PAIRS_A_SECOND * seconds, _FEWEST_PICTURES, _MOST_PICTURES * 0.75))
    with tempfile.TemporaryDirectory(prefix=".frames-", dir=run) as scratch:
        pictures = varied_pictures(files, pairs, Path(scratch))[:_MOST_PICTURES]
        results = list(_looked_at(Detector(engine), engine.model.doubt, pictures, deadline))
        if not results:
            raise TensorBoxError(f"{', '.join(sources)}: no image there can be read.")
        pictures, found = _copied([each for each, _ in results], run), [each for _, each in results]

    annotations = judged(pictures, found, engine.model.threshold)
    in_order = sorted(annotations, key=lambda each: each.path)
    labels = Dataset(tuple(in_order), engine.description.classes, run / LABELS)
    write_dataset(labels, run / LABELS)
    save_image(_sheet(annotations, labels.classes), run / SHEET)
    shown = run.relative_to(Path.cwd()) if run.is_relative_to(Path.cwd()) else run
    ignored = sum(int(each.ignore.sum()) for each in annotations)
    say(
        f"The teacher labelled {count(labels.objects_per_class().sum(), 'box')} in "
        f"{count(len(annotations), 'image')}. {ignored:,} more, of which it is unsure, are ignored."
        f"\nLook at its boxes, as the new model learns its mistakes too: {shown / SHEET}"
    )
    correct = command_line("tensorbox", "label", shown / IMAGES, "--labels", shown / LABELS)
    if fault := _fault(labels, found, engine.model.threshold):
        raise TensorBoxError(
            f"{fault}, so nothing was trained. Try other words, or label these images yourself, "
            f"starting from its boxes:\n  {correct}"
        )
    say(f"To correct them: {correct}")
    return run / LABELS


def _files(sources: Sequence[str]) -> list[Path]:
    """The images and videos, less those of earlier runs that lie among them."""
    files, errors = find_sources(sources)
    if errors:
        raise errors[0]
    folders = {folder for file in files for folder in file.parents}
    runs = {folder for folder in folders if (folder / LABELS).is_file()}
    return [file for file in files if runs.isdisjoint(file.parents)] or files


def _looked_at(
    teacher: Detector, least: float, pictures: Sequence[Picture], deadline: float
) -> Iterator[tuple[Picture, Detections]]:
    """The boxes of each readable picture, for as long as there is time."""

    def read() -> Iterator[tuple[Picture, np.ndarray]]:
        for number, picture in enumerate(pictures):
            if number >= _FEWEST_PICTURES and time.monotonic() > deadline:
                return
            try:
                yield picture, read_image(picture.path)
            except TensorBoxError as error:
                warn(f"passed over an image. {error}")

    done = 0
    with (
        progress("Labelling", len(pictures), lambda: count(done, "image")) as advance,
        closing(detect_each(teacher, read(), least, tile=False)) as results,
    ):
        for result in results:
            advance(done := done + 1)
            yield result


def _copied(pictures: Sequence[Picture], run: Path) -> list[Picture]:
    """Copy the pictures into the run, which then needs nothing outside it."""
    names, copies = folder_names(pictures), []
    for picture in pictures:
        (folder := run / IMAGES / names[picture.scene]).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(picture.path, folder / picture.path.name)
        copies.append(picture._replace(path=folder / picture.path.name))
    return copies


def _fault(labels: Dataset, found: Sequence[Detections], threshold: float) -> str | None:
    """Why these labels should not be learned, if there is a reason."""
    for label, name in enumerate(labels.classes):
        if (boxes := int(labels.objects_per_class()[label])) < _FEWEST_BOXES:
            amount = f"only {count(boxes, 'box')} of" if boxes else "no"
            return f"the teacher found {amount} '{name}' in {count(len(found), 'image')}"
        scores = np.concatenate([each.scores[each.labels == label] for each in found])
        if (doubtful := (scores < threshold).sum()) > _MOST_DOUBT * (len(scores) - doubtful):
            return f"the teacher is unsure of {doubtful:,} of its {len(scores):,} boxes of '{name}'"
    return None


def _sheet(annotations: Sequence[Annotation], classes: Sequence[str]) -> Image.Image:
    """Some varied images with their labels, and with their ignore regions in grey."""
    shown = annotations[::2][: _SHEET_COLUMNS * _SHEET_ROWS]  # the first of each pair
    (width, height), rows = _SHEET_CELL, math.ceil(len(shown) / _SHEET_COLUMNS)
    sheet = Image.new("RGB", (width * _SHEET_COLUMNS, height * rows), "white")
    for number, each in enumerate(shown):
        whole = Image.fromarray(read_image(each.path))
        small = ImageOps.contain(whole, (width - 4, height - 4))
        boxes = geometry.scaled(each.boxes, small.width / whole.width, small.height / whole.height)
        drawn = draw_boxes(np.asarray(small), boxes[each.ignore], colour=GREY)
        drawn = draw_boxes(drawn, boxes[~each.ignore], each.labels[~each.ignore], classes)
        row, column = divmod(number, _SHEET_COLUMNS)
        sheet.paste(Image.fromarray(drawn), (column * width + 2, row * height + 2))
    return sheet
