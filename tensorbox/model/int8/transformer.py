"""DINOv2 with its matrix products in 8 bits. Each product scales its own input as it runs."""

from collections.abc import Callable
from typing import cast

import numpy as np

from tensorbox.media.images import Size
from tensorbox.model.encoders import Encoder, dinov2
from tensorbox.model.int8.graph import FUSED, Graph, quantised_weights
from tensorbox.model.layers import LayerNorm


def transformer_in_8_bits(encoder: Encoder, size: Size) -> Callable[[np.ndarray], np.ndarray]:
    """A function from one image [1, height, width, 3] of that `size` to its tokens."""
    model, (width, height) = cast(dinov2.DinoV2, encoder.layers[encoder.top.name]), size
    rows, columns = height // dinov2.PATCH, width // dinov2.PATCH
    mean, deviation = np.array(encoder.pixels, np.float32)
    graph = Graph([1, height, width, 3])

    def normed(x: str, norm: LayerNorm) -> str:
        return graph.add("LayerNormalization", x, norm.gamma, norm.beta, epsilon=dinov2.EPSILON)

    def product(x: str, layer: dinov2.Linear, part: slice = slice(None)) -> str:
        weights, scales = quantised_weights(layer.weights.numpy()[:, part])
        biases = layer.biases.numpy()[part]
        return graph.add("DynamicQuantizeMatMul", x, weights, scales, "", biases, domain=FUSED)

    x = graph.add("Div", graph.add("Sub", Graph.INPUT, mean), deviation)
    x = graph.add("Reshape", x, np.array([rows, dinov2.PATCH, columns, 3 * dinov2.PATCH]))
    x = graph.add("Transpose", x, perm=[0, 2, 1, 3])
    x = graph.add("Reshape", x, np.array([1, rows * columns, -1]))
    x = graph.add("MatMul", x, model.patches.numpy().reshape(-1, dinov2.WIDTH))
    x = graph.add("Add", x, model.grid_positions(rows, columns).numpy().reshape(-1, dinov2.WIDTH))
    x = graph.add("Concat", model.class_token, x, axis=1)

    taps, thirds = [], [slice(n * dinov2.WIDTH, (n + 1) * dinov2.WIDTH) for n in range(3)]
    for number, block in enumerate(model.blocks, start=1):
        y = normed(x, block.norm1)
        qkv = [product(y, block.qkv, third) for third in thirds]
        y = graph.add("MultiHeadAttention", *qkv, num_heads=dinov2.HEADS, domain=FUSED)
        x = graph.add("Add", x, product(y, block.mix))
        y = graph.add("Gelu", product(normed(x, block.norm2), block.fc1))
        x = graph.add("Add", x, product(y, block.fc2))
        if number in dinov2.TAPS:
            taps.append(normed(x, model.norm))

    run = graph.compiled([graph.add("Concat", *taps, axis=-1)])
    return lambda images: run(images)[0][:, 1:].reshape(1, rows, columns, -1)
