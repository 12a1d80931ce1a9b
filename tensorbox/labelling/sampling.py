"""Saves varied frames of a video as images, in a folder that can be labelled."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from tensorbox.console import count, progress_bar, say, warn
from tensorbox.data.variety import varied
from tensorbox.errors import TensorBoxError
from tensorbox.labelling.choosing import thumbnail
from tensorbox.media.video import Frame, VideoFile

MOST_FRAMES = 200
_MOST_CANDIDATES = 2000
_SHORTEST_STEP = 0.25  # seconds between candidates
_LEAST_CHANGE = 0.002  # between two frames' thumbnails; less is the noise of a still scene


def frames_of(path: Path) -> Path:
    """The folder of a video's frames: `clip_mp4_frames` beside `clip.mp4`. It is made only once."""
    folder = path.with_name(f"{path.name.replace('.', '_')}_frames")
    if folder.is_dir():
        say(f"Using the frames that are already in {folder}.")
        return folder
    video = VideoFile(path)
    step = max(_SHORTEST_STEP, (video.duration or 0) / _MOST_CANDIDATES)
    # The folder gets its name only when it is complete.
    with tempfile.TemporaryDirectory(prefix=".frames-", dir=path.parent) as staging:
        (partial := Path(staging) / folder.name).mkdir()
        thumbnails = np.array([thumbnail(frame.image) for frame in _candidates(video, step)])
        chosen = set(islice(varied(thumbnails, _LEAST_CHANGE), MOST_FRAMES))
        with progress_bar("Saving frames", max(chosen) + 1) as show:
            for index, frame in zip(range(max(chosen) + 1), video.every(step), strict=False):
                if index in chosen:
                    name = f"{path.stem}_{frame.number:06d}.jpg"
                    Image.fromarray(frame.image).save(partial / name, quality=95)
                show(index)
        partial.rename(folder)
    say(f"Saved {count(len(chosen), 'varied frame')} in {folder}.")
    return folder


def _candidates(video: VideoFile, step: float) -> Iterator[Frame]:
    """Frames `step` seconds apart, as far as the video can be read."""
    with progress_bar("Reading the video", video.duration) as show:
        try:
            for frame in video.every(step):
                show(frame.time)
                yield frame
        except TensorBoxError as error:
            warn(str(error))
