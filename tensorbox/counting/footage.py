"""What is counted: a run of frames with boxes, from a model on a source or from a saved file."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorbox.console import say, warn
from tensorbox.counting.saved import Saved, sequence_info
from tensorbox.counting.threshold import choose_threshold
from tensorbox.counting.tracker import WEAK_SHARE
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detections import Detections
from tensorbox.inference.detector import Detector
from tensorbox.inference.video import detect_frames
from tensorbox.media.images import IMAGE_SUFFIXES, Size
from tensorbox.media.streams import is_stream, open_stream, without_passwords
from tensorbox.media.video import USUAL_RATE, FrameFolder, Source, VideoFile
from tensorbox.system.folders import expanded

OnBreak = Callable[[], None]


class Shot(NamedTuple):
    """One frame's boxes. The other fields are those of `video.Frame`."""

    found: Detections
    number: int
    time: float
    image: np.ndarray | None = None
    after_gap: bool = False
    path: Path | None = None


@dataclass(frozen=True)
class Footage:
    name: str
    shots: Callable[[OnBreak], Generator[Shot, None, None]]  # takes what to call at a live break
    classes: tuple[str, ...]
    threshold: float
    rate: float
    size: Size | None  # None where no file states it
    duration: float | None
    source: Source | None  # where the shots have images
    still: np.ndarray | None = None  # a frame for the report, where they have none
    extent: Size = (1, 1)  # of the boxes, to draw them in where the size is unknown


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
            _warn_of_guessed_rate(path)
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


def from_model(source: Source, detector: Detector, min_conf: float | None, tile: bool) -> Footage:
    threshold = detector.threshold if min_conf is None else min_conf

    def shots(on_break: OnBreak) -> Generator[Shot, None, None]:
        results = detect_frames(detector, source, WEAK_SHARE * threshold, tile, on_break)
        with closing(results):
            yield from (Shot(found, *frame) for frame, found in results)

    facts = source.rate, source.size, source.duration
    return Footage(source.name, shots, detector.classes, threshold, *facts, source)


def from_saved(
    saved: Saved, source: Source | None, fps: float | None, min_conf: float | None
) -> Footage:
    """Times come from `fps`, else from the file, else from the source."""
    if source:
        saved = _fitted_to(saved, source)
    original = source or _original_of(saved)
    rate = fps or saved.rate or (original.rate if original else None)
    if not rate and saved.length is not None:
        raise TensorBoxError(
            f"{saved.file} has no seqinfo.ini with a frameRate beside its folder. "
            "Give the frames a second with --fps."
        )
    if not rate:
        _warn_of_guessed_rate(saved.file)
    rate = rate or USUAL_RATE

    def timed() -> Iterator[Shot]:
        for number, frame in saved:
            time = number / rate if fps or frame.time is None else frame.time
            yield Shot(saved.detections(frame), number, time, after_gap=frame.after_gap)

    threshold = saved.threshold if min_conf is None else min_conf
    if threshold is None:
        threshold = choose_threshold((shot.time, shot.found) for shot in timed())
        say(f"Boxes with a score of {threshold:.3g} or more begin tracks. --min_conf changes that.")

    def shots(_: OnBreak) -> Generator[Shot, None, None]:
        # The same share as a model's boxes get, so that counting them again gives the same result.
        least = WEAK_SHARE * threshold - 1e-6 if threshold > 0 else -math.inf
        kept = (shot._replace(found=_scoring(shot.found, least)) for shot in timed())
        is_timed = bool(fps or saved.rate)
        yield from _with_images(kept, source, saved.file, is_timed) if source else kept

    last = max(saved.frames, default=0) if saved.length is None else saved.length - 1
    far = np.max([f.rows[:, 2:4].max(axis=0, initial=1) for _, f in saved], axis=0)
    size = saved.size or (original.size if original else None)
    return Footage(
        name=source.name if source else str(saved.file),
        shots=shots,
        classes=tuple(saved.classes),
        threshold=threshold,
        rate=rate,
        size=size,
        duration=(last + 1) / rate,
        source=source,
        still=_first_image(original) if original and not source and original.size == size else None,
        extent=(math.ceil(far[0]), math.ceil(far[1])),
    )


def _scoring(found: Detections, least: float) -> Detections:
    """`Detections.above`, for scores on any scale."""
    kept = found.scores >= least
    return Detections(found.boxes[kept], found.scores[kept], found.labels[kept], found.classes)


def _fitted_to(saved: Saved, source: Source) -> Saved:
    """Check that the boxes can be those of `source`, and number image files as it does."""
    if source.is_live:
        raise TensorBoxError(f"{source.name} is live, so saved boxes are not its. Give --weights.")
    if saved.size and saved.size != source.size:
        raise TensorBoxError(
            f"{saved.file} has the boxes of {saved.size[0]}x{saved.size[1]} frames, but those of "
            f"{source.name} are {source.size[0]}x{source.size[1]}. Give the source that was used."
        )
    named = {frame.image_name: frame for frame in saved.frames.values() if frame.image_name}
    if not (named and isinstance(source, FrameFolder)):
        return saved
    numbers = {path.name: number for number, path in enumerate(source.paths)}
    if missing := sorted(named.keys() - numbers.keys()):
        raise TensorBoxError(
            f"{saved.file} has boxes for {missing[0]}, which is not in {source.name}. "
            "Give the folder that was used."
        )
    return replace(saved, frames={numbers[name]: frame for name, frame in named.items()})


def _with_images(
    shots: Iterator[Shot], source: Source, file: Path, is_timed: bool
) -> Generator[Shot, None, None]:
    with closing(source.frames()) as frames:
        frame = next(frames, None)
        for shot in shots:
            while frame and frame.number < shot.number:
                frame = next(frames, None)
            if frame and frame.number == shot.number:
                time = shot.time if is_timed else frame.time
                yield shot._replace(time=time, image=frame.image, path=frame.path)
            elif not frame and len(shot.found):
                raise TensorBoxError(
                    f"{file} has boxes for frame {shot.number + 1:,}, but {source.name} ends "
                    "before it. Give the source that was used."
                )


def _original_of(saved: Saved) -> Source | None:
    """The video or folder that the file names, if it is still there, for its size and a frame."""
    if saved.source is not None:
        path = saved.file.parent / saved.source
        with suppress(TensorBoxError, OSError):
            if path.is_file():
                return VideoFile(path)
            if rate := saved.rate or sequence_info(path.resolve()).rate:
                return FrameFolder(path, rate)
    return None


def _first_image(source: Source) -> np.ndarray | None:
    with closing(source.frames()) as frames:
        return next((frame.image for frame in frames), None)


def _warn_of_guessed_rate(path: Path) -> None:
    warn(f"{path} states no frame rate, so {USUAL_RATE:g} a second is assumed. --fps sets it.")
