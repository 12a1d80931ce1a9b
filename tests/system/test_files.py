import subprocess
import sys

import pytest

from tensorbox.errors import TensorBoxError
from tensorbox.system.files import is_locked, locked, replacing


def test_a_failed_write_leaves_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("old")
    with pytest.raises(OSError) as caught, replacing(path) as partial:
        partial.write_text("ne")
        raise OSError(28, "No space left on device")
    assert caught.value.filename == str(path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("counts.csv", "old")]


def test_a_folder_appears_only_when_it_is_whole(tmp_path):
    with replacing(tmp_path / "a/b") as partial:
        partial.mkdir()
        (partial / "file").write_text("new")
        assert not (tmp_path / "a/b").exists()
    assert (tmp_path / "a/b/file").read_text() == "new"


def test_a_lock_refuses_others_until_its_process_is_killed(tmp_path):
    lock = tmp_path / "lock"
    script = (
        "import sys, pathlib; from tensorbox.system.files import locked\n"
        "with locked(pathlib.Path(sys.argv[1]), ''): print(flush=True); input()"
    )
    assert not is_locked(lock) and not lock.exists()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, lock], **pipes) as holder:
        holder.stdout.readline()
        assert is_locked(lock)
        with pytest.raises(TensorBoxError, match="busy"), locked(lock, "busy"):
            pass
        holder.kill()
    assert not is_locked(lock)
