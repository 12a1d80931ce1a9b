import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from tensorbox import console
from tensorbox.errors import TensorBoxError
from tensorbox.media.images import find_images, read_image, read_size
from tensorbox.media.images.contrast import DEFAULT_CONTRAST, to_8_bits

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


def test_find_images_is_sorted_and_counts_what_it_passes_over(tmp_path, capsys):
    wanted = ["a.JPG", "b/c.webp", "d.HEIC"]
    for name in [*wanted, "._a.JPG", "__MACOSX/e.jpg", ".cache/f.jpg", "Thumbs.db", "a.CR2"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]
    assert (
        "passed over 1 file whose extension is not that of an image (1 .cr2)"
        in capsys.readouterr().err
    )


@pytest.mark.parametrize(("suffix", "warnings"), [("tiff", 1), ("gif", 1), ("mpo", 0)])
def test_further_pages_earn_one_warning(tmp_path, monkeypatch, capsys, suffix, warnings):
    monkeypatch.setattr(console, "_warned", set())
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("black", "white"))
    first.save(tmp_path / f"one.{suffix}")
    first.save(tmp_path / f"two.{suffix}", save_all=True, append_images=[second])
    for name in ("one", "two", "two"):
        assert read_image(tmp_path / f"{name}.{suffix}").max() == 0
    assert capsys.readouterr().err.count(f"two.{suffix} has several pages") == warnings


RAMP = np.add.outer(np.arange(24), np.arange(32)).astype(np.float32)  # 0 to 54
STRETCHED = RAMP * 255 / 54


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("hot", [np.s_[9, 9], np.s_[0, 5], np.s_[5:8, 5:8], np.s_[:, 20]])
def test_hot_pixels_do_not_flatten_the_picture(tmp_path, suffix, hot):
    values, expected = (400 + 20 * RAMP).astype(np.uint16), STRETCHED.copy()
    values[hot], expected[hot] = 65535, 255
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), values)
    np.testing.assert_allclose(read_image(path)[..., 0], expected, atol=1)
    np.testing.assert_array_equal(
        read_image(path, contrast="minmax")[..., 0], np.rint(values / 257)
    )


@pytest.mark.parametrize("speck", [False, True])
def test_a_small_change_of_16_bit_values_is_a_small_change_of_the_picture(speck):
    def picture(top):
        values = 1000 + RAMP * (1000 if speck else top - 1000) / 54
        values[9, 9] = top
        return to_8_bits(np.rint(values[..., None]).astype(np.uint16), DEFAULT_CONTRAST).astype(int)

    tops = np.unique(np.geomspace(1100, 65535, 800).round())
    assert np.abs(np.diff([picture(top) for top in tops], axis=0)).max() <= 16


def test_older_models_keep_their_rule():
    values = np.array([[[1000], [17476]]], np.uint16)
    assert to_8_bits(values, "robust").ravel().tolist() == [4, 68]


def test_a_small_bright_cell_is_no_hot_pixel(tmp_path):
    values = np.random.default_rng(0).integers(100, 120, (400, 400)).astype(np.uint16)
    values[50:55, 50:55] = 3000
    tifffile.imwrite(path := tmp_path / "a.tif", values)
    np.testing.assert_array_equal(read_image(path), read_image(path, contrast="minmax"))


@pytest.mark.parametrize(
    ("dtype", "filler", "declared"),
    [
        ("float32", -9999, True),
        ("float32", -9999, False),
        ("float32", 4000, True),
        ("float32", np.nan, False),
        ("float32", -3.4028234663852886e38, False),
        ("float64", -1.7976931348623157e308, True),
        ("int16", -32768, False),
        ("uint16", 0, False),
        ("uint16", 65535, True),
    ],
)
def test_a_no_data_border_does_not_flatten_the_picture(tmp_path, dtype, filler, declared):
    values = np.pad((7000 + 10 * RAMP).astype(dtype), 10, constant_values=filler)
    tags = [(42113, "s", 0, str(filler))] * declared
    tifffile.imwrite(path := tmp_path / "a.tif", values, extratags=tags)
    pixels = read_image(path)[..., 0]
    np.testing.assert_allclose(pixels[10:-10, 10:-10], STRETCHED, atol=1)
    assert not pixels[0].any()


@pytest.mark.parametrize(("dtype", "step"), [("uint8", 1), ("uint16", 257), ("float32", 0.01)])
@pytest.mark.parametrize(
    ("bands", "options"),
    [
        (3, {"photometric": "rgb", "planarconfig": "separate"}),
        (3, {"photometric": "minisblack", "planarconfig": "contig", "byteorder": ">"}),
        (4, {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzw"}),
        (5, {"photometric": "rgb", "planarconfig": "contig", "bigtiff": True}),
        (8, {"photometric": "minisblack", "planarconfig": "separate", "tile": (16, 16)}),
        (5, {}),
    ],
)
def test_the_first_three_bands_are_the_picture(tmp_path, dtype, step, bands, options):
    colours = np.random.default_rng(0).integers(0, 256, (24, 32, bands))
    stored = np.moveaxis(colours, -1, 0) if options.get("planarconfig") == "separate" else colours
    tifffile.imwrite(path := tmp_path / "a.tif", (stored * step).astype(dtype), **options)
    assert read_size(path) == (32, 24)
    np.testing.assert_array_equal(read_image(path), colours[..., :3])


def test_named_bands_and_orientation_of_a_deep_tiff(tmp_path):
    names = enumerate(["Blue", "Green", "Red"])
    items = "".join(f'<Item name="COLORINTERP" sample="{i}">{name}</Item>' for i, name in names)
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>"), (274, "H", 1, 6)]
    values = PIXELS.astype(np.uint16) * 257
    tifffile.imwrite(path := tmp_path / "a.tif", values, photometric="rgb", extratags=tags)
    np.testing.assert_array_equal(read_image(path), np.rot90(PIXELS[..., ::-1], -1))
    np.testing.assert_array_equal(read_image(path, (10, 6)), PIXELS[..., ::-1])


def test_a_heic_photo_is_upright(tmp_path):
    image = Image.fromarray(np.dstack([STRETCHED.astype(np.uint8)] * 3))
    image.getexif()[0x0112] = 6
    pillow_heif.encode(
        "RGB",
        image.size,
        image.tobytes(),
        tmp_path / "a.heic",
        exif=image.getexif().tobytes(),
        quality=95,
    )
    assert read_size(tmp_path / "a.heic") == (24, 32)
    np.testing.assert_allclose(read_image(tmp_path / "a.heic"), np.rot90(image, -1), atol=6)


@pytest.mark.parametrize(
    "case", ["grey16-hot-pixel", "rgb16-planar", "float-nodata", "4-bands", "5-bands", "heic"]
)
def test_users_images_look_as_their_owners_see_them(shared, case):
    folder = shared / "user-files" / f"image-{case}"
    pixels = read_image(next((folder / "picture").iterdir()))
    expected = np.asarray(Image.open(folder / "looks-like.png").convert("RGB"))
    assert np.corrcoef(pixels.ravel(), expected.ravel())[0, 1] > 0.95
    assert pixels.std() > 0.7 * expected.std()


def test_importing_leaves_the_warning_filters_alone():
    script = """if True:
        import warnings, numpy, PIL.Image
        before = list(warnings.filters)
        import tensorbox.media.images
        assert warnings.filters == before"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
