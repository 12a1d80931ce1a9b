"""The pretrained networks follow the look of the images, the boxes' sizes and the run's length."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import tensorbox
from tensorbox.annotations import Annotation, Dataset, read_dataset, write_dataset
from tensorbox.cli import main
from tensorbox.hypes import load_hypes
from tensorbox.plan.derive import derive_settings
from tensorbox.runs.hypes_file import read_run_hypes, write_hypes

PAINTERS = {
    "plain": lambda random: random.normal(200, 3, (300, 400, 3)),
    "one scene": lambda random: np.tile(np.linspace(0, 255, 400)[:, None], (300, 1, 3)),
    "varied": lambda random: random.uniform(0, 130, 3) + random.uniform(0, 120, (300, 400, 1)),
    "two tones": lambda random: 255 * (random.random((300, 400, 1)) < random.random()) * [1, 1, 1],
}


def pictures(folder, kind, box=40):
    random, annotations = np.random.default_rng(0), []
    for number in range(8):
        Image.fromarray(np.uint8(PAINTERS[kind](random))).save(path := folder / f"{number}.bmp")
        boxes = np.array([[10.0, 10, 10 + box, 10 + box]])
        annotations.append(Annotation(path, boxes, np.zeros(1, int), np.zeros(1, bool)))
    return Dataset(tuple(annotations), ("thing",), folder)


def chosen(dataset, keys={}, hypes="lstm_rezoom", **device):  # noqa: B006
    return derive_settings(load_hypes(hypes, keys), dataset, **device)[0]


@pytest.mark.parametrize(
    ("kind", "box", "keys", "backbone", "semantic"),
    [
        ("plain", 40, {}, "resnet50", False),
        ("two tones", 40, {}, "resnet50", False),
        ("one scene", 40, {}, "resnet50", False),
        ("varied", 40, {}, "resnet50", True),
        ("varied", 6, {}, "resnet50", False),  # far smaller than a patch
        ("varied", 10, {}, "resnet50", False),  # two thirds of one, like heads in a classroom
        ("varied", 40, {"solver.max_minutes": 1}, "resnet18", False),
        ("varied", 40, {"semantic_model": None}, "resnet50", False),
        # What was written for the ResNet-18, perhaps with no network at hand, goes on working.
        ("varied", 40, {"slim_ckpt": "weights.safetensors"}, "resnet18", False),
        ("varied", 40, {"freeze_through": "layer3.1"}, "resnet18", True),
        ("one scene", 40, {"freeze_through": "layer3.1"}, "resnet18", False),
        ("varied", 40, {"derive_settings": False}, "resnet18", False),
        ("varied", 40, {"optimise_for": "speed"}, "mobilenetv4", False),
        ("varied", 40, {"optimise_for": "speed", "freeze_through": "layer1.1"}, "resnet18", False),
        # What a run has printed can be typed back in.
        ("plain", 40, {"freeze_through": "layer2.3", "solver.max_minutes": 1}, "resnet50", False),
        ("plain", 40, {"slim_top_lname": "blocks.2.5"}, "mobilenetv4", False),
    ],
)
def test_the_networks_that_are_chosen(tmp_path, kind, box, keys, backbone, semantic):
    hypes = chosen(pictures(tmp_path, kind, box), keys)
    assert (hypes.slim_basename, bool(hypes.semantic_model)) == (backbone, semantic)


@pytest.mark.parametrize(
    "name", ["adl-rundle", "aquarium", "bccd", "chess", "deeppcb", "scut-head"]
)
def test_of_the_real_sets_only_the_one_that_gains_gets_the_semantic_model(shared, name):
    hypes = chosen(read_dataset(shared / "datasets" / name / "train.coco.json"))
    assert bool(hypes.semantic_model) == (name == "aquarium")


def test_a_long_run_looks_more_closely_at_varied_photographs(tmp_path):
    photos = pictures(tmp_path, "varied", box=16)
    short, long = (chosen(photos, {"solver.max_minutes": minutes}) for minutes in (5, 30))
    assert (short.semantic_grid, long.semantic_grid) == ([27, 20], [35, 26])
    assert long.image_scale > short.image_scale


@pytest.mark.parametrize(
    ("kind", "keys", "backbone", "grid", "repeats"),
    [
        ("varied", {}, "mobilenetv4", [23, 17], 8),
        ("varied", {"slim_basename": "resnet50"}, "resnet50", [23, 17], 8),
        ("varied", {"solver.max_minutes": 30}, "resnet50", [27, 20], 1),  # as in 5 of a recent CPU
        ("varied", {"solver.max_iter": 2000}, "resnet50", [27, 20], 1),  # alike on every CPU
        ("varied", {"semantic_model": None}, "resnet50", None, 1),
        ("one scene", {}, "resnet50", None, 1),
    ],
)
def test_a_slow_cpu_does_not_spend_its_minutes_on_frozen_layers(
    tmp_path, kind, keys, backbone, grid, repeats
):
    few = pictures(tmp_path, kind, box=16)
    hypes = chosen(replace(few, annotations=few.annotations * 50), keys, slowness=lambda: 7)
    assert (hypes.slim_basename, hypes.data.repeats) == (backbone, repeats)
    assert (hypes.semantic_model and hypes.semantic_grid) == grid


@pytest.mark.parametrize(
    ("kind", "keys", "device"),
    [("one scene", {}, None), ("varied", {"solver.max_iter": 2000}, None), ("varied", {}, "GPU")],
)
def test_the_cpu_is_not_timed_where_its_speed_changes_nothing(tmp_path, kind, keys, device):
    hypes = chosen(pictures(tmp_path, kind), keys, accelerator=device, slowness=pytest.fail)
    assert hypes.slim_basename == "resnet50"


@pytest.mark.parametrize(("seconds", "backbone"), [(0.001, "resnet50"), (0.06, "mobilenetv4")])
def test_train_and_check_go_by_the_best_timing(tmp_path, monkeypatch, capsys, seconds, backbone):
    def timings(work, **counts):
        assert np.allclose(work()[0], 1)  # the products are with an identity matrix
        return [9, seconds, 9]

    monkeypatch.setattr("timeit.repeat", timings)
    monkeypatch.setattr("tensorbox.training.runner.start_run", lambda plans, *rest: plans[0].hypes)
    write_dataset(pictures(tmp_path, "varied"), labels := tmp_path / "labels.json", "coco")
    assert tensorbox.train(train_boxes=labels, test_boxes=labels).slim_basename == backbone
    main(["check", str(labels), "--out", str(tmp_path / "check")])
    assert f"slim_basename = {backbone}" in capsys.readouterr().out


def test_a_set_too_large_for_the_token_cache_or_the_time_repeats_its_images(tmp_path):
    few = pictures(tmp_path, "varied")
    many = replace(few, annotations=few.annotations * 500)
    assert chosen(few).data.repeats == 1
    assert chosen(few, {"data.cache_mb": 1}).data.repeats == 8
    assert chosen(many, {"data.cache_mb": 10_000}).data.repeats == 8
    assert chosen(many, {"solver.max_epochs": 3}).data.repeats == 3  # or some would go unseen


def test_starting_weights_keep_their_layers_whatever_the_new_images_look_like(tmp_path):
    earlier = chosen(
        pictures(tmp_path, "plain"), {"later_feat_channels": 40, "solver.max_minutes": 1}
    )
    write_hypes(tmp_path, earlier)
    (tmp_path / "save.ckpt-1.index").touch()
    (tmp_path / "save.ckpt-1.data-00000-of-00001").touch()
    hypes = chosen(pictures(tmp_path, "varied"), {"solver.weights": str(tmp_path)})
    assert (hypes.slim_basename, hypes.semantic_model) == ("resnet18", None)
    assert hypes.later_feat_channels == 40


def test_a_run_of_release_1_gains_no_layer_and_keeps_its_loss_when_resumed(tmp_path, request):
    stored = read_run_hypes(request.config.rootpath / "tests/releases/format_1/run")
    resumed, lines = derive_settings(stored, pictures(tmp_path, "varied"))
    assert not (resumed.rezoom_context or resumed.semantic_model or resumed.solver.frozen_int8)
    assert (resumed.solver.confidence_loss, lines) == ("quality_focal", [])
