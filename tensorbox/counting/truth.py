"""How far a count is from the truth: from true tracks, or from a hand tally of some intervals."""

from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox.annotations.files import child, read_lines
from tensorbox.annotations.formats import mot
from tensorbox.annotations.problems import Unreadable
from tensorbox.console import count
from tensorbox.counting.clock import Clock
from tensorbox.counting.counter import Counter, Event
from tensorbox.counting.footage import Footage
from tensorbox.counting.intervals import seconds_observed
from tensorbox.counting.regions import Regions
from tensorbox.counting.settings import Settings
from tensorbox.counting.tally import Series, Tallied, read_tally
from tensorbox.counting.tracking import Tracks
from tensorbox.errors import TensorBoxError

Stretches = Sequence[tuple[float, float]]

_MARGIN = 2.0  # seconds around true tracks in which a count is still compared with them


def read_truth(footage: Footage, settings: Settings) -> "HandTally | TrueTracks | None":
    """Both kinds `add` each frame's events, and give a `summary` of the errors at any time."""
    if not (file := settings.truth):
        return None
    file = (file.is_dir() and child(file, "gt", "gt.txt")) or file
    if not file.is_file():
        raise Unreadable(file, "no such file. Give a MOT gt/gt.txt, or a hand tally as CSV.")
    if not settings.regions.all:
        raise TensorBoxError("--truth compares the counts at lines and zones. Give at least one.")
    if footage.recording.first.is_live:
        raise TensorBoxError("--truth needs a recording. Count a live source's saved boxes.")
    classes = settings.classes or footage.classes
    if rows := read_tally(file, footage.recording, settings.regions, classes, settings.every):
        return HandTally(file, rows, footage.recording.clock, settings.regions)
    return TrueTracks(file, footage, settings)


class HandTally:
    def __init__(self, file: Path, rows: list[Tallied], clock: Clock, regions: Regions) -> None:
        self._file, self._rows, self._clock, self._regions = file, rows, clock, regions
        self._counted = [0] * len(rows)
        self._starts, self._ends = np.array([(row.start, row.end) for row in rows]).T

    def add(self, tracks: Tracks, events: Sequence[Event]) -> None:
        time = tracks.time + 1e-6
        for event in events:
            for place in np.flatnonzero((self._starts <= time) & (time < self._ends)):
                self._counted[place] += self._rows[place].series.has(event)

    def summary(self, observed: Stretches) -> dict[str, Any]:
        intervals, partial, clock = [], set(), self._clock
        sums: dict[Series, np.ndarray] = defaultdict(lambda: np.zeros(3, int))
        for (start, end, series, true), counted in zip(self._rows, self._counted, strict=True):
            seconds = round(float(seconds_observed([start, end], observed)[0]), 3)
            label = f"{clock.brief(start)} to {clock.brief(end)}"
            when = {"start": clock.exact(start), "end": clock.exact(end), "label": label}
            error = _error(series, self._regions, counted, true)
            intervals.append(when | {"seconds_observed": seconds} | error)
            sums[series] += counted, true, abs(counted - true)
            if seconds < 0.98 * (end - start):
                partial.add(label)
        totals = [
            _error(series, self._regions, int(counted), int(true)) | {"absolute_error": int(wrong)}
            for series, (counted, true, wrong) in sums.items()
        ]
        others = f" and {count(len(partial) - 1, 'other')}" if len(partial) > 1 else ""
        warning = (
            f"Part of the tallied interval {min(partial, default='')}{others} was not observed. "
            "What was tallied in that time counts as an error."
        )
        spans = {(row.start, row.end) for row in self._rows}
        about = {"file": str(self._file), "covers": f"a tally of {count(len(spans), 'interval')}"}
        warnings = [warning] if partial else []
        return about | {"totals": totals, "intervals": intervals, "warnings": warnings}


class TrueTracks:
    """They are counted by the same rules, over the frames that they were labelled for."""

    def __init__(self, file: Path, footage: Footage, settings: Settings) -> None:
        size = mot.sequence_info(file.absolute().parent).size
        if size and footage.size and size != footage.size:
            raise TensorBoxError(
                f"{file} is of {size[0]}x{size[1]} frames, but the recording's are "
                f"{footage.size[0]}x{footage.size[1]}. Give the true tracks of this recording."
            )
        self._file, self._regions = file, settings.regions
        self._rows = _true_boxes(file, settings.classes)
        self._counter = Counter(settings.regions, ["true"], footage.size, settings.at_foot)
        self._counted, self._true = Tally[tuple[str, str]](), Tally[tuple[str, str]]()
        self._margin = _MARGIN * footage.recording.first.rate
        self._frames = self._rows[:, 0].copy()
        self._compared: list[int] = []  # the first and the last frame
        self._latest = -1

    def add(self, tracks: Tracks, events: Sequence[Event]) -> None:
        is_new, self._latest = (number := tracks.number) > self._latest, tracks.number
        if is_new and self._frames[0] - self._margin <= number <= self._frames[-1] + self._margin:
            self._compared[1:] = [number] if self._compared else [number, number]
            rows = self._rows[slice(*np.searchsorted(self._frames, [number, number + 1]))]
            ids, ones = rows[:, 1].astype(int), np.ones(len(rows))
            true = Tracks(number, tracks.time, ids, rows[:, 2:], ones, np.zeros(len(rows), int))
            self._true.update((event.name, event.kind) for event in self._counter.update(true))
            self._counted.update((event.name, event.kind) for event in events)

    def summary(self, observed: Stretches) -> dict[str, Any]:
        totals = [
            _error(Series(*key), self._regions, self._counted[key], self._true[key])
            for key in self._regions.words
            if key[1] != "leave"
        ]
        first, last = (number + 1 for number in self._compared or [-1, -1])
        warning = (
            f"{self._file} goes on to frame {self._frames[-1] + 1:,.0f}, but {self._latest + 1:,} "
            "were counted. Check that these are the true tracks of this recording."
        )
        warnings = [warning] if self._frames[-1] > self._latest + 2 else []
        about = {"file": str(self._file), "covers": f"true tracks in frames {first:,} to {last:,}"}
        return about | {"totals": totals, "intervals": [], "warnings": warnings}


def _error(series: Series, regions: Regions, counted: int, true: int) -> dict[str, Any]:
    word = regions.words[series.name, series.kind] if series.kind else None
    names = {"name": series.name, "event": word, "class": series.label}
    return names | {"counted": counted, "true": true, "error": counted - true}


def describe(truth: dict[str, Any]) -> Iterator[str]:
    """The lines to print for a `summary`."""
    yield f"Against {truth['file']}, {truth['covers']}:"
    for row in truth["totals"]:
        name = " ".join(filter(None, (row["name"], row["event"], row["class"])))
        share = f" ({row['error'] / row['true']:+.0%})" if row["true"] and row["error"] else ""
        error = f"error {row['error']:+,}{share}" if row["error"] else "no error"
        yield f"  {name}: {row['counted']:,} counted, {row['true']:,} true, {error}"


def _true_boxes(file: Path, classes: Sequence[str] | None) -> np.ndarray:
    """[n, 6] frame from 0, id, x1, y1, x2, y2, in order. A track's skipped frames are filled."""
    listing = child(file.parent, "labels.txt")
    names = [name.casefold() for _, name in read_lines(listing)] if listing and classes else []
    wanted = {n for n, name in enumerate(names, 1) if name in map(str.casefold, classes or ())}
    if names[1:] and not wanted:
        raise Unreadable(listing, "it has none of the --classes. Spell them alike in both.")
    tracks, lowest = defaultdict[int, dict[int, Sequence[float]]](dict), 1
    rows: Iterable[mot.TrackRow] = ()
    with suppress(TensorBoxError, StopIteration):  # unless its first row is one, it is no MOT file
        rows = chain([next(rest := mot.track_rows(file))], rest)
    for row in rows:
        lowest = min(lowest, row.frame)
        if row.seventh == 0 or (wanted and row.eighth not in wanted):
            continue
        if row.track < 0 or row.frame in tracks[row.track] or not 0 <= row.frame <= 10**7:
            problem = "a true track has an id from 0 up, once in a frame. Give gt.txt, not det.txt."
            raise Unreadable(f"{file}, line {row.line}", problem)
        tracks[row.track][row.frame] = row.corners
    if not tracks:
        raise Unreadable(
            file,
            "it has neither true tracks (frame, id, left, top, width, height) nor the header of a "
            "hand tally, such as start,end,name,event,count. Save a spreadsheet as CSV.",
        )
    parts = []
    for track, boxes in tracks.items():
        known = sorted(boxes)
        frames = np.arange(known[0], known[-1] + 1)
        corners = [np.interp(frames, known, each) for each in np.array([boxes[n] for n in known]).T]
        parts.append(np.column_stack([frames - lowest, np.full(len(frames), track), *corners]))
    table = np.concatenate(parts)
    return table[np.lexsort((table[:, 1], table[:, 0]))]
