"""Run folders in ONNX Runtime: the same boxes as TensorFlow, and a cache that is never stale."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import load_from_string

from tensorbox import Detector, TensorBoxError
from tensorbox.inference.engines.onnx import PortableEngine
from tensorbox.inference.export import onnx
from tensorbox.model.onnx import cache

STORED = Path(__file__).parents[1] / "releases/format_1"
IMAGE = STORED / "squares/0.png"


@pytest.fixture(scope="module")
def convert_once():
    """Stands in for the converter, which takes seconds, with its first answer."""
    real, answers = onnx.portable_model, []

    def convert(*arguments):
        answers.append(answers[0] if answers else real(*arguments))
        return answers[-1]

    return convert, answers


@pytest.fixture
def conversions(convert_once, tmp_path, monkeypatch):
    """Empties the cache, and gives the number of conversions made since."""
    convert, answers = convert_once
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(onnx, "portable_model", convert)
    before = len(answers)
    return lambda: len(answers) - before


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


def test_a_run_gives_tensorflows_boxes_fresh_and_from_the_cache(run, conversions, monkeypatch):
    fresh, cached = Detector.load(run), Detector.load(run)
    assert conversions() == 1
    monkeypatch.setenv("TENSORBOX_ENGINE", "tensorflow")
    original = Detector.load(run)
    assert not isinstance(original._engine, PortableEngine)
    expected = original(IMAGE, min_conf=0.01)
    assert len(expected) >= 2
    for detector in fresh, cached:
        assert isinstance(detector._engine, PortableEngine)
        assert detector._engine.description == original._engine.description
        assert (detector.threshold, detector.source) == (original.threshold, original.source)
        found = detector(IMAGE, min_conf=0.01)
        assert found.names == expected.names
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
        assert len(detector.candidates(IMAGE).above(0.1)) > len(found.above(0.1))


def test_the_cache_goes_by_content_and_a_wrong_conversion_is_noticed(
    run, conversions, tmp_path, capsys
):
    from tensorbox.runs import find_checkpoint
    from tensorbox.runs.tensors import read_contents, write_contents

    Detector.load(run)
    moved = run.rename(tmp_path / "moved")
    assert len(Detector.load(moved, max_boxes=1)(IMAGE, min_conf=0)) == 1
    assert conversions() == 1
    checkpoint, tensors, state = read_contents(find_checkpoint(moved))
    write_contents(
        checkpoint.prefix, tensors, state.model_copy(update={"thresholds": {"red": 0.9}})
    )
    for _ in range(2):
        assert Detector.load(moved).thresholds == {"blue": state.threshold, "red": 0.9}
    assert conversions() == 1
    write_contents(checkpoint.prefix, {name: 2 * each for name, each in tensors.items()}, state)
    assert not isinstance(Detector.load(moved)._engine, PortableEngine)  # it got the old answer
    assert conversions() == 2
    assert "computes other values" in capsys.readouterr().err


def test_a_cached_run_needs_no_tensorflow(run, conversions, tmp_path):
    Detector.load(run)
    script = f"""if True:
        import pathlib, sys
        sys.modules["tensorflow"] = None
        from tensorbox.inference import Detector
        from tensorbox.model.onnx import cache
        cache.cache_folder = lambda: pathlib.Path({str(tmp_path / "cache")!r})
        print(*sorted(Detector.load({str(run)!r})({str(IMAGE)!r}, min_conf=0.3).names))"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("blue red\n", "")


def test_a_damaged_entry_is_replaced_and_old_ones_make_room(
    run, conversions, tmp_path, monkeypatch
):
    Detector.load(run)
    note, entry = sorted((tmp_path / "cache/onnx").iterdir(), key=lambda each: each.stat().st_size)
    whole = entry.read_bytes()
    middle = len(whole) // 2  # among the weights, where the runtime would notice nothing
    entry.write_bytes(whole[:middle] + bytes(500) + whole[middle + 500 :])
    for age, name in enumerate(["newer.onnx", "older.partial"], start=1):
        entry.with_name(name).write_bytes(bytes(100))
        os.utime(entry.with_name(name), (10**6 - age,) * 2)
    monkeypatch.setattr(cache, "_MOST_BYTES", len(whole) + note.stat().st_size + 150)
    Detector.load(run)
    assert entry.read_bytes() == whole
    assert {each.name for each in entry.parent.iterdir()} == {entry.name, note.name, "newer.onnx"}


def test_a_cache_that_cannot_be_written_changes_nothing(run, conversions, tmp_path, capsys):
    (tmp_path / "cache").touch()
    assert isinstance(Detector.load(run)._engine, PortableEngine)
    assert capsys.readouterr().err == ""


def test_tensorflow_takes_over_where_the_converter_fails(run, conversions, monkeypatch, capsys):
    monkeypatch.setattr(onnx, "portable_model", lambda *_: None)
    assert sorted(Detector.load(run)(IMAGE, min_conf=0.3).names) == ["blue", "red"]
    assert "runs in TensorFlow, which is slower" in capsys.readouterr().err


@pytest.mark.slow
def test_a_classic_network_is_converted_too(untrained_run, tmp_path, monkeypatch, capsys):
    keys = {"recipe": "classic", "slim_top_lname": "Mixed_3b", "region_size": 8, "deconv": True}
    keys |= {"later_feat_channels": 32, "early_feat_channels": 8, "lstm_size": 8}
    run = untrained_run(keys | {"use_lstm": True, "rnn_len": 2, "use_rezoom": True})
    monkeypatch.setenv("TENSORBOX_ENGINE", "onnx")
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)
    engine = Detector.load(run)._engine  # which is compared with TensorFlow as it loads
    assert isinstance(engine, PortableEngine), capsys.readouterr().err


@pytest.mark.slow
def test_frozen_layers_run_in_8_bits_where_training_did_but_not_in_an_old_run(
    run, tmp_path, monkeypatch
):
    def loaded(version):
        hypes = json.loads((STORED / "run/hypes.json").read_text())
        hypes["solver"]["frozen_int8"] = True
        keys = {"freeze_through": "stem", "format_version": version}
        (run / "hypes.json").write_text(json.dumps(hypes | keys))
        detector = Detector.load(run)
        graph = load_from_string(detector._engine._session._content).graph
        made = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
        rounded = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in made]
        return detector(IMAGE, min_conf=0.3), len(rounded)

    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "cache")
    (old, none), (new, some) = loaded(2), loaded(3)
    assert (none, some) == (0, 2)  # the stem, on both levels of the pyramid
    assert new.names == old.names != []
    np.testing.assert_allclose(new.boxes, old.boxes, atol=0.5)
    np.testing.assert_allclose(new.scores, old.scores, atol=0.05)


def test_loading_leaves_the_callers_arithmetic_alone():
    script = f"""if True:
        import numpy, tensorbox
        tensorbox.Detector.load({str(STORED / "model.onnx")!r})({str(IMAGE)!r})
        print(numpy.float32(2e-38) / numpy.float32(8) > 0)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def test_an_unknown_engine_is_refused(run, monkeypatch):
    monkeypatch.setenv("TENSORBOX_ENGINE", "torch")
    with pytest.raises(TensorBoxError, match="Set it to onnx or onnx_float or tensorflow"):
        Detector.load(run)
