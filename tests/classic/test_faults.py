"""Those of the original's faults that no part's own tests cover."""

import os

import numpy as np
import pytest

import tensorbox
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import load_hypes
from tensorbox.model.network import Network
from tests.classic.small import SMALL


@pytest.mark.parametrize(
    ("before", "gpu", "after"), [(None, "", None), ("2,3", "", "2,3"), ("2,3", 0, "0")]
)
def test_training_leaves_the_visible_gpus_alone_unless_told(
    tmp_path, monkeypatch, before, gpu, after
):
    """Fault 29. The GPUs are chosen before the data is read, so missing data ends the run early."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", before or "")
    if before is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(TensorBoxError, match=r"absent\.idl"):
        tensorbox.train(SMALL | {"solver": {"gpu": gpu}}, train_boxes=tmp_path / "absent.idl")
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == after


def test_the_seed_decides_the_starting_weights():
    """Fault 30. The feed's tests cover the order and the jitter."""
    first, again, other = (
        Network(load_hypes(SMALL, {"solver.rnd_seed": seed}).model).named_variables()
        for seed in (1, 1, 2)
    )
    for name, variable in first.items():
        np.testing.assert_array_equal(variable, again[name])
        assert np.array_equal(variable, other[name]) == (variable.shape.rank == 1), name
