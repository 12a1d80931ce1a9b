"""`utils/run.py` in a stand-in checkout, whose one requirement is a wheel on disk."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "utils" / "run.py"
SHOW_VERSION = ["-c", "import standin; print(standin.VERSION)"]


def write_wheel(root, version):
    name, info = f"standin-{version}-py3-none-any.whl", f"standin-{version}.dist-info"
    with zipfile.ZipFile(root / name, "w") as wheel:
        wheel.writestr("standin.py", f"VERSION = {version}")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: standin\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "standin.py,,")


def require(root, version):
    (root / "requirements.txt").write_text(f"--no-index\n./standin-{version}-py3-none-any.whl\n")


def checkout(folder, python="3.11"):
    root = folder / "my checkout"
    (root / "utils").mkdir(parents=True)
    shutil.copy(SCRIPT, root / "utils")
    (root / "pyproject.toml").write_text(f'[project]\nrequires-python = ">={python}"\n')
    (root / "tests").mkdir()
    (root / "tests/requirements.txt").write_text("--no-index\n./standin-9-py3-none-any.whl\n")
    write_wheel(root, 1)
    require(root, 1)
    return root


def start(root, *arguments):
    return subprocess.Popen(
        [sys.executable, "-S", root / "utils" / "run.py", *arguments],
        cwd=root.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate()
    return process.returncode, output, errors


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    root = checkout(tmp_path_factory.mktemp("run"))
    results = [finish(process) for process in [start(root, *SHOW_VERSION) for _ in range(2)]]
    assert [result[:2] for result in results] == [(0, "1\n")] * 2
    assert sum("Installing TensorBox" in errors for *_, errors in results) == 1
    return root


@pytest.mark.slow
def test_arguments_folder_and_exit_status_pass_through(installed):
    code = "import os, sys; print(sys.argv[1:], os.getcwd(), sys.prefix, sep='\\n'); sys.exit(7)"
    status, output, errors = finish(start(installed, "-c", code, "a b", "--help"))
    assert (status, errors) == (7, "")
    assert output.splitlines() == [
        "['a b', '--help']",
        str(installed.parent),
        str(installed / ".venv"),
    ]


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows cannot catch SIGTERM")
def test_signals_reach_the_command(installed):
    code = (
        "import signal, sys, time; signal.signal(signal.SIGTERM, lambda *_: sys.exit(42)); "
        "print('ready', flush=True); time.sleep(60)"
    )
    process = start(installed, "-c", code)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGTERM)
    assert finish(process)[0] == 42


@pytest.mark.slow
def test_a_change_or_a_failed_install_installs_again(installed):
    require(installed, 2)
    status, output, errors = finish(start(installed, *SHOW_VERSION))
    assert (status, output) == (1, "") and "could not install requirements.txt" in errors

    write_wheel(installed, 2)
    assert finish(start(installed, *SHOW_VERSION))[:2] == (0, "2\n")

    with (installed / "pyproject.toml").open("a") as file:
        file.write('name = "changed"\n')
    assert "Installing TensorBox" in finish(start(installed, *SHOW_VERSION))[2]


@pytest.mark.slow
def test_only_the_tests_install_what_they_need(installed):
    """Every test above ran although that wheel was missing."""
    write_wheel(installed, 9)
    assert "Installing TensorBox" in finish(start(installed, "-m", "pytest"))[2]
    assert "Installing TensorBox" not in finish(start(installed, "-m", "pytest"))[2]
    assert finish(start(installed, *SHOW_VERSION)) == (0, "9\n", "")


def test_an_old_python_is_told_which_is_needed(tmp_path):
    root = checkout(tmp_path, python="3.99")
    status, _, errors = finish(start(root, *SHOW_VERSION))
    assert status == 1 and "needs Python 3.99 or later" in errors
    assert not (root / ".venv").exists()
