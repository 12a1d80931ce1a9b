"""Checkpoints of the original TensorBox, under today's names."""

from pathlib import Path

import numpy as np


def modernised(tensors: dict[str, np.ndarray], prefix: Path) -> dict[str, np.ndarray]:
    return {"global_step" if name == "Variable" else name: value for name, value in tensors.items()}
