"""The top-level hypes keys that describe a model, in the groups that its parts take.

A hypes file lists these keys side by side, so `Hypes` inherits from all of the groups.
"""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from tensorbox.hypes.fields import (
    CLASSIC,
    TUNED,
    Coordinates,
    Derived,
    OnlyWith,
    Pair,
    Section,
    Side,
)
from tensorbox.media.images.contrast import DEFAULT_CONTRAST, Contrast

# Each is defined by a module in tensorbox/model/encoders.
BackboneName = Literal[
    "resnet18",
    "resnet50",
    "mobilenetv4",
    "InceptionV1",
    "InceptionV2",
    "resnet_v1_50",
    "resnet_v1_101",
    "resnet_v2_152",
]
SemanticName = Literal["dinov2_small"]

TokenGrid = Annotated[list[Annotated[int, Field(ge=2, le=64)]], Field(min_length=2, max_length=2)]

_SCALED, _REZOOM = OnlyWith("keep_shape"), OnlyWith("use_rezoom")


class InputSettings(Section):
    """The size and contrast at which the network sees an image."""

    contrast: Contrast = DEFAULT_CONTRAST
    """How [images of more than 8 bits](data.md#images) are scaled. The other two rules are those
    that models from earlier releases learned with."""
    keep_shape: bool = True
    """Scale images by `image_scale` and train on crops. Off: stretch them to the input size."""
    small_box_px: Annotated[PositiveFloat, OnlyWith("derive_settings")] = 21
    """The size, in network pixels, that a derived `image_scale` gives the smaller boxes. Less is
    faster."""
    image_scale: Annotated[PositiveFloat, Derived, _SCALED] = 1
    """With `keep_shape`: network pixels per image pixel."""
    max_image_side: Annotated[Side, Derived, _SCALED] = 1024
    """With `keep_shape`: an image that would be longer than this is shrunk further."""
    pyramid_levels: Annotated[int, Field(ge=1, le=4), Derived] = 1
    """Levels of the image pyramid, each a quarter as wide as the one before. All but the last
    leave boxes longer than 128 of their pixels to the next."""
    image_width: Annotated[Side, Derived] = 640
    """Width of the network's input in training: the crop, with `keep_shape`."""
    image_height: Annotated[Side, Derived] = 480
    """Height of the same."""


class Sizing(InputSettings):
    """How prediction resizes and tiles an image: as training did, knowing what it was shown."""

    typical_size: list[int] | None  # `data.image_size`
    fixed_size: tuple[int, int] | None = None  # of the input of an export that takes only one


class Cells(Section):
    """The grid of cells over the input, and which boxes each cell learns."""

    region_size: Annotated[Literal[4, 8, 16, 32, 64], Derived] = 32
    """Side of a cell in pixels. Classic: it must be the top map's stride."""
    grid_levels: Annotated[int, Field(ge=1, le=5), Derived] = 1
    """Tuned: grids, each with cells twice as large as the last, for larger boxes."""
    rnn_len: Annotated[int, Field(ge=1, le=100), Derived] = 1
    """Boxes per cell; 1 without the LSTM."""
    num_classes: Annotated[int, Field(ge=2)] = 2
    """Classes, counting the background. Training computes it."""
    focus_size: Annotated[float, Field(gt=0.5), Derived] = 1.8
    """How far, in cells, a box's centre may be from that of a cell that learns it."""
    biggest_box_px: PositiveFloat = 10000
    """Boxes this wide or tall, or more, give no target."""
    box_prior: Annotated[Pair, Derived, TUNED] = [32.0, 32.0]
    """Tuned: width and height, in network pixels, of a typical box on the first grid."""


class NetworkSettings(Cells):
    """The layers: backbone, neck, decoder and rezoom."""

    slim_basename: BackboneName = "resnet50"
    """The backbone."""
    slim_ckpt: str | None = None
    """The backbone's starting weights: a file, looked up in `data/` and the cache too, or
    `"random"`. `null`: its published weights."""
    slim_top_lname: Annotated[str | None, Derived] = None
    """The backbone's last end point that is used. It follows from the backbone."""
    slim_attention_lname: Annotated[str | None, _REZOOM] = None
    """The end point that rezoom samples. `null`: the recipe's choice."""
    freeze_through: Annotated[str | None, Derived] = None
    """The backbone's last end point that does not learn. It follows from the backbone. With
    `null`, all of it learns."""
    semantic_model: Annotated[SemanticName | None, TUNED] = "dinov2_small"
    """Tuned: a frozen encoder that sees each whole image, and tells the neck what kind of thing is
    where. With `slim_ckpt=random` the default is `null`, so that nothing is downloaded."""
    semantic_patches: Annotated[int, Field(ge=2, le=45), TUNED] = 23
    """Tuned: the most patches that a derived `semantic_grid` gives each side of a square image.
    With fine cells it gives three quarters as many."""
    semantic_grid: Annotated[TokenGrid, Derived, TUNED] = [23, 23]
    """Columns and rows of the patches into which the semantic model cuts an image."""
    semantic_ckpt: Annotated[str | None, TUNED] = None
    """The semantic model's weights, as a safetensors file. `null`: its published weights."""
    later_feat_channels: PositiveInt = 96
    """Channels that the decoder sees. Classic: the top map's first ones. Tuned: the neck's."""
    early_feat_channels: Annotated[PositiveInt, _REZOOM] = 32
    """Channels that rezoom samples."""
    avg_pool_size: Annotated[PositiveInt, CLASSIC] = 5
    """Classic: side of the context pooling; 1 turns it off."""
    deconv: Annotated[bool, CLASSIC] = False
    """Classic: learned context instead of the pooling."""

    use_lstm: bool = True
    """The LSTM decoder, with `rnn_len` boxes a cell, instead of OverFeat's one."""
    lstm_size: PositiveInt = 64
    """Width of the decoder, of either kind."""
    num_lstm_layers: Annotated[PositiveInt, OnlyWith("use_lstm")] = 1
    """Layers of the LSTM."""

    use_rezoom: bool = True
    """A second stage that looks again at finer features inside each box."""
    reregress: Annotated[bool, _REZOOM] = True
    """The second stage also corrects the box."""
    rezoom_w_coords: Annotated[Coordinates, _REZOOM] = [-0.45, 0.0, 0.45]
    """Where it samples across the box, as fractions of the width from the centre."""
    rezoom_h_coords: Annotated[Coordinates, _REZOOM] = [-0.45, 0.0, 0.45]
    """Where it samples down the box."""
    rezoom_context: Annotated[bool, TUNED, _REZOOM] = True
    """Tuned: rezoom also samples the neck's finest grid, which knows more about classes."""
    rezoom_change_loss: Annotated[Literal["center", "iou", False], CLASSIC, _REZOOM] = "center"
    """Classic: what the second stage learns as positive: a match with a near centre, a match
    with IoU above 0.5, or (`false`) any match."""
    rezoom_conf_scale: Annotated[PositiveFloat, CLASSIC, _REZOOM] = 50
    """Classic: multiplier of the second stage's logits."""
