import pytest

from tensorbox.hypes import load_hypes
from tensorbox.plan.capacity import choose_capacity


@pytest.mark.parametrize(
    ("keys", "top", "frozen"),
    [
        ({"solver.max_minutes": 1}, "layer3.0", "layer3.0"),
        ({"solver.max_minutes": 5}, "layer3.1", "layer3.1"),
        ({"solver.max_minutes": 30}, "layer3.1", "layer1.1"),
        ({"solver.max_iter": 300}, "layer3.0", "layer3.0"),
        ({"solver.max_epochs": 100, "batch_size": 4}, "layer3.1", "layer3.1"),  # 2,500 steps
        ({"slim_top_lname": "layer4.0"}, "layer4.0", "layer4.0"),
        ({"slim_top_lname": "stem"}, "stem", "stem"),
        ({"slim_ckpt": "random"}, "layer3.1", None),
        ({"solver.max_minutes": 30, "semantic_model": "dinov2_small"}, "layer3.1", "layer3.1"),
        ({"slim_basename": "resnet50"}, "layer3.2", "layer3.2"),
        ({"slim_basename": "resnet50", "semantic_model": "dinov2_small"}, "layer3.5", "layer3.5"),
        ({"slim_basename": "resnet50", "solver.max_minutes": 30}, "layer3.5", "layer1.2"),
        ({"slim_basename": "mobilenetv4"}, "blocks.3.5", "blocks.0.1"),
        ({"optimise_for": "speed"}, "layer3.0", "layer3.0"),
    ],
)
def test_more_of_the_backbone_runs_and_learns_as_the_run_grows(keys, top, frozen, monkeypatch):
    monkeypatch.setattr("tensorbox.plan.capacity.accelerator", lambda: None)
    hypes, _ = choose_capacity(load_hypes("lstm_rezoom", keys), images=100)
    assert (hypes.slim_top_lname, hypes.freeze_through) == (top, frozen)
