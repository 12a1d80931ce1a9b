"""The original TensorBox's older hypes layouts, rewritten in today's keys."""

from collections.abc import Mapping
from typing import Any


def modernised(values: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(values)
    if isinstance(values.get("arch"), dict):  # until June 2016 the model's keys sat in "arch"
        values |= values.pop("arch")
    if "attention_lname" in values:
        values.setdefault("slim_attention_lname", values.pop("attention_lname"))
    return values
