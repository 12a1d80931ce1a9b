"""How much of the backbone runs and learns, chosen from the device and the length of the run."""

import math

from tensorbox.feed.derive import Choices
from tensorbox.hypes import Hypes
from tensorbox.model.backbones import ARCHITECTURES
from tensorbox.runs.checkpoints import HYPES_FILE, find_checkpoint, read_run_hypes
from tensorbox.runtime import tf

_SHORT_MINUTES, _SHORT_STEPS = 15, 6000


def choose_capacity(hypes: Hypes, images: int) -> tuple[Hypes, list[str]]:
    choices, solver = Choices(hypes), hypes.solver
    architecture = ARCHITECTURES[hypes.slim_basename]
    epoch_steps = (solver.max_epochs or math.inf) * images / hypes.batch_size
    steps = min(solver.max_iter or math.inf, epoch_steps)
    short = (solver.max_minutes or math.inf) < _SHORT_MINUTES or steps < _SHORT_STEPS
    hurried = short and not tf.config.get_visible_devices("GPU")
    reason = "a short run on a CPU gains from quick steps" if hurried else "there is time for more"

    if top := _top_of_weights(hypes):
        choices.choose("slim_top_lname", top, "as in the run that gives the weights")
    else:
        stages = [name for name, stage in architecture.end_points().items() if stage.stride == 16]
        choices.choose("slim_top_lname", stages[-2 if hurried else -1], reason)

    if hypes.slim_ckpt == "random" and not solver.weights:
        choices.choose("freeze_through", None, "a random backbone has everything to learn")
    else:
        choices.choose("freeze_through", architecture.last_at(8 if hurried else 4).name, reason)
    return choices.hypes, choices.lines


def _top_of_weights(hypes: Hypes) -> str | None:
    folder = find_checkpoint(hypes.solver.weights).folder if hypes.solver.weights else None
    if folder is None or not hypes.derive_settings or not (folder / HYPES_FILE).is_file():
        return None
    old = read_run_hypes(folder)
    return old.slim_top_lname if old.slim_basename == hypes.slim_basename else None
