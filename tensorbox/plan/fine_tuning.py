"""Which of an earlier run's settings carry over when `--weights` is given without `--hypes`."""

import json
from collections.abc import Mapping
from typing import Any

from tensorbox.annotations import renamed_where_present, used_classes
from tensorbox.console import muted, say, warn
from tensorbox.data.sources import read_training_labels
from tensorbox.hypes.keys import derived_keys
from tensorbox.hypes.sections import Data
from tensorbox.plan.layers import LAYER_KEYS

_LABEL_KEYS = (
    "data.train_idl",
    "data.more_train_idl",
    "data.label_format",
    "data.point_size",
    "data.raster",
    "data.plots",
)


def inherited_values(old: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the hypes to fine-tune with, from the earlier run's. Both have dotted keys.

    With new data, what training derived is left out, to be derived again. What the user set stays,
    and so do the layers, whose weights would otherwise be lost.
    """
    derivable = derived_keys() if old["derive_settings"] else set()
    derived = old["derived"]
    values = {**old, "solver.gpu": "", "derived": still_derived(derived, overrides)}
    if "data.train_idl" not in overrides:
        return values

    values = {key: v for key, v in values.items() if key not in derived or key in LAYER_KEYS}
    values |= {
        "data.truncate_data": False,
        "data.label_format": "",
        "data.raster": "",
        "data.plots": "",
    }
    values |= _classes_that_fit(values, overrides)
    kept = [
        key for key in sorted(derivable & values.keys() - set(LAYER_KEYS)) if key not in overrides
    ]
    kept += [
        key for key in ("data.classes", "data.rename") if values.get(key) and key not in overrides
    ]
    if kept:
        listed = ", ".join(f"{key} = {json.dumps(values[key], ensure_ascii=False)}" for key in kept)
        say(f"Kept as they were set for the earlier run: {listed}.")
    return values


def still_derived(derived: list[str], overrides: Mapping[str, Any]) -> list[str]:
    """A run's list of derived keys, less those that are now set by hand."""
    return [key for key in derived if key not in overrides]


def _classes_that_fit(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`data.rename` and `data.classes`, without the names that the new labels do not have."""
    rename = {} if "data.rename" in overrides else values["data.rename"]
    classes = [] if "data.classes" in overrides else values.get("data.classes", [])
    if not rename and not classes:
        return {}
    with muted():  # the labels are read again, with their warnings, for training
        given_keys = {**values, **overrides}
        keys = {key.removeprefix("data."): given_keys[key] for key in _LABEL_KEYS}
        labels = read_training_labels(Data().model_copy(update=keys))
    rename = {name: new for name, new in rename.items() if name in labels.classes}
    given = overrides.get("data.rename")
    present = used_classes(
        renamed_where_present(labels, given if isinstance(given, dict) else rename)
    )
    fitting = [name for name in classes if name in present]
    if labels.numbered and not fitting and len(labels.classes) <= len(classes):
        fitting = classes  # the list names the numbers
    if absent := [name for name in classes if name not in fitting]:
        warn(f"leaving out {', '.join(absent)} from data.classes: not in the new labels.")
    return {"data.rename": rename, "data.classes": fitting}
