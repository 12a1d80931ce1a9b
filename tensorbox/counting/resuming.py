"""Goes on with a count that was stopped.

Nothing but the boxes is kept. Tracking them again is quick, and gives just what one unbroken count
would have given. A clip's boxes are used only if the clip, the model and its settings are the same.
"""

import hashlib
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from tensorbox import __version__
from tensorbox.annotations.formats import tensorbox_json
from tensorbox.annotations.problems import BadValue
from tensorbox.console import count, muted, say
from tensorbox.counting.box_file import Facts, box_writer
from tensorbox.counting.footage import Footage, OnBreak, Shots
from tensorbox.counting.recording import Clip
from tensorbox.counting.recount import part_finder, shot_of
from tensorbox.counting.saved import Saved
from tensorbox.errors import TensorBoxError
from tensorbox.system.files import replacing


def model_name(weights: Path | None, *settings: object) -> str:
    """A short text that changes with the weights' files, the settings and the release."""
    files = []
    if weights:  # a file, a folder, or the prefix of a checkpoint's files
        parts = [path for path in weights.parent.glob("*") if path.stem == weights.name]
        files = sorted(filter(Path.is_file, [weights, *parts, *weights.rglob("*")]))
    stamps = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(repr([__version__, stamps, settings]).encode()).hexdigest()[:16]


def resumed(footage: Footage, file: Path, resources: ExitStack) -> Footage:
    """`footage`, with the boxes in `file` wherever they are its own. The others leave the file."""
    if footage.recording.first.is_live or not (saved := _saved_by(footage.model, file)):
        return footage
    resources.enter_context(closing(saved))
    find, parts = part_finder(saved), {}
    for clip in (clip for clip in footage.recording.clips if clip.path and not clip.problem):
        part, now = find(clip), Facts.about(clip, footage)
        if part and part.facts and _identity(part.facts) == _identity(now):
            parts[clip] = part
    if not parts:
        return footage

    def replayed(clip: Clip) -> Shots:
        part = parts[clip]
        for frame in saved.frames(part):
            shot = shot_of(frame, saved.classes, clip.rate, clip=clip)
            yield shot._replace(
                is_last=part.is_finished and frame.number == part.last, is_saved=True
            )

    def read(clip: Clip, start: int, on_break: OnBreak) -> Shots:
        if part := parts.get(clip):
            yield from replayed(clip)
        if not (part and part.is_finished):
            yield from footage.read(clip, part.last + 1 if part else start, on_break)

    with replacing(file) as partial, box_writer(partial, footage) as write:
        for clip in parts:
            for shot in replayed(clip):
                write(clip, shot)
    frames = sum(part.last + 1 - part.first for part in parts.values())
    say(f"Using the boxes of {count(frames, 'frame')} that are already in {file}")
    return replace(footage, read=read, is_resumed=True)


def _saved_by(model: str | None, file: Path) -> Saved | None:
    with suppress(TensorBoxError, BadValue, EOFError, StopIteration), muted():
        facts = Facts.of(next(tensorbox_json.entries(file))[2])
        if facts and facts.model == model:
            return Saved(file)
    return None


def _identity(facts: Facts) -> object:
    return facts.model, facts.size, facts.modified, facts.place
