"""Where a run stands. With the weights and the optimizer's slots, all that a resume needs."""

from pydantic import BaseModel


class State(BaseModel):
    step: int = 0  # steps done; it also seeds dropout
    samples: int = 0  # the number of the next training sample, which seeds its jitter
    seconds: float = 0  # of the time budget, over all starts
    progress: float = 0  # through the schedule, from 0 to 1
    length: list[float | None] = []  # the steps, epochs and minutes that `progress` is a share of
    validation_owed: bool = False  # one was due at this step, and was interrupted
    bad_steps: int = 0  # the latest steps in a row that diverged
    loss_scale: float = 2.0**12  # with fp16, unless the hypes fix one
    best_step: int | None = None
    best_ap: float = 0
    best_ap50: float = 0  # at that same step
    stale_validations: int = 0  # since AP last rose
    threshold: float = 0.2  # of the best F1 in the latest validation; before it, the original's
    ended: str = ""  # why the run is over, if it is
    smoothed: dict[str, float] = {}  # the moving averages that TensorBoard shows
    log_sizes: dict[str, int] = {}  # bytes of each log file that belong to the steps done
