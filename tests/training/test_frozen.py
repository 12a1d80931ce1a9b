"""Training with features that the feed computes: the semantic model's, and the backbone's."""

import shutil

import numpy as np
import pytest

import tensorbox
from tensorbox.model.encoders import ARCHITECTURES, Encoder
from tensorbox.model.layers import name_of

KEYS = {
    "semantic_model": "dinov2_small",
    "semantic_grid": [4, 3],
    "slim_top_lname": "layer2.0",
    "freeze_through": "layer1.1",
    "solver.frozen_int8": True,
    "data.repeats": 2,
    "logging.save_iter": 10,
}


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    return tiny.train(tmp_path_factory.mktemp("frozen"), KEYS)


@pytest.mark.slow
def test_a_resumed_run_computes_them_again_and_ends_bit_for_bit_the_same(run, tiny, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy", ignore=shutil.ignore_patterns("save.ckpt-20*"))
    tensorbox.train(resume=copy)
    before, after = tiny.contents(run), tiny.contents(copy)
    assert after.state.step == 20
    for name, value in before.tensors.items():
        np.testing.assert_array_equal(after.tensors[name], value, name)


@pytest.mark.slow
def test_layers_that_the_starting_weights_lack_come_from_the_published_ones(
    finished_run, plain, tmp_path
):
    keys = {"slim_ckpt": None, "semantic_model": None, "slim_top_lname": "layer1.0"}
    deeper = plain.train(tmp_path, keys, weights=finished_run, max_iter=1)
    architecture = ARCHITECTURES["resnet18"]
    published = Encoder(architecture, "layer1.0", architecture.pixels, True, 0)
    published.load_pretrained(None)
    stem, block = (published.layers[name].variables[-1] for name in ("stem", "layer1.0"))
    stored = plain.contents(deeper).tensors
    np.testing.assert_array_equal(stored[name_of(block)], block)
    assert not np.allclose(stored[name_of(stem)], stem)


@pytest.mark.slow
def test_the_semantic_model_stays_as_published_and_the_run_needs_no_download(
    run, tiny, monkeypatch
):
    weights = ARCHITECTURES["dinov2_small"].weights
    published = weights.read(weights.fetch(), "dinov2_small")
    stored = tiny.contents(run).tensors
    assert {name for name in stored if name.startswith("dinov2")} == set(published)
    assert all(np.array_equal(stored[name], value) for name, value in published.items())

    monkeypatch.setattr(type(weights), "fetch", None)
    assert len(tensorbox.Detector.load(run)(tiny.boxes.parent / "0.png", min_conf=0.001))
