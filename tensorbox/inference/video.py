"""Running a detector on the frames of a video, a folder or a live source."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, TypeVar

import numpy as np

from tensorbox.inference.detections import Detections, MinConf
from tensorbox.inference.detector import Detector, description_of
from tensorbox.inference.ready_made.pace import with_estimate
from tensorbox.media.video import Frame, Source

Item = TypeVar("Item")


def detect_each(
    detector: Detector,
    items: Iterable[tuple[Item, np.ndarray]],
    min_conf: MinConf | None,
    tile: bool,
) -> Generator[tuple[Item, Detections], None, None]:
    """Each item with the boxes in its image. The next items are read while the detector works."""
    waiting: deque[Item] = deque()

    def images() -> Iterator[np.ndarray]:
        for item, image in items:
            waiting.append(item)
            yield image

    with closing(detector.stream(images(), min_conf=min_conf, tile=tile)) as results:
        for found in results:
            yield waiting.popleft(), found


def detect_frames(
    detector: Detector,
    source: Source,
    min_conf: MinConf | None,
    tile: bool,
    on_break: Callable[[], None] | None = None,
) -> Generator[tuple[Frame, Detections], None, None]:
    """Each frame of `source` with its boxes. `on_break` is called when a live source breaks off."""
    source.contrast = description_of(detector).preprocessing.contrast
    with closing(source.frames(on_break)) as frames:
        if source.is_live:  # reading ahead would hold a result back until later frames come
            results = ((f, detector(f.image, min_conf=min_conf, tile=tile)) for f in frames)
        else:
            results = detect_each(detector, ((f, f.image) for f in frames), min_conf, tile)
        with closing(results):
            yield from with_estimate(results, source, detector)


def frame_keys(
    frame: Frame, threshold: float, thresholds: Mapping[str, float] = {}
) -> dict[str, Any]:
    """What a frame's entry in `predictions.json` holds so that it can be counted from later.

    Of `thresholds`, it lists the classes whose own differs from `threshold`.
    """
    size = frame.image.shape[1::-1]
    keys: dict[str, Any] = {"time": round(frame.time, 6), "frame_size": size}
    keys["threshold"] = round(threshold, 6)
    if own := {name: round(each, 6) for name, each in thresholds.items() if each != threshold}:
        keys["thresholds"] = own
    return keys | ({"after_gap": True} if frame.after_gap else {})
