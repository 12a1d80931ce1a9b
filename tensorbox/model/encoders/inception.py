"""InceptionV1 and InceptionV2, with TF-Slim's variable names and end points."""

from collections.abc import Callable, Iterator
from functools import partial

from tensorbox.model.encoders.chain import Architecture, Layer, Pixels, Sequence, Stage
from tensorbox.model.encoders.pooling import average_pool, max_pool
from tensorbox.model.layers import Conv, Mode, Norm, Scope, constant, he_normal
from tensorbox.model.pretrained.slim import SlimWeights
from tensorbox.system.runtime import tf

MINUS_ONE_TO_ONE = Pixels(mean=(127.5, 127.5, 127.5), deviation=(127.5, 127.5, 127.5))

Widths = tuple[list[int], ...]  # of each branch's convolutions; the last branch pools first

# A number is the window of a max pooling with stride 2.
_V1_BODY: dict[str, Widths | int] = {
    "Mixed_3b": ([64], [96, 128], [16, 32], [32]),
    "Mixed_3c": ([128], [128, 192], [32, 96], [64]),
    "MaxPool_4a_3x3": 3,
    "Mixed_4b": ([192], [96, 208], [16, 48], [64]),
    "Mixed_4c": ([160], [112, 224], [24, 64], [64]),
    "Mixed_4d": ([128], [128, 256], [24, 64], [64]),
    "Mixed_4e": ([112], [144, 288], [32, 64], [64]),
    "Mixed_4f": ([256], [160, 320], [32, 128], [128]),
    "MaxPool_5a_2x2": 2,
    "Mixed_5b": ([256], [160, 320], [32, 128], [128]),
    "Mixed_5c": ([384], [192, 384], [48, 128], [128]),
}
# A module whose last branch only pools has stride 2.
_V2_BODY: dict[str, Widths | int] = {
    "Mixed_3b": ([64], [64, 64], [64, 96, 96], [32]),
    "Mixed_3c": ([64], [64, 96], [64, 96, 96], [64]),
    "Mixed_4a": ([128, 160], [64, 96, 96], []),
    "Mixed_4b": ([224], [64, 96], [96, 128, 128], [128]),
    "Mixed_4c": ([192], [96, 128], [96, 128, 128], [128]),
    "Mixed_4d": ([160], [128, 160], [128, 160, 160], [96]),
    "Mixed_4e": ([96], [128, 192], [160, 192, 192], [96]),
    "Mixed_5a": ([128, 192], [192, 256, 256], []),
    "Mixed_5b": ([352], [192, 320], [160, 224, 224], [128]),
    "Mixed_5c": ([352], [192, 320], [192, 224, 224], [128]),
}
_MISNAMED = {  # a slip in TF-Slim that its checkpoint made permanent
    "InceptionV1/Mixed_5b/Branch_2/Conv2d_0b_3x3": "InceptionV1/Mixed_5b/Branch_2/Conv2d_0a_3x3"
}


class SeparableStem(tf.Module):
    """InceptionV2's first layer. It alone has a bias and no normalisation."""

    def __init__(self, scope: Scope) -> None:
        self.depthwise = scope.variable("depthwise_weights", [7, 7, 3, 8], he_normal())
        self.pointwise = scope.variable("pointwise_weights", [1, 1, 24, 64], he_normal())
        self.biases = scope.variable("biases", [64], constant(0))

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        # Multiplied out, the two are one plain filter, for which every runtime has a fast kernel.
        filters = tf.einsum(
            "hwcm,cmo->hwco", self.depthwise, tf.reshape(self.pointwise, [3, 8, 64])
        )
        x = tf.nn.conv2d(x, tf.cast(filters, x.dtype), 2, "SAME")
        return tf.nn.relu(tf.nn.bias_add(x, tf.cast(self.biases, x.dtype)))


class Mixed(tf.Module):
    """Branches side by side, joined along the channels."""

    def __init__(self, scope: Scope, inputs: int, widths: Widths, pool: Layer, norm: Norm) -> None:
        *plain, pooled = widths
        self.branches = [
            _branch(scope / f"Branch_{index}", inputs, branch, norm, halves=not pooled)
            for index, branch in enumerate(plain)
        ]
        if pooled:
            conv = _conv(scope / "Branch_3/Conv2d_0b_1x1", inputs, pooled[0], 1, 1, norm)
            self.branches.append(Sequence(pool, conv))
        else:
            self.branches.append(Sequence(max_pool(3, 2)))

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        return tf.concat([branch(x, mode) for branch in self.branches], axis=3)


def _conv(scope: Scope, inputs: int, outputs: int, size: int, stride: int, norm: Norm) -> Conv:
    scope = Scope(_MISNAMED.get(scope.path, scope.path), scope.seed)
    return Conv(scope, inputs, outputs, size, stride, norm=norm, padding="SAME")


def _branch(scope: Scope, inputs: int, widths: list[int], norm: Norm, halves: bool) -> Sequence:
    layers = []
    for index, outputs in enumerate(widths):
        size = 3 if index else 1
        label, stride = (
            ("1a", 2) if halves and index == len(widths) - 1 else (f"0{'abc'[index]}", 1)
        )
        name = f"Conv2d_{label}_{size}x{size}"
        layers.append(_conv(scope / name, inputs, outputs, size, stride, norm))
        inputs = outputs
    return Sequence(*layers)


def _stages(version: int, scope: Scope, folded: bool) -> Iterator[Stage]:
    norm = Norm(folded, epsilon=1e-3, gamma=False)

    def conv(name: str, inputs: int, outputs: int, size: int, step: int = 1) -> Callable[[], Conv]:
        return partial(_conv, scope / name, inputs, outputs, size, step, norm)

    first = "Conv2d_1a_7x7"
    stem = conv(first, 3, 64, 7, 2) if version == 1 else partial(SeparableStem, scope / first)
    yield Stage(first, 2, 64, stem)
    yield Stage("MaxPool_2a_3x3", 4, 64, partial(max_pool, 3, 2))
    yield Stage("Conv2d_2b_1x1", 4, 64, conv("Conv2d_2b_1x1", 64, 64, 1))
    yield Stage("Conv2d_2c_3x3", 4, 192, conv("Conv2d_2c_3x3", 64, 192, 3))
    yield Stage("MaxPool_3a_3x3", 8, 192, partial(max_pool, 3, 2))

    stride, channels = 8, 192
    for name, widths in (_V1_BODY if version == 1 else _V2_BODY).items():
        if isinstance(widths, int):
            stride *= 2
            yield Stage(name, stride, channels, partial(max_pool, widths, 2))
            continue
        pool = max_pool(3, 1) if version == 1 or name == "Mixed_5c" else average_pool(3)
        build = partial(Mixed, scope / name, channels, widths, pool, norm)
        channels = sum(branch[-1] if branch else channels for branch in widths)
        stride *= 1 if widths[-1] else 2
        yield Stage(name, stride, channels, build)


ARCHITECTURES = [
    Architecture(
        f"InceptionV{version}",
        MINUS_ONE_TO_ONE,
        partial(_stages, version),
        SlimWeights(f"inception_v{version}", "2016_08_28"),
    )
    for version in (1, 2)
]
