"""DINOv2-small (Oquab and others, 2023), a vision transformer that is run but never trained."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

from tensorbox.model.encoders.chain import IMAGENET, Architecture, Stage
from tensorbox.model.layers import LayerNorm, Mode, Scope, constant
from tensorbox.model.pretrained.hub import Arrays, HubWeights
from tensorbox.system.runtime import tf

PATCH, WIDTH, HEADS, EPSILON = 14, 384, 6, 1e-6
TAPS = (9, 12)  # the blocks whose outputs are the features, counted from 1

_CHANNELS = WIDTH * len(TAPS)
_PUBLISHED_GRID = 37  # the position embeddings cover this many patches each way


class Linear(tf.Module):
    def __init__(self, scope: Scope, inputs: int, outputs: int) -> None:
        self.weights = scope.variable("weights", [inputs, outputs], constant(0))
        self.biases = scope.variable("biases", [outputs], constant(0))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return x @ self.weights + self.biases


class Block(tf.Module):
    """Self-attention and a perceptron, each added to its input."""

    def __init__(self, scope: Scope) -> None:
        self.norm1 = LayerNorm(scope / "norm1", WIDTH, EPSILON)
        self.qkv = Linear(scope / "qkv", WIDTH, 3 * WIDTH)
        self.mix = Linear(scope / "mix", WIDTH, WIDTH)
        self.norm2 = LayerNorm(scope / "norm2", WIDTH, EPSILON)
        self.fc1 = Linear(scope / "fc1", WIDTH, 4 * WIDTH)
        self.fc2 = Linear(scope / "fc2", 4 * WIDTH, WIDTH)

    def __call__(self, x: tf.Tensor, tokens: int) -> tf.Tensor:
        """`x` is [batch * tokens, WIDTH], and so is the result."""
        depth = WIDTH // HEADS
        query, key, value = (
            tf.transpose(tf.reshape(part, [-1, tokens, HEADS, depth]), [0, 2, 1, 3])
            for part in tf.split(self.qkv(self.norm1(x)), 3, axis=1)
        )
        attention = tf.nn.softmax(tf.matmul(query * depth**-0.5, key, transpose_b=True))
        x += self.mix(tf.reshape(tf.transpose(attention @ value, [0, 2, 1, 3]), [-1, WIDTH]))
        hidden = self.fc1(self.norm2(x))
        # GELU, in the order that LiteRT's converter recognises. It has no erf of its own.
        return x + self.fc2((hidden * 0.5) * (tf.math.erf(hidden * 0.5**0.5) + 1))


class DinoV2(tf.Module):
    """The transformer, for images whose size is known while tracing."""

    def __init__(self, scope: Scope) -> None:
        self.patches = scope.variable("patches", [PATCH, PATCH, 3, WIDTH], constant(0))
        self.class_token = scope.variable("class_token", [1, 1, WIDTH], constant(0))
        table = [_PUBLISHED_GRID, _PUBLISHED_GRID, WIDTH]
        self.positions = scope.variable("positions", table, constant(0))
        self.blocks = [Block(scope / f"block{n}") for n in range(1, max(TAPS) + 1)]
        self.norm = LayerNorm(scope / "norm", WIDTH, EPSILON)

    def __call__(self, images: tf.Tensor, mode: Mode) -> tf.Tensor:
        """The tokens [batch, rows, columns, channels] of normalised `images`."""
        x = tf.nn.conv2d(images, self.patches, PATCH, "VALID")
        _, rows, columns, _ = x.shape
        x = tf.reshape(x + self.grid_positions(rows, columns), [-1, rows * columns, WIDTH])
        x = tf.concat([x[:, :1] * 0 + self.class_token, x], axis=1)
        tokens, taps = rows * columns + 1, []
        x = tf.reshape(x, [-1, WIDTH])
        for number, block in enumerate(self.blocks, start=1):
            x = block(x, tokens)
            if number in TAPS:
                taps.append(self.norm(x))
        features = tf.reshape(tf.concat(taps, axis=1), [-1, tokens, _CHANNELS])
        return tf.reshape(features[:, 1:], [-1, rows, columns, _CHANNELS])

    def grid_positions(self, rows: int, columns: int) -> tf.Tensor:
        """The position embeddings [rows, columns, WIDTH], resized with a bicubic filter."""
        identity = np.eye(_PUBLISHED_GRID, dtype=np.float32)
        across, down = (
            cv2.resize(identity, (_PUBLISHED_GRID, count), interpolation=cv2.INTER_CUBIC)
            for count in (columns, rows)
        )
        narrowed = down @ tf.reshape(self.positions, [_PUBLISHED_GRID, -1])
        return across @ tf.reshape(narrowed, [-1, _PUBLISHED_GRID, WIDTH])


def _converted(stored: Arrays) -> Arrays:
    """Transformers' arrays under our names. Each layer scale goes into the matrix before it."""
    positions = stored["embeddings.position_embeddings"][0]  # the class token's, then the patches'
    patches = "embeddings.patch_embeddings.projection"
    values = {
        "patches": stored[f"{patches}.weight"].transpose(2, 3, 1, 0),
        "class_token": stored["embeddings.cls_token"] + positions[0],
        "positions": (positions[1:] + stored[f"{patches}.bias"]).reshape(
            _PUBLISHED_GRID, _PUBLISHED_GRID, -1
        ),
    }

    def add_norm(ours: str, theirs: str) -> None:
        values[f"{ours}/gamma"] = stored[f"{theirs}.weight"]
        values[f"{ours}/beta"] = stored[f"{theirs}.bias"]

    def add_linear(ours: str, theirs: list[str], scale: np.ndarray | float = 1) -> None:
        values[f"{ours}/weights"] = np.hstack([stored[f"{n}.weight"].T for n in theirs]) * scale
        values[f"{ours}/biases"] = np.hstack([stored[f"{n}.bias"] for n in theirs]) * scale

    add_norm("norm", "layernorm")
    for index in range(max(TAPS)):
        block, layer = f"block{index + 1}", f"encoder.layer.{index}"
        first, second = (stored[f"{layer}.layer_scale{n}.lambda1"] for n in (1, 2))
        qkv = [f"{layer}.attention.attention.{part}" for part in ("query", "key", "value")]
        add_norm(f"{block}/norm1", f"{layer}.norm1")
        add_linear(f"{block}/qkv", qkv)
        add_linear(f"{block}/mix", [f"{layer}.attention.output.dense"], first)
        add_norm(f"{block}/norm2", f"{layer}.norm2")
        add_linear(f"{block}/fc1", [f"{layer}.mlp.fc1"])
        add_linear(f"{block}/fc2", [f"{layer}.mlp.fc2"], second)
    return values


def _stages(scope: Scope, folded: bool) -> Iterator[Stage]:
    yield Stage("tokens", PATCH, _CHANNELS, partial(DinoV2, scope))


_WEIGHTS = HubWeights(
    "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 88, _converted
)
ARCHITECTURES = [Architecture("dinov2_small", IMAGENET, _stages, _WEIGHTS)]
