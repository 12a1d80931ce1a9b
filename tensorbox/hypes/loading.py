"""Reading hypes from files, shipped names and `--set` overrides, with errors that name the cure."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from tensorbox.console import warn
from tensorbox.errors import TensorBoxError, did_you_mean
from tensorbox.hypes.fields import Derived, OnlyWith, Recorded, Section
from tensorbox.hypes.legacy import modernised
from tensorbox.hypes.settings import TUNED_DEFAULTS, Hypes
from tensorbox.system.folders import expanded

DEFAULT_HYPES = "lstm_rezoom"  # of `train` and `check`
FORMAT_VERSION = 2  # of run folders and exports
# What a stored run or export means by lacking a key, where that is not the key's default.
STORED_DEFAULTS: dict[str, Any] = {
    "contrast": "minmax",
    "rezoom_context": False,
    "semantic_model": None,
    "semantic_grid": [23, 23],
    "data.min_score": 0,
    "data.repeats": 1,
    "stitch.across_classes": False,
    "solver.confidence_loss": "quality_focal",
    "solver.frozen_int8": False,
}
LENGTH_KEYS = ("solver.max_iter", "solver.max_epochs", "solver.max_minutes")

_SAME_IN_ALL_STAGES = (
    *("stages", "recipe", "slim_basename", "slim_ckpt", "exp_name"),
    *("solver.weights", "solver.keep_step", "solver.gpu", "solver.wait_seconds"),
)
_SEE_KEYS = " docs/hypes.md in the TensorBox repository lists the keys."
_SECTIONS = [name for name, value in Hypes() if isinstance(value, Section)]


def load_hypes(source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] = {}) -> Hypes:
    """Return the checked hypes of a file, a shipped name or a dictionary, with `overrides` applied.

    Overrides have dotted keys, such as `solver.opt`. A key without effect gets a warning.
    """
    if isinstance(source, Mapping):
        where, values = "hypes", _flattened(source)
    else:
        path = _find(source)
        where, values = str(path), {"exp_name": path.stem, **_flattened(_read_json(path))}
    check_format_version(values.get("format_version"), where)

    overrides = _flattened(overrides)
    _refuse_unknown(overrides, "--set")
    recipe = overrides.get("recipe", values.get("recipe", "classic"))
    if recipe == "classic":
        values = _without_unknown(modernised(values), where)
    is_of_run = values.get("format_version") is not None
    _refuse_unknown(values, where, " If a newer TensorBox wrote it, upgrade." * is_of_run)

    defaults = TUNED_DEFAULTS if recipe == "tuned" else {}
    defaults = defaults | (STORED_DEFAULTS if is_of_run else {})
    hypes = _validated(_layered(defaults, values, overrides), where, overrides)
    written = {} if is_of_run else values  # a run's own file lists every key
    _warn_of_computed(hypes, written, f"{where}:")
    _warn_of_computed(hypes, overrides, "--set")
    # The original demanded many keys whether it used them or not, so its files all have some.
    _warn_of_unused(hypes, written if recipe == "tuned" else {}, f"{where}:")
    _warn_of_unused(hypes, overrides, "--set")
    source_of_stages = "--set" if "stages" in overrides else where
    for number, stage in enumerate(stage_hypes(hypes, source_of_stages), 1):
        given = _flattened(hypes.stages[number - 1])
        _warn_of_unused(stage, given, f"{source_of_stages}, stage {number}:")
    return hypes


def stage_hypes(hypes: Hypes, where: str = "hypes") -> list[Hypes]:
    """The checked hypes of each of `hypes.stages`. A stage without a length shows the run's."""
    shared: dict[str, Any] = given_values(hypes) | {"stages": []}
    stages = []
    for number, stage in enumerate(map(_flattened, hypes.stages), 1):
        place = f"{where}, stage {number}"
        _refuse_unknown(stage, place)
        if fixed := next((key for key in _SAME_IN_ALL_STAGES if key in stage), None):
            raise TensorBoxError(
                f"{place}: '{fixed}' is the same for the whole run. Set it outside the stages."
            )
        stages.append(_validated(_layered(shared, stage), place, {}))
    return stages


def has_length(values: object) -> bool:
    """Whether some hypes keys, dotted or nested, give a length in steps, epochs or minutes."""
    flat = _flattened(values) if isinstance(values, Mapping) else {}
    return any(flat.get(key) is not None for key in LENGTH_KEYS)


def updated(hypes: Hypes, changes: Mapping[str, Any]) -> Hypes:
    """Return a checked copy with some dotted keys changed. A new length replaces the old ones."""
    _refuse_unknown(changes, "hypes")
    return _validated(_layered(given_values(hypes), changes), "hypes", {})


def given_values(hypes: Hypes) -> dict[str, Any]:
    """The keys that a file, an override or the recipe set, and which are therefore not derived."""
    return _flattened(hypes.model_dump(exclude_unset=True))


def all_values(hypes: Hypes) -> dict[str, Any]:
    """Every key, in dotted form, with its value."""
    return _flattened(hypes.model_dump())


def describe_keys() -> dict[str, FieldInfo]:
    """Every key, in dotted form, with its type, default, markers and description."""
    fields: dict[str, FieldInfo] = {}
    for name, field in Hypes.model_fields.items():
        if isinstance(field.default, Section):
            inner = type(field.default).model_fields
            fields |= {f"{name}.{leaf}": inner[leaf] for leaf in inner}
        else:
            fields[name] = field
    return fields


def derived_keys() -> set[str]:
    """The keys that are chosen from the data unless they are given."""
    return {key for key, field in describe_keys().items() if Derived in field.metadata}


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`KEY=VALUE` texts as overrides. A value is JSON, or else plain text."""
    overrides = {}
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
        wants_text = _DEFAULTS.get(key) == "" and not isinstance(value, str)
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


def _flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"solver": {"opt": x}}` as `{"solver.opt": x}`."""

    def pairs() -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            if key in _SECTIONS and isinstance(value, Mapping):
                yield from ((f"{key}.{inner}", item) for inner, item in value.items())
            else:
                yield key, value

    return {key: list(value) if isinstance(value, tuple) else value for key, value in pairs()}


_DEFAULTS = all_values(Hypes())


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


def _warn_of_computed(hypes: Hypes, given: Mapping[str, Any], where: str) -> None:
    for key, side in (("grid_width", "image_width"), ("grid_height", "image_height")):
        if key in given and (hypes.derive_settings or given[key] != getattr(hypes, key)):
            warn(f"{where} {key} has no effect: it is always {side} over region_size, rounded up.")


def _unknown_key(key: str) -> str:
    if key in _SECTIONS:
        return f"'{key}' must be an object of keys, as in TensorBox's docs/hypes.md."
    same_leaf = [known for known in _DEFAULTS if known.split(".")[-1] == key.split(".")[-1]]
    hint = f" Did you mean '{same_leaf[0]}'?" if same_leaf else did_you_mean(key, _DEFAULTS)
    return f"unknown key '{key}'.{hint or _SEE_KEYS}"


def _refuse_unknown(values: Mapping[str, Any], where: str, advice: str = "") -> None:
    for key in values:
        if key not in _DEFAULTS:
            raise TensorBoxError(f"{where}: {_unknown_key(key)}{advice}")


def _without_unknown(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The original ignored unknown keys, so in its files they only earn a warning."""
    unknown = [key for key in values if key not in _DEFAULTS and key not in _SECTIONS]
    for key in unknown:
        warn(f"{where}: ignoring {_unknown_key(key)}")
    return {key: value for key, value in values.items() if key not in unknown}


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
        depth = 2 if error["loc"][0] in _SECTIONS else 1
        key = ".".join(map(str, error["loc"][:depth]))
        wanted = error["msg"].replace("Input", "it", 1)
        raise TensorBoxError(
            f"{'--set' if key in overrides else where}: '{key}' is "
            f"{json.dumps(values[key], default=repr)}, but {wanted[0].lower()}{wanted[1:]}."
        ) from None
    return hypes
