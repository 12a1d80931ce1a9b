"""An encoder's frozen layers as an 8-bit ONNX model, which a CPU runs several times as fast."""

from collections.abc import Callable, Sequence

import numpy as np

from tensorbox.model.encoders.chain import Encoder
from tensorbox.model.layers import Mode
from tensorbox.model.onnx.cache import cached
from tensorbox.model.onnx.conversion import convert
from tensorbox.model.onnx.int8 import quantised
from tensorbox.model.onnx.session import Session
from tensorbox.system.runtime import tf


def in_8_bits(
    encoder: Encoder, end_points: Sequence[str], samples: np.ndarray
) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """A function from one image [1, height, width, 3] to the maps of `end_points`.

    `samples` [n, height, width, 3] are typical images, of the only size that the function takes.
    With none, convolutions have no ranges, so only matrix products are in 8 bits.
    """
    weights = [variable.numpy() for variable in encoder.variables_through(end_points[-1])]

    def maps(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {name: x for name, x in encoder(images, Mode()).items() if name in end_points}

    def make() -> bytes:
        model = convert(maps, [tf.TensorSpec([1, *samples.shape[1:]], name="images")])
        only = None if len(samples) else [each for each in weights if each.ndim == 2]
        return quantised(model, samples[:, None].astype(np.float32), only=only).SerializeToString()

    arrays = (each.tobytes() for each in (samples, *weights))
    content = cached(make, repr((end_points, samples.shape, encoder.input_size)), *arrays)
    session = Session(content, encoder.architecture.name, spinning=False)
    return lambda images: session(images.astype(np.float32))
