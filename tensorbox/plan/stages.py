"""A run as the trainings that it consists of."""

from pathlib import Path
from typing import NamedTuple

from tensorbox.console import say
from tensorbox.hypes import Hypes, updated
from tensorbox.hypes.keys import flattened, has_length
from tensorbox.hypes.lengths import Length, StageLengths
from tensorbox.hypes.loading import stage_hypes
from tensorbox.plan.inputs import Inputs, read_inputs


class Stages(NamedTuple):
    """The trainings that a request amounts to. Without the key `stages` there is one."""

    hypes: list[Hypes]  # of each stage that has yet to end
    lengths: StageLengths | None = None  # of all stages; None if `hypes` say it all
    first: int = 0  # the index of `hypes[0]` among all stages

    def read_inputs(self, is_resumed: bool) -> list[Inputs]:
        """Read and check the data of every stage, so that none can fail hours into the run."""
        read: list[Inputs] = []
        sources = [(hypes.data, hypes.solver.rnd_seed) for hypes in self.hypes]
        for index, hypes in enumerate(self.hypes):
            if index and sources[index] == sources[index - 1]:
                read.append(read[-1])
                continue
            if len(sources) > 1:
                say(f"The data of stage {self.first + index + 1}:")
            resumed = Path(hypes.save_dir) if is_resumed else None
            previous = read[-1] if read else None
            read.append(read_inputs(*sources[index], hypes.solver.weights, resumed, previous))
        return read


def stages_of(hypes: Hypes, is_exact: bool) -> Stages:
    """Those of a new run. `is_exact` says that its length was given on the command line."""
    if not hypes.stages:
        return Stages([hypes])
    stages = stage_hypes(hypes)
    own = [
        Length.of(stage.solver) if has_length(given) else Length()
        for stage, given in zip(stages, hypes.stages, strict=True)
    ]
    solver = hypes.solver
    shares = {
        "solver.least_steps": solver.least_steps // len(stages),
        "solver.least_minutes": solver.least_minutes / len(stages),
    }
    common = {"solver.keep_step": False, "derived": list(shares), **shares}
    stages = [
        updated(stage, common | {k: v for k, v in flattened(given).items() if k in shares})
        for stage, given in zip(stages, hypes.stages, strict=True)
    ]
    return Stages(stages, StageLengths(total=Length.of(solver), own=own, is_exact=is_exact))
