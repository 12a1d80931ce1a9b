"""The 8-bit copy of a ResNet's frozen part against the float network."""

import numpy as np
import pytest

from tensorbox.model.encoders import ARCHITECTURES, Encoder
from tensorbox.model.encoders.eight_bits import in_8_bits
from tensorbox.model.layers import Mode
from tensorbox.system.runtime import tf


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_maps_agree_and_the_float_layers_go_on_from_them(name):
    architecture, frozen = ARCHITECTURES[name], ["layer1.1", "layer2.0"]
    backbone = Encoder(architecture, "layer2.1", architecture.pixels, folded=True, seed=0)
    images = np.random.default_rng(0).integers(0, 256, (4, 38, 44, 3), np.uint8)
    image = tf.constant(images[3:], tf.float32)  # not one of those that set the ranges

    quick = in_8_bits(backbone, frozen, images[:3])(images[3:])
    exact, continued = backbone(image, Mode()), backbone(image * 0, Mode(), quick)
    assert list(continued) == [*frozen, "layer2.1"]
    for end_point, values in continued.items():
        assert np.linalg.norm(values - exact[end_point]) < 0.08 * np.linalg.norm(exact[end_point])
