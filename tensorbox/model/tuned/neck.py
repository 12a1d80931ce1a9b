"""A feature pyramid that merges the backbone's maps into one map for each grid."""

from tensorbox.hypes.groups import NetworkSettings
from tensorbox.hypes.sizing import FRAME
from tensorbox.model.encoders.chain import Stage
from tensorbox.model.geometry import resampled
from tensorbox.model.layers import Conv, LayerNorm, Mode, Scope, dimensions
from tensorbox.model.parts import Features, as_cells
from tensorbox.system.runtime import tf

_TOKEN_DROPOUT = 0.2


class NormedConv(tf.Module):
    """A convolution brought to unit scale. With a ReLU instead, a whole level can die."""

    def __init__(self, scope: Scope, inputs: int, width: int, size: int, stride: int = 1) -> None:
        self.conv = Conv(scope, inputs, width, size, stride, relu=False)
        self.norm = LayerNorm(scope / "LayerNorm", width)

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        return self.norm(self.conv(x, mode))


class Lateral(tf.Module):
    """One of the backbone's maps, narrowed."""

    def __init__(self, scope: Scope, stage: Stage, width: int) -> None:
        self.end_point = stage.name
        self.conv = NormedConv(scope, stage.channels, width, 1)

    def __call__(self, maps: dict[str, tf.Tensor], mode: Mode) -> tf.Tensor:
        return self.conv(maps[self.end_point], mode)


class TokenLateral(tf.Module):
    """The semantic model's tokens, resampled onto one level of the neck and narrowed."""

    def __init__(self, scope: Scope, stage: Stage, stride: int, width: int) -> None:
        self.end_point, self.stride = stage.name, stride
        self.conv = NormedConv(scope, stage.channels, width, 1)

    def __call__(self, maps: dict[str, tf.Tensor], like: tf.Tensor, mode: Mode) -> tf.Tensor:
        _, rows, columns, _ = dimensions(like)
        x = resampled(maps[self.end_point], maps[FRAME] / self.stride, rows, columns)
        if mode.dropout_seed is not None:  # an image's tokens never vary, and are soon memorised
            whole_channels = [x.shape[0], 1, 1, x.shape[-1]]
            x = tf.nn.experimental.stateless_dropout(
                x, _TOKEN_DROPOUT, mode.dropout_seed, noise_shape=whole_channels
            )
        return self.conv(x, mode)


class Neck(tf.Module):
    """Turns the backbone's maps into the `Features` of all grids.

    `laterals` are the stages that feed the pyramid, by stride. Rezoom samples `attention`.
    `tokens` is the last stage of the semantic model.
    """

    def __init__(
        self,
        scope: Scope,
        settings: NetworkSettings,
        laterals: dict[int, Stage],
        attention: Stage | None,
        tokens: Stage | None,
    ) -> None:
        width = settings.later_feat_channels
        self.strides = [settings.region_size * 2**level for level in range(settings.grid_levels)]
        self.laterals = {
            stride: Lateral(scope / f"lateral_{stride}", stage, width)
            for stride, stage in laterals.items()
        }
        self.coarser = {}  # levels past the backbone's last
        stride = 2 * max(laterals)
        while stride <= max(self.strides[-1], 32):
            self.coarser[stride] = NormedConv(scope / f"down_{stride}", width, width, 3, 2)
            stride *= 2
        self.context = {
            stride: Conv(scope / f"context_{stride}", width, width, 3, gain=0.5)
            for stride in (*self.laterals, *self.coarser)
            if stride > self.strides[0]
        }
        self.tower = [Conv(scope / f"tower_{n}", width, width, 3, gain=0.5) for n in range(2)]
        self.attention_stride = attention.stride if attention else 0
        self.attention = None
        if attention:
            self.attention = Lateral(scope / "attention", attention, settings.early_feat_channels)
        self.context_for_rezoom = None
        if attention and settings.rezoom_context:
            channels = settings.early_feat_channels
            self.context_for_rezoom = NormedConv(scope / "attention_context", width, channels, 1)
        self.tokens = None
        if tokens:
            self.tokens = TokenLateral(scope / "tokens", tokens, max(16, min(laterals)), width)
        used = [*laterals.values(), attention] if attention else laterals.values()
        self.end_points = frozenset(stage.name for stage in used)  # the maps that it reads

    def __call__(self, maps: dict[str, tf.Tensor], mode: Mode) -> Features:
        levels = {stride: lateral(maps, mode) for stride, lateral in self.laterals.items()}
        for stride, conv in self.coarser.items():
            levels[stride] = conv(levels[stride // 2], mode)
        if self.tokens:
            levels[self.tokens.stride] += self.tokens(maps, levels[self.tokens.stride], mode)
        for stride in sorted(levels, reverse=True):
            if 2 * stride in levels:
                levels[stride] += _resized(
                    levels[2 * stride], 2 * stride, stride, like=levels[stride]
                )
            if stride in self.context:
                levels[stride] += self.context[stride](levels[stride], mode)

        grids = [levels[stride] for stride in self.strides]
        for conv in self.tower:
            grids = [grid + conv(grid, mode) for grid in grids]
        attention = self.attention(maps, mode) if self.attention else None
        if self.context_for_rezoom:
            context = self.context_for_rezoom(grids[0], mode)
            attention += _resized(context, self.strides[0], self.attention_stride, like=attention)
        return Features(*as_cells(grids, self.strides[0]), attention, self.attention_stride)


def _resized(x: tf.Tensor, stride: int, new_stride: int, like: tf.Tensor) -> tf.Tensor:
    """`x` on the cells of the map `like`, which has `new_stride`, by the nearest neighbour."""
    _, rows, columns, _ = dimensions(like)
    for axis, count in (1, rows), (2, columns):
        index = tf.range(count)
        if new_stride <= stride:
            x = tf.gather(x, index // (stride // new_stride), axis=axis)
        else:
            x = tf.gather(x, index * (new_stride // stride), axis=axis)
    return x
