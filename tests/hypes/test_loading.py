import json

import pytest

from tensorbox.errors import TensorBoxError
from tensorbox.hypes import load_hypes, updated
from tensorbox.hypes.keys import describe_keys
from tensorbox.hypes.loading import parse_assignments, shipped_hypes
from tensorbox.hypes.sizing import network_size


def write(tmp_path, values):
    path = tmp_path / "mine.json"
    path.write_text(values if isinstance(values, str) else json.dumps(values))
    return path


@pytest.mark.parametrize("name", shipped_hypes())
def test_a_shipped_name_says_what_the_network_is(name):
    hypes = load_hypes(name)
    assert hypes.recipe == ("classic" if name.startswith("classic/") else "tuned")
    assert (hypes.use_lstm, hypes.use_rezoom) == ("lstm" in name, "rezoom" in name)


def test_every_key_is_documented():
    assert [key for key, field in describe_keys().items() if not field.description] == []


def test_a_file_without_a_recipe_is_classic_and_named_after_itself(tmp_path):
    hypes = load_hypes(write(tmp_path, {}))
    assert (hypes.recipe, hypes.solver.opt, hypes.exp_name) == ("classic", "RMS", "mine")


def test_a_dump_loads_back_unchanged(tmp_path):
    hypes = load_hypes("lstm", {"data.classes": ["ü", "b"], "solver.max_iter": 7})
    assert load_hypes(write(tmp_path, hypes.model_dump())).model_dump() == hypes.model_dump()


def test_the_tuned_recipe_alone_is_the_default_network():
    bare, default = load_hypes({"recipe": "tuned"}), load_hypes("lstm_rezoom")
    assert bare.network == default.network and bare.use_lstm and bare.use_rezoom
    assert (bare.slim_basename, bare.semantic_model) == ("resnet50", "dinov2_small")


def test_a_random_backbone_needs_no_download_unless_one_is_asked_for():
    random = load_hypes("lstm_rezoom", {"slim_ckpt": "random"})
    assert random.semantic_model is None
    assert updated(random, {"semantic_model": "dinov2_small"}).semantic_model


def test_a_stored_run_keeps_its_meaning_and_loses_the_retired_keys():
    old = {"recipe": "tuned", "derive_settings": True, "optimise_for": "speed", "grid_width": 9}
    hypes = load_hypes(old | {"format_version": 1})
    assert (hypes.semantic_model, hypes.jitter.light, hypes.solver.least_steps) == (None, 0, 0)
    assert {"image_scale", "data.classes"} < set(hypes.derived)
    for version in (1, 2):  # only a user would have turned the mirror off
        stored = old | {"format_version": version, "derived": [] if version == 2 else None}
        assert "jitter.mirror" in load_hypes(stored | {"jitter.mirror": True}).derived
        assert "jitter.mirror" not in load_hypes(stored | {"jitter.mirror": False}).derived
    assert hypes.data.skip_unlabelled_images is False
    with pytest.raises(TensorBoxError, match="unknown key 'optimise_for'"):
        load_hypes(old)


@pytest.mark.parametrize(
    ("given", "lengths"),
    [
        ({"solver.max_iter": 10}, (10, None)),
        ({"solver.max_minutes": 2}, (None, 2)),
        ({"solver.max_iter": 10, "solver.max_minutes": 2}, (10, 2)),
    ],
)
@pytest.mark.parametrize("name", ["lstm", "classic/lstm"])
def test_a_length_cancels_those_of_the_file(name, given, lengths):
    solver = load_hypes(name, given).solver
    assert (solver.max_iter, solver.max_minutes) == lengths


def test_assignments_are_json_or_text():
    texts = ["solver.max_iter=1e3", "use_lstm=False", "exp_name=2024", "solver.opt=SGD"]
    hypes = load_hypes("lstm", parse_assignments([*texts, 'data.rename={"a=b": "c"}']))
    assert (hypes.solver.max_iter, hypes.use_lstm, hypes.exp_name) == (1000, False, "2024")
    assert (hypes.solver.opt, hypes.data.rename) == ("SGD", {"a=b": "c"})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"use_lsmt": True}, "unknown key 'use_lsmt'. Did you mean 'use_lstm'"),
        ({"learning_rate": 1}, "Did you mean 'solver.learning_rate'"),
        ({"solver": {"learning_rate": "fast"}}, "'solver.learning_rate' is \"fast\".*number"),
        ({"solver": {"learning_rate": -1}}, "greater than 0"),
        ({"solver": 3}, "'solver' must be an object"),
        ({"batch_size": 1.5}, "'batch_size' is 1.5.*integer"),
        ({"batch_size": True}, "'batch_size' is true.*integer"),
        ({"solver": {"head_weights": [1, "a"]}}, "'solver.head_weights'"),
        ({"rnn_len": 3, "use_lstm": False}, "Set rnn_len to 1, or use_lstm to true"),
        ({"format_version": 99, "key_of_the_future": 1}, "Upgrade TensorBox"),
        ('{"recipe": "tuned",\n}', "line 2, column 1"),
        ("[]", "a JSON object"),
    ],
)
def test_a_bad_file_is_named_with_the_place_and_the_cure(tmp_path, values, message):
    path = write(tmp_path, values if isinstance(values, str) else {"recipe": "tuned", **values})
    with pytest.raises(TensorBoxError, match=message) as error:
        load_hypes(path)
    assert str(path) in str(error.value)


def test_an_unknown_override_is_an_error_in_a_classic_file_too():
    with pytest.raises(TensorBoxError, match=r"--set: unknown key.*'solver\.opt'"):
        load_hypes("classic/lstm", {"solver.op": "SGD"})


def test_an_unknown_name_suggests_a_shipped_one():
    with pytest.raises(TensorBoxError, match="Did you mean 'lstm_rezoom'"):
        load_hypes("lstm_rezom")


def test_network_size():
    hypes = load_hypes("lstm", {"image_scale": 0.5, "max_image_side": 400})
    assert network_size(hypes, (641, 480)) == (321, 240)
    assert network_size(hypes, (1000, 4000)) == (100, 400)
    assert network_size(hypes, (1, 4000)) == (1, 400)
    assert network_size(load_hypes("classic/lstm"), (1000, 4000)) == (640, 480)


def test_setting_a_key_of_the_other_recipe_earns_a_warning(capsys):
    load_hypes("classic/lstm", {"deconv": True})
    assert capsys.readouterr().err == ""
    load_hypes("lstm", {"deconv": True})
    assert "deconv has no effect: the tuned recipe" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"use_rezoom": False, "reregress": True}, "reregress has no effect: use_rezoom is false"),
        ({"keep_shape": False, "image_scale": 2}, "image_scale has no effect: keep_shape is false"),
        ({"solver.use_jitter": False, "jitter.flip": True}, "flip has no effect: solver.use_jit"),
    ],
)
def test_a_key_without_effect_earns_a_warning_but_not_in_a_runs_own_file(keys, reason, capsys):
    hypes = load_hypes("lstm", keys | {"format_version": 1})
    load_hypes({"recipe": "tuned"} | keys)
    assert capsys.readouterr().err.count(reason) == 2
    load_hypes(hypes.model_dump())
    assert capsys.readouterr().err == ""
