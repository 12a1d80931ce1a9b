"""Reading hypes from files, shipped names and `--set` overrides, with errors that name the cure."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tensorbox.console import warn
from tensorbox.errors import TensorBoxError, did_you_mean
from tensorbox.hypes.fields import OnlyWith, Recorded
from tensorbox.hypes.keys import (
    LENGTH_KEYS,
    SECTIONS,
    all_values,
    describe_keys,
    flattened,
    given_values,
    has_length,
    unknown_key,
)
from tensorbox.hypes.migration import CLASSIC_DEFAULTS, migrated
from tensorbox.hypes.settings import Hypes
from tensorbox.system.folders import expanded

DEFAULT_HYPES = "lstm_rezoom"  # of `train` and `check`
FORMAT_VERSION = 3  # of run folders and exports

_SAME_IN_ALL_STAGES = (
    *("stages", "recipe", "slim_basename", "slim_ckpt", "exp_name"),
    *("solver.weights", "solver.keep_step", "solver.gpu", "solver.wait_seconds"),
)


def load_hypes(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] = {}) -> Hypes:
    """Return the checked hypes of a file, a shipped name or a dictionary, with `overrides` applied.

    Overrides have dotted keys, such as `solver.opt`. A key without effect gets a warning.
    """
    where, written = read_keys(source)
    check_format_version(written.get("format_version"), where)
    overrides = flattened(overrides)
    _refuse_unknown(overrides, "--set")
    is_classic = overrides.get("recipe", written.get("recipe", "classic")) == "classic"
    is_stored = written.get("format_version") is not None
    values = migrated(written, is_classic, where)
    _refuse_unknown(values, where, " If a newer TensorBox wrote it, upgrade." * is_stored)

    hypes = _validated(
        _layered(CLASSIC_DEFAULTS if is_classic else {}, values, overrides), where, overrides
    )
    # A run's own file lists every key, and the original demanded many that it did not use.
    _warn_of_unused(hypes, {} if is_stored or is_classic else values, f"{where}:")
    _warn_of_unused(hypes, overrides, "--set")
    source_of_stages = "--set" if "stages" in overrides else where
    for number, stage in enumerate(stage_hypes(hypes, source_of_stages), 1):
        given = flattened(hypes.stages[number - 1])
        _warn_of_unused(stage, given, f"{source_of_stages}, stage {number}:")
    return hypes


def read_keys(source: str | Path | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """What messages call `source`, and its dotted keys as they were written."""
    if isinstance(source, Mapping):
        return "hypes", flattened(source)
    path = _find(source)
    return str(path), {"exp_name": path.stem, **flattened(_read_json(path))}


def stage_hypes(hypes: Hypes, where: str = "hypes") -> list[Hypes]:
    """The checked hypes of each of `hypes.stages`. A stage without a length shows the run's."""
    shared: dict[str, Any] = given_values(hypes) | {"stages": []}
    stages = []
    for number, stage in enumerate(map(flattened, hypes.stages), 1):
        place = f"{where}, stage {number}"
        _refuse_unknown(stage, place)
        if fixed := next((key for key in _SAME_IN_ALL_STAGES if key in stage), None):
            raise TensorBoxError(
                f"{place}: '{fixed}' is the same for the whole run. Set it outside the stages."
            )
        if "data.train_idl" in stage:  # it replaces all of the run's labels
            stage.setdefault("data.more_train_idl", [])
        stages.append(_validated(_layered(shared, stage), place, {}))
    return stages


def updated(hypes: Hypes, changes: Mapping[str, Any]) -> Hypes:
    """Return a checked copy with some dotted keys changed. A new length replaces the old ones."""
    _refuse_unknown(changes, "hypes")
    return _validated(_layered(given_values(hypes), changes), "hypes", {})


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`KEY=VALUE` texts as overrides. A value is JSON, or else plain text."""
    overrides, fields = {}, describe_keys()
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise TensorBoxError(
                f"--set {assignment}: expected KEY=VALUE, as in solver.learning_rate=0.01."
            )
        try:
            value = json.loads(text.lower() if text in ("True", "False") else text)
        except (ValueError, RecursionError):
            value = text
        wants_text = key in fields and fields[key].default == "" and not isinstance(value, str)
        overrides[key] = text if wants_text else value
    return overrides


def check_format_version(version: object, where: object) -> None:
    """Refuse a stored file, named by `where`, whose format is newer than this release reads."""
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TensorBoxError(
            f"{where}: written in format {version} by a newer TensorBox; this one reads up to "
            f"format {FORMAT_VERSION}. Upgrade TensorBox."
        )


def shipped_hypes() -> dict[str, Path]:
    """The shipped files by name, such as `lstm_rezoom` and `classic/lstm`."""
    installed = Path(__file__).parent / "shipped"
    folder = installed if installed.is_dir() else Path(__file__).parents[2] / "hypes"
    paths = sorted(folder.rglob("*.json"))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def _find(source: str | Path) -> Path:
    path = expanded(source)
    if path.is_file():
        return path
    shipped = shipped_hypes()
    name = path.as_posix().removeprefix("hypes/").removesuffix(".json")
    if name in shipped:
        return shipped[name]
    hint = did_you_mean(name, shipped) or f" Give a JSON file, or one of: {', '.join(shipped)}."
    raise TensorBoxError(f"{source}: no such hypes file or shipped name.{hint}")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise TensorBoxError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            "Look for a missing or extra comma, quote or bracket there."
        ) from error
    except (OSError, ValueError, RecursionError) as error:
        raise TensorBoxError(f"{path}: cannot be read ({error}). Save it as UTF-8 JSON.") from error
    if not isinstance(values, dict):
        raise TensorBoxError(
            f'{path}: hypes are a JSON object such as {{"recipe": "tuned"}}, but this file holds '
            f"a {type(values).__name__}. Labels go to --train_boxes."
        )
    return values


def _layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. One that gives any length, or one to every stage, cancels earlier ones."""
    values: dict[str, Any] = {}
    for layer in layers:
        if has_length(layer) or _all_have_lengths(layer.get("stages")):
            values |= dict.fromkeys(LENGTH_KEYS)
        values |= layer
    return values


def _all_have_lengths(stages: object) -> bool:
    return isinstance(stages, list) and bool(stages) and all(map(has_length, stages))


def _warn_of_unused(hypes: Hypes, given: Mapping[str, Any], where: str) -> None:
    fields, values = describe_keys(), all_values(hypes)
    for key in given:
        if Recorded in fields[key].metadata and given[key]:
            warn(f"{where} {key} has no effect: training records it.")
        needs = (mark for mark in fields[key].metadata if isinstance(mark, OnlyWith))
        if unmet := next((need for need in needs if values[need.switch] != need.value), None):
            reason = f"{unmet.switch} is {json.dumps(values[unmet.switch])}"
            if unmet.switch == "recipe":
                reason = f"the {hypes.recipe} recipe does not use it"
            warn(f"{where} {key} has no effect: {reason}.")


def _refuse_unknown(values: Mapping[str, Any], where: str, advice: str = "") -> None:
    for key in values:
        if key not in describe_keys():
            raise TensorBoxError(f"{where}: {unknown_key(key)}{advice}")


def _validated(values: Mapping[str, Any], where: str, overrides: Mapping[str, Any]) -> Hypes:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        section, _, leaf = key.rpartition(".")
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)  # JSON has one kind of number: 1e4 is a good count of steps
        (nested.setdefault(section, {}) if section else nested)[leaf] = value
    try:
        hypes = Hypes.model_validate(nested)
    except ValidationError as failure:
        error = failure.errors()[0]
        if not error["loc"]:
            raise TensorBoxError(f"{where}: {error['ctx']['error']}.") from None
        depth = 2 if error["loc"][0] in SECTIONS else 1
        key = ".".join(map(str, error["loc"][:depth]))
        wanted = error["msg"].replace("Input", "it", 1)
        raise TensorBoxError(
            f"{'--set' if key in overrides else where}: '{key}' is "
            f"{json.dumps(values[key], default=repr)}, but {wanted[0].lower()}{wanted[1:]}."
        ) from None
    return hypes
