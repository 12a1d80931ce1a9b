"""Hypes keys in dotted form, such as `solver.opt`, as files and flags name them."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from pydantic.fields import FieldInfo

from tensorbox.errors import did_you_mean
from tensorbox.hypes.fields import Derived, Section
from tensorbox.hypes.settings import Hypes

LENGTH_KEYS = ("solver.max_iter", "solver.max_epochs", "solver.max_minutes")
SECTIONS = [name for name, value in Hypes() if isinstance(value, Section)]


@cache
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


def given_values(hypes: Hypes) -> dict[str, Any]:
    """The keys that a file or an override set, and which are therefore not derived."""
    return flattened(hypes.model_dump(exclude_unset=True))


def all_values(hypes: Hypes) -> dict[str, Any]:
    """Every key, in dotted form, with its value."""
    return flattened(hypes.model_dump())


def has_length(values: object) -> bool:
    """Whether some hypes keys, dotted or nested, give a length in steps, epochs or minutes."""
    flat = flattened(values) if isinstance(values, Mapping) else {}
    return any(flat.get(key) is not None for key in LENGTH_KEYS)


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"solver": {"opt": x}}` as `{"solver.opt": x}`."""

    def pairs() -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            if key in SECTIONS and isinstance(value, Mapping):
                yield from ((f"{key}.{inner}", item) for inner, item in value.items())
            else:
                yield key, value

    return {key: list(value) if isinstance(value, tuple) else value for key, value in pairs()}


def unknown_key(key: str) -> str:
    """What to say of a key that does not exist."""
    if key in SECTIONS:
        return f"'{key}' must be an object of keys, as in TensorBox's docs/hypes.md."
    keys = describe_keys()
    same_leaf = [known for known in keys if known.split(".")[-1] == key.split(".")[-1]]
    hint = f" Did you mean '{same_leaf[0]}'?" if same_leaf else did_you_mean(key, keys)
    hint = hint or " docs/hypes.md in the TensorBox repository lists the keys."
    return f"unknown key '{key}'.{hint}"
