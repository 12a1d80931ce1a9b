"""The error that users see."""

import difflib
from collections.abc import Iterable


class TensorBoxError(Exception):
    """A problem that the user can cure. The message names the file, the place and the cure."""


class DownloadError(TensorBoxError):
    """Pretrained weights could not be fetched."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the nearest choice, with a leading space, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
