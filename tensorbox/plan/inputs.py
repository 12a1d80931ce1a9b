"""Reading and checking a run's data, before TensorFlow is imported."""

from pathlib import Path
from typing import Any, NamedTuple

from tensorbox.annotations import absolute_path
from tensorbox.console import count, muted, say
from tensorbox.data.demo import demo_set
from tensorbox.data.history import History
from tensorbox.data.identity import identify
from tensorbox.data.sources import read_sources
from tensorbox.data.splits import Splits, load_splits, select_sets
from tensorbox.errors import TensorBoxError
from tensorbox.hypes.sections import Data
from tensorbox.runs.checkpoints import HYPES_FILE, find_checkpoint
from tensorbox.runs.history import read_history
from tensorbox.runs.hypes_file import read_run_hypes


class Inputs(NamedTuple):
    """A run's checked images and labels."""

    splits: Splits
    paths: dict[str, Any]  # the labels' absolute paths and their resolution, under their hypes keys
    is_demo: bool


def read_inputs(
    data: Data,
    seed: int,
    weights: str = "",
    resumed: Path | None = None,
    previous: Inputs | None = None,
) -> Inputs:
    """Read what the `data` keys name, or the demo set if they name nothing, and describe it.

    The test set follows the history of the `resumed` run folder, or else of the `previous` stage,
    or else of the given `weights`.
    """
    is_demo = not data.train_idl
    if is_demo:
        train, test = demo_set()
        files = {"train_idl": str(train), "test_idl": data.test_idl or str(test)}
        data = data.model_copy(update=files)
        say(f"No data was given, so this is a demo on generated images in {train.parent}.")
        say("To train on your own images, add --train_boxes with their labels in any usual format.")
    if resumed and not Path(data.train_idl).exists():
        raise TensorBoxError(
            f"{data.train_idl}: the run's training labels are not there any more. "
            "Say where they are now with --train_boxes."
        )
    earlier = resumed or (find_checkpoint(weights).folder if weights else None)
    history = read_history(earlier) if earlier else History()
    if previous and not resumed:
        history = previous.splits.history
    elif earlier and not data.test_idl and data.holdout:
        data = data.model_copy(update={"test_idl": _inherited_test_set(data, earlier, history)})
    splits = load_splits(data, seed, history)
    _describe(splits)
    paths = {"data.train_idl": data.train_idl, "data.test_idl": data.test_idl or data.train_idl}
    paths |= {"data.raster": data.raster, "data.plots": data.plots}
    absolute = {key: str(absolute_path(path)) for key, path in paths.items() if path}
    more = [str(absolute_path(path)) for path in data.more_train_idl]
    others = {"data.more_train_idl": more, "data.ground_resolution": splits.train.ground_resolution}
    return Inputs(splits, absolute | others, is_demo)


def _inherited_test_set(data: Data, earlier: Path, history: History) -> str:
    """The earlier run's test labels, if it has trained on every image that could be held out."""
    if not history.tested or not (earlier / HYPES_FILE).is_file():
        return ""
    old = read_run_hypes(earlier).data
    with muted():  # the labels are read again, with their warnings, for training
        train, test = select_sets(data, *read_sources(data), problems=[])
    if test is not None or not set(train.classes) & set(old.classes):
        return ""
    labelled = identify(image.path for image in train.annotations if not image.ignore.all())
    if len(history.trained_among(labelled)) < len(labelled) or not Path(old.test_idl).exists():
        return ""
    say(f"The starting weights have been trained on all these images, so {old.test_idl} is tested.")
    return old.test_idl


def _describe(splits: Splits) -> None:
    for title, dataset in (("Train", splits.train), ("Test", splits.test)):
        boxes = sum(int((~annotation.ignore).sum()) for annotation in dataset.annotations)
        say(f"{title}: {count(len(dataset.annotations), 'image')}, {count(boxes, 'box')}.")
    classes = splits.train.classes
    more = f" and {len(classes) - 20} more" if len(classes) > 20 else ""
    say(f"Classes: {', '.join(classes[:20])}{more}.")
