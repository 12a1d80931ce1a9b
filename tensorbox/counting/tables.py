"""The files of a count that grow frame by frame. Each is whole whenever the process stops."""

import csv
import json
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import IO

import numpy as np

from tensorbox.annotations.formats.csv_table import as_text
from tensorbox.console import say
from tensorbox.counting.counter import Event, ZoneCount
from tensorbox.counting.refiner import Tracks
from tensorbox.system.outputs import COUNT_FILES, EVENTS, OCCUPANCY, PREDICTIONS, SUMMARY, TRACKS

_MOT_ROW = "%d,%d,%.2f,%.2f,%.2f,%.2f,%.4g,-1,-1,-1\n"


class Tables:
    """`tracks.txt`, `events.csv` and `occupancy.csv`. `files` closes them."""

    def __init__(self, out: Path, files: ExitStack, zones: Sequence[ZoneCount]) -> None:
        self._files: list[IO[str]] = []

        def opened(name: str) -> IO[str]:
            file = (out / name).open("w", encoding="utf-8", errors="backslashreplace", newline="")
            self._files.append(files.enter_context(file))
            return file

        self._tracks, self._events = opened(TRACKS), csv.writer(opened(EVENTS))
        self._events.writerow(["time", "frame", "name", "event", "track", "class"])
        self._zones, self._occupancies = zones, dict[str, int]()
        if zones:
            self._occupancy = csv.writer(opened(OCCUPANCY))
            self._occupancy.writerow(["time", "frame", "name", "occupancy"])
        else:
            (out / OCCUPANCY).unlink(missing_ok=True)  # that of an earlier count's zones
        self.flush()

    def add(self, tracks: Tracks, events: Sequence[Event]) -> None:
        """Write a frame's rows. A zone gets one where its occupancy has changed."""
        boxes, frame = tracks.boxes, tracks.number + 1
        columns = tracks.ids, boxes[:, :2], boxes[:, 2:] - boxes[:, :2], tracks.scores
        rows = np.column_stack(columns).tolist()
        self._tracks.write("".join(_MOT_ROW % (frame, *row) for row in rows))
        now = [f"{tracks.time:.3f}", frame]
        self._events.writerows(
            [*now, as_text(each.name), each.kind, each.track, as_text(each.class_name)]
            for each in events
        )
        for each in self._zones:
            if self._occupancies.get(each.zone.name) != each.occupancy:
                self._occupancies[each.zone.name] = each.occupancy
                self._occupancy.writerow([*now, as_text(each.zone.name), each.occupancy])
        self.flush()

    def flush(self) -> None:
        for file in self._files:
            file.flush()


def set_aside_live_results(out: Path, keep_boxes: bool) -> None:
    """Move an earlier count of a live source into a folder of its own, as it cannot be redone.

    With `keep_boxes`, a copy of its `predictions.json` stays in `out`.
    """
    try:
        was_live = json.loads((out / SUMMARY).read_bytes())["live"]
    except (OSError, ValueError, KeyError, TypeError):  # there is none, or it is not ours
        return
    if was_live:
        ended = datetime.fromtimestamp((out / SUMMARY).stat().st_mtime)
        folder = out / "earlier" / f"{ended:%Y-%m-%d_%H.%M.%S.%f}"[:-3]
        folder.mkdir(parents=True)
        for file in filter(Path.exists, (out / name for name in COUNT_FILES)):
            file.rename(folder / file.name)
        if keep_boxes and (folder / PREDICTIONS).is_file():
            shutil.copy2(folder / PREDICTIONS, out)
        say(f"Moved the earlier live count to {folder}")
