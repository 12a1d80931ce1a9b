"""What is counted: the frames of a recording with their boxes, joined over its cuts."""

import statistics
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox import console
from tensorbox.counting.clock import Clock
from tensorbox.counting.recording import LONGEST_OVERLAP, ORIGINS, Clip, Recording
from tensorbox.counting.tracking import WEAK_SHARE
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detections import Detections
from tensorbox.inference.detector import Detector, description_of
from tensorbox.inference.video import detect_each, detect_frames
from tensorbox.media.images import Size

SEAM = 1.5  # seconds by which two clips that follow each other may miss, as times are whole seconds
PAUSE = 2.0  # seconds without a frame that are a gap, unless that is near the usual pace

OnBreak = Callable[[], None]


class Shot(NamedTuple):
    """One frame's boxes. The next five fields are those of `video.Frame`."""

    found: Detections
    number: int
    time: float
    image: np.ndarray | None = None
    after_gap: bool = False
    path: Path | None = None
    is_last: bool = False  # of a clip that was read to its end


Shots = Generator[Shot, None, None]


@dataclass(eq=False)
class Footage:
    recording: Recording
    read: Callable[[Clip, OnBreak], Shots]  # a clip's frames, by its own numbers and times
    classes: tuple[str, ...]
    threshold: float
    thresholds: tuple[float, ...]  # for each class
    size: Size | None  # None where no file states it
    reach: Size = (1, 1)  # of the boxes, which then stands in for it
    model: str | None = None  # names the weights and their settings, if boxes may be used again
    clip: Clip | None = None  # that of the latest shot

    def shots(self, on_break: OnBreak = lambda: None) -> Shots:
        """All frames, numbered and timed from the start of the recording.

        `on_break` is called when a live source breaks off, or a clip cannot be read further. The
        other clips go on, and a `TensorBoxError` follows the last frame.
        """
        clips, number, end, is_broken = self.recording.clips, 0, 0.0, False
        pace: deque[float] = deque([1 / self.recording.first.rate], 5)
        last, failed = None, []
        for clip in clips:
            stated = end if clip.stated_offset is None else clip.stated_offset
            is_seamless = abs(stated - end) <= max(SEAM, 1.5 / clip.rate)
            is_seamless |= end - stated > LONGEST_OVERLAP + SEAM  # then the time must be wrong
            clip.offset = max(stated, end) if is_broken else end if is_seamless else stated
            clip.first_number, is_broken = number, is_broken or clip.offset > end
            for shot in self._shots_of(clip, on_break):
                time = round(clip.offset + shot.time, 6)
                if last is not None and time <= last:  # the recorder repeats the last clip's end
                    clip.first_number = number - shot.number - 1
                    continue
                if last is not None and not clip.is_live:
                    is_broken |= time - last > PAUSE and time - last > 5 * statistics.median(pace)
                    pace.append(time - last)
                self.clip, clip.frames = clip, clip.frames + 1
                place, is_broken = clip.first_number + shot.number, is_broken or shot.after_gap
                clip.last_number = place
                yield Shot(shot.found, place, time, shot.image, bool(is_broken), *shot[5:])
                number, last, end, is_broken = place + 1, time, time + 1 / clip.rate, False
            if clip.problem:
                end, is_broken = max(end, clip.offset + (clip.duration or 0)), True
                failed.append(clip)
                later = clips[clips.index(clip) + 1 :]
                if later and not clip.duration and all(c.stated_offset is None for c in later):
                    clip.problem += " Its length is not known, so all later times are too early."
                if len(clips) > 1 and len(failed) <= 5:
                    console.error(clip.problem)
                if last is not None:
                    on_break()
        if failed:
            loss = f"{len(failed)} of {len(clips)} clips could not be counted whole, and left gaps."
            raise TensorBoxError(loss if clips[1:] else failed[0].problem)

    def _shots_of(self, clip: Clip, on_break: OnBreak) -> Shots:
        if clip.problem:
            return
        try:
            with closing(self.read(clip, on_break)) as shots:
                for shot in shots if clip.is_live else _with_last_marked(shots):
                    if clip.is_live and not clip.times:
                        now = datetime.now().astimezone().replace(microsecond=0)
                        clip.times["computer"] = now
                        self.recording.clock = Clock(now, ORIGINS["computer"])
                    yield shot
        except TensorBoxError as error:
            clip.problem = str(error)


def from_model(
    recording: Recording, detector: Detector, min_conf: float | None, tile: bool
) -> Footage:
    thresholds = tuple(min_conf or detector.thresholds[name] for name in detector.classes)
    weak = {
        name: WEAK_SHARE * each for name, each in zip(detector.classes, thresholds, strict=True)
    }

    def read(clip: Clip, on_break: OnBreak) -> Shots:
        source = clip.source
        assert source  # a clip without one has a problem, and is not read
        if clip.saved:
            source.contrast = description_of(detector).preprocessing.contrast
            rest = dropwhile(lambda frame: frame.number < clip.saved, source.frames())
            results = detect_each(detector, ((frame, frame.image) for frame in rest), weak, tile)
        else:
            results = detect_frames(detector, source, weak, tile, on_break)
        with closing(results):
            for frame, found in results:
                # Rounded as they are saved, so that a recount gives the very same tracks.
                boxes, scores = found.boxes.astype(float).round(2), found.scores.astype(float)
                found = replace(found, boxes=boxes, scores=scores.round(6))
                time = round(frame.time, 6)
                yield Shot(found, frame.number, time, frame.image, frame.after_gap, frame.path)

    threshold = min_conf or detector.threshold
    return Footage(recording, read, detector.classes, threshold, thresholds, recording.first.size)


def _with_last_marked(shots: Iterable[Shot]) -> Shots:
    """The same shots, with `is_last` in the last, unless they end in an error."""
    held = None
    try:
        for shot in shots:
            if held:
                yield held
            held = shot
    except TensorBoxError:
        if held:
            yield held
        raise
    if held:
        yield held._replace(is_last=True)
