import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CASES = """
import pytest
@pytest.fixture
def tool(): pytest.skip("needs a tool")
def test_tool(tool): pass
def test_download(): pytest.skip("no download")
def test_data(shared): pass
@pytest.mark.skipif(True, reason="another system")
def test_system(): pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ci", "ending"), [("true", "1 failed, 2 skipped, 2 errors"), ("", "5 sk")]
)
def test_in_ci_a_missing_tool_or_download_is_a_failure(ci, ending, tmp_path):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_cases.py").write_text(CASES)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('not_installed')")
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    environment = os.environ | {"CI": ci, "TENSORBOX_SHARED": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith(ending), done.stdout
