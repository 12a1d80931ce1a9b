"""Every hypes key, with its type, default and meaning.

The defaults written here are the classic recipe's; `TUNED_DEFAULTS` lists where the tuned recipe
differs. A key marked "Derived" is chosen from the training data when `derive_settings` is on and
the hypes leave it out.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=16, le=16384)]
Pair = Annotated[list[PositiveFloat], Field(min_length=2, max_length=2)]
Coordinates = Annotated[list[float], Field(min_length=1)]

BackboneName = Literal[
    "resnet18",
    "resnet50",
    "InceptionV1",
    "InceptionV2",
    "resnet_v1_50",
    "resnet_v1_101",
    "resnet_v2_152",
]
ScheduleName = Literal[
    "constant", "halving", "steps", "exponential", "inverse", "polynomial", "sigmoid", "cosine"
]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Data(Section):
    """Which images and classes are used."""

    train_idl: str = ""
    """Training labels in any supported format, relative to the working directory. Empty: the
    demo set."""
    test_idl: str = ""
    """Test labels. Empty: the data set's own validation split, or else a held-out share."""
    holdout: Fraction = 0.1
    """Share of the training images that is held out when there is no test set."""
    truncate_data: bool = False
    """Use only the first 10 images of each set."""
    classes: list[str] = []
    """The classes to learn, by name; boxes of others are dropped. Empty: all in the training set.
    Where a file only numbers its classes, these are the names of its classes in order."""
    rename: dict[str, str] = {}
    """New names for classes, applied before `classes`. Giving several one name merges them."""
    skip_bad_images: bool = False
    """Leave out missing and unreadable images with a warning, instead of stopping."""
    cache_mb: NonNegativeInt = 512
    """Memory for decoded images, in megabytes."""
    queue_capacity: PositiveInt = 30
    """Samples that each phase's queue holds."""
    image_size: Annotated[list[PositiveInt], Field(min_length=2, max_length=2)] | None = None
    """Width and height of a typical training image. Training records it for exports and tiling."""


class Jitter(Section):
    """How training images vary when `solver.use_jitter` is on."""

    scale: Pair = [0.9, 1.1]
    """Smallest and largest zoom. Derived."""
    min_box_px: NonNegativeFloat = 20
    """An image is not shrunk so far that a box gets narrower than this."""
    aspect: Annotated[float, Field(ge=1)] = 1
    """Largest factor by which width is stretched against height."""
    shift: NonNegativeInt | None = 16
    """Pixels by which the crop may leave the image's centre. `null`: anywhere in the image."""
    on_object: Share = 0
    """Share of crops that are placed on an object, when `shift` is `null`."""
    mirror: bool = True
    """Mirror half of the images left to right."""
    flip: bool = False
    """Turn half of the images upside down. For pictures with no up, such as microscope slides."""
    colour: Fraction = 0
    """Strength of changes to brightness, contrast and saturation."""


class Stitch(Section):
    """How the cells' candidates become one box per object."""

    tau: Share = 0.25
    """IoU above which two cells' boxes are the same object."""
    average: bool = False
    """Report the score-weighted mean of the boxes that agree, instead of the best one."""
    votes: PositiveInt = 1
    """A box keeps its full score only if this many cells agree on it. 1: always."""
    clip: bool = False
    """Cut predicted boxes at the image's edges. Turn it off where labels reach outside."""
    max_boxes: PositiveInt = 1000
    """Most boxes from one image or tile. Derived."""


class Logging(Section):
    """What is printed, validated and saved, and how often."""

    display_iter: PositiveInt = 50
    """Steps between console lines and summaries."""
    validate_iter: PositiveInt | None = None
    """Steps between validations. `null`: after each quarter of the run, and every 5,000 steps."""
    validate_images: PositiveInt = 100
    """Most test images in a validation during training; a fixed subset stands in for more.
    Derived."""
    save_iter: PositiveInt = 10000
    """Steps between checkpoints."""
    save_epochs: PositiveFloat | None = None
    """Also save after this many epochs."""
    save_minutes: PositiveFloat | None = None
    """Also save after this many minutes."""
    keep_checkpoints: PositiveInt | None = None
    """How many of the latest checkpoints are kept, beside the best. `null`: all."""


class Solver(Section):
    """How the weights are learned, and for how long."""

    opt: Literal["RMS", "Adam", "SGD", "Muon"] = "RMS"
    """The optimizer. `Muon` orthogonalises the updates of the neck's and the decoder's matrices,
    and uses Adam for the rest."""
    learning_rate: PositiveFloat = 0.001
    """The schedule's highest rate."""
    backbone_rate: NonNegativeFloat = 1
    """The backbone's learning rate, as a multiple of the rest's."""
    schedule: ScheduleName = "halving"
    """How the rate falls; see [training](training.md#schedules)."""
    warmup_iter: NonNegativeInt = 0
    """Steps over which the rate first rises, but at most a fifth of the run."""
    learning_rate_step: PositiveInt = 33000
    """`halving`: steps between halvings. The first comes after three such spans."""
    decay_points: list[Share] = [0.7, 0.9]
    """`steps`: the shares of the run at which the rate falls."""
    final_rate: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The rate at the end, as a share of `learning_rate`. Not for `constant` and `halving`."""
    decay_power: PositiveFloat = 1
    """`polynomial` and `inverse`: the exponent."""
    momentum: Fraction | None = None
    """Momentum, or Adam's first beta. `null`: 0.9 for Adam and Muon, none for RMS and SGD."""
    epsilon: PositiveFloat = 1e-5
    """Epsilon of RMS and Adam."""
    weight_decay: NonNegativeFloat = 0
    """Decoupled decay of filters and matrices, per unit of learning rate."""
    average_decay: Fraction = 0
    """Decay of the moving average of the weights that validation and prediction use. 0: none."""
    accumulate: PositiveInt = 1
    """Batches whose gradients are combined in one step."""
    head_weights: Annotated[list[NonNegativeFloat], Field(min_length=2, max_length=2)] = [1.0, 0.1]
    """Weights of the confidence loss and the box loss."""
    class_weights: dict[str, PositiveFloat] = {}
    """Tuned: how much a box of each class counts in the loss, by name; 1 for the rest. Derived."""
    hungarian_iou: Share = 0.25
    """Classic: IoU below which a match is penalised."""
    use_jitter: bool = False
    """Vary the training images as the `jitter` keys say."""
    rnd_seed: NonNegativeInt = 1
    """Seed of the starting weights, the order of the images, jitter and dropout."""
    weights: str = ""
    """A run folder or checkpoint to start from. Empty: only the backbone is pretrained."""
    keep_step: bool = True
    """Where all of `weights` fits, go on from its step with its optimizer slots. Off: start a new
    schedule."""
    max_iter: PositiveInt | None = 10_000_000
    """The step at which the run ends. If `weights` are already there, that many more steps. The
    first of the three lengths to be reached ends the run."""
    max_epochs: PositiveFloat | None = None
    """Length in epochs. An epoch takes one sample from each training image."""
    max_minutes: PositiveFloat | None = None
    """Length in minutes of wall time, start-up and validation included."""
    patience: PositiveInt | None = None
    """Stop after this many validations without a better AP."""
    gpu: str | NonNegativeInt = ""
    """The GPUs to use, such as `0` or `"0,1"`. Empty: the first that the environment shows."""
    precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    """The type in which layers compute in training. Weights, boxes and losses stay float32."""
    loss_scale: PositiveFloat | None = None
    """A fixed factor that keeps small gradients from vanishing. `null`: dynamic, with `fp16`."""
    xla: bool = False
    """Compile the network with XLA."""
    larc: Literal["clip", "scale"] | None = None
    """Layer-wise adaptive rate control, for large batches."""
    larc_trust: PositiveFloat = 0.002
    """LARC's trust coefficient."""
    replica_rate_power: Share = 0.5
    """With n replicas the learning rate is multiplied by n to this power: 1 is linear scaling."""
    wait_seconds: PositiveFloat = 120
    """How long to wait for the other workers to arrive."""


class Hypes(Section):
    """The network and its input."""

    recipe: Literal["classic", "tuned"] = "classic"
    """`classic` is the original TensorBox's network, loss and solver; `tuned` is ours."""
    derive_settings: bool = False
    """Choose the keys marked "Derived" from the training data, unless they are given."""

    keep_shape: bool = False
    """Scale images by `image_scale` and train on crops. Off: stretch them to the input size."""
    small_box_px: PositiveFloat = 19
    """The size, in network pixels, that a derived `image_scale` gives the smaller boxes. Less is
    faster."""
    image_scale: PositiveFloat = 1
    """With `keep_shape`: network pixels per image pixel. Derived."""
    max_image_side: Side = 1024
    """With `keep_shape`: an image that would be longer than this is shrunk further. Derived."""
    pyramid_levels: Annotated[int, Field(ge=1, le=4)] = 1
    """Looks at each image, each a quarter as large as the last. All but the last leave boxes
    longer than 128 of their pixels to the next. Derived."""
    image_width: Side = 640
    """Width of the network's input in training: the crop, with `keep_shape`. Derived."""
    image_height: Side = 480
    """Height of the same. Derived."""
    batch_size: PositiveInt = 1
    """Samples in each replica's batch. Derived."""

    region_size: Literal[4, 8, 16, 32, 64] = 32
    """Side of a cell in pixels. Classic: it must be the top map's stride. Derived."""
    grid_levels: Annotated[int, Field(ge=1, le=5)] = 1
    """Tuned: grids, each with cells twice as large as the last, for larger boxes. Derived."""
    grid_width: PositiveInt = 20
    """Cells across the input. Always computed from `image_width` and `region_size`."""
    grid_height: PositiveInt = 15
    """Cells down the input. Always computed."""
    num_classes: Annotated[int, Field(ge=2)] = 2
    """Classes, counting the background. Training computes it."""
    focus_size: Annotated[float, Field(gt=0.5)] = 1.8
    """How far, in cells, a box's centre may be from that of a cell that learns it. Derived."""
    biggest_box_px: PositiveFloat = 10000
    """Boxes this wide or tall, or more, give no target."""
    box_prior: Pair = [32.0, 32.0]
    """Tuned: width and height, in network pixels, of a typical box on the first grid. Derived."""

    slim_basename: BackboneName = "InceptionV1"
    """The backbone."""
    slim_ckpt: str | None = None
    """The backbone's starting weights: a file, looked up in `data/` and the cache too, or
    `"random"`. `null`: its published weights."""
    slim_top_lname: str | None = None
    """The backbone's last end point that is used. `null`: the recipe's choice. Derived."""
    slim_attention_lname: str | None = None
    """The end point that rezoom samples. `null`: the recipe's choice."""
    freeze_through: str | None = None
    """The backbone's last end point that does not learn. `null`: all of it learns. Derived."""
    later_feat_channels: PositiveInt = 832
    """Channels that the decoder sees. Classic: the top map's first ones. Tuned: the neck's."""
    early_feat_channels: PositiveInt = 256
    """Channels that rezoom samples."""
    avg_pool_size: PositiveInt = 5
    """Classic: side of the context pooling; 1 turns it off."""
    deconv: bool = False
    """Classic: learned context instead of the pooling."""

    use_lstm: bool = False
    """The LSTM decoder, with `rnn_len` boxes a cell, instead of OverFeat's one."""
    rnn_len: Annotated[int, Field(ge=1, le=100)] = 1
    """Boxes per cell; 1 without the LSTM. Derived."""
    lstm_size: PositiveInt = 500
    """Width of the decoder, of either kind."""
    num_lstm_layers: PositiveInt = 2
    """Layers of the LSTM."""

    use_rezoom: bool = False
    """A second stage that looks again at finer features inside each box."""
    reregress: bool = True
    """The second stage also corrects the box."""
    rezoom_w_coords: Coordinates = [-0.25, 0.25]
    """Where it samples across the box, as fractions of the width from the centre."""
    rezoom_h_coords: Coordinates = [-0.25, 0.25]
    """Where it samples down the box."""
    rezoom_change_loss: Literal["center", "iou", False] = "center"
    """Classic: what the second stage learns as positive: a match with a near centre, a match
    with IoU above 0.5, or (`false`) any match."""
    rezoom_conf_scale: PositiveFloat = 50
    """Classic: multiplier of the second stage's logits."""

    clip_norm: float = 1.0
    """Limit on the global gradient norm; 0 or less turns it off."""
    exp_name: str = ""
    """Start of the run folder's name. Empty: the hypes file's name."""
    save_dir: str = ""
    """The run folder. Training records it."""
    format_version: PositiveInt | None = None
    """The run folder's format. Training records it."""

    data: Data = Data()
    jitter: Jitter = Jitter()
    stitch: Stitch = Stitch()
    logging: Logging = Logging()
    solver: Solver = Solver()

    @property
    def has_free_grid(self) -> bool:
        """Whether the cells can be chosen. Otherwise they are those of the backbone's top map."""
        return self.recipe != "classic"

    @model_validator(mode="after")
    def _check_and_complete(self) -> Self:
        if self.rnn_len > 1 and not self.use_lstm:
            raise ValueError(
                f"rnn_len is {self.rnn_len}, but the OverFeat decoder gives one box a cell. "
                "Set rnn_len to 1, or use_lstm to true"
            )
        if self.grid_levels > 1 and not self.has_free_grid:
            raise ValueError("the classic recipe has one grid. Set grid_levels to 1")
        if self.jitter.scale[0] > self.jitter.scale[1]:
            raise ValueError("jitter.scale must give the smallest zoom first")
        if len(set(self.data.classes)) < len(self.data.classes):
            raise ValueError("data.classes names a class twice. List each once")
        # Written past `frozen`: these keys only ever follow others.
        vars(self)["grid_width"] = math.ceil(self.image_width / self.region_size)
        vars(self)["grid_height"] = math.ceil(self.image_height / self.region_size)
        if self.data.classes:
            vars(self)["num_classes"] = len(self.data.classes) + 1
        return self


UNUSED_KEYS = {
    "classic": {"box_prior", "solver.class_weights"},
    "tuned": {
        "avg_pool_size",
        "deconv",
        "rezoom_change_loss",
        "rezoom_conf_scale",
        "solver.hungarian_iou",
    },
}

TUNED_DEFAULTS: dict[str, Any] = {
    "derive_settings": True,
    "keep_shape": True,
    "slim_basename": "resnet18",
    "later_feat_channels": 48,
    "early_feat_channels": 32,
    "lstm_size": 32,
    "num_lstm_layers": 1,
    "rezoom_w_coords": [-0.45, 0.0, 0.45],
    "rezoom_h_coords": [-0.45, 0.0, 0.45],
    "clip_norm": 10.0,
    "jitter.min_box_px": 0,
    "jitter.aspect": 1.1,
    "jitter.shift": None,
    "jitter.on_object": 0.7,
    "jitter.colour": 0.3,
    "stitch.tau": 0.65,
    "stitch.votes": 8,
    "stitch.average": True,
    "stitch.clip": True,
    "logging.display_iter": 100,
    "logging.save_iter": 500,
    "logging.keep_checkpoints": 3,
    "solver.opt": "Muon",
    "solver.learning_rate": 0.002,
    "solver.backbone_rate": 0.1,
    "solver.weight_decay": 0.1,
    "solver.schedule": "cosine",
    "solver.warmup_iter": 60,
    "solver.epsilon": 1e-7,
    "solver.average_decay": 0.99,
    "solver.head_weights": [1.0, 2.0],
    "solver.use_jitter": True,
    "solver.keep_step": False,
    "solver.max_iter": None,
    "solver.max_minutes": 5,
}
