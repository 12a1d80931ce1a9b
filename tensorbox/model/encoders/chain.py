"""What all encoders share: a chain of named stages, built only as far as it is used."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorbox.console import count, is_terminal, say
from tensorbox.errors import TensorBoxError, did_you_mean
from tensorbox.media.images import Size
from tensorbox.model.layers import Mode, Scope, WeightReader, name_of
from tensorbox.model.pretrained import CheckedReader, WeightSource, locate
from tensorbox.system.runtime import tf

KEPT_STEP = 0.25  # maps that are kept for each image are signed bytes, in units of this

Layer = Callable[[tf.Tensor, Mode], tf.Tensor]


class Stage(NamedTuple):
    """The layers up to one end point."""

    name: str
    stride: int
    channels: int
    build: Callable[[], Layer]  # makes the variables


class Pixels(NamedTuple):
    """The network's input is `(RGB from 0 to 255 - mean) / deviation`."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


IMAGENET = Pixels(mean=(123.675, 116.28, 103.53), deviation=(58.395, 57.12, 57.375))


@dataclass(frozen=True)
class Architecture:
    """All that is known of an encoder before any variable is made."""

    name: str  # as the hypes name it, and the prefix of its variables
    pixels: Pixels  # what its pretrained weights expect
    stages: Callable[[Scope, bool], Iterator[Stage]]  # given a scope, and whether to fold norms
    weights: WeightSource
    usual_top: str | None = None  # the tuned recipe stops here, or else after stride 16
    is_thin: bool = False  # so cheap that all of it can run, and learn, in a short run on a CPU

    def end_points(self) -> dict[str, Stage]:
        """Every stage by name, from the image upwards."""
        return {stage.name: stage for stage in self.stages(Scope("", 0), True)}

    def end_point(self, name: str, key: str) -> Stage:
        """The stage that the hypes key `key` names, with or without the encoder's prefix."""
        stages = self.end_points()
        stage = stages.get(name) or stages.get(f"{self.name}/{name}")
        if stage is None:
            raise TensorBoxError(
                f"hypes: '{key}' is '{name}', but {self.name} has no such end point."
                f"{did_you_mean(name, stages)} It has: {', '.join(stages)}."
            )
        return stage

    def last_in_8_bits(self, freeze_through: str | None) -> str | None:
        """The last end point that gains by 8 bits. A thin one is no quicker, and loses accuracy."""
        if not freeze_through or self.is_thin:
            return None
        return self.end_point(freeze_through, "freeze_through").name

    def last_at(self, stride: int) -> Stage:
        """The deepest stage whose stride is at most `stride`."""
        return [stage for stage in self.end_points().values() if stage.stride <= stride][-1]


class Encoder(tf.Module):
    """An architecture from the image up to the end point `top`.

    With a `grid` of columns and rows, it sees each whole image, stretched so that its top map has
    that shape. It then never learns, so training keeps its maps for each image.
    """

    def __init__(
        self,
        architecture: Architecture,
        top: str,
        pixels: Pixels,
        folded: bool,
        seed: int,
        grid: Size | None = None,
    ) -> None:
        self.architecture, self.pixels = architecture, pixels
        self.layers: dict[str, Layer] = {}
        for stage in architecture.stages(Scope(architecture.name, seed), folded):
            self.layers[stage.name] = stage.build()
            if stage.name == top:
                break
        self.top = stage
        self.input_size = grid and (grid[0] * stage.stride, grid[1] * stage.stride)

    @property
    def is_per_image(self) -> bool:
        return self.input_size is not None

    def __call__(
        self, images: tf.Tensor, mode: Mode, known: Mapping[str, tf.Tensor] | None = None
    ) -> dict[str, tf.Tensor]:
        """Return each end point's map [batch, rows, columns, channels].

        `images` is [batch, height, width, 3], RGB floats from 0 to 255. Where some maps are
        `known`, only the layers after the last of those run.
        """
        known, names = known or {}, list(self.layers)
        maps = {name: _as_floats(known[name], images.dtype) for name in names if name in known}
        if maps:
            last = list(maps)[-1]
            x, names = maps[last], names[names.index(last) + 1 :]
        else:
            x = tf.image.resize(images, self.input_size[::-1]) if self.input_size else images
            x = (x - self.pixels.mean) * [1 / deviation for deviation in self.pixels.deviation]
        for name in names:
            maps[name] = x = self.layers[name](x, mode)
        return maps

    def variables_through(self, end_point: str) -> list[tf.Variable]:
        """The variables of all stages up to and including `end_point`."""
        variables: list[tf.Variable] = []
        for name, layer in self.layers.items():
            variables += getattr(layer, "variables", ())
            if name == end_point:
                break
        return variables

    def load_pretrained(self, source: str | None, key: str = "slim_ckpt") -> None:
        """Load `source`, the value of that hypes key: a file, `random`, or None to download."""
        name, weights = self.architecture.name, self.architecture.weights
        if source == "random":
            say(f"Encoder: {name}, from random weights.")
            return
        path = locate(weights, source, key)
        cure = f"Set {key} to weights of {name}, or name the file's network in the hypes."
        try:
            read = CheckedReader(weights.read(path, name), path, cure)
        except (KeyError, ValueError) as error:
            raise TensorBoxError(f"{path}: not the weights of {name}. {cure}") from error
        self.assign(read)
        origin = source or "its published weights"
        if not is_terminal():
            say(f"Encoder: {name}, {count(len(read.loaded), 'variable')} loaded from {origin}.")

    def assign(self, read: WeightReader) -> None:
        """Assign every variable from `read`, or from the `folded_values` of its layer."""
        folded: dict[str, np.ndarray] = {}
        for module in self.submodules:
            if hasattr(module, "folded_values"):
                folded |= module.folded_values(read)
        for variable in self.variables:
            name = name_of(variable)
            variable.assign(folded[name] if name in folded else read(name, variable.shape))


def _as_floats(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    floats = tf.cast(values, dtype)
    return floats * KEPT_STEP if values.dtype == tf.int8 else floats


class Sequence(tf.Module):
    """Layers applied one after another. With none, it is the identity."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        for layer in self.layers:
            x = layer(x, mode)
        return x
