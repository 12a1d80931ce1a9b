"""The thin backbone against timm's outputs."""

import numpy as np
import pytest

from tensorbox.model.encoders import ARCHITECTURES, Encoder
from tensorbox.model.layers import Mode
from tensorbox.system.runtime import tf

# From timm 1.0.32 on the image below: every 16th channel after `blocks[3]`, along the diagonal.
REFERENCE = [
    [-1.173, -17.937, 3.527, 23.911, -24.224, -13.807, -24.484, 18.719],
    [1.172, -31.197, -4.754, 31.319, -28.079, -10.541, -31.833, 25.788],
    [0.496, -18.269, 4.592, 16.158, -18.225, -12.664, -22.167, 15.614],
]


@pytest.mark.slow
def test_the_published_weights_give_timms_features():
    architecture = ARCHITECTURES["mobilenetv4"]
    backbone = Encoder(architecture, "blocks.3.5", architecture.pixels, folded=True, seed=0)
    backbone.load_pretrained(None)
    y, x, channel = np.indices((70, 96, 3))
    image = 127.5 + 127.5 * np.sin(x * (channel + 1) / 9 + y * y / (200 + 90 * channel))
    maps = backbone(tf.constant(image[None], tf.float32), Mode())

    np.testing.assert_allclose(
        maps["blocks.3.5"].numpy()[0].diagonal().T[:, ::16], REFERENCE, atol=5e-3
    )
    for name, stage in architecture.end_points().items():
        assert maps[name].shape[2:] == (96 // stage.stride, stage.channels)
