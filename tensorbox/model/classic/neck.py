"""The classic neck: the leading channels of the backbone's top map, some pooled for context."""

from tensorbox.hypes.groups import NetworkSettings
from tensorbox.model.encoders.chain import Stage
from tensorbox.model.layers import Mode, Scope, dimensions, normal
from tensorbox.model.parts import Features, as_cells
from tensorbox.system.runtime import tf

_FIRST_POOLED_CHANNEL = 700
_LEARNED_CHANNELS = 256


class LearnedContext(tf.Module):
    """`deconv`: replaces the first channels by what a pass at half the resolution finds."""

    def __init__(self, scope: Scope, channels: int) -> None:
        self.width = min(channels, _LEARNED_CHANNELS)
        self.down = scope.variable("conv_pool_w", [3, 3, channels, channels], normal(0.01))
        self.up = scope.variable("w_deconv", [2, 2, self.width, channels], normal(0.01))

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        _, rows, columns, channels = dimensions(x)
        coarse = tf.nn.conv2d(x, tf.cast(self.down, x.dtype), 2, "SAME")
        pooled = tf.nn.avg_pool2d(coarse[..., : self.width], 5, 1, "SAME")
        coarse = tf.concat([pooled, coarse[..., self.width :]], axis=3)
        # A transposed convolution whose windows do not overlap: each pixel makes a 2x2 block.
        up = tf.transpose(tf.reshape(self.up, [1, 1, 4 * self.width, channels]), [0, 1, 3, 2])
        fine = tf.nn.depth_to_space(tf.nn.conv2d(coarse, tf.cast(up, x.dtype), 1, "VALID"), 2)
        return tf.concat([fine[:, :rows, :columns], x[..., self.width :]], axis=3)


class Neck(tf.Module):
    """Turns the backbone's maps into the `Features` of one grid, that of the `top` map."""

    def __init__(
        self, scope: Scope, settings: NetworkSettings, top: Stage, attention: Stage | None
    ) -> None:
        self.top, self.stride, self.channels = top.name, top.stride, settings.later_feat_channels
        self.attention = attention.name if attention else None
        self.attention_stride = attention.stride if attention else 0
        self.attention_channels = settings.early_feat_channels
        self.pool_size = settings.avg_pool_size
        self.context = LearnedContext(scope / "deconv", self.channels) if settings.deconv else None

    def __call__(self, maps: dict[str, tf.Tensor], mode: Mode) -> Features:
        x = maps[self.top][..., : self.channels]
        if self.context:
            x = self.context(x)
        elif self.pool_size > 1 and self.channels > _FIRST_POOLED_CHANNEL:
            kept, pooled = tf.split(x, [_FIRST_POOLED_CHANNEL, -1], axis=3)
            x = tf.concat([kept, tf.nn.avg_pool2d(pooled, self.pool_size, 1, "SAME")], axis=3)
        attention = maps[self.attention][..., : self.attention_channels] if self.attention else None
        return Features(*as_cells([0.01 * x], self.stride), attention, self.attention_stride)
