"""Chooses the pictures that the teacher labels: varied ones, each with the frame that follows."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from tensorbox.annotations import Annotation
from tensorbox.console import warn
from tensorbox.data.similarity import thumbnail
from tensorbox.data.variety import varied
from tensorbox.errors import TensorBoxError
from tensorbox.media.drawing import save_image
from tensorbox.media.video import VideoFile, is_video, natural_order
from tensorbox.media.video.pictures import Developer, open_container, video_stream

Item = TypeVar("Item")

_STEP = 0.2  # seconds between the frames of a pair. A walker's boxes still overlap
_PAIRS_A_VIDEO = 4  # at least. Of very many videos, only some are opened


class Picture(NamedTuple):
    """An image file. Two of one `scene` whose places differ by 1 may be consecutive frames."""

    path: Path
    scene: Path  # its video or folder
    place: int


def varied_pictures(files: Sequence[Path], pairs: int, scratch: Path) -> list[Picture]:
    """About so many pairs of pictures from images and videos, the least alike first.

    Frames of videos are saved in `scratch`.
    """
    images = sorted((file for file in files if not is_video(file)), key=natural_order)
    stills = [Picture(path, path.parent, place) for place, path in enumerate(images)]
    found = _spread(_paired(stills), pairs)
    videos = _spread([file for file in files if is_video(file)], max(pairs // _PAIRS_A_VIDEO, 1))
    for number, path in enumerate(videos):
        try:
            saved = _saved(VideoFile(path), math.ceil(pairs / len(videos)), scratch / str(number))
            found += _paired(list(saved))
        except TensorBoxError as error:
            if len(files) == 1:
                raise
            warn(f"passed over a video. {error}")
    no_boxes = np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, bool)
    looks = [thumbnail(Annotation(pair[0].path, *no_boxes)).ravel() for pair in found]
    return [each for index in varied(np.array(looks), 0) for each in found[index]]


def folder_names(pictures: Sequence[Picture]) -> dict[Path, str]:
    """A name for each scene, unlike the others' in any letter case."""
    names, uses = {}, Counter[str]()
    for scene in sorted({each.scene for each in pictures}):
        uses[key := scene.stem.casefold()] += 1
        names[scene] = f"{scene.stem}.{uses[key]}" if uses[key] > 1 else scene.stem
    return names


def _paired(pictures: list[Picture]) -> list[list[Picture]]:
    return [pictures[start : start + 2] for start in range(0, len(pictures), 2)]


def _spread(items: list[Item], most: int) -> list[Item]:
    """Evenly spaced items."""
    count = min(most, len(items))
    return [items[n * len(items) // count] for n in range(count)]


def _saved(video: VideoFile, pairs: int, folder: Path) -> Iterator[Picture]:
    """Save up to about so many pairs of frames, from all over a video.

    Only a stretch after some key frames is decoded, so hours take little longer than a minute.
    """
    import av

    def packets() -> Iterator["av.Packet"]:
        with open_container(str(video.path.absolute()), {}) as container, suppress(av.FFmpegError):
            yield from container.demux(video_stream(container))

    is_key = [packet.is_keyframe for packet in packets()]
    starts = set(_spread(np.flatnonzero(is_key).tolist() or [0], pairs))
    step = max(min(round(_STEP * video.rate), len(is_key) // (2 * pairs)), 1)
    develop, number, wanted = Developer(video.size, video.contrast), 0, 0
    for index, packet in enumerate(packets()):
        if index in starts:
            if wanted <= 0:
                packet.stream.codec_context.flush_buffers()
                number = index
            wanted = 2 * math.ceil(pairs / len(starts))
        with suppress(av.FFmpegError):
            for frame in packet.decode() if wanted > 0 else ():
                if number % step == 0 and wanted > 0:
                    save_image(develop(frame), path := folder / f"frame_{number:06d}.jpg")
                    yield Picture(path, video.path, number // step)
                    wanted -= 1
                number += 1
