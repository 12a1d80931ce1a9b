"""`tensorbox.track`: each frame of a source with its objects and their ids, for Python programs."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tensorbox.counting.footage import Footage, from_model
from tensorbox.counting.recording import Recording, find_recording
from tensorbox.counting.tracking import LiveTracker, Tracker, Tracks
from tensorbox.errors import TensorBoxError
from tensorbox.inference.detections import Detections, checked_score
from tensorbox.inference.detector import Detector


@dataclass(frozen=True, eq=False)
class TrackedFrame:
    """One frame, and the objects in it."""

    number: int  # counted from 0; a live source leaves out those of dropped frames
    time: float  # seconds since the first frame
    image: np.ndarray  # uint8 RGB, [height, width, 3]
    detections: Detections  # n boxes, best first
    ids: np.ndarray  # [n] the track of each box, counted from 1
    after_gap: bool  # whether the source broke off or paused just before this frame


def track(
    source: str | int | os.PathLike[str],
    detector: Detector | str | os.PathLike[str],
    *,
    fps: float | None = None,
    min_conf: float | None = None,
    tile: bool = False,
) -> Generator[TrackedFrame, None, None]:
    """Follow objects through a video, a folder of frames or of clips, a camera or a stream.

    >>> for frame in tensorbox.track("clip.mp4", "output/my_run"):
    ...     print(frame.time, frame.ids, frame.detections.boxes)

    A recording gives the tracks that `tensorbox count` gives. A live source gives each frame at
    once, without the second pass, so its ids survive fewer occlusions.

    Args:
        source: A path, a camera's number, or an RTSP or HTTP address.
        detector: A `Detector`, or the weights to load one from.
        fps: The frames a second of a folder, or a rate to use in place of a video's timestamps.
        min_conf: The lowest score that begins a track. Default: the model's threshold.
        tile: Cut large frames into tiles at the training scale.

    Raises:
        TensorBoxError: If the source or the weights cannot be opened.
    """
    if not isinstance(source, str | int | os.PathLike):
        raise TensorBoxError(
            f"A source is a path, a camera's number or an address, not a {type(source).__name__}."
        )
    text = str(source) if isinstance(source, int) else os.fspath(source)
    recording = Recording.of(*find_recording([text], fps))
    detector = detector if isinstance(detector, Detector) else Detector.load(detector)
    footage = from_model(recording, detector, min_conf and checked_score(min_conf), tile)
    return _at_once(footage) if recording.first.is_live else _with_hindsight(footage)


def _at_once(footage: Footage) -> Generator[TrackedFrame, None, None]:
    tracker = LiveTracker(footage.thresholds, footage.size)
    with closing(footage.shots(tracker.forget)) as shots:
        for shot in shots:
            tracks = tracker.update(shot.number, shot.time, shot.found)
            yield _frame_of(tracks, np.asarray(shot.image), footage.classes, shot.after_gap)


def _with_hindsight(footage: Footage) -> Generator[TrackedFrame, None, None]:
    tracker, after_gaps = Tracker(footage.thresholds, footage.size), set()

    def frames(finished: list[Tracks]) -> Iterator[TrackedFrame]:
        for tracks in finished:
            image = next(image for number, image in pictures if number >= tracks.number)
            yield _frame_of(tracks, image, footage.classes, tracks.number in after_gaps)

    with closing(footage.shots()) as shots, closing(footage.recording.pictures()) as pictures:
        try:
            for shot in shots:
                if shot.after_gap:
                    after_gaps.add(shot.number)
                    yield from frames(tracker.finish())
                yield from frames(tracker.add(shot.number, shot.time, shot.found))
        except TensorBoxError:  # a file that is cut short still gives the frames that it has
            yield from frames(tracker.finish())
            raise
        yield from frames(tracker.finish())


def _frame_of(
    tracks: Tracks, image: np.ndarray, classes: tuple[str, ...], after_gap: bool
) -> TrackedFrame:
    order = np.argsort(-tracks.scores, kind="stable")
    boxes, scores = tracks.boxes[order].astype(np.float32), tracks.scores[order].astype(np.float32)
    found = Detections(boxes, scores, tracks.labels[order].astype(np.int32), classes)
    return TrackedFrame(tracks.number, tracks.time, image, found, tracks.ids[order], after_gap)
