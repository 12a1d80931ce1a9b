"""Run TF-Slim's own networks on random weights. Usage: slim_oracle.py FOLDER

For each backbone it saves `<name>.ckpt` and `<name>.npz`, with every end point under the batch's
statistics (`batch:<end point>`) and under the moving ones (`moving:<end point>`).
It needs Keras 2, and so a process of its own.
"""

import gc
import importlib
import math
import os
import sys

import numpy as np

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="3")
for module in ("legacy_tf_layers", "legacy_tf_layers.normalization"):  # where tf-slim looks
    sys.modules[f"tf_keras.{module}"] = importlib.import_module(f"tf_keras.src.{module}")

import tensorflow.compat.v1 as tf  # noqa: E402
import tf_slim as slim  # noqa: E402
from tf_slim.nets import inception_v1, inception_v2, resnet_v1, resnet_v2  # noqa: E402


def inception(base, arg_scope):
    def build(x, name, training):
        with slim.arg_scope(arg_scope()), slim.arg_scope([slim.batch_norm], is_training=training):
            return base(x, scope=name)[1]

    return build


def resnet(network):
    def build(x, name, training):
        with slim.arg_scope(resnet_v1.resnet_arg_scope()):
            return network(x, is_training=training, global_pool=False, scope=name)[1]

    return build


def minus_one_to_one(images):
    return (images / 255 - 0.5) * 2


def mean_subtracted(images):
    return images - np.float32([123.68, 116.78, 103.94])


NETWORKS = {  # with the preprocessing that their published weights expect
    "InceptionV1": (
        inception(inception_v1.inception_v1_base, inception_v1.inception_v1_arg_scope),
        minus_one_to_one,
    ),
    "InceptionV2": (
        inception(inception_v2.inception_v2_base, inception_v2.inception_v2_arg_scope),
        minus_one_to_one,
    ),
    "resnet_v1_50": (resnet(resnet_v1.resnet_v1_50), mean_subtracted),
    "resnet_v1_101": (resnet(resnet_v1.resnet_v1_101), mean_subtracted),
    "resnet_v2_152": (resnet(resnet_v2.resnet_v2_152), minus_one_to_one),
}


def random_value(variable, random):
    name, shape = variable.op.name, variable.shape.as_list()
    z = random.random(shape, np.float32) * 2 - 1
    if len(shape) > 1:
        z *= math.sqrt(6 / math.prod(shape[:-1]))
    else:
        z = 0.2 * z + name.endswith(("gamma", "moving_variance"))
    return z * 0.1 if name.endswith(("conv3/weights", "conv3/BatchNorm/gamma")) else z


def record(name, images, folder):
    build, preprocess = NETWORKS[name]
    random, maps = np.random.default_rng(0), {}
    for statistics, x in {"batch": images - 117, "moving": preprocess(images)}.items():
        with tf.variable_scope("", reuse=tf.AUTO_REUSE, use_resource=False):
            end_points = build(tf.constant(x), name, training=statistics == "batch")
        maps |= {f"{statistics}:{key}": value for key, value in end_points.items()}

    variables = tf.global_variables()
    values = {each.initializer.inputs[1]: random_value(each, random) for each in variables}
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # slower than the run itself
    with tf.Session(config=config) as session:
        session.run(tf.global_variables_initializer(), values)
        single_file = name in ("InceptionV1", "resnet_v1_50")
        saver = tf.train.Saver(write_version=1 if single_file else 2)
        saver.save(session, f"{folder}/{name}.ckpt", write_meta_graph=False, write_state=False)
        np.savez(f"{folder}/{name}.npz", images=images, **session.run(maps))


if __name__ == "__main__":
    gc.disable()  # collecting among the graphs' many objects takes much of the time
    # One side is odd and one even, which tells the kinds of padding apart.
    images = np.random.default_rng(0).uniform(0, 255, (2, 75, 96, 3)).astype(np.float32)
    for name in NETWORKS:
        with tf.Graph().as_default():
            record(name, images, sys.argv[1])
