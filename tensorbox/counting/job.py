"""`tensorbox count`'s work: each frame's boxes go through the tracker and the study to files."""

import json
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox import console
from tensorbox.annotations.files import writing
from tensorbox.console import count, say, warn
from tensorbox.counting.box_file import box_writer
from tensorbox.counting.clock import elapsed
from tensorbox.counting.film import Film
from tensorbox.counting.footage import Footage, Shot
from tensorbox.counting.pictures import Canvas
from tensorbox.counting.recording import Clip
from tensorbox.counting.report import write_report
from tensorbox.counting.study import Settings, Study
from tensorbox.counting.tables import Tables, write_table
from tensorbox.counting.tracking import Tracker, Tracks
from tensorbox.counting.truth import describe
from tensorbox.errors import TensorBoxError
from tensorbox.inference.progress import progress
from tensorbox.media.drawing import save_image
from tensorbox.media.images import Size
from tensorbox.system import outputs
from tensorbox.system.interrupts import uninterrupted
from tensorbox.system.outputs import GRID, INTERVALS, MOVEMENTS, PREDICTIONS, REPORT, SUMMARY, VIDEO

_SECONDS_BETWEEN = 2, 60  # rewritings of the summary, and of the other files, while the count runs


class Job:
    """One count. `run` writes every output, also when it ends in an error or an interruption.

    Boxes are what cannot be had again, so each frame's are saved first, and a video, a report or a
    table that cannot be rewritten does not end the count. `extent` stands in for an unknown size.
    """

    def __init__(
        self,
        footage: Footage,
        settings: Settings,
        out: Path,
        *,
        draw: bool = True,
        save_boxes: bool = True,
        extent: Size = (1, 1),
    ) -> None:
        self.footage, self.settings, self.out = footage, settings, out
        self.has_failed = False
        self._first, self._saves_boxes = footage.recording.first, save_boxes
        self._tracker = Tracker(footage.thresholds, footage.size)
        reach = np.concatenate([[extent], *(region.points for region in settings.regions.all)])
        self._area = footage.size or tuple(np.ceil(reach.max(axis=0)).astype(int).tolist())
        self._canvas, source = Canvas(self._area), self._first.source
        self._film = Film(out / VIDEO, source, self._canvas) if draw and source else None
        self._is_running, self._has_read_all = True, False
        self._due = [0.0, time.monotonic() + _SECONDS_BETWEEN[0]]

    def run(self) -> None:
        name, duration = self.footage.recording.name, self.footage.recording.duration
        with ExitStack() as files, closing(self.footage.shots(self._break_off)) as shots:
            if not (first := next(shots, None)):  # until there is one, earlier results stay
                raise TensorBoxError(f"{name}: no frame can be read. Check the source.")
            with uninterrupted():
                self._begin(first, files)
            try:
                with progress("Counting", duration, self._status) as advance:
                    for shot in chain([first], shots):
                        with uninterrupted():
                            advance(self._take_from(shot, shots))
                self._has_read_all = True
            finally:
                with uninterrupted():
                    self._end()

    def _begin(self, first: Shot, files: ExitStack) -> None:
        out, footage = self.out, self.footage
        outputs.set_aside_live_results(out, keep_boxes=not self._saves_boxes)
        old = out / f".{uuid.uuid4().hex}.partial"  # so that all go, or none
        results = [
            out / name for name in outputs.COUNT_RESULTS if outputs.is_from_count(out / name)
        ]
        outputs.move_all(results, old)
        shutil.rmtree(old)

        self._study = study = Study(footage, self.settings, self._area)
        self._tables = Tables(out, files, study.counter.zones, study.words)
        self._save: Callable[[Clip, Shot], None] | None = None
        if self._saves_boxes:
            self._save = files.enter_context(
                box_writer(out / PREDICTIONS, footage, footage.is_resumed)
            )
        self._still = self._still_of(first)
        if not self.settings.regions.all:
            save_image(self._canvas.with_grid(self._still), out / GRID)
        if self._first.is_live:
            say(f"Counting from {footage.recording.name}. Ctrl-C ends it.")
        elif study.clock.start:
            say(f"The recording starts at {study.clock.exact(0)}, by {study.clock.origin}.")
        elif self.settings.every:
            say("The files state no time, so times are seconds. --start gives the time of day.")

    def _still_of(self, first: Shot) -> np.ndarray:
        image = first.image
        if image is None and self._first.source:
            with suppress(TensorBoxError), closing(self._first.source.frames()) as frames:
                image = next((frame.image for frame in islice(frames, 1)), None)
        if image is None:
            return np.full((*self._canvas.size[::-1], 3), 70, np.uint8)
        return self._canvas.fitted(image)

    def _take_from(self, shot: Shot, shots: Iterator[Shot]) -> float:
        """Take `shot`, and return the time that is reached.

        Saved frames are taken some at a time, as putting off Ctrl-C costs more than one of them.
        """
        until = time.monotonic() + 0.1
        self._take(shot)
        while shot.image is None and time.monotonic() < until and (later := next(shots, None)):
            self._take(shot := later)
        return shot.time

    def _take(self, shot: Shot) -> None:
        clip = self.footage.clip or self._first
        if self._save:
            self._save(clip, shot)
        if shot.after_gap:
            self._break_off()
            self._study.end_gap(shot.time)
        if self._film:
            self._film.expect(clip, shot)
        if finished := self._tracker.add(shot.number, shot.time, shot.found):
            self._count(finished)
        if (now := time.monotonic()) >= self._due[0]:
            self._write(with_slow_files=now >= self._due[1])

    def _count(self, finished: Iterable[Tracks]) -> None:
        study, canvas, film = self._study, self._canvas, self._film
        for tracks, events in map(study.add, finished):
            self._tables.add(tracks, events)
            if film and (picture := film.next_picture()) is not None:
                canvas.draw_tracks(picture, tracks, study.counter)
                canvas.draw_regions(picture, self.settings.regions)
                canvas.draw_lines_of_text(picture, [self._now(), *study.status()])
                film.write(picture, study.video_time)
        self._tables.flush()

    def _break_off(self) -> None:
        """End every track and visit at the last frame before a gap, and record the gap."""
        if not self._study.is_in_gap:
            with uninterrupted():
                self._count(self._tracker.finish())
                events = self._study.begin_gap()
                self._tables.add(self._study.last, events)
                self._tables.flush()
                if self._first.is_live:
                    self._write(with_slow_files=False)

    def _end(self) -> None:
        study, recording, self._is_running = self._study, self.footage.recording, False
        try:
            self._count(self._tracker.finish())
        except OSError:
            self._has_read_all = False
            raise
        finally:
            if study.is_in_gap and recording.clips[-1].duration:
                study.end_gap(max(recording.duration or 0, study.end))
            if self._film:
                self._film.close()
                self.has_failed |= self._film.has_failed
            summary = self._write(with_slow_files=True)

        followed, frames = count(study.tracks, "track"), count(study.frames, "frame")
        clips = f" of {len(recording.clips):,} clips" if recording.clips[1:] else ""
        gaps = f", and {count(len(study.gaps), 'gap')}" if study.gaps else ""
        say(f"Followed {followed} through {frames}{clips} ({elapsed(study.video_time)}{gaps}).")
        for line in study.status():
            say(f"  {line}")
        for line in describe(summary["truth"]) if summary["truth"] else ():
            say(line)
        for line in summary["warnings"]:
            warn(line)
        if not self.settings.regions.all:
            say(f"Draw lines and zones with --edit_regions, or read points off {self.out / GRID}")
        has_ended = self._has_read_all or any(clip.problem for clip in recording.clips)
        if self.footage.model and not (has_ended or self._first.is_live):
            say("The same command goes on from here.")
        say(f"Report: {self.out / REPORT}")

    def _now(self) -> str:
        study = self._study
        return f"{study.clock.brief(study.last.time)}, {len(study.last.ids)} in view"

    def _status(self) -> str:
        return "; ".join([self._now(), *self._study.status()])

    def _write(self, with_slow_files: bool) -> dict[str, Any]:
        """Rewrite the files that state totals, each as far as it can be. Returns the summary."""
        study, every, regions = self._study, self.settings.every, self.settings.regions
        summary = study.summary()
        is_whole = self._has_read_all and not (summary["dropped_frames"] and self._first.path)
        summary |= {"live": self._first.is_live, "running": self._is_running, "complete": is_whole}
        summary["warnings"] = self._tracker.doubts() + (summary["truth"] or {}).pop("warnings", [])

        def write_summary(path: Path) -> None:
            with writing(path) as file:
                file.write(json.dumps(summary, indent=2) + "\n")

        writers: dict[str, Callable[[Path], None]] = {SUMMARY: write_summary}
        if with_slow_files:
            if every:
                writers[INTERVALS] = lambda p: write_table(p, study.intervals.rows(study.spans()))
            if regions.lines[1:]:
                rows = study.intervals.movement_rows(study.spans(), None if every else study.end)
                writers[MOVEMENTS] = lambda p: write_table(p, rows)
            has_video = bool(self._film) and (self._is_running or (self.out / VIDEO).is_file())
            writers[REPORT] = lambda p: write_report(
                p, summary, study, self._canvas, self._still, has_video
            )
        for name, write in writers.items():
            try:
                write(self.out / name)
            except (OSError, TensorBoxError) as error:
                self._could_not_write(self.out / name, error)
        for place in range(1 + with_slow_files):
            self._due[place] = time.monotonic() + _SECONDS_BETWEEN[place]
        return summary

    def _could_not_write(self, path: Path, error: Exception) -> None:
        cause = f"{path} cannot be rewritten ({getattr(error, 'strerror', None) or error})."
        cure = "Close any program that has it open, and check the free space."
        if self._is_running:
            console.warn_once(str(path), f"{cause} The count goes on. {cure}")
        else:
            self.has_failed = True
            console.error(f"{cause} It is out of date. {cure} Then count again from saved boxes.")
