"""The clips that make up one recording: finding them, their order, and when each began."""

import filecmp
import re
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Self

import numpy as np

from tensorbox.annotations.formats.mot import sequence_info
from tensorbox.console import count, warn
from tensorbox.counting.clock import Clock
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import IMAGE_SUFFIXES, Size
from tensorbox.media.streams import is_stream, open_stream, without_passwords
from tensorbox.media.video import (
    USUAL_RATE,
    FrameFolder,
    Source,
    VideoFile,
    is_video,
    natural_order,
)
from tensorbox.system.folders import expanded, walk_files
from tensorbox.system.outputs import holds_drawings, is_from_count

# Where a clip's time can come from, best first. A name outlives copying and converting.
ORIGINS = {
    "name": "the files' names",
    "metadata": "the files' metadata",
    "computer": "the clock of the computer that counted",
}
LONGEST_OVERLAP = 5.0  # seconds that a recorder may repeat at the start of its next clip

_TIME_IN_NAME = re.compile(
    r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_T ]| at )?(\d\d)"
    r"(?:[-_.:h]?(\d\d)[-_.:m]?(\d\d)|[-.:h](\d\d)(?![-_.:]?\d))(?! ?[AaPp][Mm])(Z?)"
)


@dataclass(eq=False)
class Clip:
    """One video, folder of frames or live source."""

    name: str
    path: Path | None = None
    source: Source | None = None  # None if it cannot be read, or only its boxes are left
    size: Size | None = None
    rate: float = USUAL_RATE
    duration: float | None = None
    times: dict[str, datetime] = field(default_factory=dict)  # of its start, by `ORIGINS`
    problem: str | None = None  # why it cannot be counted whole
    stated_offset: float | None = None  # seconds after the recording's start, by its own time
    saved: int = 0  # its frames before this one are in the count's `predictions.json` already

    # Where its frames lie in the recording. These are known once the count has come to it.
    offset: float = 0.0
    first_number: int = 0
    last_number: int = 0
    frames: int = 0

    @classmethod
    def of(cls, source: Source) -> Self:
        times = times_of(source.path, source.started)
        return cls(
            source.name, source.path, source, source.size, source.rate, source.duration, times
        )

    @property
    def is_live(self) -> bool:
        return bool(self.source and self.source.is_live)


@dataclass(eq=False)
class Recording:
    """Clips of one camera, in order."""

    name: str
    clips: list[Clip]
    clock: Clock = field(default_factory=Clock)

    @classmethod
    def of(cls, name: str, clips: list[Clip], start: datetime | None = None) -> Self:
        """Put clips in order by their own times, if all have one. `start` is that of the first."""
        recording = cls(name, clips)
        first = recording.first
        if odd := next((clip for clip in clips if clip.size not in (None, first.size)), None):
            raise TensorBoxError(
                f"{odd.name} and {first.name} have frames of different sizes, so one set of lines "
                "cannot fit both. Count each camera's clips on their own."
            )
        if start and first.is_live:
            raise TensorBoxError("A camera or a stream is timed as it comes. Leave out --start.")
        if (doubt := recording._place_by_own_times()) and not start:
            raise TensorBoxError(doubt)
        if start:
            recording.clock = Clock(start, "--start")
        return recording

    @property
    def first(self) -> Clip:
        """The first clip that can be read."""
        for clip in self.clips:
            if not clip.problem or clip.frames:
                return clip
        raise TensorBoxError(self.clips[0].problem)

    @property
    def duration(self) -> float | None:
        """In seconds, gaps included, as far as it is known beforehand."""
        end = 0.0
        for clip in self.clips:
            end = max(end, clip.stated_offset or 0) + (clip.duration or 0)
        return end or None

    def pictures(self) -> Generator[tuple[int, np.ndarray], None, None]:
        """The number and the image of each frame, for a reader that stays behind the count.

        Tracks may come a minute after their frame. Decoding it again costs less than holding it.
        """
        for clip in self.clips:
            if clip.source and clip.frames:
                # The count itself reports a clip that is cut short.
                with suppress(TensorBoxError), closing(clip.source.frames()) as frames:
                    for frame in frames:
                        if clip.first_number + frame.number > clip.last_number:
                            break
                        yield clip.first_number + frame.number, frame.image

    def _place_by_own_times(self) -> str | None:
        """Use the first kind of time that makes sense. If none does, say why."""
        readable, doubt = [clip for clip in self.clips if not clip.problem], None
        for kind in (kind for kind in ORIGINS if all(kind in clip.times for clip in readable)):
            zone, starts = readable[0].times[kind].tzinfo, {}
            for clip in self.clips:
                if time := clip.times.get(kind):
                    starts[clip] = time if zone and time.tzinfo else time.replace(tzinfo=zone)
            ordered = _in_order(self.clips, starts)
            if not (overlap := _overlap([clip for clip in ordered if clip in starts], starts)):
                self.clips, self.clock = ordered, Clock(min(starts.values()), ORIGINS[kind])
                for clip, time in starts.items():
                    clip.stated_offset = (time - min(starts.values())).total_seconds()
                for before, clip in pairwise(ordered):
                    if starts.get(before) == starts.get(clip):  # chapters of one take
                        clip.stated_offset = None
                return None
            doubt = doubt or f"By {ORIGINS[kind]}, {overlap}"
        if not doubt and any(clip.times for clip in readable):
            untimed = min(readable, key=lambda clip: len(clip.times))
            warn(f"{untimed.name} states no time, so all clips are taken to follow each other.")
        return doubt


def find_recording(
    texts: Sequence[str], fps: float | None = None, usual: float | None = None
) -> tuple[str, list[Clip]]:
    """The name and the clips of what the user gave: one source of any kind, or videos."""
    if len(texts) > 1 and (stream := next(filter(is_stream, texts), None)):
        raise TensorBoxError(f"{without_passwords(stream)} must be the only SOURCE.")
    if list(texts) == sorted(texts):  # as a shell lists them, with clip10 before clip2
        texts = sorted(texts, key=lambda text: natural_order(Path(text)))
    found = [each for text in texts for each in _videos_in(text) or [text]]
    found = list({expanded(text).resolve(): text for text in found}.values())
    name = texts[0] if len(texts) == 1 else f"{texts[0]} and {count(len(texts) - 1, 'other clip')}"
    if len(found) == 1:
        source = open_source(found[0], fps, usual)
        return source.name, [Clip.of(source)]
    return name, [_clip(text, fps, usual) for text in found]


def open_source(text: str, fps: float | None = None, usual: float | None = None) -> Source:
    """A video, a folder of frames, a camera number or a stream's address.

    `fps` replaces the source's own times. `usual` is the rate for a folder that states none.
    """
    check_rate(fps)
    path = expanded(text)
    if is_stream(text):
        if fps:
            raise TensorBoxError("A camera or a stream has its own times. Leave out --fps.")
        return open_stream(text)
    if text and path.is_dir():
        rate = fps or usual or sequence_info(path.absolute()).rate
        folder = FrameFolder(path, rate or USUAL_RATE)
        if not rate:
            warn_of_guessed_rate(path)
        return folder
    if not path.is_file():
        raise TensorBoxError(
            f"{without_passwords(text)}: no such video or folder. Give a path, a camera's number, "
            "or an address that starts with rtsp:// or http://."
        )
    if path.suffix.lower() in IMAGE_SUFFIXES - {".gif"}:
        raise TensorBoxError(f"{path} is a single image. Give a video, or the folder of frames.")
    return VideoFile(path, fps)


def check_rate(fps: float | None) -> None:
    if fps is not None and not (isinstance(fps, Real) and 1e-5 <= fps <= 1000):
        raise TensorBoxError(f"--fps is {fps}. Give the frames a second, above 0 and up to 1000.")


def warn_of_guessed_rate(path: Path) -> None:
    warn(f"{path} states no frame rate, so {USUAL_RATE:g} a second is assumed. --fps sets it.")


def times_of(path: Path | None, own: datetime | None = None) -> dict[str, datetime]:
    """When a clip began, by its name and by its metadata, `own`."""
    times = {"metadata": own} if own else {}
    if found := path and _TIME_IN_NAME.search(path.name):
        with suppress(ValueError):
            year, month, day, hour, minute, *rest = (int(n) for n in found.groups()[:-1] if n)
            named = datetime(year, month, day, hour, minute, sum(rest), 0, UTC)
            # A name has no zone, but metadata that tells of the same moment shows it.
            ahead = (named - own).total_seconds() if own else 86400
            zone = 900 * round(ahead / 900)
            if not found[8]:
                is_zone = abs(ahead - zone) < 60 and abs(zone) <= 14 * 3600
                named = named.replace(tzinfo=timezone(timedelta(seconds=zone)) if is_zone else None)
            times["name"] = named
    return times


def _videos_in(text: str) -> list[str]:
    """The videos below a folder, unless it is one of frames. A card has some photos too."""
    if not (text and (folder := expanded(text)).is_dir()):
        return []
    files = list(walk_files(folder))
    videos = [
        f for f in filter(is_video, files) if not (is_from_count(f) or holds_drawings(f.parent))
    ]
    images = sum(file.suffix.lower() in IMAGE_SUFFIXES for file in files if file.parent == folder)
    return [] if images > 10 * len(videos) else list(map(str, sorted(videos, key=natural_order)))


def _clip(text: str, fps: float | None, usual: float | None) -> Clip:
    path = expanded(text)
    try:
        return Clip.of(open_source(text, fps, usual))
    except TensorBoxError as error:
        if not (path.is_file() and is_video(path)):  # a slip of the user's, not of the camera's
            raise
        return Clip(str(path), path, times=times_of(path), problem=str(error))


def _in_order(clips: list[Clip], starts: dict[Clip, datetime]) -> list[Clip]:
    """By time, and without copies. A clip that has no time stays after the one before it."""
    keys, time = {}, min(starts.values())
    for clip in clips:
        keys[clip] = time = starts.get(clip, time)
    ordered = sorted(clips, key=keys.__getitem__)
    for before, clip in pairwise(ordered.copy()):
        is_alike = clip.source and before.source and keys[clip] == keys[before]
        if is_alike and clip.path and before.path and filecmp.cmp(clip.path, before.path, False):
            warn(f"passed over {clip.name}, which is a copy of {before.name}.")
            ordered.remove(clip)
    return ordered


def _overlap(clips: list[Clip], starts: dict[Clip, datetime]) -> str | None:
    for before, clip in pairwise(clips):
        apart, length = (starts[clip] - starts[before]).total_seconds(), before.duration or 0
        if apart and length - apart > max(min(LONGEST_OVERLAP, length / 4), 1.5):
            return (
                f"{clip.name} begins {length - apart:,.0f} s before {before.name} ends. Count "
                "each camera's clips on their own. If the times are wrong, give --start, and the "
                "clips are taken to follow each other."
            )
    return None
