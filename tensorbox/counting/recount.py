"""Footage from saved boxes, each frame's matched to the clip that it came from."""

import filecmp
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path

import numpy as np

from tensorbox.annotations.formats.mot import sequence_info
from tensorbox.annotations.problems import Unreadable
from tensorbox.console import count, muted, say
from tensorbox.counting.footage import Footage, OnBreak, Shot, Shots
from tensorbox.counting.recording import (
    Clip,
    Recording,
    check_rate,
    find_recording,
    times_of,
    warn_of_guessed_rate,
)
from tensorbox.counting.saved import Part, Saved, SavedFrame
from tensorbox.counting.tracking import WEAK_SHARE, choose_threshold
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detections import Detections
from tensorbox.media.video import USUAL_RATE, FrameFolder, Source, VideoFile
from tensorbox.system.outputs import STREAM_NAME, SUMMARY


def from_saved(
    saved: Saved,
    sources: Sequence[str] = (),
    fps: float | None = None,
    start: datetime | None = None,
    min_conf: float | None = None,
) -> Footage:
    """Times come from `fps`, else from the file, else from the sources."""
    check_rate(fps)
    if sources:
        name, clips = find_recording(sources, fps, saved.parts[0].rate)
        parts = _parts_of_sources(saved, clips)
    else:
        clips, parts = _clips_of_parts(saved, fps)
        name = _name_of(saved, clips)
    shortfalls = {clip: _shortfall(saved, part, clip) for clip, part in parts.items()}
    for clip, part in parts.items():
        if part.rate and part.last_time and not fps:  # as the boxes were timed, by --fps perhaps
            clip.rate, seconds = part.rate, part.last_time + 1 / part.rate
            clip.duration = max(clip.duration or 0, seconds) if shortfalls[clip] else seconds
    recording = Recording.of(name, clips, start)
    first, classes = recording.first, saved.classes
    own = saved.thresholds if min_conf is None else {}
    if (threshold := saved.threshold if min_conf is None else min_conf) is None:
        trial = (shot_of(frame, classes, first) for frame in saved.frames(parts[first]))
        threshold = choose_threshold((shot.time, shot.found) for shot in trial)
        say(f"Boxes with a score of {threshold:.3g} or more begin tracks. --min_conf changes that.")
    thresholds = np.array([own.get(each, threshold) for each in classes])
    # The same share as a model's boxes get, so that counting them again gives the same result.
    least = np.where(thresholds > 0, WEAK_SHARE * thresholds - 1e-6, -math.inf)
    running_on = saved.frames(saved.parts[0])  # a MOT file numbers the frames of all clips in one

    def frames_of(clip: Clip) -> Iterator[SavedFrame]:
        part = parts[clip]
        if sources and clip.source and saved.is_mot:
            yield from _of_mot(saved, running_on, clip, clip.source, clip is recording.clips[-1])
        elif sources and isinstance(clip.source, VideoFile) and part.last_time is None:
            yield from _timed_by(clip.source, saved.frames(part))
        else:
            yield from saved.frames(part)
        if shortfalls[clip]:
            raise TensorBoxError(shortfalls[clip])

    def read(clip: Clip, _: OnBreak) -> Shots:
        rate = fps or (parts[clip].rate if saved.is_mot and len(clips) == 1 else None)
        for frame in frames_of(clip):
            shot = shot_of(frame, classes, clip, least)
            yield shot._replace(time=frame.number / rate) if rate else shot

    sizes = first.size, first.size or saved.extent()
    return Footage(recording, read, classes, threshold, tuple(thresholds.tolist()), *sizes)


def shot_of(
    frame: SavedFrame, classes: tuple[str, ...], clip: Clip, least: np.ndarray | None = None
) -> Shot:
    """A saved frame, without boxes that score below `least` [classes]."""
    rows, labels = frame.rows, frame.rows[:, 5].astype(np.int32)
    if least is not None and not (kept := rows[:, 4] >= least[labels]).all():
        rows, labels = rows[kept], labels[kept]
    time = frame.number / clip.rate if frame.time is None else frame.time
    path = clip.path / frame.image_name if frame.image_name and clip.path else None
    found = Detections(rows[:, :4], rows[:, 4], labels, classes)
    return Shot(found, frame.number, time, None, frame.after_gap, path)


def part_finder(saved: Saved) -> Callable[[Clip], Part | None]:
    """A function that gives the part with a clip's own boxes. The clip may have been moved."""
    homes = {part: saved.file.parent / str(part.name) for part in saved.parts}
    by_place = {home.resolve(): part for part, home in homes.items()}

    def may_be(part: Part, path: Path) -> bool:
        if part.images:
            name = next(iter(part.images))
            return (path / name).exists() and not (homes[part] / name).exists()
        if homes[part].is_file():
            return filecmp.cmp(homes[part], path, shallow=False)
        is_named_so = homes[part].name == path.name
        return is_named_so or bool(part.facts and part.facts.size == path.stat().st_size)

    def shared_names(part: Part, path: Path) -> int:
        pairs = zip(homes[part].parts[::-1], path.parts[::-1], strict=False)
        return next((n for n, (one, other) in enumerate(pairs) if one != other), len(path.parts))

    def find(clip: Clip) -> Part | None:
        if not clip.path:
            return next((part for part in saved.parts if part.name == clip.name), None)
        if not (part := by_place.get(path := clip.path.resolve())):
            ranks = {each: shared_names(each, path) for each in homes if may_be(each, path)}
            best = [each for each, rank in ranks.items() if rank == max(ranks.values())]
            part = best[0] if len(best) == 1 else None
        size = part.facts.size if part and part.facts and path.is_file() else None
        if part and isinstance(clip.source, FrameFolder):
            names = [each.name for each in clip.source.paths]
            if not (part.images and part.images.keys() <= set(names)):
                return None
            saved.number_images(part, names)
        return part if size in (None, path.stat().st_size) else None

    return find


def _parts_of_sources(saved: Saved, clips: list[Clip]) -> dict[Clip, Part]:
    if clips[0].is_live:
        raise TensorBoxError(
            f"{clips[0].name} is live, so saved boxes are not its. Give --weights."
        )
    find, parts = part_finder(saved), {}
    for clip in (clip for clip in clips if not clip.problem):
        if not (part := saved.parts[0] if saved.is_mot else find(clip)):
            clip.problem = (
                f"{saved.file} has no boxes of {clip.name} as that is now, but those of "
                f"{saved.parts[0].name}{' and others' if saved.parts[1:] else ''}. Give the source "
                "that was used, or count this one with --weights."
            )
        elif part.size and clip.size and part.size != clip.size:
            raise TensorBoxError(
                f"{saved.file} has the boxes of {part.size[0]}x{part.size[1]} frames, but those of "
                f"{clip.name} are {clip.size[0]}x{clip.size[1]}. Give the source that was used."
            )
        else:
            parts[clip] = part
    return parts


def _clips_of_parts(saved: Saved, fps: float | None) -> tuple[list[Clip], dict[Clip, Part]]:
    """The clips that the file names, each with its video if that is still there."""
    facts = [part.facts for part in saved.parts if part.facts]
    if saved.parts[1:] and len({each.place for each in facts}) < len(saved.parts):
        raise Unreadable(
            saved.file,
            f"it has the boxes of {len(saved.parts)} videos or folders, such as "
            f"{saved.parts[0].name} and {saved.parts[1].name}. "
            "Name those of one recording as SOURCE.",
        )
    parts, by_place = {}, {}
    for part in saved.parts:
        clip = _clip_of(saved, part, fps)
        parts[clip], by_place[part.facts.place if part.facts else 0] = part, clip
    length = max(max(by_place) + 1, max((each.clips for each in facts), default=1))
    for place in set(range(length)) - by_place.keys():
        lack = f"{saved.file} has no boxes of clip {place + 1} of {length}."
        by_place[place] = Clip(f"clip {place + 1}", problem=f"{lack} Count it with --weights.")
    return [by_place[place] for place in range(length)], parts


def _clip_of(saved: Saved, part: Part, fps: float | None) -> Clip:
    is_file = part.name and not re.match(STREAM_NAME, part.name)
    path = (saved.file.parent / str(part.name)).resolve() if is_file else None
    source = _original(path, part)
    clip = Clip.of(source) if source else Clip(part.name or str(saved.file), path)
    if not (rate := fps or part.rate or (source and source.rate)):
        if saved.is_mot:
            raise TensorBoxError(
                f"{saved.file} has no seqinfo.ini with a frameRate beside its folder. "
                "Give the frames a second with --fps."
            )
        if part.last > part.first:
            warn_of_guessed_rate(saved.file)
    clip.rate, clip.size = rate or USUAL_RATE, part.size or clip.size
    clip.times = dict(part.facts.times) if part.facts else clip.times or times_of(path)
    seconds = part.last / clip.rate if fps or part.last_time is None else part.last_time
    stated = part.facts.duration if part.facts and not (fps or part.is_finished) else None
    clip.duration = stated or seconds + 1 / clip.rate
    return clip


def _original(path: Path | None, part: Part) -> Source | None:
    source: Source | None = None
    with suppress(TensorBoxError, OSError, ValueError), muted():
        if path and not part.images:
            is_same = not part.facts or part.facts.size == path.stat().st_size
            source = VideoFile(path) if is_same else None
        elif path and (rate := part.rate or sequence_info(path.resolve()).rate):
            source = FrameFolder(path, rate)
    return source if source and part.size in (None, source.size) else None


def _name_of(saved: Saved, clips: list[Clip]) -> str:
    first = next(clip for clip in clips if not clip.problem)
    name = first.path.name if first.path and first.path.name else first.name
    return f"{name} and {count(len(clips) - 1, 'other clip')}" if clips[1:] else name


def _shortfall(saved: Saved, part: Part, clip: Clip) -> str | None:
    """If the boxes end before their clip does, a message that says so."""
    if not part.name or part.is_finished or re.match(STREAM_NAME, part.name):
        return None
    if part.facts or (saved.is_torn and part is saved.parts[-1]):
        is_short = True
    else:
        is_short = _goes_on(saved, part, clip.source) if clip.source else _was_stopped(saved, part)
    return _ends_early(saved, clip, part.last + 1) if is_short else None


def _goes_on(saved: Saved, part: Part, source: Source) -> bool:
    """Whether the source has frames after the part's last. It is decoded only where in doubt."""
    wanted, frames = part.last + 1, (source.duration or 0) * source.rate
    if isinstance(source, FrameFolder):
        return len(part.images) < len(source.paths) and wanted < len(source.paths)
    if abs(frames - wanted) <= 1.5:
        return False
    frames = 0
    with suppress(TensorBoxError), closing(source.frames()) as decoded:
        for _ in islice(decoded, wanted + 1):
            frames += 1
    if frames < wanted:
        raise TensorBoxError(_too_many(saved, source.name, wanted))
    return frames > wanted


def _was_stopped(saved: Saved, part: Part) -> bool:
    """Whether the summary beside the boxes tells of a count that stopped where they end."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads((saved.file.parent / SUMMARY).read_bytes())
        return summary["complete"] is False and summary["frames"] == part.last + 1
    return False


def _timed_by(source: Source, frames: Iterator[SavedFrame]) -> Iterator[SavedFrame]:
    with closing(source.frames()) as pictures:
        for frame in frames:
            time = next((each.time for each in pictures if each.number == frame.number), None)
            yield frame._replace(time=time)


def _of_mot(
    saved: Saved, frames: Iterator[SavedFrame], clip: Clip, source: Source, is_last: bool
) -> Iterator[SavedFrame]:
    """The next frames of a MOT file, as many as the clip has, with its numbers and times."""
    due, without_boxes = 0, 0
    with closing(source.frames()) as pictures:
        for picture in pictures:
            if frame := next(islice(frames, picture.number - due, None), None):
                name = picture.path.name if picture.path else None
                yield SavedFrame(picture.number, frame.rows, picture.time, False, name)
                due = picture.number + 1
            elif (without_boxes := without_boxes + 1) > source.rate:
                raise TensorBoxError(_ends_early(saved, clip, due))
    if is_last and (frame := next((frame for frame in frames if len(frame.rows)), None)):
        raise TensorBoxError(_too_many(saved, source.name, frame.number + 1))


def _ends_early(saved: Saved, clip: Clip, frames: int) -> str:
    cure = "Count it with --weights to get the rest."
    if saved.is_mot:
        cure = "If nothing was in view after that, give the true seqLength in seqinfo.ini."
    return (
        f"{saved.file} has boxes for only the first {count(frames, 'frame')} of {clip.name}. {cure}"
    )


def _too_many(saved: Saved, name: str, frame: int) -> str:
    return (
        f"{saved.file} has boxes for frame {frame:,}, but {name} ends before it. "
        "Give the source that was used."
    )
