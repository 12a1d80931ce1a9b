"""Filling in the derived keys one by one, each with its reason."""

from textwrap import shorten
from typing import Any

from tensorbox.hypes import Hypes, updated
from tensorbox.hypes.keys import given_values


class Choices:
    """Hypes that are being filled in, and a line of explanation for each choice."""

    def __init__(self, hypes: Hypes) -> None:
        self.hypes = hypes
        self.lines: list[str] = []
        self._given = given_values(hypes)

    def choose(self, key: str, value: Any, reason: str) -> None:
        """Set a derived key, unless it was given or chosen already, or `derive_settings` is off."""
        if self.hypes.derive_settings and key not in self._given:
            self.hypes = updated(self.hypes, {key: value})
            self._given[key] = value
            setting = shorten(f"{key} = {value}", 80, placeholder=" ...")
            self.lines.append(f"  {setting:<31}  {reason}")

    def are_given(self, *keys: str) -> bool:
        return self._given.keys() >= set(keys)
