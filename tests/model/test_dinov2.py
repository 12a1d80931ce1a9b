"""The semantic model against Transformers' outputs, and its 8-bit copy against it."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorbox.errors import TensorBoxError
from tensorbox.model.encoders import ARCHITECTURES, Encoder
from tensorbox.model.encoders.eight_bits import in_8_bits
from tensorbox.model.layers import Mode
from tensorbox.system.runtime import tf

# From `Dinov2Model` of Transformers 5.27.1 on `waves(56, 70)`: the hidden states after blocks 9 and
# 12, through the last layer norm and side by side. Every 96th channel, by row and column.
REFERENCE = {
    (0, 0): [-2.676, -3.111, 3.414, -8.937, -1.188, -2.309, -1.166, -3.998],
    (1, 3): [-3.611, -3.22, 5.43, 7.904, -1.256, -1.271, -1.025, -0.755],
    (3, 4): [-0.34, -2.796, 3.332, 8.725, -0.543, -1.627, -1.311, 0.591],
}


def waves(height, width):
    y, x, channel = np.indices((height, width, 3))
    return np.float32(127.5 + 127.5 * np.sin(x * (channel + 1) / 9 + y * y / (200 + 90 * channel)))


def dinov2(grid):
    architecture = ARCHITECTURES["dinov2_small"]
    return Encoder(architecture, "tokens", architecture.pixels, True, 0, grid)


@pytest.fixture(scope="module")
def model():
    model = dinov2((5, 4))
    model.load_pretrained(None)
    return model


@pytest.mark.slow
def test_the_published_weights_give_the_reference_tokens(model):
    tokens = model(tf.constant(waves(56, 70)[None]), Mode())["tokens"].numpy()[0]
    for place, expected in REFERENCE.items():
        np.testing.assert_allclose(tokens[place][::96], expected, atol=5e-3)


@pytest.mark.slow
def test_the_8_bit_copy_points_the_same_way(model):
    image = waves(56, 70)[None]
    exact = model(tf.constant(image), Mode())["tokens"].numpy()
    quick = in_8_bits(model, ["tokens"], image[:0])(image)["tokens"]
    lengths = np.linalg.norm(exact, axis=-1) * np.linalg.norm(quick, axis=-1)
    assert ((exact * quick).sum(axis=-1) / lengths).mean() > 0.97


def test_a_file_of_another_network_is_refused(tmp_path):
    save_file({"conv1.weight": np.zeros((2, 3, 1, 1), np.float32)}, path := tmp_path / "other")
    with pytest.raises(TensorBoxError, match=r"other: not the weights of dinov2.*semantic_ckpt"):
        dinov2((2, 2)).load_pretrained(str(path), "semantic_ckpt")
