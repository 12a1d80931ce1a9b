"""Where a run stands. With the weights and the optimizer's slots, it is all that a resume needs.

Each part has one owner during training, and a checkpoint stores them side by side as a `State`.
"""

from typing import Self, TypeVar

from pydantic import BaseModel, ConfigDict

_Part = TypeVar("_Part", bound=BaseModel)


class Position(BaseModel):
    """How far training has come. The loop owns it."""

    step: int = 0  # steps done; it also seeds dropout
    samples: int = 0  # the number of the next training sample, which seeds its jitter
    seconds: float = 0  # of the time budget, over all starts
    progress: float = 0  # through the schedule, from 0 to 1
    length: list[float | None] = []  # the steps, epochs and minutes that `progress` is a share of
    validation_owed: bool = False  # one was due at this step, and was interrupted
    ended: str = ""  # why the run, or this stage of it, is over
    first_step: int = 0  # where this stage began: `step`, `samples` and `seconds` at that point
    first_sample: int = 0
    first_second: float = 0

    @property
    def is_over(self) -> bool:
        return bool(self.ended) and not self.validation_owed

    @property
    def stage_step(self) -> int:
        """Steps since the schedule and the optimizer started, as they do anew in each stage."""
        return self.step - self.first_step


class Stability(BaseModel):
    """The state of loss scaling and of the watch for divergence. `StepGuard` owns it."""

    loss_scale: float = 2.0**12  # with fp16, unless the hypes fix one
    bad_steps: int = 0  # the latest steps in a row that diverged


class FinalScore(BaseModel):
    """The closing score of a run's best checkpoint."""

    images: int
    ap50: float
    ap: float
    ap_interval: tuple[float, float] | None
    class_ap50s: dict[str, float]
    cautions: list[str]  # sentences on why the test set says little
    # Releases before 3.0 stored none of the rest.
    threshold: float = 0
    thresholds: dict[str, float] = {}
    count_bias: float = 0  # at those thresholds, as a share of the objects
    count_bias_interval: tuple[float, float] | None = None
    count_error: float = 0
    count_error_interval: tuple[float, float] | None = None


class Validations(BaseModel):
    """What the validations so far have found. `Selector` owns it."""

    fingerprint: str = ""  # of the test set and the way it is scored; release 1.0 has none
    validation_images: int = 0
    curve: list[tuple[int, float]] = []  # the step and AP of each validation on those images
    best_step: int | None = None
    best_ap: float | None = None  # None if that step was scored on other images
    best_ap50: float | None = None
    stale_validations: int = 0  # since AP last rose
    threshold: float = 0.2  # the lowest score that is counted; 0.2 is the original's
    thresholds: dict[str, float] = {}  # the same by class name. Classes not in it use `threshold`
    final: FinalScore | None = None  # once the run has ended


class Logs(BaseModel):
    """How far the log files have been written. `Summaries` owns it."""

    smoothed: dict[str, float] = {}  # the moving averages that TensorBoard shows
    log_sizes: dict[str, int] = {}  # bytes of each log file that belong to the steps done


class State(Position, Stability, Validations, Logs):
    """A snapshot of all the parts, as a checkpoint stores it."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def of(cls, *parts: BaseModel) -> Self:
        """Join parts into a snapshot. Those that are left out take their starting values."""
        return cls(**{key: value for part in parts for key, value in part.model_dump().items()})

    def next_stage(self, seconds: float) -> "State":
        """The start of a stage at this step, `seconds` into the run. Only counts and logs go on."""
        position = Position(
            step=self.step, samples=self.samples, seconds=seconds,
            first_step=self.step, first_sample=self.samples, first_second=seconds,
        )  # fmt: skip
        return State.of(position, self.part(Logs))

    def part(self, kind: type[_Part]) -> _Part:
        """Return a copy of one part, for its owner to change."""
        return kind(**self.model_dump(include=set(kind.model_fields)))
