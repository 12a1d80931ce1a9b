"""Batch normalisation and pooling, against NumPy and TensorFlow's own kernels."""

import subprocess
import sys

import numpy as np
import pytest

from tensorbox.model.encoders.pooling import max_pool
from tensorbox.model.layers import BatchNorm, Mode, Norm, Scope
from tensorbox.system.runtime import tf


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (1, 2, 7, 16), (3, 6, 5, 4)])
@pytest.mark.parametrize("any_size", [False, True])
def test_the_pooling_gradient_is_tensorflows_ties_included(shape, any_size):
    random = np.random.default_rng(0)
    x = tf.constant(random.integers(-2, 2, shape), tf.float32)
    upstream = tf.constant(random.normal(size=shape), tf.float32)

    def gradient(x, training):
        with tf.GradientTape() as tape:
            tape.watch(x)
            pooled = max_pool(3, 1)(x, Mode(training))
        return tape.gradient(pooled, x, upstream)

    spec = tf.TensorSpec([None, None, None, shape[-1]] if any_size else shape)
    ours = tf.function(lambda x: gradient(x, True), input_signature=[spec], autograph=False)
    np.testing.assert_allclose(ours(x), gradient(x, False), atol=1e-6)


@pytest.mark.parametrize(("training", "axes"), [(True, (0, 1, 2)), (False, (1, 2))])
def test_statistics_span_the_batch_in_training_and_one_image_otherwise(training, axes):
    x = np.random.default_rng(0).normal([[[[0]]], [[[5]]]], 2, (2, 3, 4, 2)).astype(np.float32)
    norm = BatchNorm(Scope("", 0), 2, Norm(folded=False, epsilon=0.01))
    norm.gamma.assign([2, 3])
    norm.beta.assign([-1, 1])
    standard = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01)
    expected = standard * [2, 3] + [-1, 1]
    np.testing.assert_allclose(norm(tf.constant(x), Mode(training)), expected, atol=1e-5)


TWO_REPLICAS = """
import numpy as np
from tensorbox.model.layers import BatchNorm, Mode, Norm, Scope
from tensorbox.system.runtime import tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
random = np.random.default_rng(0)
x, upstream = random.normal(size=(2, 4, 3, 5, 2)).astype(np.float32)
x = x * random.uniform(1, 3, (4, 1, 1, 2)).astype(np.float32) + np.float32([[[[0]]], [[[2]]]] * 2)

def step(norm, x, upstream):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = norm(x, Mode(training=True))
    return y, tape.gradient(y, x, upstream)

def new_norm():
    return BatchNorm(Scope("", 0), 2, Norm(folded=False, epsilon=1e-3))

expected = step(new_norm(), tf.constant(x), tf.constant(upstream))
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    norm = new_norm()
halves = strategy.experimental_distribute_values_from_function(
    lambda replica: [tf.split(a, 2)[replica.replica_id_in_sync_group] for a in (x, upstream)]
)
results = tf.function(lambda: strategy.run(step, (norm, *halves)), autograph=False)()
for result, whole in zip(results, expected):
    np.testing.assert_allclose(strategy.gather(result, 0), whole, atol=1e-5)
"""


@pytest.mark.slow
def test_two_replicas_normalise_and_learn_as_one(pytestconfig):
    """In a process of its own, since devices can only be split before TensorFlow's first use."""
    subprocess.run([sys.executable, "-c", TWO_REPLICAS], cwd=pytestconfig.rootpath, check=True)
