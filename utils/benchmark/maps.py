"""Dots and rasters: training from centres, a mosaic's total, and memory on large rasters.

dots: train on the boxes of --train_boxes and on their centres alone, and count --test_boxes.
mosaic: count the images of --test_boxes with --weights, one by one and as one GeoTIFF.
size: predict with --weights on square GeoTIFFs that repeat those images.
"""

import argparse
import csv
import json
from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path

import numpy as np

from tensorbox.annotations import Dataset, read_dataset, with_classes, write_dataset
from tensorbox.boxes import centres, sizes
from tensorbox.media.images import read_image, read_size
from tensorbox.media.rasters import geo
from utils.benchmark.common import Row, print_table, tensorbox


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("part", choices=["dots", "mosaic", "size"])
    add("--test_boxes", type=Path, required=True)
    add("--train_boxes", type=Path)
    add("--only", metavar="CLASS", help="for dots: the one class to learn")
    add("--hypes", default="lstm_rezoom_fast")
    add("--steps", type=int, default=1000)
    add("--weights")
    add("--sides", type=int, nargs="+", default=[10_000, 32_000])
    add("--out", type=Path, default=Path("output/benchmark/maps"))


def run(arguments: argparse.Namespace) -> None:
    arguments.out.mkdir(parents=True, exist_ok=True)
    print_table({"dots": _dots, "mosaic": _mosaic, "size": _size}[arguments.part](arguments))


def _dots(arguments: argparse.Namespace) -> list[Row]:
    out, log, rows = arguments.out, arguments.out / "log.txt", []
    train, test = (read_dataset(path) for path in (arguments.train_boxes, arguments.test_boxes))
    if arguments.only:
        train, test = (with_classes(each, [arguments.only], quiet=True) for each in (train, test))
    write_dataset(train, out / "boxes.json")
    write_dataset(test, out / "test.json")
    _write_centres(train, out / "dots.csv")
    side = (
        np.median(np.concatenate([sizes(a.boxes).prod(axis=1) for a in train.annotations])) ** 0.5
    )
    for labels, flags in (("boxes.json", []), ("dots.csv", ["--point_size", round(side)])):
        runs = out / Path(labels).stem
        length = "--hypes", arguments.hypes, "--max_iter", arguments.steps
        tensorbox(
            "train", "--train_boxes", out / labels, *flags, *length, "--logdir", runs, log=log
        )
        model = "--weights", max(runs.iterdir())
        scores = out / f"{runs.name}-scores"
        tensorbox("evaluate", *model, "--test_boxes", out / "test.json", "--out", scores, log=log)
        metrics = json.loads((scores / "metrics.json").read_text(encoding="utf-8"))
        figures = {key: metrics[key] for key in ("relative_count_error", "relative_count_bias")}
        rows.append({"labels": " ".join(map(str, [runs.name, *flags])), **figures})
    return rows


def _write_centres(dataset: Dataset, file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["image", "label", "x", "y"])
        for image in (each.only(~each.ignore) for each in dataset.annotations):
            dots = zip(image.labels, centres(image.boxes).tolist(), strict=True)
            rows = [[image.path, dataset.classes[label], *dot] for label, dot in dots]
            table.writerows(rows or [[image.path, "", "", ""]])


def _mosaic(arguments: argparse.Namespace) -> list[Row]:
    paths = [image.path for image in read_dataset(arguments.test_boxes).annotations]
    cell = np.max([read_size(path) for path in paths], axis=0)
    across = int(np.ceil(len(paths) ** 0.5))
    size = cell * (across, -(-len(paths) // across))
    _write_raster(arguments.out / "mosaic.tif", paths, cell, size, len(paths))
    return [
        {"images": name, **_predict(arguments, sources)}
        for name, sources in (("one by one", paths), ("mosaic", [arguments.out / "mosaic.tif"]))
    ]


def _size(arguments: argparse.Namespace) -> list[Row]:
    paths = [image.path for image in read_dataset(arguments.test_boxes).annotations]
    cell, rows = np.max([read_size(path) for path in paths], axis=0), []
    for side in arguments.sides:
        _write_raster(raster := arguments.out / "square.tif", paths, cell, np.array([side, side]))
        row = _predict(arguments, [raster])
        rows.append(
            {"side": side, **row, "core_seconds_a_megapixel": row["core_seconds"] * 1e6 / side**2}
        )
    return rows


def _predict(arguments: argparse.Namespace, sources: Sequence[Path]) -> Row:
    out, log = arguments.out / "found", arguments.out / "log.txt"
    cost = tensorbox("predict", *sources, "--weights", arguments.weights, "--out", out, log=log)
    with (out / "counts.csv").open(encoding="utf-8") as file:
        return {"counted": sum(int(row["count"]) for row in csv.DictReader(file)), **cost}


def _write_raster(
    file: Path, paths: Sequence[Path], cell: np.ndarray, size: np.ndarray, most: int | None = None
) -> None:
    """Lay the images out in rows, over and over, on a grid of 10 cm in UTM."""
    rasterio, (width, height) = geo("rasterio"), size.tolist()
    grid = {"crs": "EPSG:32617", "transform": rasterio.Affine(0.1, 0, 404_000, 0, -0.1, 3_285_000)}
    layout = {"dtype": "uint8", "tiled": True, "bigtiff": "yes"}
    corners = list(product(range(0, height, cell[1]), range(0, width, cell[0])))[:most]
    with rasterio.open(file, "w", "GTiff", width, height, 3, **grid, **layout) as raster:
        for (y, x), path in zip(corners, cycle(paths)):
            pixels = read_image(path)[: height - y, : width - x]
            window = (y, y + pixels.shape[0]), (x, x + pixels.shape[1])
            raster.write(np.moveaxis(pixels, -1, 0), window=window)
