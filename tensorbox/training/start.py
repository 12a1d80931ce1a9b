"""Where a new run's weights come from: given weights, else a pretrained backbone, else chance."""

from collections.abc import Sequence

import numpy as np

from tensorbox.annotations.dataset import UNNAMED
from tensorbox.console import count, say
from tensorbox.errors import TensorBoxError
from tensorbox.hypes import Hypes
from tensorbox.model.pretrained import load_pretrained
from tensorbox.runs.checkpoints import HYPES_FILE, candidates, read_run_hypes
from tensorbox.runs.restore import assign_all, with_class_names
from tensorbox.runs.state import State
from tensorbox.runs.tensors import Contents, read_first_whole
from tensorbox.training.step import Learner


def initialise(learner: Learner) -> State:
    """Fill a new learner's variables, and return the state that its run starts in."""
    hypes, state = learner.hypes, State()
    if hypes.solver.weights:
        contents = read_first_whole(candidates(hypes.solver.weights))
        state.step = _transfer(contents, learner)
    else:
        load_pretrained(learner.network.backbone, hypes.slim_ckpt)
    learner.averages.restart()
    return state


def _transfer(contents: Contents, learner: Learner) -> int:
    """Load what fits, say what does not, and return the step to go on from."""
    network, hypes, prefix = learner.network, learner.hypes, contents.checkpoint.prefix
    old_classes, classes = _classes_of(contents, hypes), hypes.data.classes
    variables = network.named_variables()
    anew, shared_classes = [], set()
    for name, variable in variables.items():
        value = contents.best_value(name)
        if value is not None and name in network.class_outputs and old_classes != classes:
            value = _by_class_name(value, old_classes, variable.numpy(), classes)
            shared_classes = set(old_classes) & set(classes)
        if value is not None and value.shape == variable.shape:
            variable.assign(value)
        else:
            anew.append(name)

    if all(name in anew for name in variables if name.startswith(f"{hypes.slim_basename}/")):
        raise TensorBoxError(
            f"{prefix}: does not fit the hypes: it has no {anew[0]} of shape "
            f"{variables[anew[0]].shape.as_list()}, nor any other part of {hypes.slim_basename}. "
            "Leave out --hypes to use the run's own."
        )
    say(f"Weights: {len(variables) - len(anew)} of {len(variables)} variables from {prefix}.")
    if anew:
        layers = sorted({name.rpartition("/")[0] if name.count("/") > 1 else name for name in anew})
        say(f"  Starting anew: {', '.join(layers)}.")
    if old_classes != classes:
        kept = ", ".join(name for name in classes if name in shared_classes) or "none"
        new = ", ".join(name for name in classes if name not in shared_classes) or "none"
        say(f"  Classes that keep their outputs: {kept}. Classes that start anew: {new}.")
    if anew or old_classes != classes or not hypes.solver.keep_step:
        return 0

    slots = {name: s for name, s in learner.optimizer.slots.items() if name in contents.tensors}
    assign_all(slots, contents.tensors.get, contents.checkpoint)
    say(f"  Going on from step {contents.state.step}, with {count(len(slots), 'optimizer slot')}.")
    return contents.state.step


def _classes_of(contents: Contents, hypes: Hypes) -> list[str]:
    """The checkpoint's class names. Those that it does not name are taken to be ours."""
    folder, ours = contents.checkpoint.folder, hypes.data.classes
    if not (folder / HYPES_FILE).is_file():
        return ours
    old = read_run_hypes(folder)
    names = with_class_names(old).data.classes
    unnamed = not old.data.classes or [UNNAMED] in (names, ours)
    return ours if unnamed and len(names) == len(ours) else names


def _by_class_name(
    old: np.ndarray, old_classes: Sequence[str], new: np.ndarray, classes: Sequence[str]
) -> np.ndarray | None:
    """`new` with the columns of the classes in both, and of any background, taken from `old`."""
    lead = new.shape[-1] - len(classes)
    if old.shape != (*new.shape[:-1], lead + len(old_classes)):
        return None
    new[..., :lead] = old[..., :lead]
    for column, name in enumerate(classes):
        if name in old_classes:
            new[..., lead + column] = old[..., lead + old_classes.index(name)]
    return new
