"""TF-Slim's backbones under the tuned recipe, and as exports run them."""

import numpy as np
import pytest

from tensorbox.hypes import load_hypes
from tensorbox.model.encoders import ARCHITECTURES, Encoder
from tensorbox.model.layers import Mode
from tensorbox.model.network import Network
from tensorbox.system.runtime import tf


@pytest.mark.parametrize(
    ("name", "at_8", "at_16"),
    [
        ("InceptionV1", "Mixed_3c", "Mixed_4f"),
        ("InceptionV2", "Mixed_3c", "Mixed_4e"),
        ("resnet_v1_50", "block2/unit_3/bottleneck_v1", "block3/unit_5/bottleneck_v1"),
        ("resnet_v1_101", "block2/unit_3/bottleneck_v1", "block3/unit_22/bottleneck_v1"),
        ("resnet_v2_152", "block2/unit_7/bottleneck_v2", "block3/unit_35/bottleneck_v2"),
    ],
)
def test_the_tuned_recipe_gets_all_layers_of_each_stride(name, at_8, at_16):
    found = [ARCHITECTURES[name].last_at(stride).name for stride in (8, 16)]
    assert [each.removeprefix(f"{name}/") for each in found] == [at_8, at_16]


@pytest.mark.parametrize(
    ("name", "top"),
    [
        ("InceptionV1", "Mixed_4b"),
        ("InceptionV2", "Mixed_4a"),
        ("resnet_v1_50", "block2"),
        ("resnet_v2_152", "block2"),
    ],
)
def test_every_variable_learns_under_the_tuned_recipe(name, top):
    values = {"slim_basename": name, "slim_top_lname": top, "region_size": 8}
    network = Network(load_hypes({"recipe": "tuned"} | values).model)
    images = tf.constant(np.random.default_rng(0).uniform(0, 255, (1, 35, 48, 3)), tf.float32)
    with tf.GradientTape() as tape:
        logits = network(images, Mode(training=True)).first.logits
    assert logits.shape[1] == 5 * 6
    for variable, gradient in zip(
        network.backbone.variables, tape.gradient(logits, network.backbone.variables), strict=True
    ):
        assert 0 < tf.norm(gradient) < np.inf, variable.name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "top"), [("InceptionV2", "Mixed_4a"), ("resnet_v2_152", "resnet_v2_152/block1")]
)
def test_onnx_and_litert_compute_the_same_maps(name, top):
    tf2onnx, onnxruntime = pytest.importorskip("tf2onnx"), pytest.importorskip("onnxruntime")
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    backbone = Encoder(ARCHITECTURES[name], top, ARCHITECTURES[name].pixels, folded=False, seed=0)
    images = np.random.default_rng(0).uniform(0, 255, (1, 70, 97, 3)).astype(np.float32)
    run = tf.function(lambda x: backbone(x, Mode())[top], autograph=False)

    any_size = [tf.TensorSpec([None, None, None, 3], name="x")]
    model, _ = tf2onnx.convert.from_function(run, any_size)
    (result,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": images})
    np.testing.assert_allclose(result, run(images), atol=2e-3)

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [run.get_concrete_function(images)], backbone
    )
    interpreter = litert.Interpreter(model_content=converter.convert())
    (result,) = interpreter.get_signature_runner()(x=images).values()
    np.testing.assert_allclose(result, run(images), atol=2e-3)
