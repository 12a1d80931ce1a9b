"""Frames with their times, from a video file or a folder of images, and a writer of H.264 video.

`media.streams` gives the same frames from cameras and networks. PyAV is imported where it is used,
so that work on images does not load it.
"""

from tensorbox.media.video.files import VIDEO_SUFFIXES, VideoFile, is_video
from tensorbox.media.video.sources import USUAL_RATE, Frame, FrameFolder, Source, natural_order
from tensorbox.media.video.writer import VideoWriter

__all__ = [
    "USUAL_RATE",
    "VIDEO_SUFFIXES",
    "Frame",
    "FrameFolder",
    "Source",
    "VideoFile",
    "VideoWriter",
    "is_video",
    "natural_order",
]
