"""Run a script or module in this checkout's own environment, which is made on first use.

    python utils/run.py train.py --hypes hypes/overfeat_rezoom.json
    python utils/run.py -m tensorbox check my_data
    python utils/run.py -m pytest

The environment is `.venv`. It is installed from requirements.txt, and again after that file or
pyproject.toml has changed. Tests and benchmarks add tests/requirements.txt when they are first run.
This script needs only the standard library.
"""

import errno
import hashlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
STAMP = VENV / "tensorbox-installed"  # written last, so that an interrupted install is repeated
FOR_USE, FOR_TESTS = "requirements.txt", "tests/requirements.txt"  # the second includes the first


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if arguments else 2
    needed = FOR_TESTS if {"pytest", "utils.benchmark"} & set(arguments[:2]) else FOR_USE
    if not is_installed(needed):
        require_python()
        with install_lock():
            if not is_installed(needed):
                install(needed)

    os.environ["VIRTUAL_ENV"] = str(VENV)
    os.environ["PATH"] = os.pathsep.join([str(PYTHON.parent), *os.get_exec_path()])
    if sys.platform == "win32":  # no exec there, and Ctrl-C reaches the child by itself
        signal.signal(signal.SIGINT, lambda number, frame: None)
        return subprocess.call([PYTHON, *arguments])
    os.execv(PYTHON, [str(PYTHON), *arguments])


def fingerprint(requirements: str) -> str:
    """What the install depends on. An editable install also holds the checkout's path."""
    files = [(ROOT / name).read_bytes() for name in (FOR_USE, requirements, "pyproject.toml")]
    return hashlib.sha256(b"\0".join([os.fsencode(ROOT), *files])).hexdigest()


def is_installed(requirements: str) -> bool:
    stamped = STAMP.read_text("ascii").split() if PYTHON.exists() and STAMP.exists() else []
    return fingerprint(requirements) in stamped


def require_python() -> None:
    project = (ROOT / "pyproject.toml").read_text("utf-8")
    oldest = re.search(r'requires-python = ">=(\d+)\.(\d+)', project)
    if oldest and sys.version_info < (int(oldest[1]), int(oldest[2])):
        sys.exit(
            f"Error: TensorBox needs Python {oldest[1]}.{oldest[2]} or later, and this is "
            f"{sys.version.split()[0]}. Run the command with a newer one."
        )


@contextmanager
def install_lock() -> Iterator[None]:
    """Make a second command wait for the first one's install. The system frees it on any exit."""
    VENV.mkdir(exist_ok=True)
    with (VENV / "tensorbox-lock").open("ab") as file:
        if sys.platform == "win32":
            import msvcrt

            while True:
                try:
                    msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
                    break
                except OSError as error:
                    if error.errno != errno.EDEADLOCK:  # still locked after ten seconds
                        raise
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def install(requirements: str) -> None:
    wanted = f"{fingerprint(FOR_USE)} {fingerprint(requirements)}"
    STAMP.unlink(missing_ok=True)
    print(f"Installing TensorBox into {VENV}. This can take a few minutes.", file=sys.stderr)
    if not PYTHON.exists() or not succeeds(PYTHON, "-c", "import pip.__main__", quiet=True):
        for link in PYTHON.parent.glob("python*"):  # venv keeps links to a Python that has gone
            link.unlink()
        if not succeeds(sys.executable, "-m", "venv", VENV):
            sys.exit(
                f"Error: could not create {VENV}; the reason is above. On Debian and Ubuntu, "
                "install the package python3-venv."
            )
    options = ["--disable-pip-version-check", "--requirement", requirements]
    if not succeeds(PYTHON, "-m", "pip", "install", *options):
        sys.exit(
            f"Error: could not install {requirements}; pip's reason is above. Check the network, "
            "and that TensorFlow supports this Python. To start afresh, delete .venv."
        )
    STAMP.write_text(wanted, "ascii")


def succeeds(*command: object, quiet: bool = False) -> bool:
    """Run a step of the install. Standard output is kept for the user's own command."""
    output = subprocess.DEVNULL if quiet else sys.stderr
    words = [str(word) for word in command]
    return subprocess.call(words, cwd=ROOT, stdout=output, stderr=output) == 0


if __name__ == "__main__":
    # Leaving by an exception makes `subprocess` end an install that is under way.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and the free space.")
