import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Tests may import TensorFlow before `tensorbox.system.runtime` does.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

# These train networks only to look at the run, and converting each to ONNX would double their time.
UNCONVERTED = [Path(__file__).with_name(name) for name in ("classic", "training")]
NO_SHARED = "needs the real data sets and recordings"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Tests run the engine that users get, unless they are in `UNCONVERTED` or ask for another."""
    usual = "tensorflow" if any(map(item.path.is_relative_to, UNCONVERTED)) else ""
    marker = item.get_closest_marker("engine")
    os.environ["TENSORBOX_ENGINE"] = marker.args[0] if marker else usual


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    is_marked = call.excinfo and call.excinfo.traceback[-1].name == "pytest_runtest_setup"
    return report if is_marked else fail_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def fail_skip_in_ci(report):
    """CI has every tool and download. A test that does not apply to a system has `mark.skipif`."""
    is_skipped = report.skipped and not hasattr(report, "wasxfail")
    if os.environ.get("CI") == "true" and is_skipped and NO_SHARED not in report.longrepr[2]:
        report.outcome, report.longrepr = "failed", f"CI may not skip. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and recordings beside the checkout."""
    folder = Path(os.environ.get("TENSORBOX_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "tensorbox-reference").is_dir():
        pytest.skip(f"{NO_SHARED} in {folder}")
    return folder


@pytest.fixture(scope="session")
def openvino():
    """The module, with one `Core` for every caller.

    Each core gives the thread a stack for signals, and puts the one before back when it goes. If
    two overlap, a freed stack remains, and the next test that gets a signal dies without a word.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "openvino_telemetry", None)  # older ones ignore the opt-out
        module = pytest.importorskip("openvino")
        core = module.Core()
        patch.setattr(module, "Core", lambda: core)
        yield module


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
