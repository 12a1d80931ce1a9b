"""TensorFlow's reader of checkpoints, in both of its formats, for any path."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorbox.system.plain_paths import is_plain, plain_scratch
from tensorbox.system.runtime import tf

READ_ERRORS = (tf.errors.OpError, OSError, RuntimeError, ValueError, IndexError)


@contextmanager
def opened_checkpoint(prefix: Path) -> Iterator[Any]:
    """Yield a reader of the checkpoint, or of a copy where TensorFlow cannot take its path."""
    if is_plain(prefix):
        yield tf.compat.v1.train.NewCheckpointReader(str(prefix))
        return
    with plain_scratch() as scratch:
        for path in prefix.parent.iterdir():
            suffix = path.name.removeprefix(prefix.name)
            if path.name.startswith(prefix.name) and re.fullmatch(r"|\.index|\.data-.*", suffix):
                shutil.copyfile(path, scratch / f"copy{suffix}")
        yield tf.compat.v1.train.NewCheckpointReader(str(scratch / "copy"))
