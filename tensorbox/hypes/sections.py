"""The sections of a hypes file: `data`, `jitter`, `stitch`, `logging` and `solver`."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from tensorbox.hypes.fields import (
    CLASSIC,
    TUNED,
    Derived,
    Fraction,
    OnlyWith,
    Pair,
    Recorded,
    Section,
    Share,
)

ScheduleName = Literal[
    "constant", "halving", "steps", "exponential", "inverse", "polynomial", "sigmoid", "cosine"
]
_JITTERED = OnlyWith("solver.use_jitter")
_Size = Annotated[list[PositiveInt], Field(min_length=2, max_length=2)]


class Data(Section):
    """Which images and classes are used."""

    train_idl: str = ""
    """Training labels in any supported format, relative to the working directory. Empty: the
    demo set."""
    more_train_idl: list[str] = []
    """Further training labels, merged with `train_idl`. A repeated `--train_boxes` sets it."""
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
    label_format: str = ""
    """The [labels' format](data.md#when-two-formats-fit), where two fit. Empty: recognise it."""
    min_score: float = 0.25
    """Where the labels are a model's predictions, boxes with a lower score are left out."""
    skip_unlabelled_images: bool | None = None
    """Images of which the labels say nothing. `true`: leave them out. `false`: they show no
    object. `null`: leave out long runs of them."""
    point_size: Annotated[str, Field(strict=False, coerce_numbers_to_str=True)] = ""
    """The size of an object that a dot marks: pixels, or metres on a map, as in `3m`."""
    raster: str = ""
    """The raster that a layer of shapes lies on. Empty: the one beside it."""
    plots: str = ""
    """A layer of polygons that says which ground is labelled."""
    skip_bad_images: bool = False
    """Leave out missing and unreadable images with a warning, instead of stopping."""
    cache_mb: NonNegativeInt = 512
    """Memory for decoded images, in megabytes."""
    repeats: Annotated[int, Field(ge=1, le=64), Derived] = 1
    """Crops that are taken from an image soon after each other, so that the semantic model's work
    on it is not lost."""
    queue_capacity: PositiveInt = 30
    """Samples that each phase's queue holds."""
    producers: PositiveInt | None = None
    """Processes that make each worker's training samples; 1 is a thread. The samples are the same
    for any number. `null`: 1 on a CPU, and up to 8 for each GPU or TPU core."""
    image_size: Annotated[_Size | None, Recorded] = None
    """Width and height of a typical training image. Training records it for exports and tiling."""
    ground_resolution: Annotated[PositiveFloat | None, Recorded] = None
    """Metres per pixel of the training rasters. Training records it, and prediction follows it."""


class Jitter(Section):
    """How training images vary when `solver.use_jitter` is on."""

    scale: Annotated[Pair, Derived, _JITTERED] = [0.6, 1.6]
    """Smallest and largest zoom. Crops that zoom far out hold more objects, so too many of them
    teach boxes that are too small."""
    own_scale: Annotated[Share, Derived, _JITTERED] = 0.6
    """Share of crops that get only a quarter of their zoom, and so teach exact boxes."""
    min_box_px: Annotated[NonNegativeFloat, _JITTERED] = 0
    """An image is not shrunk so far that a box gets narrower than this."""
    aspect: Annotated[float, Field(ge=1), _JITTERED] = 1.1
    """Largest factor by which width is stretched against height."""
    shift: NonNegativeInt | None = None
    """Pixels by which the crop may leave the image's centre. `null`: anywhere in the image."""
    on_object: Share = 0.7
    """Share of crops that are placed on an object, when `shift` is `null`."""
    mirror: Annotated[bool, Derived, _JITTERED] = True
    """Mirror half of the images left to right."""
    flip: Annotated[bool, _JITTERED] = False
    """Turn half of the images upside down. For pictures with no up, such as microscope slides."""
    colour: Annotated[Fraction, _JITTERED] = 0.3
    """Strength of changes to brightness, contrast and saturation."""
    light: Annotated[Share, _JITTERED] = 0.3
    """Share of crops that are shown in another light: darker or brighter, warmer or colder."""
    rough: Annotated[Share, _JITTERED] = 0.25
    """Share of crops that are blurred, made noisy and compressed."""


class Stitch(Section):
    """How the cells' candidates become one box per object."""

    tau: Share = 0.65
    """IoU above which two cells' boxes are the same object."""
    average: bool = True
    """Report the score-weighted mean of the boxes that agree, instead of the best one."""
    votes: PositiveInt = 8
    """A box keeps its full score only if this many cells agree on it. 1: always."""
    across_classes: Annotated[bool, Derived] = False
    """An object has one class: a box that coincides with a better one of another class keeps a
    score of at most 0.1."""
    overlap: Annotated[Share, Derived] = 1
    """IoU by which objects of one class hardly ever overlap. A box that overlaps a better one of
    its class by more keeps half its score. 1: none does."""
    clip: bool = True
    """Cut predicted boxes at the image's edges. Turn it off where labels reach outside."""
    max_boxes: Annotated[PositiveInt, Derived] = 1000
    """Most boxes from one image or tile."""


class Logging(Section):
    """What is printed, validated and saved, and how often."""

    display_iter: PositiveInt = 100
    """Steps between console lines and summaries."""
    step_lines: bool = False
    """Print the original's line for those steps in a terminal too, and not only in a log."""
    validate_iter: PositiveInt | None = None
    """Steps between validations. `null`: after each quarter of the run, and every 5,000 steps."""
    validate_images: PositiveInt | None = None
    """Test images in a validation. `null`: 24, or fewer under a short time limit."""
    save_iter: PositiveInt = 500
    """Steps between checkpoints."""
    save_epochs: PositiveFloat | None = None
    """Also save after this many epochs."""
    save_minutes: PositiveFloat | None = None
    """Also save after this many minutes."""
    keep_checkpoints: PositiveInt | None = 3
    """How many of the latest checkpoints are kept, beside the best. `null`: all."""


class Solver(Section):
    """How the weights are learned, and for how long."""

    opt: Literal["RMS", "Adam", "SGD", "Muon"] = "Muon"
    """The optimizer. `Muon` orthogonalises the updates of the neck's and the decoder's matrices,
    and uses Adam for the rest."""
    learning_rate: PositiveFloat = 0.001
    """The schedule's highest rate."""
    backbone_rate: NonNegativeFloat = 0.1
    """The backbone's learning rate, as a multiple of the rest's."""
    schedule: ScheduleName = "cosine"
    """How the rate falls; see [training](training.md#schedules)."""
    warmup_iter: NonNegativeInt = 60
    """Steps over which the rate first rises, but at most a fifth of the run."""
    learning_rate_step: Annotated[PositiveInt, OnlyWith("solver.schedule", "halving")] = 33000
    """`halving`: steps between halvings. The first comes after three such spans."""
    decay_points: Annotated[list[Share], OnlyWith("solver.schedule", "steps")] = [0.7, 0.9]
    """`steps`: the shares of the run at which the rate falls."""
    final_rate: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The rate at the end, as a share of `learning_rate`. Not for `constant` and `halving`."""
    decay_power: PositiveFloat = 1
    """`polynomial` and `inverse`: the exponent."""
    momentum: Fraction | None = None
    """Momentum, or Adam's first beta. `null`: 0.9 for Adam and Muon, none for RMS and SGD."""
    epsilon: PositiveFloat = 1e-07
    """Epsilon of RMS and Adam."""
    weight_decay: NonNegativeFloat = 0.1
    """Decoupled decay of filters and matrices, per unit of learning rate."""
    average_decay: Fraction = 0.99
    """Decay of the moving average of the weights that validation and prediction use. 0: none."""
    accumulate: PositiveInt = 1
    """Batches whose gradients are combined in one step."""
    head_weights: Annotated[list[NonNegativeFloat], Field(min_length=2, max_length=2)] = [1.0, 2.0]
    """Weights of the confidence loss and the box loss."""
    class_weights: Annotated[dict[str, PositiveFloat], Derived, TUNED] = {}
    """Tuned: how much a box of each class counts in the loss, by name; 1 for the rest."""
    confidence_loss: Annotated[Literal["quality_focal", "varifocal"], TUNED] = "varifocal"
    """Tuned: both teach a box to report its own IoU. `varifocal` keeps the full weight of matches
    that are nearly right, and learns classes sooner."""
    hungarian_iou: Annotated[Share, CLASSIC] = 0.25
    """Classic: IoU below which a match is penalised."""
    use_jitter: bool = True
    """Vary the training images as the `jitter` keys say."""
    rnd_seed: NonNegativeInt = 1
    """Seed of the starting weights, the order of the images, jitter and dropout."""
    weights: str = ""
    """A run folder or checkpoint to start from. Empty: only the backbone is pretrained."""
    keep_step: bool = False
    """Where all of `weights` fits, go on from its step with its optimizer slots. Off: start a new
    schedule."""
    max_iter: PositiveInt | None = None
    """The step at which the run ends. If `weights` are already there, that many more steps. The
    first of the three lengths to be reached ends the run."""
    max_epochs: PositiveFloat | None = None
    """Length in epochs. An epoch has as many samples as there are training images."""
    max_minutes: PositiveFloat | None = None
    """Length in minutes of wall time, start-up and validation included."""
    least_steps: NonNegativeInt = 2000
    """The steps that this network needs. With none of the three lengths, a run lasts this many
    steps or `least_minutes`, whichever is longer."""
    least_minutes: PositiveFloat = 5
    """See `least_steps`."""
    patience: PositiveInt | None = None
    """Stop after this many validations without a better AP."""
    gpu: str | NonNegativeInt = ""
    """The GPUs to use, such as `0` or `"0,1"`. Empty: the first that the environment shows."""
    precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    """The type in which layers compute in training. Weights, boxes and losses stay float32."""
    frozen_int8: Annotated[bool, Derived, TUNED] = False
    """Tuned: run the encoders' frozen layers in 8 bits, in training and in prediction on a CPU.
    Checkpoints and exports keep the exact weights."""
    loss_scale: PositiveFloat | None = None
    """A fixed factor that keeps small gradients from vanishing. `null`: dynamic, with `fp16`."""
    xla: bool = False
    """Compile the whole step with XLA: network, matching, loss and update."""
    quantize: bool | Share = False
    """Simulate 8-bit weights and activations in the last part of the run, and learn the ranges
    that int8 exports then use. A number is that part's share; `true` is 0.25."""
    larc: Literal["clip", "scale"] | None = None
    """Layer-wise adaptive rate control, for large batches."""
    larc_trust: PositiveFloat = 0.002
    """LARC's trust coefficient."""
    replica_rate_power: Share = 0.5
    """With n replicas the learning rate is multiplied by n to this power: 1 is linear scaling."""
    wait_seconds: PositiveFloat = 120
    """How long to wait for the other tasks to arrive, or for a TPU to be set up."""

    def quantises_at(self, progress: float) -> bool:
        """Whether 8 bits are simulated at that point of the run, which goes from 0 to 1."""
        share = 0.25 if self.quantize is True else self.quantize
        return share > 0 and progress >= 1 - share
