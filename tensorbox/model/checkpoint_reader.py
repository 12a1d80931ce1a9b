"""TensorFlow's reader of checkpoints, in both of its formats, for any path."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorbox.runtime import tf

READ_ERRORS = (tf.errors.OpError, OSError, RuntimeError, ValueError, IndexError)


@contextmanager
def opened_checkpoint(prefix: Path) -> Iterator[Any]:
    """Reads a copy where TensorFlow would take the path for a glob pattern."""
    if not set(str(prefix)) & set("[*?"):
        yield tf.train.load_checkpoint(str(prefix))
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for path in prefix.parent.iterdir():
            suffix = path.name.removeprefix(prefix.name)
            if path.name.startswith(prefix.name) and re.fullmatch(r"|\.index|\.data-.*", suffix):
                shutil.copyfile(path, Path(scratch, f"copy{suffix}"))
        yield tf.train.load_checkpoint(str(Path(scratch, "copy")))
