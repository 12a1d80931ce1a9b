"""Our backbones, started from TF-Slim's checkpoints, against TF-Slim's own feature maps."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tensorbox.model.encoders import ARCHITECTURES, Encoder, Pixels
from tensorbox.model.layers import Mode
from tensorbox.model.pretrained import slim
from tensorbox.system.runtime import tf

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slim")
    subprocess.run([sys.executable, Path(__file__).with_name("slim_oracle.py"), folder], check=True)
    yield folder
    shutil.rmtree(folder)  # over half a gigabyte


@pytest.mark.parametrize("statistics", ["batch", "moving"])
@pytest.mark.parametrize(
    "name",
    [name for name, each in ARCHITECTURES.items() if isinstance(each.weights, slim.SlimWeights)],
)
def test_every_end_point(oracle, name, statistics):
    """The classic recipe uses the batch's statistics; the tuned one folds the moving ones."""
    architecture, folded = ARCHITECTURES[name], statistics == "moving"
    stages = architecture.end_points()
    pixels = architecture.pixels if folded else Pixels((117, 117, 117), (1, 1, 1))
    backbone = Encoder(architecture, list(stages)[-1], pixels, folded, seed=0)
    backbone.load_pretrained(str(oracle / f"{name}.ckpt"))

    with np.load(oracle / f"{name}.npz") as recorded:
        maps = backbone(tf.constant(recorded["images"]), Mode(training=True))
        maps.pop(f"{name}/pool1", None)  # slim gives it no name
        for end_point, ours in maps.items():
            theirs, stage = recorded[f"{statistics}:{end_point}"], stages[end_point]
            assert theirs.shape == (2, -(-75 // stage.stride), 96 // stage.stride, stage.channels)
            assert np.abs(ours - theirs).max() < 5e-3 * theirs.std(), end_point
