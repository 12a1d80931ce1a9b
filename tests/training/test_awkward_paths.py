"""Folders that TensorFlow's own file functions cannot take."""

import shutil

import numpy as np
import pytest

import tensorbox
from tensorbox.cli import main
from tensorbox.evaluation.following import follow
from tensorbox.system import plain_paths
from tensorbox.system.runtime import tf


@pytest.fixture
def like_windows(monkeypatch):
    """The functions that test or make a folder refuse a path that is not ASCII."""

    def refuse(module, name, position):
        original = getattr(module, name)

        def checked(*given, **named):
            if not str(given[position]).isascii():
                raise tf.errors.FailedPreconditionError(None, None, "is not a directory")
            return original(*given, **named)

        monkeypatch.setattr(module, name, checked)

    monkeypatch.setattr(plain_paths, "_NEEDS_ASCII", True)
    refuse(tf.saved_model, "save", 1)
    refuse(tf.saved_model, "load", 0)
    refuse(tf.summary, "create_file_writer", 0)
    refuse(tf.profiler.experimental, "start", 0)
    refuse(tf.train, "load_checkpoint", 0)


@pytest.mark.slow
def test_a_run_is_resumed_profiled_followed_and_exported_there(
    finished_run, tiny, tmp_path, like_windows
):
    run = shutil.copytree(finished_run, tmp_path / "Jürgen [1]" / "実験")
    keep = ["--set", "logging.keep_checkpoints=1"]
    assert main(["train", "--resume", str(run), "--max_iter", "25", "--profile", *keep]) == 0
    assert list(run.glob("plugins/profile/*/*.xplane.pb"))
    assert 25 in follow(run)

    assert main(["export", "--weights", str(run), "--format", "savedmodel"]) == 0
    image = tiny.boxes.parent / "0.png"
    ours, exported = (
        tensorbox.Detector.load(weights)(image, min_conf=0)
        for weights in (run, run / "saved_model")
    )
    np.testing.assert_allclose(exported.scores[:3], ours.scores[:3], atol=1e-4)


def test_the_scratch_folder_avoids_a_user_name_that_is_not_ascii(tmp_path, monkeypatch):
    for name in ("Jürgen", "Public"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(plain_paths, "_NEEDS_ASCII", True)
    monkeypatch.setattr(plain_paths.tempfile, "tempdir", str(tmp_path / "Jürgen"))
    monkeypatch.setenv("PUBLIC", str(tmp_path / "Public"))
    with plain_paths.plain_scratch() as scratch:
        assert scratch.parent == tmp_path / "Public"
