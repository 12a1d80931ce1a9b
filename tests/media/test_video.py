import os
from datetime import datetime
from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tensorbox.errors import TensorBoxError
from tensorbox.media.images import read_image
from tensorbox.media.video import FrameFolder, VideoFile, VideoWriter, is_video
from tensorbox.media.video.times import FrameClock, stated_start


def shade(number, size=(64, 48)):
    return np.full((size[1], size[0], 3), 20 + 5 * number % 220, np.uint8)


def record(path, times, codec="libx264", sound=0.0, rate=None, size=(64, 48), **options):
    """Writes frames of rising brightness at `times`, and `sound` seconds of silence."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate)
        stream.codec_context.width, stream.codec_context.height = size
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


def still(path, pixels, layout, codec="ffv1", stored=None, prepare=lambda stream: None, **tags):
    """The video of two frames of `pixels`, with a stream that `prepare` has had its way with."""
    with av.open(str(path), "w") as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
        stream.codec_context.pix_fmt = stored or layout
        prepare(stream)
        for frame in [av.VideoFrame.from_ndarray(pixels, layout) for _ in range(2)] + [None]:
            container.mux(stream.encode(frame))
    return VideoFile(path)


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


@pytest.mark.parametrize("start", [0, 5000])
def test_joined_recordings_run_on_at_the_first_ones_size(tmp_path, start):
    first = record(tmp_path / "a.ts", start + np.arange(20) / 10, rate=10)
    second = record(tmp_path / "b.ts", np.arange(20) / 10, rate=10, size=(128, 96))
    first.write_bytes(first.read_bytes() + second.read_bytes())
    frames = list(VideoFile(first))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(40) / 10, abs=0.002)
    assert {frame.image.shape for frame in frames} == {(48, 64, 3)}


def test_a_given_rate_replaces_the_timestamps_and_frames_can_be_sampled(tmp_path):
    path = record(tmp_path / "a.mp4", np.arange(10) / 10, rate=10)
    assert times_of(VideoFile(path, rate=0.5)) == list(range(0, 20, 2))
    assert [frame.number for frame in VideoFile(path).every(0.3)] == [0, 3, 6, 9]


@pytest.mark.parametrize(
    ("stamps", "times"),
    [
        ([5, 6, 7, -2, -1, 0], [0, 1, 2, 3, 4, 5]),  # a step back
        ([5, 6, 7, 7, 8, 20], [0, 1, 2, 3, 4, 16]),  # a small one, and later a real pause
        ([5, 6, 0, 8, 9], [0, 1, 2, 3, 4]),  # one wrong stamp
        ([0, 0, 0, 3, 3, 3, 6], [0, 1, 2, 3, 4, 5, 6]),  # a coarse clock
        ([None, 4, None, 6], [0, 1, 2, 3]),
    ],
)
def test_time_runs_on_through_faulty_timestamps(stamps, times):
    clock, tick = FrameClock(10), Fraction(1, 10)
    pictures = [SimpleNamespace(best_effort_timestamp=each, time_base=tick) for each in stamps]
    assert [10 * clock.time_of(picture) for picture in pictures] == pytest.approx(times)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mkv", "mpeg4", {}),
        ("a.avi", "mpeg4", {}),
        ("a.flv", "flv", {}),
        ("a.mp4", "mpeg4", {"movflags": "faststart"}),
    ],
)
def test_a_file_that_lacks_its_last_frames_gives_the_rest_and_says_so(
    tmp_path, name, codec, options
):
    path = record(tmp_path / name, np.arange(200) / 10, codec, rate=10, **options)
    assert len(times_of(VideoFile(path))) == 200
    with av.open(str(path)) as container:
        cut = [packet.pos for packet in container.demux()][195]
    os.truncate(path, cut)
    frames = []
    with pytest.raises(TensorBoxError, match="only 195 of its 200 frames"):
        frames.extend(VideoFile(path))
    assert len(frames) == 195


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_frame_is_turned_and_mirrored_as_a_player_would(tmp_path, degrees, mirrored):
    def prepare(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    pixels = np.random.default_rng(0).integers(0, 255, (16, 24, 3), np.uint8)
    video = still(tmp_path / "a.mov", pixels, "rgb24", "png", prepare=prepare)
    turned = np.rot90(pixels, degrees // 90)
    assert np.array_equal(next(iter(video)).image, turned[:, ::-1] if mirrored else turned)
    assert video.pixel_aspect == (0.5 if degrees % 180 else 2)


@pytest.mark.parametrize(("low", "high"), [(7400, 8000), (100, 17000), (0, 60000)])
def test_16_bit_frames_are_scaled_as_stills_are(tmp_path, low, high):
    pixels = np.linspace(low, high, 32 * 32).reshape(32, 32).astype(np.uint16)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    frame = next(iter(still(tmp_path / "a.mkv", pixels, "gray16le")))
    assert np.array_equal(frame.image, read_image(tmp_path / "a.png"))


def test_ordinary_10_bit_video_is_not_stretched(tmp_path):
    pixels = np.linspace(100, 130, 32 * 32 * 3).reshape(32, 32, 3).astype(np.uint8)
    frame = next(iter(still(tmp_path / "a.mkv", pixels, "rgb24", stored="yuv420p10le")))
    assert frame.image == pytest.approx(pixels, abs=4)


@pytest.mark.slow
@pytest.mark.parametrize(("curve", "white"), [(18, 0.75), (16, 0.58)], ids=["HLG", "PQ"])
def test_the_white_of_hdr_is_white(tmp_path, curve, white):
    def prepare(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = curve, 9

    levels = np.array([0, 0.38, white]) * 255  # black, a grey card and white paper, by BT.2408
    pixels = np.broadcast_to(levels.repeat(16)[:, None], (16, 48, 3)).astype(np.uint8, order="C")
    video = still(tmp_path / "a.mkv", pixels, "rgb24", stored="yuv420p10le", prepare=prepare)
    assert next(iter(video)).image[8, 8::16, 1] == pytest.approx([0, 115, 255], abs=9)


def test_a_file_tells_when_it_began_whatever_its_other_tags_hold(tmp_path):
    path, time = tmp_path / "a.mkv", "2026-05-04T05:00:00Z"
    assert still(path, shade(0), "rgb24", stored="bgr0").started is None
    still(path, shade(0), "rgb24", stored="bgr0", creation_time=time, title="Cafe")
    path.write_bytes(path.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    assert VideoFile(path).started == datetime.fromisoformat(time)


@pytest.mark.parametrize(
    ("tags", "start"),
    [
        ({"com.apple.quicktime.creationdate": "2026-05-04T06:58:00+0200"}, "06:58:00+02:00"),
        ({"com.android.version": "15"}, "04:59:00+00:00"),
        ({"creation_time": "1970-01-01T00:00:01.000000Z"}, None),
        ({"creation_time": "yesterday"}, None),
    ],
)
def test_cameras_state_their_start_in_several_ways(tags, start):
    found = stated_start({"creation_time": "2026-05-04T05:00:00.000000Z"} | tags, 60)
    assert (found and found.timetz().isoformat()) == start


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
    writer = VideoWriter(tmp_path / "a.mp4", 25, pixel_aspect=Fraction(4, 3))
    for time in times:
        writer.write(image, time)
    writer.close()
    with av.open(str(writer.path)) as container:
        frames = list(container.decode(video=0))
        stream = container.streams[0]
        assert (stream.codec_context.name, frames[0].format.name) == ("h264", "yuv420p")
        assert float(stream.display_aspect_ratio) == pytest.approx(16 / 9)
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
