"""The original's hypes files, in all three layouts, and the six that we ship in their place."""

import json

import pytest

from tensorbox.errors import TensorBoxError
from tensorbox.feed.grids import Grid
from tensorbox.hypes import load_hypes
from tensorbox.hypes.keys import all_values
from tensorbox.hypes.loading import shipped_hypes
from tensorbox.model import classic
from tensorbox.model.encoders import ARCHITECTURES


def end_points(hypes):
    architecture = ARCHITECTURES[hypes.slim_basename]
    return classic._top(architecture, hypes).name, classic._attention(architecture, hypes).name


def test_all_twenty_load_silently_and_keep_every_value(shared, capsys):
    paths = sorted(shared.glob("tensorbox-reference/hypes/*/*.json"))
    assert len(paths) == 20
    for path in paths:
        written, hypes = json.loads(path.read_text()), load_hypes(path)
        loaded = hypes.model_dump()
        for key, value in (written.pop("arch", {}) | written).items():
            if key.startswith("grid_"):
                continue  # it follows from the image's size
            assert loaded[key] == (loaded[key] | value if isinstance(value, dict) else value), key
        assert (hypes.recipe, hypes.exp_name) == ("classic", path.stem)
        top = written.get("slim_top_lname", "Mixed_5b")
        assert end_points(hypes) == (top, written.get("slim_attention_lname", "Mixed_3b"))
    assert not capsys.readouterr().err


def test_the_shipped_files_mean_what_the_originals_did(shared):
    paths = sorted(shared.glob("tensorbox-reference/hypes/original/*.json"))
    assert [f"classic/{path.stem}" for path in paths] == [n for n in shipped_hypes() if "/" in n]
    for path in paths:
        theirs, ours = load_hypes(path), load_hypes(f"classic/{path.stem}")
        assert end_points(ours) == end_points(theirs)
        different = {
            key for key, value in all_values(ours).items() if value != all_values(theirs)[key]
        }
        unused = set() if ours.use_rezoom else {"reregress"}
        assert different <= {
            "data.train_idl",
            "data.test_idl",
            "slim_ckpt",
            "slim_attention_lname",
            *unused,
        }


def test_the_oldest_layout_and_names():
    arch = {"use_lstm": 1, "rnn_len": 3, "attention_lname": "Mixed_3c", "rezoom_change_loss": None}
    hypes = load_hypes({"arch": arch, "solver": {"rnd_seed": None, "use_jitter": 1}})
    assert (hypes.use_lstm, hypes.rnn_len, hypes.rezoom_change_loss) == (True, 3, False)
    assert (hypes.solver.rnd_seed, hypes.solver.use_jitter) == (1, True)
    assert end_points(hypes) == ("Mixed_5b", "Mixed_3c")


def test_an_unknown_key_is_a_warning(capsys):
    assert load_hypes({"arch": {"rnn_lenght": 5, "lstm_size": 7}}).lstm_size == 7
    assert "unknown key 'rnn_lenght'. Did you mean 'rnn_len'?" in capsys.readouterr().err


def test_a_stale_grid_size_is_computed_again(capsys):
    hypes = load_hypes(
        {"image_width": 320, "image_height": 256, "grid_width": 20, "grid_height": 15}
    )
    assert Grid.of(hypes, (hypes.image_width, hypes.image_height)).shapes == [(32, 10, 8)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"region_size": 16}, ("Mixed_4f", "Mixed_3b")),
        ({"slim_basename": "resnet_v1_50"}, ("resnet_v1_50/block4", "resnet_v1_50/block1")),
    ],
)
def test_default_end_points(values, expected):
    assert end_points(load_hypes({"later_feat_channels": 512} | values)) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            {"slim_top_lname": "Mixed_4f"},
            "region_size is 32, but the top map Mixed_4f has stride 16",
        ),
        ({"slim_top_lname": "Mixed5c"}, "Did you mean 'Mixed_5c'"),
        ({"later_feat_channels": 1024}, "Mixed_5b has only 832 channels"),
        ({"use_rezoom": True, "early_feat_channels": 300}, "Mixed_3b has only 256 channels"),
    ],
)
def test_hypes_that_do_not_fit_the_backbone(values, message):
    with pytest.raises(TensorBoxError, match=message):
        classic.build_parts(load_hypes(values).network, seed=1)
