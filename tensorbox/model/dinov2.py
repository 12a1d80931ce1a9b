"""DINOv2-small (Oquab and others, 2023), a vision transformer that is run but never trained."""

import cv2
import numpy as np

from tensorbox.console import say
from tensorbox.errors import TensorBoxError
from tensorbox.feed.precomputed import TOKEN_CHANNELS
from tensorbox.media.images import Size
from tensorbox.model.layers import LayerNorm, Scope, constant, name_of
from tensorbox.model.pretrained import CheckedReader, locate
from tensorbox.model.pretrained.hub import Arrays, HubWeights, Repository
from tensorbox.system.runtime import tf

PATCH, WIDTH, HEADS, EPSILON = 14, 384, 6, 1e-6
TAPS = (9, 12)  # the blocks whose outputs are the features, counted from 1
MEAN, DEVIATION = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)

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
    """The transformer on a fixed grid of patches, given as columns and rows."""

    name_in_hypes = "dinov2_small"
    channels = TOKEN_CHANNELS  # WIDTH for each of the TAPS

    def __init__(self, grid: Size) -> None:
        scope, self.grid = Scope(self.name_in_hypes, 0), grid
        self.input_size = (grid[0] * PATCH, grid[1] * PATCH)
        self.patches = scope.variable("patches", [PATCH, PATCH, 3, WIDTH], constant(0))
        self.class_token = scope.variable("class_token", [1, 1, WIDTH], constant(0))
        table = [_PUBLISHED_GRID, _PUBLISHED_GRID, WIDTH]
        self.positions = scope.variable("positions", table, constant(0))
        self.blocks = [Block(scope / f"block{n}") for n in range(1, max(TAPS) + 1)]
        self.norm = LayerNorm(scope / "norm", WIDTH, EPSILON)

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """Tokens [batch, rows, columns, channels] of RGB float `images` of any size, 0 to 255."""
        return self.on_patches(tf.image.resize(images, self.input_size[::-1]))

    def on_patches(self, images: tf.Tensor) -> tf.Tensor:
        """The same, for images that already have `input_size`."""
        columns, rows = self.grid
        x = tf.nn.conv2d((images - MEAN) / DEVIATION, self.patches, PATCH, "VALID")
        x = tf.reshape(x + self.grid_positions(), [-1, rows * columns, WIDTH])
        x = tf.concat([x[:, :1] * 0 + self.class_token, x], axis=1)
        tokens, taps = rows * columns + 1, []
        x = tf.reshape(x, [-1, WIDTH])
        for number, block in enumerate(self.blocks, start=1):
            x = block(x, tokens)
            if number in TAPS:
                taps.append(self.norm(x))
        features = tf.reshape(tf.concat(taps, axis=1), [-1, tokens, self.channels])
        return tf.reshape(features[:, 1:], [-1, rows, columns, self.channels])

    def load_pretrained(self, source: str | None) -> None:
        """Load the file that the hypes key `semantic_ckpt` names, or the published weights."""
        path = locate(WEIGHTS, source, "semantic_ckpt")
        cure = f"Set semantic_ckpt to the model.safetensors of {WEIGHTS.repository.name}."
        try:
            read = CheckedReader(WEIGHTS.read(path, self.name_in_hypes), path, cure)
        except (KeyError, ValueError) as error:
            raise TensorBoxError(f"{path}: not the weights of DINOv2-small. {cure}") from error
        for variable in self.variables:
            variable.assign(read(name_of(variable), variable.shape))
        say(f"Semantic model: {self.name_in_hypes}, from {source or 'its published weights'}.")

    def grid_positions(self) -> tf.Tensor:
        """The position embeddings [rows, columns, WIDTH], resized with a bicubic filter."""
        identity = np.eye(_PUBLISHED_GRID, dtype=np.float32)
        across, down = (
            cv2.resize(identity, (_PUBLISHED_GRID, count), interpolation=cv2.INTER_CUBIC)
            for count in self.grid
        )
        rows = down @ tf.reshape(self.positions, [_PUBLISHED_GRID, -1])
        return across @ tf.reshape(rows, [-1, _PUBLISHED_GRID, WIDTH])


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


WEIGHTS = HubWeights(
    Repository("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    _converted,
    cure="add --set semantic_ckpt=FILE, or do without it with --set semantic_model=null",
)
