import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Tests may import TensorFlow before `tensorbox.system.runtime` does.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
# Converting each test's checkpoint would take longer than its few images. test_converted.py does.
os.environ["TENSORBOX_ENGINE"] = "tensorflow"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and recordings beside the checkout."""
    folder = Path(os.environ.get("TENSORBOX_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "tensorbox-reference").is_dir():
        pytest.skip(f"needs the real data sets and recordings in {folder}")
    return folder


@pytest.fixture
def tmp_path(tmp_path_factory):
    """Not named after the test: readers would search a neighbour with "images" in its name."""
    return tmp_path_factory.mktemp("case")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    names = "chromium", "chromium-browser", "google-chrome", "chrome"
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        browser.close()
