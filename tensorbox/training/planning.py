"""From what the user asked for to complete hypes and checked data, without TensorFlow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tensorbox.console import count, say
from tensorbox.feed.demo import demo_set
from tensorbox.feed.derive import derive_settings
from tensorbox.feed.splits import Splits, load_splits
from tensorbox.hypes import FORMAT_VERSION, Hypes, load_hypes, updated
from tensorbox.hypes.loading import all_values, derived_keys
from tensorbox.runs.checkpoints import HYPES_FILE, find_checkpoint, read_run_hypes

HELD_OUT_FILE = "held_out.json"
DEFAULT_HYPES = "lstm_rezoom"

HypesSource = str | Path | Mapping[str, Any]


class Plan(NamedTuple):
    hypes: Hypes
    splits: Splits
    demo: bool = False
    choices: tuple[str, ...] = ()  # a line for each derived setting


def plan_new_run(source: HypesSource | None, overrides: dict[str, Any]) -> Plan:
    if "data.train_idl" in overrides:  # the file's test set belongs to the file's training set
        overrides = {"data.test_idl": ""} | overrides
    hypes = load_hypes(_default_source(overrides) if source is None else source, overrides)
    if hypes.solver.weights:
        find_checkpoint(hypes.solver.weights)  # fail before the slow parts
    demo = not hypes.data.train_idl
    if demo:
        train, test = demo_set()
        files = {"data.train_idl": str(train), "data.test_idl": hypes.data.test_idl or str(test)}
        hypes = updated(hypes, files)
        say(f"No data was given, so this is a demo on generated images in {train.parent}.")
        say("To train on your own images, add --train_boxes with their labels in any usual format.")

    splits = load_splits(hypes)
    _describe(splits)
    hypes, choices = derive_settings(_with_absolute_paths(hypes), splits.train, splits.test)
    return Plan(updated(hypes, {"format_version": FORMAT_VERSION}), splits, demo, tuple(choices))


def resumed_hypes(folder: Path, overrides: dict[str, Any]) -> Hypes:
    """The run's own hypes, in a folder that may have moved and with data that may have too."""
    stored = read_run_hypes(folder).data
    moved: dict[str, Any] = {"save_dir": str(folder), "format_version": FORMAT_VERSION}
    if Path(stored.test_idl).name == HELD_OUT_FILE and (folder / HELD_OUT_FILE).is_file():
        moved["data.test_idl"] = str(folder / HELD_OUT_FILE)
    elif "data.train_idl" in overrides and not Path(stored.test_idl).exists():
        train = Path(overrides["data.train_idl"])
        same = stored.test_idl == stored.train_idl
        moved["data.test_idl"] = str(train if same else train.with_name(Path(stored.test_idl).name))
    return _with_absolute_paths(read_run_hypes(folder, moved | overrides))


def _default_source(overrides: Mapping[str, Any]) -> HypesSource:
    """With no hypes given: those of the run that `--weights` names, or the best shipped file."""
    weights = overrides.get("solver.weights")
    folder = find_checkpoint(weights).folder if weights else None
    if folder is None or not (folder / HYPES_FILE).is_file():
        return DEFAULT_HYPES
    old = read_run_hypes(folder)
    stale = set()
    if "data.train_idl" in overrides:
        stale = {"data.classes", "data.rename"} | (derived_keys() if old.derive_settings else set())
    return {key: value for key, value in all_values(old).items() if key not in stale}


def _with_absolute_paths(hypes: Hypes) -> Hypes:
    paths = {
        "data.train_idl": hypes.data.train_idl,
        "data.test_idl": hypes.data.test_idl or hypes.data.train_idl,
        "solver.weights": hypes.solver.weights,
    }
    absolute = {key: str(Path(path).expanduser().resolve()) for key, path in paths.items() if path}
    return updated(hypes, absolute)


def _describe(splits: Splits) -> None:
    for title, dataset in (("Train", splits.train), ("Test", splits.test)):
        boxes = sum(int((~annotation.ignore).sum()) for annotation in dataset.annotations)
        say(f"{title}: {count(len(dataset.annotations), 'image')}, {count(boxes, 'box')}.")
    classes = splits.train.classes
    more = f" and {len(classes) - 20} more" if len(classes) > 20 else ""
    say(f"Classes: {', '.join(classes[:20])}{more}.")
