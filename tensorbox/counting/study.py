"""Everything that a count has found so far, from each finished frame's tracks."""

import random
from typing import Any, NamedTuple

from tensorbox.counting.counter import Counter, Event
from tensorbox.counting.footage import Footage
from tensorbox.counting.history import HeatMap, Timeline
from tensorbox.counting.intervals import Intervals, Span
from tensorbox.counting.recording import Clip
from tensorbox.counting.regions import DIRECTIONS
from tensorbox.counting.settings import Settings
from tensorbox.counting.tracking import Tracks
from tensorbox.media.images import Size

MOST_CROSSINGS = 20_000  # in the report. Of more than that, it lists a random sample


class Crossing(NamedTuple):
    time: float
    event: Event
    video_time: float  # in the drawn video, which leaves out the gaps
    clip: Clip


class Study:
    """`area` is the frame's size, or a guess at it."""

    def __init__(self, footage: Footage, settings: Settings, area: Size) -> None:
        self.footage, self.settings, regions = footage, settings, settings.regions
        self.clock, self.words = footage.recording.clock, regions.words
        self.classes = settings.classes or footage.classes
        self.counter = Counter(regions, footage.classes, footage.size, settings.at_foot)
        duration = footage.recording.duration
        self.intervals = Intervals(regions, self.classes, self.clock, settings.every, duration)
        self.heat = HeatMap(area, self.counter.points_of)
        self.timeline = Timeline(1 + len(regions.zones))
        self.crossings: list[Crossing] = []
        self.crossed = self.frames = self.tracks = 0
        self.last = Tracks.empty(-1, 0.0)  # the last frame that was counted
        self.gaps: list[dict[str, Any]] = []
        self._missed = 0.0  # seconds in the gaps that have ended
        self._step = 1 / footage.recording.first.rate  # how long the last frame lasts
        self._labels = [footage.classes.index(name) for name in self.classes]
        self._random = random.Random(0)

    @property
    def end(self) -> float:
        """The time at which the last frame ends."""
        return self.last.time + self._step if self.frames else 0.0

    @property
    def video_time(self) -> float:
        return self.last.time - self._missed

    @property
    def is_in_gap(self) -> bool:
        return bool(self.gaps) and self.gaps[-1]["end"] is None

    def add(self, tracks: Tracks) -> tuple[Tracks, list[Event]]:
        """Count a frame. Returns its tracks of the wanted classes, and what they did."""
        if self.settings.classes:
            tracks = tracks.of_classes(self._labels)
        ids = tracks.ids.tolist()
        self.tracks += len(set(ids).difference(self.last.ids.tolist()))  # a track has no holes
        if len(self.last.ids):  # they stood there until this frame
            self.heat.add(self.last.boxes, tracks.time - self.last.time)
        self.last, self.frames = tracks, self.frames + 1
        events = self._noted(self.counter.update(tracks))
        self.timeline.add(tracks.time, [len(ids), *(zone.occupancy for zone in self.counter.zones)])
        return tracks, events

    def begin_gap(self) -> list[Event]:
        """End every visit at the last frame."""
        self.last = Tracks.empty(self.last.number, self.last.time)
        self.gaps.append({"start": round(self.end, 3), "end": None})
        return [*self._noted(self.counter.break_off(*self.last[:2])), Event("", "gap")]

    def end_gap(self, time: float) -> None:
        gap = self.gaps[-1]
        gap["start"], gap["end"] = min(gap["start"], round(time, 3)), round(time, 3)
        self._missed += gap["end"] - gap["start"]

    def stretches(self) -> list[tuple[float, float]]:
        """The start and end of each time that was observed."""
        edges = [0, *(time for gap in self.gaps for time in gap.values() if time is not None)]
        edges.append(max(self.end, edges[-1]))
        return list(zip(edges[::2], edges[1::2], strict=False))

    def spans(self) -> list[Span]:
        """The intervals so far, and those of a gap at the end."""
        lost = self.gaps[-1]["end"] if self.gaps else None
        return self.intervals.spans(self.stretches(), max(self.last.time, (lost or 0) - self._step))

    def status(self) -> list[str]:
        """The running totals, as a line of text for each line and zone."""
        return [
            f"{each.line.name}: "
            + ", ".join(f"{each.total(k):,} {self.words[each.line.name, k]}" for k in DIRECTIONS)
            for each in self.counter.lines
        ] + [
            f"{each.zone.name}: {each.occupancy:,} inside, {each.entries:,} entered"
            for each in self.counter.zones
        ]

    def summary(self) -> dict[str, Any]:
        recording = self.footage.recording
        return self.counter.summary(self.classes) | {
            "movements": self.intervals.routes(),
            "source": recording.name,
            "clips": list(map(_about, recording.clips)),
            "started": self.clock.exact(0) if self.clock.start else None,
            "started_from": self.clock.origin,
            "frame_size": self.footage.size,
            "frames": self.frames,
            "dropped_frames": self.last.number + 1 - self.frames,
            "seconds": round(self.last.time, 3),
            "seconds_observed": round(sum(end - start for start, end in self.stretches()), 3),
            "tracks": self.tracks,
            "threshold": round(self.footage.threshold, 6),
            "gaps": self.gaps,
        }

    def _noted(self, events: list[Event]) -> list[Event]:
        for event in events:
            self.intervals.add(self.last.time, event)
            if event.kind in DIRECTIONS:
                self._sample(event)
        return events

    def _sample(self, event: Event) -> None:
        time, clips = self.last.time, self.footage.recording.clips
        clip = next(clip for clip in reversed(clips) if clip.frames and clip.offset <= time + 1e-6)
        crossing, self.crossed = Crossing(time, event, self.video_time, clip), self.crossed + 1
        if self.crossed <= MOST_CROSSINGS:
            self.crossings.append(crossing)
        elif (place := self._random.randrange(self.crossed)) < MOST_CROSSINGS:
            self.crossings[place] = crossing


def _about(clip: Clip) -> dict[str, Any]:
    start = round(clip.offset, 3) if clip.frames else None
    return {"name": clip.name, "start": start, "frames": clip.frames, "problem": clip.problem}
