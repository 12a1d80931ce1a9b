"""`predict` on rasters, with a stand-in for the network that finds white squares."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from tensorbox.annotations import read_dataset
from tensorbox.cli import main
from tensorbox.hypes.sections import Stitch
from tensorbox.inference import Detector
from tensorbox.inference.description import Description, Preprocessing
from tensorbox.inference.detections import Detections
from tensorbox.inference.engines import Found
from tensorbox.inference.maps.preview import Preview

MIDDLES = np.mgrid[15:590:23, 15:390:31].reshape(2, -1).T
BOXES = np.hstack([MIDDLES - 8, MIDDLES + 8])


class Squares:
    """Like a network, it sees only what is about as large as in training, or is cut by an edge."""

    source = Path("squares")
    description = Description(
        classes=("tree",),
        threshold=0.5,
        preprocessing=Preprocessing(max_side=100),
        stitch=Stitch(),
        ground_resolution=0.1,
    )

    def __init__(self):
        self.passes = 0

    def __call__(self, image):
        self.passes += 1
        assert max(image.shape) <= 100
        patches = ndimage.find_objects(ndimage.label(image[..., 0] > 150)[0])
        boxes = np.reshape([[x.start, y.start, x.stop, y.stop] for y, x in patches], (-1, 4))
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).max(axis=1) <= 20].astype(float)
        return Found(boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes), int)), 0.0


@pytest.fixture
def predict(tmp_path, monkeypatch):
    def run(*words):
        run.engine = Squares()
        monkeypatch.setattr(Detector, "load", lambda *_, **__: Detector(run.engine))
        return main(["predict", *map(str, words), "--weights", "x", "--out", str(tmp_path / "out")])

    return run


@pytest.mark.parametrize(("grid", "zoom"), [("utm", 1), ("rotated", 2)])
def test_each_object_is_found_once_at_any_resolution(predict, field, tmp_path, grid, zoom):
    assert predict(field(BOXES, grid=grid, zoom=zoom), "--format", "gpkg") == 0
    for name in ("predictions.json", "labels.gpkg"):
        (image,) = read_dataset(tmp_path / "out" / name).annotations
        gaps = np.abs(image.boxes[:, None] / zoom - BOXES).max(axis=2)
        assert len(image.boxes) == len(BOXES) and gaps.min(axis=0).max() <= 1
        assert np.allclose(image.scores, 0.9)
    assert Image.open(tmp_path / "out/drawn/field.tif.jpg").size == (600 * zoom, 400 * zoom)


def test_zones_get_their_counts(predict, field, gdal, geojson, tmp_path, capsys):
    raster = field(BOXES, grid="rotated")
    shapes = np.array([[0, 0, 300, 400], [300, 0, 900, 400], [700, 0, 900, 400]])
    rings = shapes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    degrees = gdal("gdaltransform", "-t_srs", "OGC:CRS84", raster, points=rings).reshape(-1, 4, 2)
    assert predict(raster, "--zones", geojson(degrees, name="z.json", Name=["a", "=b", "c"])) == 0
    left = (MIDDLES[:, 0] < 300).sum()
    assert list(csv.reader((tmp_path / "out/zones.csv").read_text().splitlines()))[1:] == [
        ["a", "tree", str(left), "1.000"],
        ["'=b", "tree", str(len(BOXES) - left), "0.500"],
        ["c", "tree", "", "0.000"],
    ]
    assert predict(raster, "--zones", geojson(degrees, name="z.json", id=[0, 1.0, 7])) == 0
    rows = (tmp_path / "out/zones.csv").read_text().splitlines()[1:]
    assert [row.partition(",")[0] for row in rows] == ["0", "1", "7"]
    (table := tmp_path / "z.csv").write_text('WKT\n"POLYGON ((0 0, 300 0, 300 400, 0 400, 0 0))"')
    assert predict(raster, "--zones", table) == 0
    assert f"\n1,tree,{left},1.000" in (tmp_path / "out/zones.csv").read_text()
    assert predict(raster, "--zones", geojson(degrees[2:], name="z.json")) == 1
    assert "outside" in capsys.readouterr().err


def test_no_data_is_skipped_and_damage_loses_only_its_own_part(predict, field, tmp_path, capsys):
    import tifffile

    boxes = BOXES[MIDDLES[:, 0] < 100]
    raster = field(boxes, nodata=40, tiled=True, blockxsize=64, blockysize=64, compress="deflate")
    assert predict(raster) == 0 and predict.engine.passes == 2 * 5  # of 8 by 5 windows
    with tifffile.TiffFile(raster) as tiff, raster.open("r+b") as file:
        file.seek(tiff.pages.first.dataoffsets[0])
        file.write(b"damage" * 3)
    assert predict(raster) == 1 and "from (0, 0) to (100, 100)" in capsys.readouterr().err
    (image,) = read_dataset(tmp_path / "out/predictions.json").annotations
    assert {*map(tuple, boxes[boxes[:, 1] > 100])} <= {*map(tuple, image.boxes)}


def test_a_preview_shows_where_small_objects_are_dense():
    middles = np.r_[np.random.default_rng(0).uniform(30_000, 30_400, (50, 2)), [[100, 20_100]]]
    boxes = np.hstack([middles - 5, middles + 5]).astype(np.float32)
    found = Detections(boxes, np.ones(51), np.zeros(51, int), ("tree",))
    picture = np.asarray(Preview((32_000, 32_000)).drawn(found), int).sum(axis=2)
    assert picture[1930, 1930] > picture[1290, 10] > picture[10, 1290] == 0
