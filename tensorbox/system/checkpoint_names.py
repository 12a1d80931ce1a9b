"""How TensorFlow names the files of one checkpoint."""

import re
from pathlib import Path

_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


def prefix_of(path: Path) -> Path:
    """The prefix of the checkpoint that a file belongs to. Any other path is its own prefix."""
    return path.parent / _PART.sub("", path.name)
