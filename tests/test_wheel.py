"""The wheel holds all that the package needs, and works away from the checkout."""

import importlib.metadata
import os
import re
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest

import tensorbox

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/releases"
# What pip's launcher does, after making sure that this is not the checkout's package.
LAUNCHER = """
import importlib.metadata, os, shlex, sys, tensorbox
assert tensorbox.__file__.startswith(os.environ["PYTHONPATH"])
main = importlib.metadata.distribution("tensorbox").entry_points["tensorbox"].load()
sys.exit(any(main(shlex.split(line)) for line in sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the unpacked wheel."""
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def start(site, tmp_path):
    """Starts the wheel's command in an empty folder, once for each line of arguments."""
    environment = os.environ | {"PYTHONPATH": str(site)}
    return lambda *lines: subprocess.Popen(
        [sys.executable, "-c", LAUNCHER, *lines],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {path for path in paths if "__pycache__" not in path.parts}


def test_it_holds_every_file_of_the_package_and_the_shipped_hypes(site):
    hypes = {"hypes/shipped" / path for path in files_in(ROOT / "hypes")}
    assert files_in(site / "tensorbox") == files_in(ROOT / "tensorbox") | hypes
    (installed,) = importlib.metadata.distributions(path=[str(site)])
    assert installed.version == tensorbox.__version__


@pytest.mark.slow
def test_it_finds_its_hypes_and_the_templates_of_its_reports(start, tmp_path):
    boxes = f'"{STORED}/format_2/squares/boxes.json"'
    process = start(
        f"check {boxes} --hypes classic/lstm",
        f"evaluate --predictions {boxes} --test_boxes {boxes} --out scores",
        f'count --predictions "{STORED}/count_2/predictions.json" --line door=32,0,32,64',
    )
    assert "With the hypes classic/lstm" in process.communicate()[0]
    assert process.returncode == 0
    assert "boxes.json" in (tmp_path / "scores/report.html").read_text("utf-8")
    assert "door" in (tmp_path / "output/counts/report.html").read_text("utf-8")


@pytest.mark.slow
def test_it_serves_the_labelling_page(start, tmp_path):
    pytest.importorskip("uvicorn")
    (tmp_path / "a.png").write_bytes((STORED / "format_2/squares/0.png").read_bytes())
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with start("label . --no_browser --port 0") as process:
        try:
            link = next(line.strip() for line in process.stdout if line.startswith("http"))
            with fetch(link) as page:
                paths = re.findall(r'"(\w+/static/[^"]+)"', page.read().decode())
            assert len(paths) >= 2  # the script and the style sheet
            for path in paths:
                with fetch(link.partition("?")[0] + path) as file:
                    original = ROOT / "tensorbox/labelling/static" / Path(path).name
                    assert file.read() == original.read_bytes()
        finally:
            process.kill()
