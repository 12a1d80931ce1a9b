"""Filling a learner's variables: from its own run, from given weights, or a pretrained backbone."""

from collections.abc import Sequence

import numpy as np

from tensorbox.annotations.dataset import UNNAMED
from tensorbox.console import count, say
from tensorbox.errors import DownloadError, TensorBoxError
from tensorbox.hypes.groups import NetworkSettings
from tensorbox.model.encoders import Encoder
from tensorbox.model.layers import name_of
from tensorbox.runs.checkpoints import HYPES_FILE, Checkpoint, candidates
from tensorbox.runs.folder import set_aside
from tensorbox.runs.hypes_file import class_names, read_run_hypes
from tensorbox.runs.restore import assign_all
from tensorbox.runs.state import State
from tensorbox.runs.tensors import Contents, read_first_whole
from tensorbox.system.runtime import tf
from tensorbox.training.step import Learner


def initialise(learner: Learner, classes: list[str]) -> State:
    """Fill the variables of a new learner of `classes`, and return the state that it starts in.

    Only the chief reads weights, and the other workers copy them: their own machines could have
    other files under the same name, or fall back to other weights.
    """
    cluster, step, failure = learner.cluster, 0, None
    if cluster.is_chief:
        try:
            step = _load_weights(learner, classes)
        except DownloadError as error:
            failure = error
    chiefs_step, has_failed = cluster.largest(step, failure is not None)
    if has_failed:
        raise failure or DownloadError("the chief could not download the pretrained weights.")
    cluster.copy_from_chief(list(learner.variables().values()))
    learner.averages.restart()
    return State(step=int(chiefs_step))


def restore(learner: Learner, checkpoints: Sequence[Checkpoint]) -> State:
    """Fill a learner from the newest whole one of its run's checkpoints, and return its state."""
    contents = read_first_whole(checkpoints[::-1])
    assign_all(learner.network.named_variables(), contents.tensors.get, contents.checkpoint)
    learner.averages.restart()  # a changed solver may have averages or slots that were not saved
    saved = {name: each for name, each in learner.variables().items() if name in contents.tensors}
    assign_all(saved, contents.tensors.get, contents.checkpoint)
    if learner.cluster.is_chief:
        for damaged in checkpoints[checkpoints.index(contents.checkpoint) + 1 :]:
            set_aside(damaged)
    return contents.state


def _load_weights(learner: Learner, classes: list[str]) -> int:
    """Load `solver.weights`, or else the pretrained backbone. Returns the step to go on from."""
    settings = learner.settings
    if settings.solver.weights:
        return _transfer(read_first_whole(candidates(settings.solver.weights)), learner, classes)
    for encoder in learner.network.encoders:
        _load_published(encoder, settings.model.layers)
    return 0


def _load_published(encoder: Encoder, layers: NetworkSettings) -> None:
    key = "semantic_ckpt" if encoder.is_per_image else "slim_ckpt"
    encoder.load_pretrained(getattr(layers, key), key)


def _transfer(contents: Contents, learner: Learner, classes: list[str]) -> int:
    """Load what fits, say what does not, and return the step to go on from."""
    network, prefix = learner.network, contents.checkpoint.prefix
    old_classes, backbone = _classes_of(contents, classes), network.backbone.architecture.name
    variables, anew, shared_classes = network.named_variables(), [], set()

    def fits(variable: tf.Variable) -> bool:
        value = contents.best_value(name_of(variable))
        return value is not None and value.shape == variable.shape

    if not any(map(fits, network.backbone.variables)):
        first = network.backbone.variables[0]
        raise TensorBoxError(
            f"{prefix}: does not fit the hypes: it has no {name_of(first)} of shape "
            f"{first.shape.as_list()}, nor any other part of {backbone}. "
            "Leave out --hypes to use the run's own."
        )
    for encoder in network.encoders:
        if not all(map(fits, encoder.variables)):  # frozen layers must not stay random
            _load_published(encoder, learner.settings.model.layers)

    for name, variable in variables.items():
        value = contents.best_value(name)
        if value is not None and name in network.class_outputs and old_classes != classes:
            value = _by_class_name(value, old_classes, variable.numpy(), classes)
            shared_classes = set(old_classes) & set(classes)
        if value is not None and value.shape == variable.shape:
            variable.assign(value)
        else:
            anew.append(name)

    say(f"Weights: {len(variables) - len(anew)} of {len(variables)} variables from {prefix}.")
    published = {name_of(each) for encoder in network.encoders for each in encoder.variables}
    if own := [name for name in anew if name not in published]:
        layers = sorted({name.rpartition("/")[0] if name.count("/") > 1 else name for name in own})
        say(f"  Starting anew: {', '.join(layers)}.")
    if old_classes != classes:
        kept = ", ".join(name for name in classes if name in shared_classes) or "none"
        new = ", ".join(name for name in classes if name not in shared_classes) or "none"
        say(f"  Classes that keep their outputs: {kept}. Classes that start anew: {new}.")
    if anew or old_classes != classes or not learner.settings.solver.keep_step:
        return 0

    slots = {name: s for name, s in learner.optimizer.slots.items() if name in contents.tensors}
    assign_all(slots, contents.tensors.get, contents.checkpoint)
    say(f"  Going on from step {contents.state.step}, with {count(len(slots), 'optimizer slot')}.")
    return contents.state.step


def _classes_of(contents: Contents, ours: list[str]) -> list[str]:
    """The checkpoint's class names. Those that it does not name are taken to be ours."""
    folder = contents.checkpoint.folder
    if not (folder / HYPES_FILE).is_file():
        return ours
    old = read_run_hypes(folder)
    names = class_names(old)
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
