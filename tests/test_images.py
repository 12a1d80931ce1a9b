import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from tensorbox import console
from tensorbox.errors import TensorBoxError
from tensorbox.images import find_images, read_image, read_size

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)


@pytest.mark.parametrize(
    ("mode", "suffix", "colour", "expected"),
    [
        ("L", "jpg", 90, (90, 90, 90)),
        ("1", "bmp", 1, (255, 255, 255)),
        ("LA", "png", (90, 7), (90, 90, 90)),
        ("P", "gif", (200, 100, 50), (200, 100, 50)),
        ("RGBA", "png", (200, 100, 50, 9), (200, 100, 50)),
        ("RGB", "webp", (200, 100, 50), (200, 100, 50)),
        ("CMYK", "jpg", (0, 255, 255, 0), (255, 0, 0)),
        ("CMYK", "tiff", (255, 0, 255, 0), (0, 255, 0)),
    ],
)
def test_every_mode_becomes_rgb_whatever_the_extension(tmp_path, mode, suffix, colour, expected):
    Image.new(mode, (10, 6), colour).save(tmp_path / f"a.{suffix}")
    pixels = read_image((tmp_path / f"a.{suffix}").rename(tmp_path / "é.jpeg"))
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, (6, 10, 3)), atol=3)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("values", "expected"),
    [([2570, 25700, 51400], [10, 100, 200]), ([30000, 30020, 30100], [0, 51, 255])],
)
def test_16_bits_keep_their_contrast(tmp_path, suffix, channels, values, expected):
    cv2.imwrite(
        str(tmp_path / f"a.{suffix}"), np.dstack([np.array([values], np.uint16)] * channels)
    )
    assert read_image(tmp_path / f"a.{suffix}").tolist() == [[[value] * 3 for value in expected]]


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_unless_the_labels_ignore_it(tmp_path, suffix, orientation):
    image, path = Image.fromarray(PIXELS), tmp_path / f"a.{suffix}"
    image.getexif()[0x0112] = orientation
    image.save(path, exif=image.getexif(), lossless=True)
    upright = np.asarray(ImageOps.exif_transpose(image))
    sideways = orientation >= 5
    for labelled, expected in (
        (None, upright),
        ((6, 10), upright),
        ((10, 6), PIXELS if sideways else upright),
    ):
        np.testing.assert_array_equal(read_image(path, labelled), expected)
        assert read_size(path, labelled) == expected.shape[1::-1]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tiff"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_image_is_named(tmp_path, suffix, share):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(TensorBoxError, match=f"cut.{suffix}: cannot read the image"):
        read_image(path)


@pytest.mark.parametrize("side", [13_100, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (tmp_path / "a.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(TensorBoxError, match="more than 170,000,000 pixels"):
        read_size(tmp_path / "a.png")


def test_find_images_is_sorted_and_skips_litter(tmp_path):
    wanted = ["a.JPG", "b/c.webp", "d.png"]
    for name in [*wanted, "._a.JPG", "__MACOSX/e.jpg", ".cache/f.jpg", "Thumbs.db", "a.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


@pytest.mark.parametrize(("suffix", "warnings"), [("tiff", 1), ("gif", 1), ("mpo", 0)])
def test_further_pages_earn_one_warning(tmp_path, monkeypatch, capsys, suffix, warnings):
    monkeypatch.setattr(console, "_warned", set())
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("black", "white"))
    first.save(tmp_path / f"one.{suffix}")
    first.save(tmp_path / f"two.{suffix}", save_all=True, append_images=[second])
    for name in ("one", "two", "two"):
        assert read_image(tmp_path / f"{name}.{suffix}").max() == 0
    assert capsys.readouterr().err.count(f"two.{suffix} has several pages") == warnings


def test_importing_leaves_the_warning_filters_alone():
    script = """if True:
        import warnings, numpy, PIL.Image
        before = list(warnings.filters)
        import tensorbox.images
        assert warnings.filters == before"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])
