"""Writes a count's `predictions.json`, with what a later count needs to know of each clip.

Frames and times are counted from the start of each clip, as `predict` counts them. A clip's first
entry has its `Facts` under "clip", and its last one says "last".
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from tensorbox.annotations import tensorbox_json_writer
from tensorbox.annotations.problems import BadValue
from tensorbox.counting.footage import Footage, Shot
from tensorbox.counting.recording import Clip
from tensorbox.inference.results import as_annotation


class Facts(BaseModel):
    place: int = Field(ge=0, lt=1_000_000)  # in the recording
    clips: int = Field(ge=1, le=1_000_000)  # how many that has
    duration: float | None = Field(None, ge=0, lt=1e10)
    times: dict[str, datetime] = {}
    classes: tuple[str, ...] = ()
    model: str | None = None  # changes with the weights and with their settings
    size: int | None = None  # of the file, in bytes
    modified: int | None = None  # in seconds since 1970

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Facts | None":
        try:
            return cls.model_validate(record["clip"]) if "clip" in record else None
        except ValidationError:
            raise BadValue('"clip" is not as count wrote it. Remove it.') from None

    @classmethod
    def about(cls, clip: Clip, footage: Footage) -> "Facts":
        clips, status = footage.recording.clips, clip.path.stat() if clip.path else None
        return cls(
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
            more["clip"] = Facts.about(clip, footage).model_dump(mode="json")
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
