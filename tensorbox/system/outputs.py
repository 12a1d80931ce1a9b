"""The files that TensorBox writes: their names, and the care of those that cannot be made again.

Results often lie inside the data set's folder. The commands take their file names from here, and
the searches for labels and images ask here, so neither needs to know the other.
"""

import re
import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

from tensorbox.console import say
from tensorbox.errors import TensorBoxError
from tensorbox.system.folders import is_litter

PREDICTIONS, COUNTS = "predictions.json", "counts.csv"  # files in `predict`'s folder
DRAWN, FRAMES = "drawn", "frames"  # folders in it
EARLIER = "earlier"  # where both commands keep the results of live sources

TRACKS, EVENTS, OCCUPANCY = "tracks.txt", "events.csv", "occupancy.csv"  # in `count`'s folder
SUMMARY, REPORT, VIDEO, GRID = "summary.json", "report.html", "tracks.mp4", "grid.jpg"
INTERVALS, MOVEMENTS, REGIONS = "intervals.csv", "movements.csv", "regions.json"
COUNT_RESULTS = TRACKS, EVENTS, OCCUPANCY, INTERVALS, MOVEMENTS, REPORT, VIDEO, GRID, SUMMARY
COUNT_FILES = *COUNT_RESULTS, PREDICTIONS, REGIONS

STREAM_NAME = r"camera \d+$|/dev/video\d+$|[A-Za-z][\w+.-]+://"  # as results name a live source

_RESULT = re.compile(
    r"(predictions|held_out|metrics)\.json|counts\.csv|rpc-.*_overlap[\d.]+\.txt|save\.ckpt-\d.*"
)
_OF_PREDICT = re.compile(
    r"drawn|frames|earlier|zones\.csv"
    r"|labels(_voc|_yolo|\.coco\.json|\.(json|idl|al|csv|geojson|gpkg))"
)


def by_authorship(folder: Path, files: Iterable[Path]) -> tuple[list[Path], list[Path], list[Path]]:
    """Files below `folder`: the user's, those in `predict`'s folders, runs' and counts'."""
    users: list[Path] = []
    drafts: list[Path] = []
    results: list[Path] = []
    homes = {folder: users}

    def home_of(here: Path) -> list[Path]:
        if here not in homes:
            above = home_of(here.parent)
            homes[here] = results if _is_run(here) else drafts if _is_predicted(here) else above
        return homes[here]

    for file in files:
        (results if is_from_count(file) else home_of(file.parent)).append(file)
    return users, drafts, results


def holds_drawings(folder: Path) -> bool:
    """Whether its images are copies with boxes on them, from `predict` or `evaluate`."""
    homes = [each.parent for each in (folder, *folder.parents) if each.name == DRAWN]
    if _is_run(folder.parent):
        homes.append(folder)
    return any((home / PREDICTIONS).is_file() for home in homes)


def has_predictions(folder: Path) -> bool:
    """Whether `predict` has written into it."""
    return all((folder / name).is_file() for name in (PREDICTIONS, COUNTS))


def is_from_count(file: Path) -> bool:
    """Whether `count` wrote it."""
    marks = TRACKS, EVENTS, SUMMARY
    return file.name in COUNT_FILES and all((file.parent / name).is_file() for name in marks)


def set_aside_live_results(out: Path, keep_boxes: bool = False) -> None:
    """Move what `count` or `predict` made of a live source to `earlier/`, as it cannot be redone.

    With `keep_boxes`, a copy of `predictions.json` stays in `out`, to be counted again.
    """
    boxes = out / PREDICTIONS
    loses_boxes = re.match(STREAM_NAME, _first_value(boxes, "image_path")) and not keep_boxes
    if not (loses_boxes or _first_value(out / SUMMARY, "live") == "true"):
        return
    results = [out / name for name in (*COUNT_RESULTS, PREDICTIONS, COUNTS)]
    if (out / DRAWN).exists() or has_predictions(out):
        results += [p for p in out.iterdir() if _OF_PREDICT.fullmatch(p.name) and p.name != EARLIER]
    ended = datetime.fromtimestamp(max(path.stat().st_mtime for path in results if path.exists()))
    folder = out / EARLIER / f"{ended:%Y-%m-%d_%H.%M.%S.%f}"[:-3]
    while folder.exists():
        folder = folder.with_name(f"{folder.name}+")
    move_all([path for path in results if not (keep_boxes and path == boxes)], folder)
    if keep_boxes and boxes.exists():
        shutil.copy2(boxes, folder)
    say(f"Moved the earlier results of a live source to {folder}")


def move_all(paths: Iterable[Path], folder: Path) -> None:
    """Move those that exist into a new folder: all, or none if one of them cannot be moved."""
    with ExitStack() as undo:
        folder.mkdir(parents=True)
        undo.callback(folder.rmdir)
        for path in filter(Path.exists, paths):
            try:
                undo.callback(path.rename(folder / path.name).rename, path)
            except OSError as error:
                raise TensorBoxError(
                    f"{path} cannot be replaced ({error.strerror}). Close any program that has it "
                    "open, or choose another --out."
                ) from None
        undo.pop_all()


def _first_value(file: Path, key: str) -> str:
    """The first text or word under `key` in a JSON file of ours, which may be torn or very long."""
    with suppress(OSError), file.open(encoding="utf-8", errors="replace") as text:
        if found := re.search(rf'"{key}":\s*("[^"]*|\w+)', text.read(2**20)):
            return found[1].removeprefix('"')
    return ""


def _is_run(folder: Path) -> bool:
    return (folder / "hypes.json").is_file() and (
        (folder / "metrics.jsonl").is_file() or any(folder.glob("save.ckpt-*"))
    )


def _is_predicted(folder: Path) -> bool:
    """Whether it holds `predict`'s files and nothing else."""
    if not has_predictions(folder):
        return False
    names = (path.name for path in folder.iterdir() if not is_litter(path.name))
    return all(_RESULT.fullmatch(name) or _OF_PREDICT.fullmatch(name) for name in names)
