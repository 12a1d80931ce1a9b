import json

import numpy as np
import pytest

from tensorbox.errors import TensorBoxError
from tensorbox.runs import Checkpoint, find_checkpoint, list_checkpoints, tensors
from tensorbox.runs import folder as run_folder
from tensorbox.runs.hypes_file import checkpoint_hypes
from tensorbox.runs.state import State
from tensorbox.system.runtime import tf


def save(folder, step):
    checkpoint = Checkpoint.at(folder, step)
    values = {"a/w": np.float32([step]), "a/w" + tensors.AVERAGE: np.float32([-step])}
    run_folder.add_checkpoint(
        checkpoint, lambda prefix: tensors.write_contents(prefix, values, State(step=step))
    )
    return checkpoint


@pytest.fixture
def run(tmp_path):
    folder = run_folder.create(tmp_path / "ü [1]", "run")
    for step in (9, 10, 100, 1000):
        save(folder, step)
    return folder


def test_runs_of_one_minute_get_folders_of_their_own(tmp_path):
    folders = {run_folder.create(tmp_path, "../same") for _ in range(3)}
    assert len(folders) == 3
    assert {folder.parent for folder in folders} == {tmp_path}


def test_a_folder_means_its_best_checkpoint_or_else_its_last(run):
    assert find_checkpoint(run).step == 1000
    run_folder.write_best(run, 10, 0.5)
    assert find_checkpoint(run).step == 10


@pytest.mark.parametrize("end", ["", ".index", ".data-00000-of-00001"])
def test_a_prefix_or_any_file_names_its_checkpoint(run, end):
    contents = tensors.read_contents(find_checkpoint(run / f"save.ckpt-100{end}"))
    assert contents.state.step == 100
    assert (contents.tensors["a/w"], contents.best_value("a/w")) == ([100], [-100])


def test_tensorflow_finds_and_reads_them(tmp_path):
    save(tmp_path, 7)
    assert tf.train.load_variable(tf.train.latest_checkpoint(tmp_path), "global_step") == 7


def test_a_wrong_name_lists_what_there_is(run):
    with pytest.raises(TensorBoxError, match=r"That folder has save\.ckpt-9, save\.ckpt-10,"):
        find_checkpoint(run / "save.ckpt-11")
    (run / "hypes.json").touch()
    with pytest.raises(TensorBoxError, match=f"Name one run, such as .*{run.name}"):
        find_checkpoint(run.parent)


def test_pruning_keeps_the_best_and_the_last_few(run):
    run_folder.prune(run, keep=None, best_step=9)
    assert len(list_checkpoints(run)) == 4
    run_folder.prune(run, keep=2, best_step=9)
    assert [each.step for each in list_checkpoints(run)] == [9, 100, 1000]
    assert len(list(run.glob("save.*"))) == 6


def test_a_newer_format_asks_for_an_upgrade(run, monkeypatch):
    monkeypatch.setattr(tensors, "FORMAT_VERSION", tensors.FORMAT_VERSION + 1)
    with pytest.raises(TensorBoxError, match="Upgrade TensorBox"):
        tensors.read_contents(save(run, 2000))


def test_newer_hypes_ask_for_an_upgrade_whatever_keys_they_have(tmp_path):
    values = {"new": 1, "recipe": "tuned", "format_version": 99}
    (tmp_path / "hypes.json").write_text(json.dumps(values))
    with pytest.raises(TensorBoxError, match="Upgrade TensorBox"):
        checkpoint_hypes(tmp_path, None)


@pytest.mark.parametrize(
    ("own", "given", "lstm_size", "warning"),
    [
        ({"format_version": 1}, {}, 7, "mine.json is not used"),
        ({}, {}, 9, ""),
        ({}, {"recipe": "tuned"}, 9, "boxes may be wrong"),
    ],
)
def test_given_hypes_stand_in_only_for_the_originals(
    tmp_path, capsys, own, given, lstm_size, warning
):
    (tmp_path / "hypes.json").write_text(json.dumps(own | {"lstm_size": 7}))
    (tmp_path / "mine.json").write_text(json.dumps(given | {"lstm_size": 9}))
    assert checkpoint_hypes(tmp_path, tmp_path / "hypes.json").lstm_size == 7
    assert capsys.readouterr().err == ""
    assert checkpoint_hypes(tmp_path, tmp_path / "mine.json").lstm_size == lstm_size
    printed = capsys.readouterr().err
    assert warning in printed if warning else not printed


def test_asking_whether_it_runs_leaves_no_trace(tmp_path):
    assert not run_folder.is_running(tmp_path)
    assert list(tmp_path.iterdir()) == []
    with run_folder.held(tmp_path):
        assert run_folder.is_running(tmp_path)
    assert not run_folder.is_running(tmp_path)
