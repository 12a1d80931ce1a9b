"""Goes on with a count that was stopped.

Nothing but the boxes is kept. Tracking them again is quick, and gives just what one unbroken count
would have given. A clip's boxes are used only if the clip, the model and its settings are the same.
"""

import hashlib
from contextlib import ExitStack, closing, suppress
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


def resume(footage: Footage, file: Path, resources: ExitStack) -> None:
    """Have `footage` use the boxes in `file` where they are its own. The others leave the file."""
    if footage.recording.first.is_live or not (saved := _saved_by(footage.model, file)):
        return
    resources.enter_context(closing(saved))
    find, parts, detect = part_finder(saved), {}, footage.read
    for clip in (clip for clip in footage.recording.clips if clip.path and not clip.problem):
        part, now = find(clip), Facts.about(clip, footage)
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
