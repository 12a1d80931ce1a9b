"""How much of the backbone learns, chosen from the device and the length of the run."""

import math

from tensorbox.feed.derive import Choices
from tensorbox.hypes import Hypes
from tensorbox.model.backbones import ARCHITECTURES
from tensorbox.runtime import tf

_SHORT_MINUTES, _SHORT_STEPS = 15, 6000


def choose_capacity(hypes: Hypes, images: int) -> tuple[Hypes, list[str]]:
    choices, solver = Choices(hypes), hypes.solver
    architecture = ARCHITECTURES[hypes.slim_basename]
    epoch_steps = (solver.max_epochs or math.inf) * images / hypes.batch_size
    steps = min(solver.max_iter or math.inf, epoch_steps)
    short = (solver.max_minutes or math.inf) < _SHORT_MINUTES or steps < _SHORT_STEPS
    if hypes.slim_ckpt == "random" and not solver.weights:
        choices.choose("freeze_through", None, "a random backbone has everything to learn")
    elif short and not tf.config.get_visible_devices("GPU"):
        frozen = architecture.last_at(8).name
        choices.choose("freeze_through", frozen, "a short run on a CPU gains more from quick steps")
    else:
        frozen = architecture.last_at(4).name
        choices.choose("freeze_through", frozen, "there is time to adapt all but the first layers")
    return choices.hypes, choices.lines
