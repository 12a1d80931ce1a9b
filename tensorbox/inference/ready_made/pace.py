"""Tells how long a ready-made model will take on a long video, and what is quicker."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from tensorbox.console import command_line, say
from tensorbox.inference.detector import Detector, description_of
from tensorbox.media.video import Source

Item = TypeVar("Item")

_TIMED_SECONDS = 5
_LONG_SECONDS = 300  # about as long as training takes


def with_estimate(frames: Iterable[Item], source: Source, detector: Detector) -> Iterator[Item]:
    """Pass on each frame's result. A ready-made detector gets advice once its pace is known."""
    started, results = None, iter(frames)
    for done, frame in enumerate(() if description_of(detector).hypes else results):
        yield frame
        started = started or time.monotonic()  # the first frame is slower than the rest
        if done and (seconds := time.monotonic() - started) > _TIMED_SECONDS:
            if lines := advice(source, detector.classes, seconds / done):
                say(lines)
            break
    yield from results


def advice(source: Source, names: Sequence[str], seconds_a_frame: float) -> str:
    """What to tell the user, or nothing if the wait is short."""
    seconds = (source.duration or 0) * source.rate * seconds_a_frame
    if source.is_live and seconds_a_frame * source.rate > 2:
        wait = f"--find sees only {1 / seconds_a_frame:.1f} frames a second of this source."
    elif seconds > _LONG_SECONDS:
        length = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
        wait = f"--find will take about {length} on this video."
    else:
        return ""
    footage = "RECORDING.mp4" if source.is_live or not source.path else source.path
    words = "--hypes", "lstm_rezoom_fast", "--find", ",".join(names), "--images", footage
    return (
        f"{wait} A model that is many times as fast learns from it in about five minutes. Give "
        f"its run folder to --weights:\n  {command_line('tensorbox', 'train', *words)}"
    )
