"""ResNet-18 and ResNet-50 as timm and torchvision define them."""

import re
from collections.abc import Iterator
from functools import partial

from tensorbox.model.encoders.chain import IMAGENET, Architecture, Sequence, Stage
from tensorbox.model.layers import Conv, Mode, Norm, Scope
from tensorbox.model.pretrained.hub import HubWeights, convolutions_and_norms
from tensorbox.system.runtime import tf


class Stem(tf.Module):
    """The 7x7 convolution and the max pooling that bring an image to stride 4."""

    def __init__(self, scope: Scope, norm: Norm) -> None:
        self.conv = Conv(scope / "conv1", 3, 64, 7, 2, norm=norm, relu=False)

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        # Padding with zeros is right, as ReLU follows. After the pooling it has a quarter the work.
        x = tf.pad(self.conv(x, mode), [[0, 0], [1, 1], [1, 1], [0, 0]])
        return tf.nn.relu(tf.nn.max_pool2d(x, 3, 2, "VALID"))


class Block(tf.Module):
    """A residual block: two 3x3 convolutions, or a bottleneck of 1x1, 3x3 and 1x1."""

    def __init__(
        self, scope: Scope, inputs: int, outputs: int, stride: int, bottleneck: bool, norm: Norm
    ) -> None:
        conv = partial(Conv, norm=norm)
        last = partial(conv, relu=False, gain=0.1)  # a random start begins near the identity
        if bottleneck:
            inner = outputs // 4
            self.branch = Sequence(
                conv(scope / "conv1", inputs, inner, 1),
                conv(scope / "conv2", inner, inner, 3, stride),
                last(scope / "conv3", inner, outputs, 1),
            )
        else:
            self.branch = Sequence(
                conv(scope / "conv1", inputs, outputs, 3, stride),
                last(scope / "conv2", outputs, outputs, 3),
            )
        self.shortcut = Sequence()
        if inputs != outputs:
            self.shortcut = Sequence(
                conv(scope / "downsample", inputs, outputs, 1, stride, relu=False)
            )

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        return tf.nn.relu(self.branch(x, mode) + self.shortcut(x, mode))


def _stages(depths: list[int], bottleneck: bool, scope: Scope, folded: bool) -> Iterator[Stage]:
    norm = Norm(folded, epsilon=1e-5)
    yield Stage("stem", 4, 64, partial(Stem, scope, norm))
    inputs = 64
    for layer, depth in enumerate(depths, start=1):
        outputs = 2**layer * (128 if bottleneck else 32)
        for index in range(depth):
            name = f"layer{layer}.{index}"
            stride = 2 if index == 0 and layer > 1 else 1
            block = partial(Block, scope / name, inputs, outputs, stride, bottleneck, norm)
            yield Stage(name, 2 ** (layer + 1), outputs, block)
            inputs = outputs


def _our_name(layer: str) -> str:
    """Our name for a convolution or its norm, from the name in timm, DETR or Transformers."""
    if layer.startswith("resnet.embedder"):
        return "conv1"
    if found := re.match(r"resnet\.encoder\.stages\.(\d)\.layers\.(\d+)\.(layer\.(\d))?", layer):
        part = f"conv{int(found[4]) + 1}" if found[3] else "downsample"
        return f"layer{int(found[1]) + 1}.{found[2]}/{part}"
    layer = layer.removeprefix("model.backbone.conv_encoder.model.")
    layer = re.sub(r"bn(\d)$", r"conv\1", re.sub(r"downsample\.\d$", "downsample", layer))
    return re.sub(r"\.(?=[a-z])", "/", layer)  # layer1.0.conv1 -> layer1.0/conv1


_converted = partial(convolutions_and_norms, _our_name)
_WEIGHTS_18 = HubWeights(
    "microsoft/resnet-18", "65a5785d9156231087c481e0c7dd33a5ff6f7e3e", 47, _converted
)
_WEIGHTS_50 = HubWeights(
    "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", 167, _converted
)
ARCHITECTURES = [
    Architecture("resnet18", IMAGENET, partial(_stages, [2, 2, 2, 2], False), _WEIGHTS_18),
    Architecture(
        "resnet50", IMAGENET, partial(_stages, [3, 4, 6, 3], True), _WEIGHTS_50, "layer3.2"
    ),
]
