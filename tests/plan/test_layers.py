"""A name fixes the network, whatever the data, the run's length and the machine."""

import pytest

from tensorbox.hypes import load_hypes
from tensorbox.plan.layers import choose_layers
from tensorbox.runs.hypes_file import read_run_hypes, write_hypes


def layers(name, keys=None, accelerator=None):
    hypes = choose_layers(load_hypes(name, keys or {}), accelerator)[0]
    return hypes.slim_basename, hypes.slim_top_lname, hypes.freeze_through, hypes.semantic_model


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lstm_rezoom", ("resnet50", "layer3.2", "layer3.2", "dinov2_small")),
        ("lstm_resnet50_rezoom", ("resnet50", "layer3.5", "layer3.5", "dinov2_small")),
        ("lstm_rezoom_fast", ("mobilenetv4", "blocks.3.5", "blocks.0.1", None)),
        ("overfeat_rezoom", ("resnet18", "layer3.1", "layer3.1", None)),
        ("classic/lstm", ("InceptionV1", "Mixed_5c", None, None)),
    ],
)
def test_a_name_gives_one_network(name, expected):
    for length in ({}, {"solver.max_minutes": 0.5}, {"solver.max_iter": 100_000}):
        assert layers(name, length) == layers(name, length, "GPU") == expected


def test_a_random_backbone_learns_all_its_layers():
    assert layers("lstm", {"slim_ckpt": "random"})[2] is None


def test_starting_weights_keep_their_layers(tmp_path):
    write_hypes(tmp_path, choose_layers(load_hypes("lstm", {"lstm_size": 40}), None)[0])
    (tmp_path / "save.ckpt-1.index").touch()
    keys = {"solver.weights": str(tmp_path)}
    assert layers("lstm_rezoom", keys) == ("resnet18", "layer3.1", "layer3.1", None)
    assert choose_layers(load_hypes("lstm_rezoom", keys), None)[0].lstm_size == 40


def test_a_run_of_release_1_gains_no_layer_and_keeps_its_loss_when_resumed(request):
    stored = read_run_hypes(request.config.rootpath / "tests/releases/format_1/run")
    resumed, lines = choose_layers(stored, None)
    assert not (resumed.rezoom_context or resumed.semantic_model or resumed.solver.frozen_int8)
    assert (resumed.solver.confidence_loss, lines) == ("quality_focal", [])
