import os
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tensorbox.errors import TensorBoxError
from tensorbox.media.video import FrameFolder, VideoFile, VideoWriter, is_video


def shade(number, size=(64, 48)):
    return np.full((size[1], size[0], 3), 20 + 5 * number % 220, np.uint8)


def record(path, times, codec="libx264", sound=0.0, rate=None, size=(64, 48), **options):
    """Writes frames of rising brightness at `times`, and `sound` seconds of silence."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate)
        stream.width, stream.height = size
        tick = Fraction(1, rate or 1000)
        stream.codec_context.time_base = tick
        if sound:
            track = container.add_stream("pcm_s16le", 8000, layout="mono")
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(shade(number, size), "rgb24")
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        for tenth in range(round(10 * sound)):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 800 * tenth
            container.mux(track.encode(silence))
    return path


def times_of(source):
    return [frame.time for frame in source]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.webm", "libvpx"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("12:30 é.mp4", "libx264")],
)
def test_each_frame_has_its_own_time(tmp_path, name, codec):
    times = np.cumsum(np.random.default_rng(0).integers(20, 200, 30)) / 1000
    video = VideoFile(record(tmp_path / name, times, codec))
    frames = list(video)
    assert is_video(video.path)
    assert [frame.time for frame in frames] == pytest.approx(times - times[0], abs=0.001)
    assert [frame.number for frame in frames] == list(range(30))
    assert [frame.image.mean() for frame in frames] == pytest.approx(range(20, 170, 5), abs=4)
    assert (video.size, video.rate < 100) == ((64, 48), True)


@pytest.mark.parametrize("name", ["a.avi", "a.h264", "a.flv"])
def test_formats_with_poor_timestamps_run_at_their_rate(tmp_path, name):
    video = VideoFile(record(tmp_path / name, np.arange(20) / 10, rate=10))
    assert times_of(video) == pytest.approx(np.arange(20) / 10, abs=0.002)


def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path):
    assert len(times_of(VideoFile(record(tmp_path / "a.mkv", np.arange(10) / 10, sound=5)))) == 10


def test_joined_recordings_run_on_at_the_first_ones_size(tmp_path):
    first = record(tmp_path / "a.ts", np.arange(20) / 10, rate=10)
    second = record(tmp_path / "b.ts", np.arange(20) / 10, rate=10, size=(128, 96))
    first.write_bytes(first.read_bytes() + second.read_bytes())
    frames = list(VideoFile(first))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(40) / 10, abs=0.002)
    assert {frame.image.shape for frame in frames} == {(48, 64, 3)}


def test_a_given_rate_replaces_the_timestamps_and_frames_can_be_sampled(tmp_path):
    path = record(tmp_path / "a.mp4", np.arange(10) / 10, rate=10)
    assert times_of(VideoFile(path, rate=0.5)) == list(range(0, 20, 2))
    assert [frame.number for frame in VideoFile(path).every(0.3)] == [0, 3, 6, 9]


@pytest.mark.parametrize(("name", "options"), [("a.mkv", {}), ("a.mp4", {"movflags": "faststart"})])
def test_a_truncated_file_gives_its_start_and_then_says_so(tmp_path, name, options):
    path = record(tmp_path / name, np.arange(400) / 10, "mpeg4", rate=10, **options)
    os.truncate(path, path.stat().st_size // 2)
    frames = []
    with pytest.raises(TensorBoxError, match="of its 400 frames"):
        frames.extend(VideoFile(path))
    assert 50 < len(frames) < 250


def test_what_is_no_video_is_refused_at_once(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("Some words.\n" * 500)
    (tmp_path / "code.ts").write_text("export const a = 1;\n")
    for name in "empty.mp4", "notes.txt", "code.ts", "gone.mp4":
        with pytest.raises(TensorBoxError, match=name):
            VideoFile(tmp_path / name)


def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path, capsys):
    for number in range(12):
        Image.fromarray(shade(number)).save(tmp_path / f"frame{number}.png")
    (tmp_path / "frame5.png").write_bytes(b"damaged")
    frames = list(FrameFolder(tmp_path, 4))
    assert [(each.time, each.image.max()) for each in frames] == [
        (number / 4, 20 + 5 * number) for number in range(12) if number != 5
    ]
    assert "frame5.png" in capsys.readouterr().err

    Image.fromarray(shade(0, (32, 32))).save(tmp_path / "frame12.png")
    with pytest.raises(TensorBoxError, match=r"frame12\.png is 32x32"):
        list(FrameFolder(tmp_path, 4))


def test_written_video_is_h264_with_the_frames_own_times_and_colours(tmp_path):
    times, image = [0, 0.04, 0.3, 0.31, 2.0], np.full((47, 63, 3), (200, 40, 90), np.uint8)
    writer = VideoWriter(tmp_path / "a.mp4", 25)
    for time in times:
        writer.write(image, time)
    writer.close()
    with av.open(str(writer.path)) as container:
        frames = list(container.decode(video=0))
        assert (container.streams[0].codec.name, frames[0].format.name) == ("h264", "yuv420p")
    assert [frame.time for frame in frames] == pytest.approx(times)
    blue_first = cv2.VideoCapture(str(writer.path)).read()[1][9, 9].tolist()
    assert blue_first == pytest.approx([90, 40, 200], abs=4)


def test_a_video_that_was_never_closed_plays(tmp_path):
    writer = VideoWriter(tmp_path / "a.mp4", 10)
    for number in range(55):
        writer.write(shade(number), number / 10)
    (tmp_path / "killed.mp4").write_bytes(writer.path.read_bytes())
    writer.close()
    assert len(times_of(VideoFile(tmp_path / "killed.mp4"))) >= 40
