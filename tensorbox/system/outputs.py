"""The names of the files that TensorBox writes, so that a search of a folder can leave them out.

Results often lie inside the data set's folder. The commands take their file names from here, and
the searches for labels and images ask here, so neither needs to know the other.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from tensorbox.system.folders import is_litter

PREDICTIONS, COUNTS = "predictions.json", "counts.csv"  # files in `predict`'s folder
DRAWN, FRAMES = "drawn", "frames"  # folders in it

TRACKS, EVENTS, OCCUPANCY = "tracks.txt", "events.csv", "occupancy.csv"  # in `count`'s folder
SUMMARY, REPORT, VIDEO, GRID = "summary.json", "report.html", "tracks.mp4", "grid.jpg"
COUNT_FILES = TRACKS, EVENTS, OCCUPANCY, SUMMARY, REPORT, VIDEO, GRID, PREDICTIONS

_RESULT = re.compile(
    r"(predictions|held_out|metrics)\.json|counts\.csv|rpc-.*_overlap[\d.]+\.txt|save\.ckpt-\d.*"
)
_OF_PREDICT = re.compile(r"drawn|frames|labels(_voc|_yolo|\.coco\.json|\.(json|idl|al|csv))")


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
