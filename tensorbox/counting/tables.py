"""A count's tables: those that grow frame by frame, and those that are written whole."""

import csv
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from tensorbox.annotations.files import writing
from tensorbox.annotations.formats.csv_table import as_text
from tensorbox.counting.counter import Event
from tensorbox.counting.study import Study
from tensorbox.counting.tracking import Tracks
from tensorbox.system.outputs import EVENTS, OCCUPANCY, TRACKS

_MOT_ROW = "%d,%d,%.2f,%.2f,%.2f,%.2f,%.4g,-1,-1,-1\n"


class Tables:
    """`tracks.txt`, `events.csv` and `occupancy.csv`. `files` closes them."""

    def __init__(self, out: Path, files: ExitStack, study: Study) -> None:
        self._files: list[IO[str]] = []

        def opened(name: str) -> IO[str]:
            file = (out / name).open("w", 2**20, "utf-8", "backslashreplace", newline="")
            self._files.append(files.enter_context(file))
            return file

        self._tracks, self._events = opened(TRACKS), csv.writer(opened(EVENTS))
        self._events.writerow(["time", "frame", "name", "event", "track", "class"])
        self._zones, self._words = study.counter.zones, study.words
        self._occupancies: dict[str, int] = {}
        if self._zones:
            self._occupancy = csv.writer(opened(OCCUPANCY))
            self._occupancy.writerow(["time", "frame", "name", "occupancy"])
        self.flush()

    def add(self, tracks: Tracks, events: Sequence[Event]) -> None:
        """Write a frame's rows. A zone gets one where its occupancy has changed."""
        frame = tracks.number + 1
        rows = zip(tracks.ids.tolist(), tracks.boxes.tolist(), tracks.scores.tolist(), strict=True)
        for track, (x1, y1, x2, y2), score in rows:
            self._tracks.write(_MOT_ROW % (frame, track, x1, y1, x2 - x1, y2 - y1, score))
        now = f"{tracks.time:.3f}", frame
        for each in events:
            word = self._words.get((each.name, each.kind), each.kind)
            self._events.writerow([*now, *_safe([each.name, word, each.track, each.class_name])])
        for zone in self._zones:
            if self._occupancies.get(zone.zone.name) != zone.occupancy:
                self._occupancies[zone.zone.name] = zone.occupancy
                self._occupancy.writerow([*now, as_text(zone.zone.name), zone.occupancy])

    def flush(self) -> None:
        """Rows reach the files only here, so that a reader never meets half of one."""
        for file in self._files:
            file.flush()


def write_table(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with writing(path) as file:
        csv.writer(file).writerows(map(_safe, rows))


def _safe(cells: Iterable[object]) -> list[object]:
    return [as_text(cell) if isinstance(cell, str) else cell for cell in cells]
