import functools
import http.server
import os
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "utils" / "download_bccd.py"
FILES = {
    "Annotations/a.xml": b"<annotation/>",
    "ImageSets/Main/train.txt": b"a\n",
    "JPEGImages/a.jpg": bytes(range(256)),
}


@pytest.fixture
def download(tmp_path):
    """Runs the script in `tmp_path/user`, against `tmp_path/served/set.zip` on loopback."""
    for name in ("served", "user"):
        (tmp_path / name).mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.zip"
        yield lambda: subprocess.run(
            [sys.executable, "-S", SCRIPT, "--url", url],  # -S: no installed packages
            cwd=tmp_path / "user",
            env=os.environ | {"no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
        server.shutdown()


def serve(tmp_path, folder="BCCD", extra=()):
    archive = tmp_path / "served" / "set.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, content in FILES.items():
            zipped.writestr(f"BCCD_Dataset-d272fb1/{folder}/{name}", content)
        for name in ("BCCD_Dataset-d272fb1/LICENSE", "BCCD_Dataset-d272fb1/plot.py", *extra):
            zipped.writestr(name, b"text")
    return archive


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_only_the_set_and_its_licence_arrive_and_only_once(tmp_path, download):
    archive = serve(tmp_path, extra=["../../stray.txt"])
    assert download().returncode == 0
    expected = {f"data/bccd/{name}": data for name, data in (FILES | {"LICENSE": b"text"}).items()}
    assert contents(tmp_path / "user") == expected

    archive.unlink()
    again = download()
    assert again.returncode == 0 and "already" in again.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [("absent", "404"), ("cut", "not a whole zip"), ("changed", "CRC"), ("other", "not hold BCCD")],
)
def test_a_bad_download_leaves_nothing(tmp_path, download, fault, message):
    archive = serve(tmp_path, "other" if fault == "other" else "BCCD")
    if fault == "absent":
        archive.unlink()
    elif fault == "cut":
        archive.write_bytes(archive.read_bytes()[:500])
    elif fault == "changed":
        archive.write_bytes(archive.read_bytes().replace(b"<annotation/>", b"<annotatiom/>"))
    result = download()
    assert result.returncode == 1
    assert message in result.stderr and "Traceback" not in result.stderr
    assert list((tmp_path / "user" / "data").iterdir()) == []


def test_the_users_files_are_kept(tmp_path, download):
    serve(tmp_path)
    (tmp_path / "user/data/bccd").mkdir(parents=True)
    (tmp_path / "user/data/bccd/mine.txt").write_bytes(b"mine")
    result = download()
    assert result.returncode == 1 and "--out" in result.stderr
    assert contents(tmp_path / "user") == {"data/bccd/mine.txt": b"mine"}
