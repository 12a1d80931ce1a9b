"""`tensorbox count`'s work: each frame's boxes go through the tracker and the study to files."""

import json
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tensorbox import console
from tensorbox.annotations.files import writing
from tensorbox.console import count, say, warn
from tensorbox.counting.box_file import box_writer
from tensorbox.counting.clock import elapsed
from tensorbox.counting.counter import Event
from tensorbox.counting.film import Film
from tensorbox.counting.footage import Footage, Shot
from tensorbox.counting.pictures import Canvas
from tensorbox.counting.report import write_report
from tensorbox.counting.settings import Settings
from tensorbox.counting.study import Study
from tensorbox.counting.tables import Tables, write_table
from tensorbox.counting.tracking import Tracker, Tracks
from tensorbox.counting.truth import describe, read_truth
from tensorbox.errors import TensorBoxError
from tensorbox.inference.progress import progress
from tensorbox.media.drawing import save_image
from tensorbox.system import outputs
from tensorbox.system.interrupts import uninterrupted
from tensorbox.system.outputs import GRID, INTERVALS, MOVEMENTS, PREDICTIONS, REPORT, SUMMARY, VIDEO

_SECONDS_BETWEEN = 2, 60  # rewritings of the summary, and of the other files, while the count runs


class Job:
    """One count. `run` writes every output, also when it ends in an error or an interruption.

    Boxes are what cannot be had again, so each frame's are saved first, and a video, a report or a
    table that cannot be rewritten does not end the count.
    """

    def __init__(
        self, footage: Footage, settings: Settings, out: Path, draw: bool, save_boxes: bool = True
    ) -> None:
        self.footage, self.settings, self.out = footage, settings, out
        self.has_failed = False
        self._first, self._saves_boxes = footage.recording.first, save_boxes
        self._tracker = Tracker(footage.thresholds, footage.size)
        self._truth = read_truth(footage, settings)
        reach = np.concatenate([[footage.reach], *(each.points for each in settings.regions.all)])
        self._area = footage.size or tuple(np.ceil(reach.max(axis=0)).astype(int).tolist())
        self._canvas, self._film = Canvas(self._area), None
        if draw and (source := self._first.source):
            self._film = Film(out / VIDEO, footage.recording, source, self._canvas)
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
                with progress("Counting", duration, lambda: "; ".join(self._captions())) as advance:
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
        results = (out / name for name in outputs.COUNT_RESULTS)
        outputs.move_all(list(filter(outputs.is_from_count, results)), old)
        shutil.rmtree(old)

        self._study = study = Study(footage, self.settings, self._area)
        self._tables = Tables(out, files, study)
        boxes = box_writer(out / PREDICTIONS, footage)
        self._save = files.enter_context(boxes) if self._saves_boxes else None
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
        if image is None:
            _, image = next(self.footage.recording.pictures(), (0, None))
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
        if self._save:
            self._save(self.footage.clip or self._first, shot)
        if shot.after_gap:
            self._break_off()
            self._study.end_gap(shot.time)
        if self._film:
            self._film.expect(shot.image)
        if finished := self._tracker.add(shot.number, shot.time, shot.found):
            self._count(finished)
        if (now := time.monotonic()) >= self._due[0]:
            self._write(with_slow_files=now >= self._due[1])

    def _count(self, finished: Iterable[Tracks]) -> None:
        for tracks, events in map(self._study.add, finished):
            self._record(tracks, events)
            if self._film:
                self._film.add(self._study, self._captions())
        self._tables.flush()

    def _record(self, tracks: Tracks, events: list[Event]) -> None:
        self._tables.add(tracks, events)
        if self._truth:
            self._truth.add(tracks, events)

    def _break_off(self) -> None:
        """End every track and visit at the last frame before a gap, and record the gap."""
        if not self._study.is_in_gap:
            with uninterrupted():
                self._count(self._tracker.finish())
                events = self._study.begin_gap()
                self._record(self._study.last, events)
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

    def _captions(self) -> list[str]:
        clock, last = self._study.clock, self._study.last
        return [f"{clock.brief(last.time)}, {len(last.ids)} in view", *self._study.status()]

    def _write(self, with_slow_files: bool) -> dict[str, Any]:
        """Rewrite the files that state totals, each as far as it can be. Returns the summary."""
        study, every = self._study, self.settings.every
        summary, truth = study.summary(), self._truth and self._truth.summary(study.stretches())
        is_whole = self._has_read_all and not (summary["dropped_frames"] and self._first.path)
        summary |= {"live": self._first.is_live, "running": self._is_running, "complete": is_whole}
        doubts = self._tracker.doubts() + (truth.pop("warnings") if truth else [])
        summary |= {"truth": truth, "warnings": doubts}

        with self._rewriting(SUMMARY) as path, writing(path) as file:
            file.write(json.dumps(summary, indent=2) + "\n")
        if with_slow_files:
            intervals, spans = study.intervals, study.spans()
            if every:
                with self._rewriting(INTERVALS) as path:
                    write_table(path, intervals.rows(spans))
            if self.settings.regions.lines[1:]:
                with self._rewriting(MOVEMENTS) as path:
                    write_table(path, intervals.movement_rows(spans, None if every else study.end))
            has_video = bool(self._film) and (self._is_running or (self.out / VIDEO).is_file())
            with self._rewriting(REPORT) as path:
                write_report(path, summary, study, self._canvas, self._still, has_video)
        for place in range(1 + with_slow_files):
            self._due[place] = time.monotonic() + _SECONDS_BETWEEN[place]
        return summary

    @contextmanager
    def _rewriting(self, name: str) -> Iterator[Path]:
        path = self.out / name
        try:
            yield path
        except (OSError, TensorBoxError) as error:
            cause = f"{path} cannot be rewritten ({getattr(error, 'strerror', None) or error})."
            cure = "Close any program that has it open, and check the free space."
            if self._is_running:
                console.warn_once(str(path), f"{cause} The count goes on. {cure}")
            else:
                self.has_failed = True
                console.error(f"{cause} It is out of date. {cure} Then count the saved boxes.")
