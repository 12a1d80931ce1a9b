"""`tensorbox count`'s work: each frame's boxes go through both passes of tracking to the counter,
and from there to the files.
"""

import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox import console
from tensorbox.annotations.files import writing
from tensorbox.console import count, say
from tensorbox.counting.counter import Counter, Event
from tensorbox.counting.footage import Footage, Shot
from tensorbox.counting.history import HeatMap, Timeline
from tensorbox.counting.pictures import Canvas, clock
from tensorbox.counting.refiner import Refiner, Tracks
from tensorbox.counting.regions import Regions
from tensorbox.counting.report import write_report
from tensorbox.counting.tables import Tables, set_aside_live_results
from tensorbox.counting.tracker import Tracker
from tensorbox.errors import TensorBoxError
from tensorbox.inference.progress import progress
from tensorbox.inference.results import predictions_writer
from tensorbox.inference.video import frame_keys
from tensorbox.media.drawing import save_image
from tensorbox.media.video import Frame, VideoWriter
from tensorbox.system.interrupts import uninterrupted
from tensorbox.system.outputs import GRID, PREDICTIONS, REPORT, SUMMARY, VIDEO

_SECONDS_BETWEEN = {SUMMARY: 2, REPORT: 60}  # rewritings, while the count goes on


class Job:
    """One count. `run` writes every output, also when it ends in an error or an interruption."""

    def __init__(
        self,
        footage: Footage,
        regions: Regions,
        out: Path,
        *,
        draw: bool = True,
        save_boxes: bool = True,
        at_foot: bool = False,
    ) -> None:
        self.footage, self.regions, self.out = footage, regions, out
        self.failures = 0
        self._tracker, self._refiner = Tracker(footage.threshold), Refiner(footage.threshold)
        self._counter = Counter(regions, footage.classes, footage.size, at_foot)
        self._is_live = bool(footage.source and footage.source.is_live)
        self._saves_boxes = save_boxes and footage.source is not None

        reach = np.concatenate([[footage.extent], *(region.points for region in regions.all)])
        size = footage.size or tuple(np.ceil(reach.max(axis=0)).astype(int).tolist())
        self._canvas, self._heat = Canvas(size), HeatMap(size)
        self._timeline = Timeline(1 + 2 * len(regions.lines) + len(regions.zones))
        self._still = np.full((*self._canvas.size[::-1], 3), 70, np.uint8)
        can_draw = draw and footage.source is not None
        self._video = VideoWriter(out / VIDEO, footage.rate, self._is_live) if can_draw else None
        self._pictures: deque[np.ndarray] = deque()  # of the frames that the refiner holds

        self._last = Tracks.empty(-1, 0.0)  # the last frame that was counted
        self._frames, self._started, self._is_complete = 0, "", False
        self._gaps: list[dict[str, float | None]] = []
        self._written_at = dict.fromkeys(_SECONDS_BETWEEN, time.monotonic())

    def run(self) -> None:
        with ExitStack() as files, closing(self.footage.shots(self._break_off)) as shots:
            if not (first := next(shots, None)):  # until there is one, earlier results stay
                raise TensorBoxError(
                    f"{self.footage.name}: no frame can be read. Check the source."
                )
            save_boxes = self._begin(first, files)
            try:
                with progress("Counting", self.footage.duration, self._status) as advance:
                    for shot in chain([first], shots):
                        with uninterrupted():
                            save_boxes(shot)
                            self._take(shot)
                        advance(shot.time)
                self._is_complete = True
            finally:
                with uninterrupted():
                    self._end()

    def _begin(self, first: Shot, files: ExitStack) -> Callable[[Shot], None]:
        """Open the files. Returns the function that saves a frame's boxes."""
        footage, source = self.footage, self.footage.source
        set_aside_live_results(self.out, keep_boxes=not self._saves_boxes)
        if self._is_live:
            self._started = datetime.now().astimezone().isoformat(timespec="seconds")
            say(f"Counting from {footage.name}. Ctrl-C ends it.")
        self._tables = Tables(self.out, files, self._counter.zones)
        if (image := footage.still if first.image is None else first.image) is not None:
            self._still = self._canvas.fitted(image)
        if not self.regions.all:
            save_image(self._canvas.with_grid(self._still), self.out / GRID)
        self._write_summary()
        if not (source and self._saves_boxes):
            return lambda shot: None
        writer = predictions_writer(self.out / PREDICTIONS, footage.classes, growing=True)
        write = files.enter_context(writer)

        def save_boxes(shot: Shot) -> None:
            frame = Frame(shot.number, shot.time, np.asarray(shot.image), shot.after_gap, shot.path)
            origin, number = (frame.path, None) if frame.path else (source.path, frame.number)
            write(origin or source.name, number, shot.found, **frame_keys(frame, footage.threshold))

        return save_boxes

    def _take(self, shot: Shot) -> None:
        if shot.after_gap:
            self._break_off()
            self._gaps[-1]["end"] = round(shot.time, 3)
        if self._video and shot.image is not None:
            self._pictures.append(self._canvas.fitted(shot.image))
        links = self._tracker.update(shot.time, shot.found)
        for tracks in self._refiner.add(shot.number, shot.time, links):
            self._count(tracks)
        for name, write in (SUMMARY, self._write_summary), (REPORT, self._report):
            if time.monotonic() - self._written_at[name] > _SECONDS_BETWEEN[name]:
                write()
                self._written_at[name] = time.monotonic()

    def _count(self, tracks: Tracks) -> None:
        counter = self._counter
        self._tables.add(tracks, counter.update(tracks))
        totals = [line.total(kind) for line in counter.lines for kind in ("forward", "backward")]
        occupancies = [zone.occupancy for zone in counter.zones]
        self._timeline.add(tracks.time, [len(tracks.ids), *totals, *occupancies])
        if len(self._last.ids):  # they stood there until this frame
            self._heat.add(counter.points_of(self._last.boxes), tracks.time - self._last.time)
        self._last, self._frames = tracks, self._frames + 1

        if self._video:
            picture = self._pictures.popleft()
            self._canvas.draw_tracks(picture, tracks, counter)
            self._canvas.draw_regions(picture, self.regions)
            self._canvas.draw_counts(picture, counter, tracks)
            try:
                self._video.write(picture, tracks.time)
            except TensorBoxError as error:  # the counts matter more than the video
                console.error(error)
                self.failures, self._video = self.failures + 1, None
                self._pictures.clear()

    def _break_off(self) -> None:
        """End every track and visit at the last frame before a gap, and record the gap."""
        if self._gaps and self._gaps[-1]["end"] is None:
            return
        with uninterrupted():
            for tracks in self._refiner.finish():
                self._count(tracks)
            self._tracker.forget()
            self._last = Tracks.empty(self._last.number, self._last.time)
            self._tables.add(self._last, [*self._counter.update(self._last), Event("", "gap")])
            self._gaps.append({"start": round(self._last.time, 3), "end": None})
            self._write_summary()

    def _end(self) -> None:
        for tracks in self._refiner.finish():
            self._count(tracks)
        self._write_summary()
        if self._video:
            self._video.close()
        self._report()

        followed, frames = count(self._refiner.ids_given, "track"), count(self._frames, "frame")
        say(f"Followed {followed} through {frames} ({clock(self._last.time)}).")
        for line in self._counter.status():
            say(f"  {line}")
        if not self.regions.all:
            say(f"Choose points for a --line or a --zone from {self.out / GRID}")
        say(f"Report: {self.out / REPORT}")

    def _status(self) -> str:
        now = f"{clock(self._last.time)}, {len(self._last.ids)} in view"
        return "; ".join([now, *self._counter.status()])

    def _summary(self) -> dict[str, Any]:
        return self._counter.summary() | {
            "source": self.footage.name,
            "live": self._is_live,
            "started": self._started or None,
            "complete": self._is_complete,
            "frame_size": self.footage.size,
            "frames": self._frames,
            "dropped_frames": self._last.number + 1 - self._frames,
            "seconds": round(self._last.time, 3),
            "tracks": self._refiner.ids_given,
            "threshold": round(self.footage.threshold, 6),
            "gaps": self._gaps,
        }

    def _write_summary(self) -> None:
        with writing(self.out / SUMMARY) as file:
            file.write(json.dumps(self._summary(), indent=2) + "\n")

    def _report(self) -> None:
        canvas, still = self._canvas, self._still
        pictures = {
            "frame": still.copy() if self.regions.all else canvas.with_grid(still),
            "heat": canvas.with_heat(still, self._heat.seconds),
        }
        canvas.draw_regions(pictures["frame"], self.regions)
        video = VIDEO if self._video else None
        write_report(self.out / REPORT, self._summary(), self._timeline, pictures, video)
