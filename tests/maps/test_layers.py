"""Shapes into and out of a raster's pixels, against GDAL's own programs."""

import re
import sys

import numpy as np
import pytest

from tensorbox.annotations import read_dataset, write_dataset
from tensorbox.boxes import areas, intersections
from tensorbox.cli import main
from tensorbox.data.sources import read_labels
from tensorbox.data.splits import load_splits
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Data
from tensorbox.media.images import read_image
from tensorbox.media.rasters import open_raster

BOXES = np.array([[100, 50, 180, 120], [400, 300, 470, 380.0]])


def corners(boxes):
    return np.reshape(boxes, (-1, 4))[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def objects(dataset):
    (image,) = dataset.annotations
    return image.boxes[~image.ignore]


@pytest.mark.parametrize(
    ("grid", "suffix", "options"),
    [
        ("utm", "geojson", []),
        ("degrees", "geojson", ["-t_srs", "EPSG:3857"]),
        ("rotated", "gpkg", ["-t_srs", "EPSG:3857"]),
        ("degrees", "shp", ["-t_srs", "EPSG:25832"]),
        ("utm", "csv", ["-t_srs", "EPSG:32617", "-lco", "GEOMETRY=AS_WKT"]),
    ],
)
def test_shapes_in_any_system_land_on_their_objects(field, gdal, geojson, grid, suffix, options):
    raster = field(BOXES, grid=grid)
    degrees = gdal("gdaltransform", "-t_srs", "OGC:CRS84", raster, points=corners(BOXES))
    drawn = geojson(degrees.reshape(-1, 4, 2), "drawn.txt", Species=["oak", "ash"])
    gdal("ogr2ogr", raster.with_name(f"trees.{suffix}"), drawn, *options)
    dataset = read_dataset(raster.parent, label_format={"csv": "wkt"}.get(suffix, ""))
    np.testing.assert_allclose(objects(dataset), BOXES, atol=0.05)
    assert [dataset.classes[n] for n in dataset.annotations[0].labels[:2]] == ["oak", "ash"]


@pytest.mark.parametrize(
    ("grid", "format"),
    [("utm", "geojson"), ("degrees", "gpkg"), ("rotated", "geojson"), ("rotated", "gpkg")],
)
def test_written_boxes_lie_on_their_objects(field, gdal, geojson, tmp_path, grid, format):
    raster, out = field(BOXES, grid=grid), tmp_path / f"out/labels.{format}"
    write_dataset(read_dataset(geojson(corners(BOXES), label="oak")), out, format)
    listing = gdal("ogrinfo", "-al", out)
    rings = re.findall(r"POLYGON \(\((.*)\)\)", listing)
    points = np.array([re.split("[ ,]", ring) for ring in rings], float).reshape(-1, 2)
    system = ["-t_srs", "OGC:CRS84"] if format == "geojson" else []
    pixels = gdal("gdaltransform", "-i", *system, raster, points=points).reshape(-1, 5, 2)
    np.testing.assert_allclose(
        np.hstack([pixels.min(axis=1), pixels.max(axis=1)]), BOXES, atol=0.05
    )
    assert listing.count("class (String) = oak") == 2
    assert ("UTM zone 17N" in listing) == (format == "gpkg" and grid != "degrees")
    np.testing.assert_allclose(objects(read_dataset(out)), BOXES, atol=0.05)


@pytest.mark.parametrize("format", ["geojson", "gpkg"])
def test_a_slide_keeps_its_pixels(field, geojson, tmp_path, format):
    field(BOXES, grid=None)
    labels = geojson(corners(BOXES), classification={"name": "Tumor"})
    write_dataset(read_dataset(labels), tmp_path / f"out/a.{format}", format)
    again = read_dataset(tmp_path / f"out/a.{format}")
    assert again.classes == ("Tumor",) and objects(again).tolist() == BOXES.tolist()


def test_labels_that_miss_their_raster_are_refused_with_both_systems(field, gdal, geojson):
    raster, elsewhere = field(BOXES), geojson([[8.5, 47.3], [8.501, 47.301]])
    gdal("ogr2ogr", raster.with_name("a.gpkg"), elsewhere, "-t_srs", "EPSG:2056")
    for file, system in ((elsewhere, "WGS 84"), (raster.with_name("a.gpkg"), "EPSG:2056")):
        with pytest.raises(TensorBoxError, match=f"outside.*{system}.*EPSG:32617"):
            read_dataset(file, point_size=10)


def test_a_dot_of_three_metres_and_which_raster_it_is_on(field, tmp_path):
    field(BOXES), field(BOXES, name="heights.tif", zoom=2)
    (table := tmp_path / "trees.csv").write_text("X;Y\n404010,0;3284980,0\n404030,0;3284980,0")
    with pytest.raises(TensorBoxError, match="--raster"):
        read_dataset(table, point_size="3m")
    dataset = read_dataset(table, point_size="3 m", raster=tmp_path / "field.tif")
    np.testing.assert_allclose(
        objects(dataset), [[85, 185, 115, 215], [285, 185, 315, 215]], atol=0.1
    )


def ignored_share(image, box):
    return intersections(np.array([box], float), image.boxes[image.ignore]).sum() / areas(
        np.array(box)
    )


DOTS = [[x, y] for x in range(50, 200, 40) for y in range(50, 200, 40)]


def test_only_ground_among_the_labels_or_in_a_plot_is_background(field, geojson):
    field([], size=(1000, 800))
    labels = geojson(DOTS)
    geojson(corners([[0, 0, 300, 300], [600, 600, 700, 700]]), "plots.geojson")
    (alone,) = read_dataset(labels, point_size=10).annotations
    assert ignored_share(alone, [50, 50, 170, 170]) == 0
    assert ignored_share(alone, [200, 0, 1000, 800]) == 1
    (plotted,) = read_dataset(labels.parent, point_size=10).annotations
    assert (
        ignored_share(plotted, [0, 0, 300, 300])
        == ignored_share(plotted, [600, 600, 700, 700])
        == 0
    )
    assert areas(plotted.boxes[plotted.ignore]).sum() == 1000 * 800 - 300**2 - 100**2


@pytest.mark.parametrize(("score", "unknown"), [(0.8, 0), (1, 1), (3.5, 1)])
def test_only_a_models_scores_vouch_for_the_whole_raster(field, geojson, score, unknown):
    field([], size=(1000, 800))
    (image,) = read_dataset(geojson(DOTS, score=score), point_size=10).annotations
    assert ignored_share(image, [200, 0, 1000, 800]) == unknown


def test_a_region_drawn_in_qupath_is_a_plot_and_no_object(field, geojson):
    field([], grid=None)
    kinds = ["annotation"] + ["detection"] * len(DOTS)
    labels = geojson([*corners([0, 0, 300, 300]), *DOTS], objectType=kinds)
    (image,) = read_dataset(labels, point_size=10).annotations
    assert (~image.ignore).sum() == len(DOTS) and ignored_share(image, [0, 0, 300, 300]) == 0


def test_one_raster_is_cut_into_blocks_that_hold_each_object_once(field, geojson, monkeypatch):
    middles = np.mgrid[30:700:45, 30:500:45].reshape(2, -1).T
    raster = field(np.hstack([middles - 8, middles + 8]), size=(1400, 520))
    monkeypatch.setattr("tensorbox.media.images.MAX_PIXELS", 100_000)
    splits = load_splits(Data(train_idl=str(geojson(middles)), point_size="16", holdout=0.25), 1)
    blocks = splits.train.annotations + splits.test.annotations
    assert splits.held_out and 6 <= len(blocks) < 18  # half of the raster is not labelled
    assert sum((~block.ignore).sum() for block in blocks) == len(middles)
    for block in blocks:
        pixels = read_image(block.path)
        for x1, y1, x2, y2 in block.boxes[~block.ignore].astype(int):
            assert (pixels[y1:y2, x1:x2] == 255).all()
    with open_raster(raster) as opened:
        assert splits.train.ground_resolution == opened.resolution == pytest.approx(0.1, 0.01)


def test_larger_objects_do_not_move_held_out_ground_into_training(field, geojson, tmp_path):
    middles = np.random.default_rng(0).uniform(50, (1350, 950), (300, 2))
    raster, labels = field(np.hstack([middles - 8, middles + 8]), (1400, 1000)), geojson(middles)
    first = load_splits(Data(train_idl=str(labels), point_size="16"), 1)
    write_dataset(first.test, record := tmp_path / "held_out.json")
    larger = Data(train_idl=str(labels), point_size="80")

    def paths(dataset):
        return {block.path for block in dataset.annotations}

    assert paths(load_splits(larger, 1).train).isdisjoint(paths(first.train))  # a new run's grid
    resumed = load_splits(larger.model_copy(update={"test_idl": str(record)}), 1)
    tuned = load_splits(larger, 1, first.history)
    for later in (resumed, tuned):
        assert (paths(later.train), paths(later.test)) == (paths(first.train), paths(first.test))
        assert later.test.annotations[0].cut_from == raster
    scored = read_labels(record, larger)
    assert paths(scored) == paths(first.test)
    assert max(areas(a.boxes[~a.ignore]).max() for a in scored.annotations) == pytest.approx(
        80 * 80
    )


def test_a_raster_may_have_any_number_of_boxes(field, geojson, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorbox.annotations.assembling.MAX_BOXES_PER_IMAGE", 3)
    field([])
    write_dataset(read_dataset(geojson(DOTS), point_size=10), saved := tmp_path / "saved.json")
    assert len(objects(read_dataset(saved))) == len(DOTS)


@pytest.mark.parametrize(
    "table",
    [
        'WKT,class\n"POINT (1050 50)",\n"POINT (20.5 60)",oak',
        "class,x,y\n-,1050,50\noak,20.5,60",
        'x,y\n"1,050",50\n20.5,60',
        "X (px);Y (px)\n1.050;50\n20,5;60",
        "id,x,y\n1,1050,50\n2,20.5,60",
        "x,y,ignore\n1050,50,0\n20.5,60,\n90,90,1",
        "image,x,y,ignore\nfield.tif,1050,50,0\nfield.tif,20.5,60,\nfield.tif,90,90,1",
    ],
)
def test_tables_of_dots_lose_and_move_none(field, tmp_path, table):
    field([], size=(1100, 100), grid=None)
    (tmp_path / "trees.csv").write_text(table)
    dataset = read_dataset(tmp_path / "trees.csv", point_size=10)
    assert objects(dataset).tolist() == [[1045, 45, 1055, 55], [15.5, 55, 25.5, 65]]


@pytest.mark.parametrize(
    ("table", "message"),
    [("x,y\n20,60\n30,", "line 3: y is missing"), ("x;y\n20;60\n1.050;9", "line 3: .*may be 1050")],
)
def test_a_doubtful_dot_is_refused(field, tmp_path, table, message):
    field([], grid=None)
    (tmp_path / "trees.csv").write_text(table)
    with pytest.raises(TensorBoxError, match=message):
        read_dataset(tmp_path / "trees.csv", point_size=10)


def test_a_shape_off_the_raster_is_pointed_out_and_plots_must_be_polygons(field, geojson, capsys):
    field([])
    labels = geojson([*DOTS, [5000, 50]])
    assert len(objects(read_dataset(labels, point_size=10))) == len(DOTS)
    assert "feature 17: it lies outside the raster" in capsys.readouterr().err
    with pytest.raises(TensorBoxError, match="plots must be polygons"):
        read_dataset(labels, point_size=10, plots=labels)


def test_label_lays_a_layer_on_the_raster_that_is_named(field, geojson, tmp_path, monkeypatch):
    monkeypatch.setattr("tensorbox.pages.server.Server.run", lambda _: None)
    raster, _ = field(BOXES), field(BOXES, name="heights.tif")
    words = ["label", tmp_path, "--no_browser", "--port", 0, "--labels", geojson(corners(BOXES))]
    assert main(list(map(str, words))) == 1
    assert main(list(map(str, [*words, "--raster", raster]))) == 0


def test_label_sends_layers_and_huge_rasters_to_qgis(field, geojson, monkeypatch, capsys):
    monkeypatch.setattr("tensorbox.media.rasters.MAX_PIXELS", 100_000)
    raster = field([])
    for source in (geojson(DOTS), raster, raster.parent):
        assert main(["label", str(source), "--no_browser", "--port", "0"]) == 1
        assert "QGIS or QuPath" in capsys.readouterr().err


def test_overviews_are_no_pages_and_all_windows_share_one_contrast(tmp_path, capsys):
    import rasterio

    ramp = np.tile(np.arange(1000, 1512, dtype=np.uint16), (1, 64, 1))
    ramp[:, :, 384:] = 9
    options = {"dtype": "uint16", "nodata": 9, "transform": rasterio.Affine.scale(2)}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 512, 64, 1, **options) as file:
        file.write(ramp)
        file.build_overviews([2, 4])
    whole = read_image(tmp_path / "a.tif")
    with open_raster(tmp_path / "a.tif") as raster:
        np.testing.assert_allclose(raster.read((100, 0, 400, 64)), whole[:, 100:400], atol=1)
        assert raster.read((400, 0, 512, 64)) is None
    assert capsys.readouterr().err == ""


def test_without_the_extra_the_message_is_the_command(field, geojson, monkeypatch):
    field(BOXES)
    monkeypatch.setitem(sys.modules, "shapely", None)
    with pytest.raises(TensorBoxError, match=r"pip install ..\[geo\]"):
        read_dataset(geojson(corners(BOXES)))
