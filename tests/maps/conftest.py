import json
import shutil
import subprocess

import numpy as np
import pytest

# The grid of a raster as GDAL's six numbers, and its coordinate system.
GRIDS = {
    "utm": ((0.1, 0, 404_000, 0, -0.1, 3_285_000), "EPSG:32617"),
    "degrees": ((2e-6, 0, 8.5, 0, -1e-6, 60.3), "EPSG:4326"),
    "rotated": ((0.08, 0.06, 404_000, 0.06, -0.08, 3_285_000), "EPSG:32617"),
}


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    pytest.importorskip("rasterio")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name, **_: tmp_path / ".cache")


@pytest.fixture
def field(tmp_path):
    """Write a dark GeoTIFF with a white square for each box."""

    def write(boxes, size=(600, 400), grid="utm", name="field.tif", zoom=1, **options):
        import rasterio

        pixels = np.full((3, size[1] * zoom, size[0] * zoom), 40, np.uint8)
        for x1, y1, x2, y2 in np.multiply(boxes, zoom).reshape(-1, 4).astype(int):
            pixels[:, y1:y2, x1:x2] = 255
        if grid:
            a, b, c, d, e, f = GRIDS[grid][0]
            transform = rasterio.Affine(a / zoom, b / zoom, c, d / zoom, e / zoom, f)
            options |= {"transform": transform, "crs": GRIDS[grid][1]}
        shape = pixels.shape[2], pixels.shape[1], 3
        with rasterio.open(tmp_path / name, "w", "GTiff", *shape, dtype="uint8", **options) as file:
            file.write(pixels)
        return tmp_path / name

    return write


@pytest.fixture
def gdal():
    """Run one of GDAL's own programs, which share no code of ours."""
    if not shutil.which("gdaltransform"):
        pytest.skip("needs gdal-bin")

    def run(*words, points=()):
        text = "".join(f"{x!r} {y!r}\n" for x, y in np.reshape(points, (-1, 2)).tolist())
        done = subprocess.run(list(map(str, words)), input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        if words[0] == "gdaltransform":
            return np.array([line.split()[:2] for line in done.stdout.splitlines()], float)
        return done.stdout

    return run


@pytest.fixture
def geojson(tmp_path):
    """Write features, each from one point or the corners of a polygon, with these properties."""

    def write(shapes, name="trees.geojson", **properties):
        features = []
        for index, shape in enumerate(np.array(each, float).tolist() for each in shapes):
            is_point = np.ndim(shape) == 1
            geometry = {
                "type": "Point" if is_point else "Polygon",
                "coordinates": shape if is_point else [[*shape, shape[0]]],
            }
            own = {k: v[index] if isinstance(v, list) else v for k, v in properties.items()}
            features.append({"type": "Feature", "geometry": geometry, "properties": own})
        (tmp_path / name).write_text(
            json.dumps({"type": "FeatureCollection", "features": features})
        )
        return tmp_path / name

    return write
