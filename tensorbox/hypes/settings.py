"""`Hypes`, the complete settings of a run, and the small bundles of it that the parts take.

Its keys are defined in `groups` and `sections`. Only planning and the code that assembles a run
take the whole `Hypes`. A part takes one section, or a bundle such as `hypes.sampling`.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, PositiveInt, model_validator

from tensorbox.hypes.fields import Derived, Recorded, Section
from tensorbox.hypes.groups import Cells, InputSettings, NetworkSettings, Sizing
from tensorbox.hypes.sections import Data, Jitter, Logging, Solver, Stitch

_Group = TypeVar("_Group", bound=Section)


@dataclass(frozen=True)
class Sampling:
    """What `tensorbox.feed` needs to turn labelled images into samples."""

    input: InputSettings
    cells: Cells
    jitter: Jitter
    use_jitter: bool
    seed: int
    skip_bad_images: bool
    cache_mb: int
    batch_size: int
    queue_capacity: int
    repeats: int
    producers: int | None


@dataclass(frozen=True)
class LossSettings:
    """What a recipe's matching and losses need."""

    confidence_weight: float
    box_weight: float
    class_weights: list[float]  # one for each class, in order
    confidence_loss: str
    hungarian_iou: float
    rezoom_change_loss: Literal["center", "iou", False]
    reregress: bool
    fixed_shapes: bool = False  # no shape may depend on the data, as XLA needs


@dataclass(frozen=True)
class ModelSettings:
    """What `tensorbox.model.network.Network` is built from."""

    recipe: Literal["classic", "tuned"]
    layers: NetworkSettings
    loss: LossSettings
    pyramid_levels: int
    seed: int  # of the random starting weights


@dataclass(frozen=True)
class StepSettings:
    """What a training step needs: the model, and how its weights are updated."""

    model: ModelSettings
    solver: Solver
    clip_norm: float
    freeze_through: str | None


@dataclass(frozen=True)
class ValidationSettings:
    """How test images are turned into boxes and scored during training."""

    sizing: Sizing
    stitch: Stitch
    classes: list[str]
    images: int | None  # `logging.validate_images`
    minutes: float | None  # the time budget
    skip_bad_images: bool
    reregress: bool


class Hypes(NetworkSettings, InputSettings):
    """The recipe, the batch, and what training records."""

    recipe: Literal["classic", "tuned"] = "tuned"
    """`classic` is the original TensorBox's network, loss and solver; `tuned` is ours. A file
    without this key is classic."""
    derive_settings: bool = True
    """Choose the derived keys from the training data, unless they are given."""
    batch_size: Annotated[PositiveInt, Derived] = 1
    """Samples in each replica's batch."""
    clip_norm: float = 10.0
    """Limit on the global gradient norm; 0 or less turns it off."""
    stages: Annotated[list[dict[str, Any]], Field(max_length=100)] = []
    """Trainings that [run in order](training.md#stages), each from the weights of the one before.
    Each is an object of the dotted keys that it changes."""
    exp_name: str = ""
    """Start of the run folder's name. Empty: the hypes file's name."""
    save_dir: Annotated[str, Recorded] = ""
    """The run folder. Training records it."""
    format_version: Annotated[PositiveInt | None, Recorded] = None
    """The run folder's format. Training records it."""
    derived: Annotated[list[str], Recorded] = []
    """The keys that were derived, which fine-tuning on new data derives again. Training records
    it."""

    data: Data = Data()
    jitter: Jitter = Jitter()
    stitch: Stitch = Stitch()
    logging: Logging = Logging()
    solver: Solver = Solver()

    @property
    def input(self) -> InputSettings:
        return self._group(InputSettings)

    @property
    def cells(self) -> Cells:
        return self._group(Cells)

    @property
    def network(self) -> NetworkSettings:
        return self._group(NetworkSettings)

    @property
    def sampling(self) -> Sampling:
        solver, data = self.solver, self.data
        return Sampling(
            self.input, self.cells, self.jitter, solver.use_jitter, solver.rnd_seed,
            data.skip_bad_images, data.cache_mb, self.batch_size, data.queue_capacity,
            data.repeats, data.producers,
        )  # fmt: skip

    @property
    def loss(self) -> LossSettings:
        solver, names = self.solver, self.data.classes or [""] * (self.num_classes - 1)
        return LossSettings(
            confidence_weight=solver.head_weights[0],
            box_weight=solver.head_weights[1],
            class_weights=[solver.class_weights.get(name, 1.0) for name in names],
            confidence_loss=solver.confidence_loss,
            hungarian_iou=solver.hungarian_iou,
            rezoom_change_loss=self.rezoom_change_loss,
            reregress=self.reregress,
            fixed_shapes=solver.xla,
        )

    @property
    def sizing(self) -> Sizing:
        return Sizing(**dict(self.input), typical_size=self.data.image_size)

    @property
    def model(self) -> ModelSettings:
        seed = self.solver.rnd_seed
        return ModelSettings(self.recipe, self.network, self.loss, self.pyramid_levels, seed)

    @property
    def step(self) -> StepSettings:
        return StepSettings(self.model, self.solver, self.clip_norm, self.freeze_through)

    @property
    def validation(self) -> ValidationSettings:
        return ValidationSettings(
            self.sizing, self.stitch, self.data.classes, self.logging.validate_images,
            self.solver.max_minutes,
            self.data.skip_bad_images, self.reregress,
        )  # fmt: skip

    def _group(self, group: type[_Group]) -> _Group:
        return group.model_construct(**{key: getattr(self, key) for key in group.model_fields})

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
        if self.slim_ckpt == "random" and "semantic_model" not in self.model_fields_set:
            vars(self)["semantic_model"] = None
        if self.data.classes:
            vars(self)["num_classes"] = len(self.data.classes) + 1
        return self
