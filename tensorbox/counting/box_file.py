"""Writes a count's `predictions.json`, and goes on with one that a stopped count has left.

Frames and times are counted from the start of each clip, as `predict` counts them. A clip's first
entry has its `Facts` under "clip", and its last one says "last".
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from tensorbox import __version__
from tensorbox.annotations import tensorbox_json_writer
from tensorbox.annotations.formats import tensorbox_json
from tensorbox.annotations.problems import BadValue
from tensorbox.console import count, muted, say
from tensorbox.counting.footage import Footage, OnBreak, Shot, Shots
from tensorbox.counting.recording import Clip
from tensorbox.counting.recount import part_finder, shot_of
from tensorbox.counting.saved import Facts, Saved
from tensorbox.errors import TensorBoxError
from tensorbox.inference.results import as_annotation
from tensorbox.system.files import replacing


def _facts(clip: Clip, footage: Footage) -> Facts:
    clips, status = footage.recording.clips, clip.path.stat() if clip.path else None
    return Facts(
        place=clips.index(clip),
        clips=len(clips),
        duration=clip.duration,
        times=clip.times,
        classes=footage.classes,
        model=footage.model,
        size=status.st_size if status else None,
        modified=int(status.st_mtime) if status else None,
    )


@contextmanager
def box_writer(file: Path, footage: Footage) -> Iterator[Callable[[Clip, Shot], None]]:
    """Yield a function that adds a frame's boxes to those that are saved. The file stays whole."""
    begun = {clip for clip in footage.recording.clips if clip.saved}
    keys: dict[str, Any] = {"frame_size": footage.size, "threshold": round(footage.threshold, 6)}
    pairs = zip(footage.classes, footage.thresholds, strict=True)
    if own := {name: round(each, 6) for name, each in pairs if each != footage.threshold}:
        keys["thresholds"] = own

    def write(clip: Clip, shot: Shot) -> None:
        if (number := shot.number - clip.first_number) < clip.saved:
            return
        more: dict[str, Any] = {} if clip.path else {"image_path": clip.name}
        if clip not in begun:
            begun.add(clip)
            more["clip"] = _facts(clip, footage).model_dump(mode="json")
        if shot.after_gap and clip.is_live:
            more["after_gap"] = True
        if shot.is_last:
            more["last"] = True
        path = (shot.path or clip.path or Path("stream")).absolute()
        frame = None if shot.path else number
        time = round(shot.time - clip.offset, 6)
        add(as_annotation(shot.found, path, frame), time=time, **keys, **more)

    with tensorbox_json_writer(file, footage.classes, True, bool(begun)) as add:
        yield write


def model_name(weights: Path | None, *settings: object) -> str:
    """A short text that changes with the weights' files, the settings and the release."""
    files = []
    if weights:  # a file, a folder, or the prefix of a checkpoint's files
        parts = [path for path in weights.parent.glob("*") if path.stem == weights.name]
        files = sorted(filter(Path.is_file, [weights, *parts, *weights.rglob("*")]))
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr([__version__, stamps, settings]).encode()).hexdigest()[:16]


def resume(footage: Footage, file: Path, resources: ExitStack) -> None:
    """Have `footage` use the boxes in `file` where they are its own. The others leave the file.

    Nothing but boxes is kept. Tracking them again is quick, and gives what one unbroken count would
    have given. They are used only if the clip, the model and its settings are the same.
    """
    if footage.recording.first.is_live or not (saved := _saved_by(footage.model, file)):
        return
    resources.enter_context(closing(saved))
    find, parts, detect = part_finder(saved), {}, footage.read
    for clip in (clip for clip in footage.recording.clips if clip.path and not clip.problem):
        part, now = find(clip), _facts(clip, footage)
        if part and part.facts and _identity(part.facts) == _identity(now):
            parts[clip] = part
    if not parts:
        return

    def replayed(clip: Clip) -> Shots:
        return (shot_of(frame, saved.classes, clip) for frame in saved.frames(parts[clip]))

    def read(clip: Clip, on_break: OnBreak) -> Shots:
        if clip in parts:
            yield from replayed(clip)
        if not (clip in parts and parts[clip].is_finished):
            yield from detect(clip, on_break)

    with replacing(file) as partial, box_writer(partial, footage) as write:
        for clip, part in parts.items():
            for shot in replayed(clip):
                write(clip, shot._replace(is_last=part.is_finished and shot.number == part.last))
            clip.saved = part.last + 1
    footage.read, frames = read, sum(part.last + 1 - part.first for part in parts.values())
    say(f"Using the boxes of {count(frames, 'frame')} that are already in {file}")


def _saved_by(model: str | None, file: Path) -> Saved | None:
    with suppress(TensorBoxError, BadValue, EOFError, StopIteration), muted():
        facts = Facts.of(next(tensorbox_json.entries(file))[2])
        if facts and facts.model == model:
            return Saved(file)
    return None


def _identity(facts: Facts) -> object:
    return facts.model, facts.size, facts.modified, facts.place
